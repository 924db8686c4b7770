//! Making a shared resource writable again when nothing says what spoiled it.

use cloudgate_azure::network::State;
use cloudgate_common::settle::Unsettled;

use super::{
    batches::{Batches, REWRITES},
    has_spoiled,
    writer::{Attempt, Turn},
};
use crate::azure::{
    names::Prefix,
    plan::{
        World, Write, defect,
        suspects::{Spoilable, Suspect},
    },
};

pub struct Repair<'a, B: Batches> {
    pub batches: &'a B,
    pub turn: &'a mut Turn,
    /// The resource as it was found.
    pub original: B::Resource,
    /// What the last write made of it.
    pub last: B::Resource,
}

impl<B: Batches> Repair<'_, B> {
    /// Leaves the resource `Succeeded` with as much of its content as ARM takes, and says whether that worked.
    /// The entries of `unserved` Services are left to their own jobs.
    pub async fn run(&mut self, message: &str, unserved: &[Prefix]) -> Result<bool, Unsettled> {
        for guess in self.original.guesses(&message.to_lowercase(), unserved) {
            // A write can also fail by chance, and the guesses that come after these cost traffic.
            let is_harmless = guess.iter().all(|suspect| matches!(suspect, Suspect::Settings(_)));
            for _ in 0..if is_harmless { REWRITES } else { 1 } {
                if self.write_without(&guess).await? {
                    self.clear_the_innocent(guess, unserved).await?;
                    return Ok(true);
                }
            }
        }
        self.write_without(&[]).await
    }

    /// Puts back all of `removed` that ARM takes, by halves.
    async fn clear_the_innocent(
        &mut self,
        mut removed: Vec<Suspect>,
        unserved: &[Prefix],
    ) -> Result<(), Unsettled> {
        let is_served = |suspect: &&Suspect| !unserved.iter().any(|prefix| prefix.owns(suspect.name()));
        let mut parts = vec![Vec::from_iter(removed.iter().filter(is_served).cloned())];
        let mut is_spoiled = false;
        while let Some(mut part) = parts.pop() {
            if part.is_empty() {
                continue;
            }
            let rest = Vec::from_iter(removed.iter().filter(|suspect| !part.contains(suspect)).cloned());
            is_spoiled = !self.write_without(&rest).await?;
            if !is_spoiled {
                removed = rest;
            } else if part.len() > 1 {
                let older = part.split_off(part.len() / 2);
                parts.extend([part, older]);
            }
        }
        if is_spoiled {
            self.write_without(&removed).await?;
        }
        for suspect in &removed {
            tracing::warn!(
                resource = self.original.shell().id.name(),
                ?suspect,
                "taken out, since ARM fails writes with it"
            );
        }
        Ok(())
    }

    /// False if ARM does not take that content.
    async fn write_without(&mut self, suspects: &[Suspect]) -> Result<bool, Unsettled> {
        let mut drafted = None;
        let draft = |world: &World| {
            let mut resource = self.batches.observed(world)?;
            let shell = resource.shell().clone();
            if shell.state == State::Changing {
                return Ok(Attempt::Wait(shell.id));
            }
            if shell.etag.is_none() {
                return Ok(Attempt::Nothing);
            }
            let mut original = self.original.clone();
            original.forget_departed(&self.last, &resource);
            let mut guess = original.clone();
            suspects.iter().try_for_each(|suspect| guess.remove(suspect))?;
            resource.revert(&original, &self.last);
            resource.revert(&guess, &original);
            drafted = Some((original, guess));
            let write = Write::Put { json: resource.json().map_err(defect)?, id: shell.id, etag: shell.etag };
            Ok(Attempt::Write(write, Vec::new()))
        };
        let written = self.turn.settle(draft).await;
        match written {
            // A write that was refused at once has left the resource as it was.
            Err(Unsettled::Arm(error)) if error.caused_by_content && !error.after_acceptance => Ok(false),
            written => {
                if let Some(drafted) = drafted {
                    (self.original, self.last) = drafted;
                }
                match written {
                    Err(Unsettled::Arm(error)) if has_spoiled(&error) => Ok(false),
                    written => written.map(|()| true),
                }
            }
        }
    }
}
