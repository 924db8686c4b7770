//! Private addresses that are between two load balancers.
//!
//! Such an address is free for a moment, and Azure gives the lowest free one to the next frontend that asks for any.
//! So no such frontend is made while a Service is moving, and no move begins while one is being made.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use cloudgate_runtime::lock;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::azure::names::Prefix;

/// A move that has failed may have left its address free. That stays reserved for the controller's first retries.
const RESERVED_FOR: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Move,
    Allocation,
}

#[derive(Default)]
pub struct Transit {
    /// How many requests have a turn, all for one purpose.
    turns: watch::Sender<Option<(Purpose, usize)>>,
    /// The Services that gave up their turn before they arrived, and when.
    interrupted: Mutex<BTreeMap<Prefix, Instant>>,
}

pub struct Turn<'a> {
    transit: &'a Transit,
    mover: Option<Prefix>,
}

impl Transit {
    /// Waits until no turn for the other purpose is left, and for an allocation until no address is reserved.
    pub async fn turn(&self, purpose: Purpose, service: &Prefix) -> Turn<'_> {
        loop {
            self.join(purpose).await;
            let turn = Turn { transit: self, mover: (purpose == Purpose::Move).then(|| service.clone()) };
            if purpose == Purpose::Move || !self.reserves_for_another(service) {
                return turn;
            }
            drop(turn);
            sleep(POLL).await;
        }
    }

    pub fn note_arrival(&self, service: &Prefix) {
        lock(&self.interrupted).remove(service);
    }

    async fn join(&self, purpose: Purpose) {
        let mut changes = self.turns.subscribe();
        let join = |turns: &mut Option<(Purpose, usize)>| {
            let (current, count) = turns.get_or_insert((purpose, 0));
            *count += usize::from(*current == purpose);
            *current == purpose
        };
        while !self.turns.send_if_modified(join) {
            let _ = changes.changed().await;
        }
    }

    fn reserves_for_another(&self, service: &Prefix) -> bool {
        let mut interrupted = lock(&self.interrupted);
        interrupted.retain(|_, since| since.elapsed() < RESERVED_FOR);
        interrupted.keys().any(|mover| mover != service)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.transit.interrupted).extend(self.mover.take().map(|mover| (mover, Instant::now())));
        let leave = |(purpose, count)| (count > 1).then(|| (purpose, count - 1));
        self.transit.turns.send_modify(|turns| *turns = turns.and_then(leave));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_interrupted_move_reserves_its_address_until_it_arrives_or_for_half_a_minute() {
        let prefix = |digit: &str| Prefix::of_name(&format!("a{}", digit.repeat(31))).unwrap();
        let (mover, newcomer) = (prefix("1"), prefix("2"));
        let transit = Transit::default();
        let wait_of = async |service| {
            let began = Instant::now();
            transit.turn(Purpose::Allocation, service).await;
            began.elapsed()
        };
        drop(transit.turn(Purpose::Move, &mover).await);
        assert_eq!(wait_of(&mover).await, Duration::ZERO);
        assert_eq!(wait_of(&newcomer).await, RESERVED_FOR);

        drop(transit.turn(Purpose::Move, &mover).await);
        transit.note_arrival(&mover);
        assert_eq!(wait_of(&newcomer).await, Duration::ZERO);
    }
}
