//! One Service's load balancer, from whatever is there to what it asks for.

use std::collections::BTreeMap;

use cloudgate_gce::Link;
use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    CloudView, Plan, access,
    address::{self, Address},
    backends, differences, firewalls, groups, merged, misread, ownership, readiness, removal, replace,
    rivals::{self, Wait},
    swap, undo,
};
use crate::gce::{
    intent::Intent,
    names::{Names, Probe, SERVICE_KEY, Scheme, base_name, description},
    owner::is_foreign,
    record::Record,
    rule::{SUBNET_CHOSEN_KEY, ip_of, port_fields},
    settings::Settings,
};

/// kube-proxy answers there for the node as a whole.
pub const NODE_HEALTH_PORT: u16 = 10_256;

/// An intent, and the resources that it comes to.
pub struct Wish<'a> {
    pub names: &'a Names,
    pub intent: &'a Intent,
    pub backend: Link,
    pub probe: Probe,
    /// The addresses that its peers name, by the names of their load balancers.
    pub peers: BTreeMap<String, String>,
}

impl<'a> Wish<'a> {
    pub fn new(settings: &Settings, names: &'a Names, intent: &'a Intent, peers: &[Service]) -> Self {
        let location = &settings.location;
        let scheme = intent.scheme;
        let backend = match scheme {
            Scheme::External => names.pool.clone(),
            Scheme::Internal if intent.shares_backend => {
                names.shared.backend(location, intent.protocol, intent.has_affinity)
            }
            Scheme::Internal => names.backend.clone(),
        };
        let probe = if intent.local.is_some() {
            names.probe(location, scheme)
        } else {
            names.shared.probe(location, scheme)
        };
        let named = peers.iter().map(|peer| (base_name(peer), peer.load_balancer_ip.trim().to_owned()));
        Self { names, intent, backend, probe, peers: named.filter(|(_, ip)| !ip.is_empty()).collect() }
    }

    pub fn probe_port(&self) -> u16 {
        self.intent.local.and_then(|port| port.try_into().ok()).unwrap_or(NODE_HEALTH_PORT)
    }

    /// The fields of the rule for which it is made again, beside its address.
    pub fn rule(&self, backend: &Link) -> Value {
        let intent = self.intent;
        let rest = match intent.scheme {
            Scheme::External => json!({"IPProtocol": intent.protocol, "target": backend}),
            Scheme::Internal => json!({
                "IPProtocol": intent.protocol,
                "loadBalancingScheme": "INTERNAL",
                "allowGlobalAccess": intent.has_global_access,
                "backendService": backend,
            }),
        };
        merged(rest, port_fields(intent.scheme, &intent.ports))
    }

    /// A whole rule, at any address.
    pub fn new_rule(&self, cloud: CloudView<'_>, backend: &Link, address: &Address) -> Value {
        let about = match self.intent.subnet {
            Some(_) => json!({SERVICE_KEY: self.names.service, SUBNET_CHOSEN_KEY: true}).to_string(),
            None => description(&self.names.service),
        };
        let network = (self.intent.scheme == Scheme::Internal).then_some(&cloud.settings.location.network);
        let rest = json!({"description": about, "network": network});
        merged(merged(self.rule(backend), rest), address.place_fields())
    }
}

/// What the Service has now.
pub struct Current<'a> {
    names: &'a Names,
    /// Its forwarding rule, or else its predecessor's.
    pub rule: Option<&'a Value>,
    pub record: Option<Record>,
    /// The load balancer of an earlier Service of this name, until all of it has gone.
    pub predecessor: Option<Names>,
}

impl<'a> Current<'a> {
    fn read(cloud: CloudView<'a>, names: &'a Names) -> Result<Self, Failure> {
        let own = cloud.world.get(&names.rule);
        let record = Record::of(cloud.world, names);
        let predecessor = match &record {
            Some(record) if record.name != names.name => {
                Some(names.renamed(&cloud.settings.location, &record.name))
            }
            None if own.is_none() => ownership::predecessor(cloud, names)?,
            _ => None,
        };
        let rule = own.or_else(|| cloud.world.get(&predecessor.as_ref()?.rule));
        Ok(Self { names, rule, record, predecessor })
    }

    /// Also between two rules.
    pub fn last_rule(&self) -> Option<&Value> {
        self.rule.or(self.record.as_ref().map(|record| &record.rule).filter(|rule| !rule.is_null()))
    }

    /// The load balancer that gives way in a replacement.
    pub fn old(&self) -> &Names {
        self.predecessor.as_ref().unwrap_or(self.names)
    }

    /// The names of the load balancers that are this Service's.
    pub fn own(&self) -> [&str; 2] {
        [&self.names.name, &self.old().name]
    }
}

/// What the making of a new forwarding rule goes by.
#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub cloud: CloudView<'a>,
    pub wish: &'a Wish<'a>,
    pub current: &'a Current<'a>,
    pub address: &'a Address,
}

/// After a crash in a change of sides, nothing else shows that the Service was the last external one.
fn has_unused_external_probe(cloud: CloudView<'_>, names: &Names) -> bool {
    let location = &cloud.settings.location;
    let probe = names.shared.probe(location, Scheme::External);
    // In a shared VPC the firewall rule waits for an administrator.
    let is_left =
        cloud.world.has(&probe.check) || cloud.world.has(&probe.firewall) && !location.is_shared_vpc();
    is_left && !cloud.world.is_used(&probe.check)
}

/// Removes what the Service has and no longer needs.
fn tidy(plan: &mut Plan, cloud: CloudView<'_>, wish: &Wish<'_>, current: &Current<'_>) {
    let names = wish.names;
    // It is open to whatever the Service once allowed, so it cannot wait for an edit.
    plan.discard(cloud.world, &names.old_firewall);
    // As in stock, an external address that the Service names is its user's, whatever it is called.
    let named = if wish.intent.scheme == Scheme::External { wish.intent.address.as_deref() } else { None };
    let is_users = |link: &Link| *link == names.address && cloud.world.get(link).map(ip_of) == named;
    let mut leftovers = Plan::default();
    removal::unused(&mut leftovers, cloud, names, Some(wish));
    for link in names.addresses().into_iter().filter(|link| !is_users(link)) {
        address::release(&mut leftovers, cloud, link, &current.own(), Some(&names.rule));
    }
    if has_unused_external_probe(cloud, names) {
        leftovers.frees.schemes.insert(Scheme::External);
    }
    plan.warn(std::mem::take(&mut leftovers.warnings));
    if wish.intent.is_adopted && current.record.is_none() {
        let message =
            |link| format!("{link} is not needed, and stays until the Service is edited or deleted");
        plan.warn(leftovers.steps.iter().map(|step| Warning::new("LeftoverKept", message(&step.link))));
    } else {
        plan.frees.include(&leftovers.frees);
        plan.steps.append(&mut leftovers.steps);
    }
    if let Some(record) = &current.record {
        replace::finish(plan, cloud, names, record, &names.rule);
    }
}

/// With the right rule in place, the rest can be changed where it is.
fn serve(
    plan: &mut Plan,
    cloud: CloudView<'_>,
    wish: &Wish<'_>,
    current: &Current<'_>,
    ip: &str,
) -> Result<(), Failure> {
    swap::check_not_called_off(cloud, wish.names)?;
    let is_probed = access::probes(plan, cloud, wish, Some(ip))?;
    backends::want(plan, cloud, wish, is_probed);
    // The firewall rule is the last step of an edit, as nothing records what it was before.
    if backends::has_check(cloud, wish) {
        access::ports(plan, cloud, wish, current.old(), ip, is_probed)?;
    }
    plan.address = ip.into();
    if plan.steps.is_empty() {
        swap::check_finished(cloud, wish.names)?;
        tidy(plan, cloud, wish, current);
        plan.unserved = readiness::obstacles(cloud, wish, ip);
        plan.warn(readiness::doubts(cloud, wish));
    }
    Ok(())
}

/// No port is opened before the rule exists, since until then the address may turn out to be somebody else's.
fn create(plan: &mut Plan, input: PlanInput<'_>, wait: Option<Wait>) -> Result<(), Failure> {
    let PlanInput { cloud, wish, current, address } = input;
    let trial = &wish.names.trial_rule;
    match wait {
        // Without its trial, the Service has called the swap off.
        Some(wait) if !cloud.world.has(trial) => return Err(wait.refusal()),
        Some(wait) if wait.is_occupied && !wait.is_mutual => return Err(wait.refusal()),
        Some(wait) if wait.is_occupied || !wait.is_mutual => return Err(wait.pending()),
        _ => {}
    }
    access::probes(plan, cloud, wish, None)?;
    if !backends::want(plan, cloud, wish, true) {
        return Ok(());
    }
    if cloud.world.get(trial).is_some_and(|rule| address.is_of(rule)) {
        plan.delete(trial);
        return Ok(());
    }
    let body = merged(wish.new_rule(cloud, &wish.backend, address), json!({"IPAddress": address.ip}));
    let published = &wish.intent.published;
    let is_kept = address.ip.as_ref().is_some_and(|ip| published.contains(ip));
    // Otherwise the deletion of the old rule has said so.
    let is_news = current.last_rule().is_none() && !published.is_empty();
    let step = plan.insert(&wish.names.rule, body);
    step.change.changes_address = is_news && !is_kept;
    step.asks_for_lost_address = address.is_lost;
    Ok(())
}

pub fn ensure(cloud: CloudView<'_>, wish: &Wish<'_>) -> Result<Plan, Failure> {
    let names = wish.names;
    let own_rule = cloud.world.get(&names.rule);
    if own_rule.is_some_and(|rule| is_foreign(rule, names)) {
        let message = format!("forwarding rule {} leads to another controller's backend service", names.name);
        return Err(Failure::precondition("OwnedElsewhere", message));
    }
    // What else would be refused is refused before the first write.
    firewalls::check_network(cloud)?;
    firewalls::tags(cloud, &names.firewall, false)?;
    let current = Current::read(cloud, names)?;
    if let Some(predecessor) = current.predecessor.as_ref().filter(|it| Record::of(cloud.world, it).is_some())
    {
        return undo::replacement(cloud, predecessor);
    }
    let address = Address::choose(cloud, wish, &current)?;
    misread::check(PlanInput { cloud, wish, current: &current, address: &address })?;
    let mut plan = Plan::default();
    plan.warn(firewalls::warning(cloud));
    plan.warn(address.warning(cloud, wish));
    if wish.intent.scheme == Scheme::Internal {
        plan.warn(groups::warning(cloud));
    }
    if !access::lift_denial(&mut plan, cloud, wish) {
        return Ok(plan);
    }
    let is_right = |rule: &&Value| {
        address.is_of(rule)
            && differences(&wish.rule(&wish.backend), rule).is_empty()
            && !backends::must_be_idle(cloud, wish)
    };
    if let Some(rule) = own_rule.filter(is_right) {
        serve(&mut plan, cloud, wish, &current, ip_of(rule))?;
        return Ok(plan);
    }
    let input = PlanInput { cloud, wish, current: &current, address: &address };
    let wait = rivals::check(input)?;
    address.check(cloud, current.last_rule())?;
    backends::check_replaceable(cloud, wish)?;
    match current.rule {
        Some(rule) if replace::is_outdated(input, rule) => {
            return undo::replacement(cloud, names);
        }
        Some(rule) => replace::prepare(&mut plan, input, rule, wait)?,
        // A predecessor is looked for only while the Service has no rule, so its remains must be on record by then.
        None if current.predecessor.is_some() && current.record.is_none() => {
            backends::check(&mut plan, cloud, wish);
            replace::write_record(&mut plan, cloud, wish, &current)?;
        }
        None => create(&mut plan, input, wait)?,
    }
    Ok(plan)
}
