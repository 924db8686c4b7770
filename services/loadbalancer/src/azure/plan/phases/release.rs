//! Letting go of public addresses.

use std::net::IpAddr;

use cloudgate_azure::network::{PublicAddress, State};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;

use super::{Next, Planner, leftover, seats::Planned};
use crate::azure::plan::{Step, addresses};

impl Planner<'_> {
    /// Azure fixes an address's IP tags when it is made, so other tags need another address under that name.
    pub(super) fn replace_addresses(&self, halves: &[Planned<'_>]) -> Result<Vec<Step>, Failure> {
        let (outdated, mut kept): (Vec<_>, Vec<_>) = halves
            .iter()
            .cloned()
            .partition(|half| half.public.as_ref().is_some_and(|target| target.is_outdated));
        if outdated.is_empty() {
            return Ok(Vec::new());
        }
        // A family that is new has no address yet, and gets its frontend later.
        kept.retain(|half| half.frontend.is_some());
        let mut steps =
            self.leave(|site| site != self.situation.site && site.kind == self.situation.site.kind)?;
        steps.extend(self.place(self.situation.site, &kept)?);
        steps.extend(self.close(outdated.iter().filter_map(|half| half.address))?);
        if steps.is_empty() {
            steps.extend(
                outdated.into_iter().filter_map(|half| Some(Step::DeleteAddress(half.public?.address))),
            );
        }
        Ok(steps)
    }

    /// The last phase: lets go of every tagged address but those of `halves`.
    pub(super) fn release(
        &self,
        halves: &[Planned<'_>],
        addresses: Vec<IpAddr>,
        left_open: Option<Warning>,
    ) -> Result<Next, Failure> {
        let situation = self.situation;
        let kept = || halves.iter().filter_map(|half| half.public.as_ref());
        let (mut releases, mut warnings) =
            (Vec::new(), Vec::from_iter(kept().filter_map(|target| target.warning.clone()).chain(left_open)));
        let is_old = |public: &&&PublicAddress| kept().all(|target| target.address.id != public.id);
        let was_in_use = |address| {
            situation.intent.own.published.contains(&address)
                || situation.memory.former_addresses.contains(&address)
        };
        for &public in self.holdings.tagged.iter().filter(is_old) {
            let users = addresses::users(public, &situation.layout.cluster);
            if self.is_adopted() && !public.address().is_some_and(was_in_use) {
                warnings.push(leftover(format!("public IP {} tagged for this Service", public.id.name())));
            } else if public.state() == State::Changing {
                releases.push(Step::Await(public.id.clone()));
            } else if users.iter().any(|user| !user.eq_ignore_ascii_case(&situation.intent.own.name)) {
                releases.push(Step::PutAddress(addresses::left(situation, public)?));
            } else if let Some(holder) = addresses::holder(situation.layout, situation.world, public)? {
                let message = format!(
                    "public IP {} is no longer needed, but stays while {holder} uses it",
                    public.id.name()
                );
                warnings.push(Warning::new("AddressStillAttached", message));
            } else {
                releases.push(Step::DeleteAddress(public.clone()));
            }
        }
        Ok(if releases.is_empty() { Next::Done { addresses, warnings } } else { Next::Steps(releases) })
    }
}
