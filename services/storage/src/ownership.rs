//! Telling this cluster's volumes from those of another that has the same name and the same group or project.

use std::fmt::Display;

use cloudgate_proto::common::v1::Cluster;
use cloudgate_runtime::Failure;

/// The tag, label or metadata key that holds the UID of the Namespace kube-system. Every cloud allows this name.
pub const CLUSTER_MARK: &str = "cloudgate_cluster";

/// `None` for a call by hand, or from an adapter that may not read the id.
pub fn id_of(cluster: &Option<Cluster>) -> Option<&str> {
    cluster.as_ref().map(|cluster| cluster.id.as_str()).filter(|id| !id.is_empty())
}

/// What stock made has no mark, and could be any cluster's.
pub fn is_anothers(mark: Option<&str>, cluster: Option<&str>) -> bool {
    mark.zip(cluster).is_some_and(|(mark, own)| !mark.is_empty() && !mark.eq_ignore_ascii_case(own))
}

/// A cluster that is restored from another's backup has its PersistentVolumes, with the same handles. Whether the
/// first still runs cannot be seen from here, so a person must hand a volume over before it is grown or deleted.
pub fn require_own(
    volume: impl Display,
    mark: Option<&str>,
    cluster: &Option<Cluster>,
) -> Result<(), Failure> {
    let Some(mark) = mark.filter(|mark| !mark.is_empty()) else { return Ok(()) };
    let advice = match id_of(cluster) {
        Some(own) if mark.eq_ignore_ascii_case(own) => return Ok(()),
        Some(_) => format!(
            "if this cluster has taken it over, remove its {CLUSTER_MARK} in the cloud, and if not, set the \
             PersistentVolume's reclaim policy to Retain"
        ),
        None => {
            "the request must have cluster.id, the UID of your cluster's Namespace kube-system, which a CSI \
                 adapter needs the right to get"
                .into()
        }
    };
    let message = format!("{volume} was made by the cluster {mark:.100}; {advice}");
    Err(Failure::precondition("OtherCluster", message))
}
