//! What may be spoiling a resource that ARM fails every write of.
//!
//! A write that fails after it was accepted leaves its content in the resource. Nothing there says which
//! entries are new, and the process that knew may be dead. But a write that fails changes no traffic, so
//! guesses cost only time, and only the write that succeeds has to be small. Guesses are therefore ordered
//! by likelihood and by harm. An entry that is written goes to the end of its list, so the last are newest.

use cloudgate_azure::network::{Balancer, Entry, Rule, SecurityGroup, Shell};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{defect, entries, security_rules};
use crate::azure::names::Prefix;

/// How many of the newest rules are tried one by one.
const MAX_SINGLES: usize = 8;
/// Then how many at once, for a write that had several culprits.
const GROUP_SIZES: [usize; 4] = [2, 4, 8, 16];

#[derive(Clone, Debug, PartialEq)]
pub enum Suspect {
    /// The settings of a rule and its probe. With the defaults, traffic still flows.
    Settings(String),
    Rule(String),
    /// With the rules on it.
    Frontend(String),
}

impl Suspect {
    pub fn name(&self) -> &str {
        let (Self::Settings(name) | Self::Rule(name) | Self::Frontend(name)) = self;
        name
    }
}

/// A resource that Services share, and that can be written without some of their entries.
pub trait Spoilable: Clone + Send + Sync {
    fn shell(&self) -> &Shell;

    fn json(&self) -> serde_json::Result<String>;

    /// Takes back the changes from `before` to `after`, and leaves any others.
    fn revert(&mut self, before: &Self, after: &Self);

    /// Forgets the entries that must not come back, since another replica has been removing their Service's
    /// between our `last` write and `now`.
    fn forget_departed(&mut self, _last: &Self, _now: &Self) {}

    /// The guesses to try, in order. `message` is ARM's, in lower case. `unserved` Services have nothing to lose.
    fn guesses(&self, message: &str, unserved: &[Prefix]) -> Vec<Vec<Suspect>>;

    fn remove(&mut self, suspect: &Suspect) -> Result<(), Failure>;
}

fn groups(newest_first: &[Suspect]) -> impl Iterator<Item = Vec<Suspect>> {
    GROUP_SIZES.into_iter().map(|size| newest_first.iter().take(size).cloned().collect())
}

fn without_repeats(guesses: impl IntoIterator<Item = Vec<Suspect>>) -> Vec<Vec<Suspect>> {
    let mut unique = Vec::new();
    for guess in guesses {
        if !guess.is_empty() && !unique.contains(&guess) {
            unique.push(guess);
        }
    }
    unique
}

impl Spoilable for Balancer {
    fn shell(&self) -> &Shell {
        &self.shell
    }

    fn json(&self) -> serde_json::Result<String> {
        self.to_json()
    }

    fn revert(&mut self, before: &Self, after: &Self) {
        self.frontends.revert(&before.frontends, &after.frontends);
        self.rules.revert(&before.rules, &after.rules);
        self.probes.revert(&before.probes, &after.probes);
    }

    fn forget_departed(&mut self, last: &Self, now: &Self) {
        let removed = last.rules.iter().filter(|rule| now.rules.named(&rule.name).is_none());
        for service in removed.filter_map(|rule| Prefix::of_name(&rule.name)) {
            self.rules.remove_if(|rule| service.owns(&rule.name) && now.rules.named(&rule.name).is_none());
            self.probes
                .remove_if(|probe| service.owns(&probe.name) && now.probes.named(&probe.name).is_none());
        }
    }

    fn guesses(&self, message: &str, unserved: &[Prefix]) -> Vec<Vec<Suspect>> {
        let mut rules =
            Vec::from_iter(self.rules.iter().filter(|rule| Prefix::of_name(&rule.name).is_some()));
        rules.reverse();
        rules.sort_by_key(|rule| !message.contains(&rule.name.to_lowercase()));
        let is_tuned = |rule: &&&Entry<Rule>| {
            let mut plain = self.clone();
            reset(&mut plain, rule).is_ok() && !plain.is_same(self)
        };
        let tuned =
            Vec::from_iter(rules.iter().filter(is_tuned).map(|rule| Suspect::Settings(rule.name.clone())));
        let whole = |rule: &&Entry<Rule>| Suspect::Rule(rule.name.clone());
        let rules_of =
            |prefix: &Prefix| Vec::from_iter(rules.iter().filter(|rule| prefix.owns(&rule.name)).map(whole));
        let all_of = |prefix: &Prefix| {
            let own = prefix.entries(&self.frontends).filter(|frontend| {
                self.all_rules().all(|rule| prefix.owns(&rule.name) || !rule.view.uses(&frontend.name))
            });
            [rules_of(prefix), own.map(|frontend| Suspect::Frontend(frontend.name.clone())).collect()]
                .concat()
        };
        let newest = Vec::from_iter(rules.iter().map(whole));
        let frontends = Vec::from_iter(self.frontends.iter().map(|frontend| frontend.name.as_str()));
        let services = newest.iter().take(MAX_SINGLES).map(Suspect::name).chain(frontends.last().copied());
        let services = Vec::from_iter(services.filter_map(Prefix::of_name));

        let mut guesses = vec![tuned.iter().take(1).cloned().collect(), tuned];
        guesses.push(unserved.iter().flat_map(rules_of).collect());
        guesses.extend(newest.iter().take(MAX_SINGLES).map(|rule| vec![rule.clone()]));
        guesses.push(unserved.iter().flat_map(all_of).collect());
        guesses.extend(services.iter().flat_map(|prefix| [rules_of(prefix), all_of(prefix)]));
        guesses.extend(groups(&newest));
        without_repeats(guesses)
    }

    fn remove(&mut self, suspect: &Suspect) -> Result<(), Failure> {
        let before = self.clone();
        match suspect {
            Suspect::Settings(name) => {
                return before.rules.named(name).map_or(Ok(()), |rule| reset(self, rule));
            }
            Suspect::Rule(name) => self.rules.remove_if(|rule| rule.is_named(name)),
            Suspect::Frontend(name) => {
                self.frontends.remove_if(|frontend| frontend.is_named(name));
                self.rules.remove_if(|rule| rule.view.uses(name));
            }
        }
        let is_used = |by: &Self, probe: &str| by.rules.iter().any(|rule| rule.view.is_probed_by(probe));
        let after = self.clone();
        self.probes.remove_if(|probe| {
            Prefix::of_name(&probe.name).is_some()
                && !is_used(&after, &probe.name)
                && is_used(&before, &probe.name)
        });
        Ok(())
    }
}

/// Those of a rule of any protocol, for a Service without annotations or session affinity.
pub fn default_settings() -> Value {
    json!({"idleTimeoutInMinutes": 4, "loadDistribution": "Default"})
}

/// Gives a rule and its probe the settings that a Service without annotations has.
fn reset(balancer: &mut Balancer, rule: &Entry<Rule>) -> Result<(), Failure> {
    let mut settings = default_settings();
    if rule.view.protocol.eq_ignore_ascii_case("Tcp") {
        settings["enableTcpReset"] = true.into();
    }
    entries::set(&mut balancer.rules, &rule.name, &settings, &[])?;
    let probe = rule.view.probe.as_ref().map(|probe| probe.id.name());
    let probe =
        probe.filter(|name| Prefix::of_name(name).is_some()).and_then(|name| balancer.probes.named(name));
    let Some(probe) = probe else { return Ok(()) };
    let name = probe.name.clone();
    let present: Value = probe.to_value().map_err(defect)?;
    let mut settings = json!({"intervalInSeconds": 5, "probeThreshold": 2});
    // kube-proxy's own check says which nodes have endpoints, and a TCP probe would not.
    if present["properties"]["requestPath"] == "/healthz" {
        return entries::set(&mut balancer.probes, &name, &settings, &[]);
    }
    settings["protocol"] = "Tcp".into();
    entries::set(&mut balancer.probes, &name, &settings, &["requestPath"])
}

impl Spoilable for SecurityGroup {
    fn shell(&self) -> &Shell {
        &self.shell
    }

    fn json(&self) -> serde_json::Result<String> {
        self.to_json()
    }

    fn revert(&mut self, before: &Self, after: &Self) {
        self.rules.revert(&before.rules, &after.rules);
    }

    /// Only rules that allow are tried, since nothing may open by a guess.
    fn guesses(&self, message: &str, _: &[Prefix]) -> Vec<Vec<Suspect>> {
        let ours =
            security_rules::managed(self).filter(|rule| rule.view.access.eq_ignore_ascii_case("Allow"));
        let mut newest = Vec::from_iter(ours.map(|rule| Suspect::Rule(rule.name.clone())));
        newest.reverse();
        newest.sort_by_key(|rule| !message.contains(&rule.name().to_lowercase()));
        let singles = newest.iter().take(MAX_SINGLES).map(|rule| vec![rule.clone()]);
        without_repeats(singles.chain(groups(&newest)))
    }

    fn remove(&mut self, suspect: &Suspect) -> Result<(), Failure> {
        self.rules.remove_if(|rule| rule.is_named(suspect.name()));
        Ok(())
    }
}
