//! The id of the cluster that a cloud's providers keep in a ConfigMap.

use cloudgate_proto::loadbalancer::v1::StoredId;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::ObjectMeta};

use crate::{Error, request::bounded};

fn failed(verb: &str, place: &StoredId, problem: impl std::fmt::Display) -> Error {
    Error::Kubernetes(format!("{verb} the ConfigMap {}/{}: {problem}", place.namespace, place.name))
}

/// Empty if the cloud keeps none, or the ConfigMap does not exist.
pub async fn read(client: &Client, place: Option<&StoredId>) -> Result<String, Error> {
    let Some(place) = place else { return Ok(String::new()) };
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &place.namespace);
    let found = bounded(maps.get_opt(&place.name)).await.map_err(|problem| failed("read", place, problem))?;
    let Some(data) = found.map(|map| map.data.unwrap_or_default()) else { return Ok(String::new()) };
    let id = place.keys.iter().filter_map(|key| data.get(key)).find(|id| !id.is_empty());
    id.cloned().ok_or_else(|| failed("use", place, format!("it has no {}", place.keys.join(" or "))))
}

/// If another controller makes it at the same moment, this fails, and the next try reads that one's.
pub async fn read_or_make(client: &Client, place: Option<&StoredId>) -> Result<String, Error> {
    let id = read(client, place).await?;
    let Some(place) = place.filter(|_| id.is_empty()) else { return Ok(id) };
    let id = format!("{:016x}", fastrand::u64(..));
    let map = ConfigMap {
        metadata: ObjectMeta { name: Some(place.name.clone()), ..Default::default() },
        data: Some(place.keys.iter().map(|key| (key.clone(), id.clone())).collect()),
        ..Default::default()
    };
    let maps = Api::namespaced(client.clone(), &place.namespace);
    bounded(maps.create(&Default::default(), &map))
        .await
        .map_err(|problem| failed("create", place, problem))?;
    Ok(id)
}
