//! How nodes reach an account: openly, through subnets' service endpoints, or through a private endpoint.

use cloudgate_azure::{ResourceId, Verb, Write, is_resource_name, network::State};
use cloudgate_common::settle::Next;
use cloudgate_runtime::Failure;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    azure::{
        Settings,
        session::{Outcome, Session, repairing},
        settings::name,
    },
    parameters::{Parameters, invalid},
};

const SERVICE: &str = "Microsoft.Storage";

#[derive(Serialize)]
pub enum Reach {
    Open,
    /// No names stand for all the network's subnets.
    Subnets {
        vnet: ResourceId,
        names: Vec<String>,
    },
    Private(PrivateLink),
}

#[derive(Serialize)]
pub struct PrivateLink {
    subnet: ResourceId,
    endpoints: ResourceId,
    pub zone: ResourceId,
    link: String,
}

impl Reach {
    pub fn read(settings: &Settings, parameters: &mut Parameters, is_nfs: bool) -> Result<Self, Failure> {
        let cluster = &settings.cluster;
        let kind = parameters.choice("networkEndpointType", &["privateEndpoint", "serviceEndpoint"])?;
        let group = name(parameters, "vnetResourceGroup")?.unwrap_or_else(|| cluster.vnet_group.clone());
        let vnet = name(parameters, "vnetName")?.or_else(|| cluster.vnet.clone());
        let zone_group = name(parameters, "privateDNSZoneResourceGroup")?;
        let link = name(parameters, "vnetLinkName")?;
        let suffix =
            name(parameters, "storageEndpointSuffix")?.unwrap_or_else(|| settings.storage_suffix.clone());
        let split = |list: &str| {
            list.split(',').map(|name| is_resource_name(name.trim()).then(|| name.trim().into())).collect()
        };
        let names: Vec<String> =
            parameters.parsed("subnetName", "a list of subnet names", split)?.unwrap_or_default();
        let is_private = kind == Some("privateEndpoint");
        if zone_group.is_some() && !is_private {
            return Err(invalid("privateDNSZoneResourceGroup", "is only for a private endpoint"));
        }
        if kind.is_none() && !is_nfs {
            if !names.is_empty() {
                return Err(invalid("subnetName", "restricts nothing unless networkEndpointType is set too"));
            }
            return Ok(Self::Open);
        }
        let within = |group: &str, kind| ResourceId::network(&cluster.subscription, group, kind);
        let vnet = vnet.ok_or_else(|| invalid("vnetName", "must be set here or in the cloud config"))?;
        let vnet = within(&group, "virtualNetworks").join(&vnet);
        if !is_private {
            return Ok(Self::Subnets { vnet, names });
        }
        let subnet = names.first().or(cluster.subnet.as_ref()).filter(|_| names.len() <= 1);
        let subnet =
            subnet.ok_or_else(|| invalid("subnetName", "must name one subnet for a private endpoint"))?;
        Ok(Self::Private(PrivateLink {
            subnet: vnet.child("subnets", subnet),
            endpoints: within(&group, "privateEndpoints"),
            zone: within(zone_group.as_ref().unwrap_or(&group), "privateDnsZones")
                .join(&format!("privatelink.file.{suffix}")),
            link: link.unwrap_or_else(|| format!("{}-vnetlink", vnet.name())),
        }))
    }

    /// Gives the subnets the service endpoint, without which an account's rules cannot name them.
    pub async fn prepare_subnets(&self, session: Session<'_>) -> Outcome<Vec<ResourceId>> {
        let Self::Subnets { vnet, names } = self else { return Ok(Vec::new()) };
        let mut subnets = Vec::from_iter(names.iter().map(|name| vnet.child("subnets", name)));
        if subnets.is_empty() {
            let listed = session.arm.list::<Value>(&vnet.join("subnets")).await?;
            subnets.extend(
                listed.iter().filter_map(|subnet| Some(vnet.child("subnets", subnet["name"].as_str()?))),
            );
        }
        // One after another, since a network takes one write at a time.
        for id in &subnets {
            let location = &session.settings.cluster.location;
            session
                .settle(|| async { Ok(service_endpoint(id, session.arm.get(id).await?, location)?) })
                .await?;
        }
        Ok(subnets)
    }
}

fn service_endpoint(id: &ResourceId, subnet: Option<Value>, location: &str) -> Result<Next<()>, Failure> {
    let subnet = subnet.filter(|subnet| subnet["properties"].is_object());
    let mut subnet = subnet.ok_or_else(|| invalid("subnetName", format!("there is no subnet {id}")))?;
    let mut endpoints = subnet["properties"]["serviceEndpoints"].as_array().cloned().unwrap_or_default();
    // Microsoft.Storage.Global serves too, and a subnet cannot have both.
    let is_served = endpoints
        .iter()
        .any(|endpoint| endpoint["service"].as_str().is_some_and(|service| service.starts_with(SERVICE)));
    let write =
        |subnet: &Value| Write::new(Verb::Put, id, subnet.clone()).if_unchanged(subnet["etag"].as_str());
    Ok(match subnet["properties"]["provisioningState"].as_str().map(String::from).into() {
        State::Changing => Next::Wait(id.clone()),
        State::Succeeded if is_served => Next::Done(()),
        State::Failed if is_served => Next::Write(repairing(write(&subnet)), ()),
        _ => {
            endpoints.push(json!({"service": SERVICE, "locations": [location]}));
            subnet["properties"]["serviceEndpoints"] = endpoints.into();
            Next::Write(write(&subnet).changing("serviceEndpoints", "(none)", SERVICE), ())
        }
    })
}

impl PrivateLink {
    /// Makes whichever of the zone, its link to the network, the endpoint and its DNS records are missing.
    pub async fn connect(&self, session: Session<'_>, account: &ResourceId) -> Outcome<()> {
        let vnet = self.subnet.head(8);
        let name = account.name();
        let is_new = session.provide(&self.zone, &json!({"location": "global"})).await?;
        // A zone takes one link to a network, so one of any name will do.
        let links = self.zone.join("virtualNetworkLinks");
        let listed = if is_new { Vec::new() } else { session.arm.list::<Value>(&links).await? };
        let leads_here = |link: &&Value| {
            link["properties"]["virtualNetwork"]["id"].as_str().map(ResourceId::from).as_ref() == Some(&vnet)
        };
        let link =
            listed.iter().find(leads_here).and_then(|link| link["name"].as_str()).unwrap_or(&self.link);
        let properties = json!({"virtualNetwork": {"id": vnet}, "registrationEnabled": false});
        session.provide(&links.join(link), &json!({"location": "global", "properties": properties})).await?;

        let endpoint = self.endpoints.join(&format!("{name}-pvtendpoint"));
        let connection = json!({"name": format!("{name}-pvtsvcconn"),
            "properties": {"privateLinkServiceId": account, "groupIds": ["file"]}});
        let properties =
            json!({"subnet": {"id": self.subnet}, "privateLinkServiceConnections": [connection]});
        session
            .provide(
                &endpoint,
                &json!({"location": session.settings.cluster.location, "properties": properties}),
            )
            .await?;

        let records = endpoint.child("privateDnsZoneGroups", &format!("{name}-dnszonegroup"));
        let zones = [json!({"name": self.zone.name(), "properties": {"privateDnsZoneId": self.zone}})];
        session.provide(&records, &json!({"properties": {"privateDnsZoneConfigs": zones}})).await.map(drop)
    }
}
