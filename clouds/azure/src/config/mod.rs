//! The stock provider's `azure.json`.

pub mod balancing;
mod credential;
mod keys;
mod selector;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use cloudgate_http::{ConfigError, Environment};
use secrecy::SecretString;
use serde_json::Value;

use self::syntax::Fields;
pub use self::{
    balancing::Balancing,
    credential::{Credential, VaultSecret},
    selector::Selector,
};
use crate::Tags;

/// Where the cloud is and how to log in to it.
#[derive(Clone, Debug)]
pub struct Access {
    pub cloud: Option<String>,
    pub resource_manager_endpoint: Option<String>,
    pub disable_azure_stack_cloud: bool,
    pub tenant_id: Option<String>,
    pub uses_adfs: bool,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
    pub credential: Option<Credential>,
    /// `networkResourceTenantID`, unless it is the same as `tenant_id`.
    pub network_tenant_id: Option<String>,
    /// `auxiliaryTokenProvider`. Set exactly when a managed identity has a second tenant.
    pub network_token: Option<VaultSecret>,
}

/// Where the cluster's network resources are, with stock's defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub subscription: String,
    /// `subscriptionId`, which `subscription` differs from when network resources are kept apart.
    pub machine_subscription: String,
    pub resource_group: String,
    pub location: String,
    pub vnet_group: String,
    pub vnet: Option<String>,
    pub subnet: Option<String>,
    pub security_group_group: String,
    pub security_group: Option<String>,
    pub balancer_group: String,
    pub balancer_name: Option<String>,
    pub pool_type: String,
    pub route_table_group: String,
    pub route_table: Option<String>,
    pub disable_outbound_snat: bool,
    pub tags: Tags,
}

/// How the cluster's machines are treated.
#[derive(Clone, Debug, PartialEq)]
pub struct Machines {
    pub has_scale_sets: bool,
    pub has_single_machines: bool,
    pub keeps_control_plane_out_of_pools: bool,
    pub new_node_grace_seconds: u32,
}

#[derive(Debug)]
pub struct Config {
    file: PathBuf,
    is_on_disk: bool,
    pub access: Access,
    pub network: Network,
    pub machines: Machines,
    pub balancing: Balancing,
    pub warnings: Vec<String>,
    /// Keys that are set and have no effect.
    pub without_effect: Vec<String>,
    /// Keys that are set, would change the result, and are not supported.
    pub unsupported: Vec<&'static str>,
}

impl Config {
    pub fn load(file: &Path, environment: &Environment) -> Result<Self, ConfigError> {
        Ok(Self { is_on_disk: true, ..Self::from_fields(file, Fields::read(file), environment)? })
    }

    /// `file` is only used to name the source in errors.
    pub fn parse(file: &Path, text: &str, environment: &Environment) -> Result<Self, ConfigError> {
        Self::from_fields(file, Fields::parse(text), environment)
    }

    /// The file to read again for a newer credential.
    pub(crate) fn loaded_from(&self) -> Option<&Path> {
        self.is_on_disk.then_some(&self.file)
    }

    /// A problem with this config that only a later step can see.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { file: self.file.clone(), problem: problem.into() }
    }

    fn from_fields(
        file: &Path,
        fields: Result<Fields, String>,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let build = |mut fields: Fields| {
            let mut warnings = Vec::new();
            let mut without_effect = Vec::new();
            let access = Access::take(&mut fields, environment, &mut without_effect)?;
            let network = Network::take(&mut fields, &mut warnings)?;
            let machines = Machines::take(&mut fields)?;
            let balancing = Balancing::take(&mut fields, &mut warnings)?;
            let unsupported = take_unsupported(&mut fields, &access, &mut without_effect)?;
            let known = keys::WITHOUT_EFFECT.iter().filter(|key| fields.take(key).is_some());
            without_effect.extend(known.map(|key| (*key).to_owned()));
            for key in fields.rest() {
                if keys::is_client_rate_limit(&key) {
                    without_effect.push(key);
                } else {
                    warnings.push(format!("{key}: unknown key, ignored"));
                }
            }
            Ok(Self {
                file: file.into(),
                is_on_disk: false,
                access,
                network,
                machines,
                balancing,
                warnings,
                without_effect,
                unsupported,
            })
        };
        fields.and_then(build).map_err(|problem| ConfigError { file: file.into(), problem })
    }
}

impl Access {
    fn take(
        fields: &mut Fields,
        environment: &Environment,
        without_effect: &mut Vec<String>,
    ) -> Result<Self, String> {
        let mut overridden =
            |key, variable| fields.text(key).map(|text| environment.get(variable).map(Into::into).or(text));
        let tenant_id: Option<String> = overridden("tenantId", "AZURE_TENANT_ID")?;
        let client_id = overridden("aadClientId", "AZURE_CLIENT_ID")?;
        let client_secret = overridden("aadClientSecret", "AZURE_CLIENT_SECRET")?.map(SecretString::from);
        let identity_system = fields.text("identitySystem")?;
        let uses_adfs =
            tenant_id.iter().chain(&identity_system).any(|name| name.eq_ignore_ascii_case("adfs"));
        let is_another =
            |tenant: &String| !tenant.eq_ignore_ascii_case(tenant_id.as_deref().unwrap_or_default());
        let credential = Credential::take(fields, environment, client_secret.clone(), without_effect)?;
        let network_tenant_id = fields.text("networkResourceTenantID")?.filter(is_another);
        let needs_vault =
            network_tenant_id.is_some() && matches!(credential, Some(Credential::ManagedIdentity(_)));
        Ok(Self {
            credential,
            network_tenant_id,
            network_token: needs_vault.then(|| VaultSecret::take(fields)).transpose()?,
            cloud: fields.text("cloud")?,
            resource_manager_endpoint: fields.text("resourceManagerEndpoint")?,
            disable_azure_stack_cloud: fields.flag("disableAzureStackCloud")?.unwrap_or(false),
            uses_adfs,
            tenant_id,
            client_id,
            client_secret,
        })
    }
}

impl Network {
    fn take(fields: &mut Fields, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mut name = |key: &str| fields.resource_name(key);
        let subscription = name("subscriptionId")?.ok_or("subscriptionId: must be set")?;
        let resource_group = name("resourceGroup")?.ok_or("resourceGroup: must be set")?;
        Ok(Self {
            subscription: name("networkResourceSubscriptionID")?.unwrap_or_else(|| subscription.clone()),
            machine_subscription: subscription,
            vnet_group: name("vnetResourceGroup")?.unwrap_or_else(|| resource_group.clone()),
            vnet: name("vnetName")?,
            subnet: name("subnetName")?,
            security_group_group: name("securityGroupResourceGroup")?
                .unwrap_or_else(|| resource_group.clone()),
            security_group: name("securityGroupName")?,
            balancer_group: name("loadBalancerResourceGroup")?.unwrap_or_else(|| resource_group.clone()),
            balancer_name: name("loadBalancerName")?,
            route_table_group: name("routeTableResourceGroup")?.unwrap_or_else(|| resource_group.clone()),
            route_table: name("routeTableName")?,
            resource_group,
            location: fields.text("location")?.ok_or("location: must be set")?,
            pool_type: fields
                .text("loadBalancerBackendPoolConfigurationType")?
                .unwrap_or("nodeIPConfiguration".into()),
            disable_outbound_snat: fields.flag("disableOutboundSNAT")?.unwrap_or(false),
            tags: take_tags(fields, warnings)?,
        })
    }
}

impl Machines {
    fn take(fields: &mut Fields) -> Result<Self, String> {
        let has_scale_sets = match fields.text("vmType")?.map(|kind| kind.to_ascii_lowercase()).as_deref() {
            None | Some("vmss") => true,
            Some("standard" | "vmssflex") => false,
            Some(_) => return Err("vmType: must be vmss, standard or vmssflex".into()),
        };
        let no_plain = fields.flag("disableAvailabilitySetNodes")?;
        let flexible = fields.flag("enableVmssFlexNodes")?;
        const GRACE: &str = "nodeInstanceNotFoundGracePeriodInSeconds";
        let grace = fields.take(GRACE).map_or(Some(0), |value| value.as_u64()?.try_into().ok());
        Ok(Self {
            has_scale_sets,
            has_single_machines: !has_scale_sets || no_plain != Some(true) || flexible == Some(true),
            keeps_control_plane_out_of_pools: fields.flag("excludeMasterFromStandardLB")?.unwrap_or(true),
            new_node_grace_seconds: grace.ok_or(format!("{GRACE}: must be a whole number"))?,
        })
    }
}

fn take_tags(fields: &mut Fields, warnings: &mut Vec<String>) -> Result<Tags, String> {
    let list = fields.verbatim("tags")?.unwrap_or_default();
    Tags::check_count(Tags::count(&list)).map_err(|problem| format!("tags: {problem}"))?;
    let (mut tags, skipped) = Tags::parse(&list);
    warnings.extend(skipped.iter().map(|item| format!("tags: {item:?} is not key=value, ignored")));
    match fields.take("tagsMap") {
        None => {}
        Some(Value::Object(map)) => {
            Tags::check_count(map.len()).map_err(|problem| format!("tagsMap: {problem}"))?;
            for (key, value) in map.iter().filter(|(key, _)| !key.trim().is_empty()) {
                let value = value
                    .as_str()
                    .ok_or_else(|| format!("tagsMap: {key} must be text; put the value in quotes"))?;
                // Its spelling of the key wins too.
                tags.remove(key.trim());
                tags.set_trimmed(key, value);
            }
        }
        Some(_) => return Err("tagsMap: must be a mapping".into()),
    }
    Ok(tags)
}

fn take_unsupported(
    fields: &mut Fields,
    access: &Access,
    without_effect: &mut Vec<String>,
) -> Result<Vec<&'static str>, String> {
    let mut unsupported: Vec<&'static str> = keys::NOT_SUPPORTED
        .iter()
        .filter(|(key, harmless)| {
            fields.take(key).is_some_and(|value| !keys::changes_nothing(&value, harmless))
        })
        .map(|(key, _)| *key)
        .collect();
    // Stock tries this way to log in last.
    const IDENTITY_FILE: &str = "aadMSIDataPlaneIdentityPath";
    match (fields.text(IDENTITY_FILE)?, &access.credential) {
        (Some(_), None) => unsupported.push(IDENTITY_FILE),
        (Some(_), Some(_)) => without_effect.push(IDENTITY_FILE.into()),
        (None, _) => {}
    }
    Ok(unsupported)
}
