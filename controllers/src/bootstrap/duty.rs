//! When the bootstrap pod starts and stops one kind of work.

use tokio::sync::watch;

/// A change of leader or a restart of the gateway is over sooner than this many looks.
const LOOKS_BEFORE_WORKING: u32 = 3;

/// What one look found, and why.
pub enum Need {
    Work(String),
    Idle(String),
}

pub struct Duty {
    work: &'static str,
    needed_in_a_row: u32,
    why_idle: String,
    is_on: watch::Sender<bool>,
}

impl Duty {
    pub fn new(work: &'static str) -> Self {
        Self { work, needed_in_a_row: 0, why_idle: String::new(), is_on: watch::Sender::new(false) }
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_on.subscribe()
    }

    pub fn record(&mut self, need: Need) {
        match need {
            Need::Work(why) => {
                self.needed_in_a_row = self.needed_in_a_row.saturating_add(1);
                if self.needed_in_a_row == LOOKS_BEFORE_WORKING {
                    tracing::warn!("{}, since {why}", self.work);
                    self.why_idle.clear();
                    self.is_on.send_replace(true);
                }
            }
            Need::Idle(why) => {
                self.needed_in_a_row = 0;
                self.is_on.send_replace(false);
                if why != self.why_idle {
                    tracing::info!("not {}, since {why}", self.work);
                    self.why_idle = why;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_starts_after_three_looks_in_a_row_and_stops_at_once() {
        let mut duty = Duty::new("work");
        let on: String = "ww-wwww-w"
            .chars()
            .map(|look| {
                duty.record(if look == 'w' { Need::Work(String::new()) } else { Need::Idle(String::new()) });
                if *duty.subscribe().borrow() { 'w' } else { '-' }
            })
            .collect();
        assert_eq!(on, "-----ww--");
    }
}
