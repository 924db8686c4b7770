//! The keys of the stock provider's config that cloudgate does not act on.

use serde_json::Value;

/// Accepted and without effect: they tune stock, or belong to work that cloudgate does not do.
pub const WITHOUT_EFFECT: &[&str] = &[
    "availabilitySetsCacheTTLInSeconds",
    "cloudProviderBackoff",
    "cloudProviderBackoffDuration",
    "cloudProviderBackoffExponent",
    "cloudProviderBackoffJitter",
    "cloudProviderBackoffMode",
    "cloudProviderBackoffRetries",
    "cloudProviderRateLimit",
    "cloudProviderRateLimitBucket",
    "cloudProviderRateLimitBucketWrite",
    "cloudProviderRateLimitQPS",
    "cloudProviderRateLimitQPSWrite",
    "disableAPICallCache",
    "enableMinimumRetryAfter",
    "listVmssVirtualMachinesWithoutInstanceView",
    "loadBalancerBackendPoolUpdateIntervalInSeconds",
    "loadBalancerCacheTTLInSeconds",
    "maximumLoadBalancerRuleCount",
    "nonVmssUniformNodesCacheTTLInSeconds",
    "nsgCacheTTLInSeconds",
    "plsCacheTTLInSeconds",
    "primaryAvailabilitySetName",
    "primaryScaleSetName",
    "publicIPCacheTTLInSeconds",
    "putVMSSVMBatchSize",
    "routeTableCacheTTLInSeconds",
    "routeUpdateIntervalInSeconds",
    "routeUpdateWaitingInSeconds",
    "useInstanceMetadata",
    "userAgent",
    "vmCacheTTLInSeconds",
    "vmssCacheTTLInSeconds",
    "vmssFlexCacheTTLInSeconds",
    "vmssFlexVMCacheTTLInSeconds",
    "vmssVirtualMachinesCacheTTLInSeconds",
    // It only counts for a managed identity with a second tenant, and is then taken earlier.
    "auxiliaryTokenProvider",
];

/// Would change the result, so they are refused when set. The second item is a value that changes nothing.
pub const NOT_SUPPORTED: &[(&str, &str)] = &[("cloudConfigType", "file"), ("serviceGatewayEnabled", "false")];

pub fn changes_nothing(value: &Value, harmless: &str) -> bool {
    match value {
        Value::String(text) => text.trim().is_empty() || text.trim().eq_ignore_ascii_case(harmless),
        Value::Bool(flag) => !flag,
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

/// Stock also takes a rate limit for each of its clients, such as `loadBalancerRateLimit`.
pub fn is_client_rate_limit(key: &str) -> bool {
    key.to_ascii_lowercase().ends_with("ratelimit")
}
