//! Choosing a service's endpoint from the catalog that comes with a token.

use std::collections::BTreeSet;

use serde::Deserialize;
use url::Url;

use crate::Service;

#[derive(Debug, Default, Deserialize)]
pub struct Catalog(Vec<Entry>);

#[derive(Debug, Deserialize)]
struct Entry {
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Debug, Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl Endpoint {
    fn region(&self) -> &str {
        self.region_id.as_deref().or(self.region.as_deref()).unwrap_or_default()
    }

    fn is_in(&self, region: &str) -> bool {
        self.region() == region || self.region.as_deref() == Some(region)
    }
}

impl Catalog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn offers(&self, service: Service) -> bool {
        self.endpoints(service).next().is_some()
    }

    /// A region that has no Neutron either is a typing error, and proves nothing.
    pub fn lacks(&self, service: Service, region: Option<&str>) -> bool {
        let is_in = |service, region| self.endpoints(service).any(|endpoint| endpoint.is_in(region));
        !self.offers(service)
            || region.is_some_and(|region| is_in(Service::Network, region) && !is_in(service, region))
    }

    fn endpoints(&self, service: Service) -> impl Iterator<Item = &Endpoint> {
        let entries =
            service.types().iter().flat_map(|kind| self.0.iter().filter(move |entry| entry.kind == *kind));
        entries.flat_map(|entry| &entry.endpoints)
    }

    /// That of Nova's first endpoint if the service is there too, since the machines are checked only against Nova.
    pub fn first_region(&self, service: Service, interface: &str) -> Option<&str> {
        let regions = |service| {
            self.endpoints(service).filter(|endpoint| endpoint.interface == interface).map(Endpoint::region)
        };
        let of_machines = regions(Service::Compute).next();
        regions(service).min_by_key(|region| Some(*region) != of_machines)
    }

    /// Without a region it takes the first, as stock does.
    pub fn endpoint(&self, service: Service, region: Option<&str>, interface: &str) -> Result<Url, String> {
        let chosen = self.endpoints(service).find(|endpoint| {
            endpoint.interface == interface && region.is_none_or(|region| endpoint.is_in(region))
        });
        let kind = service.types().first().copied().unwrap_or_default();
        let Some(chosen) = chosen else {
            let offered: BTreeSet<_> = self
                .endpoints(service)
                .map(|other| format!("{} in {}", other.interface, other.region()))
                .collect();
            let place = region.map(|region| format!(" in region {region}")).unwrap_or_default();
            let missing = format!("the catalog has no {interface} endpoint of type {kind}{place}");
            return Err(if offered.is_empty() {
                missing
            } else {
                let offered = Vec::from_iter(offered).join(", ");
                format!("{missing}; it has {offered}. Check region and os-endpoint-type")
            });
        };
        let url = Url::parse(&chosen.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| format!("the catalog's endpoint of type {kind} is not an HTTP URL"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn chooses_by_type_region_and_interface_and_says_what_there_is() {
        let at = |interface, region| json!({"interface": interface, "region_id": region, "url": format!("https://{interface}.{region}")});
        let catalog: Catalog = serde_json::from_value(json!([
            {"type": "compute", "endpoints": [at("internal", "a"), at("public", "a"), at("public", "b")]},
            {"type": "volumev3", "endpoints": [at("public", "b")]},
        ]))
        .unwrap();
        let find =
            |service, region, interface| catalog.endpoint(service, region, interface).map(String::from);
        assert_eq!(find(Service::Compute, Some("b"), "public").unwrap(), "https://public.b/");
        assert_eq!(find(Service::Compute, None, "public").unwrap(), "https://public.a/");
        assert_eq!(find(Service::BlockStorage, None, "public").unwrap(), "https://public.b/");
        let error = find(Service::Compute, Some("b"), "internal").unwrap_err();
        assert!(error.contains("in region b; it has internal in a, public in a, public in b"), "{error}");
        assert_eq!(
            find(Service::Network, None, "public").unwrap_err(),
            "the catalog has no public endpoint of type network"
        );
    }
}
