//! Public IPs that still have the cluster's former name after a rename.

use cloudgate_azure::network::PublicAddress;
use cloudgate_runtime::Failure;

use super::{PlanInput, Step, addresses, former_pools, owned::OwnedResources, retired};
use crate::azure::names::{self, CLUSTER_TAG};

/// Tags the Service's public IPs with the new name. This comes before any other step, since an address
/// with the old name counts as another cluster's, and would be replaced or left behind.
pub fn retag_addresses(input: &PlanInput<'_>, owned: &OwnedResources<'_>) -> Result<Vec<Step>, Failure> {
    let listed = input.needs.addresses.iter().filter_map(|group| input.world.addresses_in(group).ok());
    let claimed = listed.flat_map(|listed| listed.claimed_by(&input.intent.own.name));
    let retag = |public: &PublicAddress| {
        let mut tags = public.tags.clone();
        tags.set(CLUSTER_TAG[0], &input.layout.cluster);
        addresses::with_tags(public, &tags).map(Step::PutAddress)
    };
    let renamed = Vec::from_iter(claimed.filter(|public| has_former_name(input, owned, public)));
    // A blocked rename writes nothing, so that the former name can still be restored.
    if !renamed.is_empty() && input.intent.goal.is_some() {
        retired::check_all_can_move(input)?;
    }
    renamed.into_iter().map(retag).collect()
}

/// Another cluster can have a Service of the same name, so the tag that names this one needs a second proof.
fn has_former_name(input: &PlanInput<'_>, owned: &OwnedResources<'_>, public: &PublicAddress) -> bool {
    let intent = input.intent;
    let own = &intent.own;
    let Some(former) = addresses::other_cluster(public, &input.layout.cluster) else { return false };
    let was_made_for_it = own.prefix.is_in(public.id.name());
    if intent.accepts_mismatch && was_made_for_it {
        return true;
    }
    let Some(current) = owned.frontend_on(public) else { return false };
    // A rename that was given up may have retagged it, and nothing else.
    if was_made_for_it
        || former_pools::on_record(input.layout, current.balancer).contains(&former.to_lowercase())
    {
        return true;
    }
    // The pool of the nodes is named after the cluster.
    let pools = names::node_pools(former);
    let mut rules = own.prefix.entries(&current.balancer.rules);
    let was_set_up_then = rules.any(|rule| pools.iter().any(|(_, pool)| rule.view.sends_to(pool)));
    // Without a pin, a Service is on no address but its own.
    was_set_up_then || intent.accepts_mismatch && own.pins.is_empty()
}
