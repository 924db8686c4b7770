//! Which public address a Service gets, and what is written to it first.
//!
//! A Service that pins none keeps the one that it has for as long as that fits its settings, whatever its
//! name is. Stock finds an address only by its name, so a new one gets stock's name where that is free.
//! Azure fixes IP tags when it makes an address. For other tags, a stand-in is made beside the old address
//! and takes the traffic, which proves the tags. Only then does the old one go and free the name.

use cloudgate_azure::{
    ResourceId,
    network::{PublicAddress, State},
};
use cloudgate_proto::common::v1::Warning;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{
    PlanInput, Step,
    addresses::{self, Share},
    clashes, defect,
    directory::Directory,
    frontends, labels,
    owned::{OwnedResources, is_private},
};
use crate::azure::{
    intent::{
        FamilySpec, Footprint, Goal, Intent,
        addresses::{Choice, IpTags},
        annotations::{INTERNAL, IP_TAGS, full_name},
    },
    layout::{Family, Layout},
    names::{CLUSTER_TAG, DNS_TAG, HOME_TAG, PINNED_TAG, SERVICE_TAG},
};

pub const IP_TAGS_NOT_APPLIED: &str = "IpTagsNotApplied";

/// What stock calls the address that it makes for a Service.
fn usual_name(layout: &Layout, own: &Footprint, family: Family) -> String {
    own.prefix.address(&layout.cluster, own.ranges.get(&family).map(ResourceId::name)) + own.suffix(family)
}

fn trial_name(layout: &Layout, own: &Footprint, family: Family) -> String {
    own.prefix.stand_in(&layout.cluster, &format!("{family} trial"))
}

/// The name of the address that serves while the one with the usual name is made again.
fn stand_in_name(layout: &Layout, own: &Footprint, family: Family) -> String {
    let tags = own.ip_tags.as_ref().map(|tags| addresses::spell_ip_tags(tags.values.iter()));
    let range = own.ranges.get(&family).map(ToString::to_string);
    let purpose = format!("{family} {} {}", tags.unwrap_or_default(), range.unwrap_or_default());
    own.prefix.stand_in(&layout.cluster, &purpose)
}

/// The names of public addresses that follow from a Service, so that any process can ask for them.
pub fn implied_names(layout: &Layout, intent: &Intent) -> Vec<String> {
    let may_move = layout.settings.has_several_pairs() || intent.accepts_mismatch;
    let mut names = Vec::new();
    for &family in &intent.own.families {
        names.push(usual_name(layout, &intent.own, family));
        // The Service may have got its address before it named a public IP prefix.
        if intent.own.ranges.contains_key(&family) {
            names.push(intent.own.prefix.address(&layout.cluster, None) + intent.own.suffix(family));
        }
        names.extend(intent.own.ip_tags.is_some().then(|| stand_in_name(layout, &intent.own, family)));
        names.extend(may_move.then(|| trial_name(layout, &intent.own, family)));
    }
    names
}

/// The address that a public Service should be on.
#[derive(Clone)]
pub struct Target {
    /// As it should be.
    pub address: PublicAddress,
    needs_write: bool,
    /// Set until the address's tag names the Service.
    pub share: Option<Share>,
    /// A stand-in that did not get the IP tags either. While it exists, no other is made.
    pub made_in_vain: Option<ResourceId>,
    pub warning: Option<Warning>,
}

impl Target {
    fn of(address: PublicAddress) -> Self {
        let needs_write =
            address.etag.is_none() && address.address().is_none() || address.state() == State::Failed;
        Self { address, needs_write, share: None, made_in_vain: None, warning: None }
    }

    fn edit(&mut self, edited: Option<PublicAddress>) {
        if let Some(address) = edited {
            self.address = address;
            self.needs_write = true;
        }
    }

    pub fn step(&self) -> Option<Step> {
        match (self.address.state(), &self.share) {
            (State::Changing, _) => Some(Step::Await(self.address.id.clone())),
            (_, Some(share)) => Some(Step::Share(share.clone())),
            _ => self.needs_write.then(|| Step::PutAddress(self.address.clone())),
        }
    }
}

/// Chooses the address of one family.
pub struct Chooser<'a> {
    pub input: &'a PlanInput<'a>,
    pub owned: &'a OwnedResources<'a>,
    pub goal: &'a Goal,
    pub spec: &'a FamilySpec,
}

impl<'a> Chooser<'a> {
    pub fn target(&self) -> Result<Target, Failure> {
        let listed = self.listed()?;
        let chosen = |field: &str, what: String| {
            let group = &self.input.intent.own.address_group;
            let message = format!("{field}: resource group {group} has no public IP {what}");
            let pinned = addresses::pinned(listed, &self.spec.address);
            let pinned = pinned.ok_or_else(|| Failure::precondition("AddressNotFound", message).at(field))?;
            if !self.has_family(pinned) {
                let problem = format!("public IP {} is not {}", pinned.id.name(), self.spec.family);
                return Err(Failure::invalid(field, problem));
            }
            Ok(Target::of(pinned.clone()))
        };
        let mut target = match &self.spec.address {
            Choice::Named { name, field } => chosen(field, format!("named {name}"))?,
            Choice::Fixed { address, field } if is_private(address) => {
                let message = format!(
                    "{field}: cannot use non-public LoadBalancer IP \"{address}\"; for a private address, set {} to \"true\"",
                    full_name(INTERNAL)
                );
                return Err(Failure::precondition("AddressNotFound", message).at(field));
            }
            Choice::Fixed { address, field } => chosen(field, format!("with the address {address}"))?,
            Choice::Any { range } => self.unpinned(listed, range.as_ref())?,
        };
        clashes::refuse_if_attached_elsewhere(self.input, &target.address)?;
        self.tag(&mut target)?;
        if !labels::has_to_wait(self.input, self.owned, self.goal, &target.address)? {
            target.edit(labels::labelled(self.input, self.goal, &target.address)?);
        }
        self.apply_ip_tags(&mut target)?;
        Ok(target)
    }

    /// An address that only tries the Service's rules out on another load balancer.
    pub fn trial(&self) -> Result<Target, Failure> {
        let name = trial_name(self.input.layout, &self.input.intent.own, self.spec.family);
        let address = match self.listed()?.named(&name) {
            Some(existing) => existing.clone(),
            None => self.new_address(&name, None)?,
        };
        let mut target = Target::of(address);
        self.tag(&mut target)?;
        Ok(target)
    }

    fn collection(&self) -> ResourceId {
        self.input.layout.settings.addresses(&self.input.intent.own.address_group)
    }

    fn listed(&self) -> Result<&'a Directory, Failure> {
        let collection = self.collection();
        let listed = self.input.world.addresses_in(&collection);
        listed.map_err(|failure| self.input.blame_group(&collection, failure))
    }

    fn unpinned(&self, listed: &'a Directory, range: Option<&ResourceId>) -> Result<Target, Failure> {
        let usual_name = usual_name(self.input.layout, &self.input.intent.own, self.spec.family);
        let usual = listed.named(&usual_name);
        let is_in_range = |public: &PublicAddress| {
            range.is_none() && public.id.is_named(&usual_name)
                || addresses::range_of(public).as_ref() == range
        };
        let mut candidates = self.in_use(listed);
        candidates.extend(usual);
        candidates.retain(|public| self.has_family(public) && is_in_range(public));
        if let Some(fitting) = candidates.iter().find(|public| !self.is_outdated(public)) {
            return Ok(Target::of((*fitting).clone()));
        }
        if usual.is_none() {
            return self.new_address(&usual_name, range).map(Target::of);
        }
        let name = stand_in_name(self.input.layout, &self.input.intent.own, self.spec.family);
        Ok(match (listed.named(&name), candidates.first()) {
            (None, _) => Target::of(self.new_address(&name, range)?),
            (Some(stand_in), Some(&old)) if self.lacks_ip_tags(stand_in) => {
                Target { made_in_vain: Some(stand_in.id.clone()), ..Target::of(old.clone()) }
            }
            (Some(stand_in), _) => Target::of(stand_in.clone()),
        })
    }

    /// The Service's own addresses in the group that it has published, is on or is moving, in that order.
    /// A stand-in counts only once it is published: until then the Service is on its way to the usual name.
    fn in_use(&self, listed: &'a Directory) -> Vec<&'a PublicAddress> {
        let own = &self.input.intent.own;
        let collection = self.collection();
        let is_published =
            |public: &PublicAddress| public.address().is_some_and(|it| own.published.contains(&it));
        let attached = self
            .owned
            .current_frontends
            .iter()
            .filter_map(|current| current.frontend.view.public_address.as_ref());
        let attached = attached.filter(|reference| reference.id.is_within(&collection));
        let attached = attached.filter_map(|reference| listed.named(reference.id.name()));
        let published =
            self.owned.published.iter().copied().filter(|public| public.id.is_within(&collection));
        let in_transit = self.owned.tagged.iter().copied().filter(|public| {
            public.id.is_within(&collection) && addresses::is_at_home(self.input.layout, public)
        });
        let mut in_use = Vec::from_iter(published.chain(attached).chain(in_transit));
        in_use.retain(|public| is_published(public) || !own.prefix.has_stand_in(public.id.name()));
        in_use.retain(|public| addresses::is_own(self.input, self.owned, public));
        in_use
    }

    fn has_family(&self, public: &PublicAddress) -> bool {
        Family::ipv6_if(public.is_ipv6()) == self.spec.family
    }

    fn wanted_ip_tags(&self) -> Option<&'a IpTags> {
        self.goal.ip_tags.as_ref().filter(|tags| tags.complete)
    }

    fn lacks_ip_tags(&self, public: &PublicAddress) -> bool {
        self.wanted_ip_tags().is_some_and(|wanted| {
            addresses::ip_tags_of(public, wanted) != addresses::spell_ip_tags(wanted.values.iter())
        })
    }

    /// Only an address that nobody shares is replaced for its IP tags.
    fn is_outdated(&self, public: &PublicAddress) -> bool {
        let layout = self.input.layout;
        let prefix = &self.input.intent.own.prefix;
        if !self.lacks_ip_tags(public) || layout.settings.balancing.edits_ip_tags {
            return false;
        }
        let is_shared = self.owned.frontend_on(public).is_some_and(|current| {
            frontends::foreign_rules(current.balancer, &current.frontend.name, prefix).next().is_some()
        });
        addresses::users(public, &layout.cluster).len() == 1 && !is_shared
    }

    fn new_address(&self, name: &str, range: Option<&ResourceId>) -> Result<PublicAddress, Failure> {
        let layout = self.input.layout;
        let mut json = layout.settings.located();
        json["name"] = json!(name);
        json["id"] = json!(self.collection().join(name));
        json["sku"] = json!({"name": "Standard"});
        json["tags"] = json!({SERVICE_TAG[0]: self.input.intent.own.name, CLUSTER_TAG[0]: layout.cluster});
        json["properties"] = json!({"publicIPAllocationMethod": "Static", "publicIPAddressVersion": self.spec.family.to_string()});
        if let Some(range) = range {
            json["properties"]["publicIPPrefix"] = json!({"id": range});
        }
        if let Some(tags) = self.goal.ip_tags.as_ref().filter(|tags| !tags.values.is_empty()) {
            json["properties"]["ipTags"] = ip_tags_json(tags);
        }
        let zones = self.input.world.zones.as_ref().map_err(Clone::clone)?;
        if !zones.is_empty() {
            json["zones"] = json!(zones);
        }
        PublicAddress::from_value(&json).map_err(defect)
    }

    /// Edits the IP tags in place where the config allows it, and otherwise says what became of them.
    fn apply_ip_tags(&self, target: &mut Target) -> Result<(), Failure> {
        let layout = self.input.layout;
        let Some(wanted) = self.wanted_ip_tags() else { return Ok(()) };
        let field = full_name(IP_TAGS);
        let name = target.address.id.name();
        if !self.lacks_ip_tags(&target.address) {
            if self.input.memory.deleted_addresses.contains(&target.address.id) {
                let message = format!("{field}: public IP {name} was replaced to change its IP tags");
                target.warning = Some(Warning::new("AddressChanged", message));
            }
        } else if layout.settings.balancing.edits_ip_tags
            && addresses::is_first_user(&target.address, &layout.cluster, &self.input.intent.own.name)
        {
            let mut json = target.address.to_value().map_err(defect)?;
            json["properties"]["ipTags"] = ip_tags_json(wanted);
            target.edit(Some(PublicAddress::from_value(&json).map_err(defect)?));
        } else if !addresses::users(&target.address, &layout.cluster).is_empty() {
            let why = match &target.made_in_vain {
                Some(other) => format!("Azure did not give them to {} either", other.name()),
                None => "it is pinned or shared".into(),
            };
            let message = format!("{field}: public IP {name} has other IP tags, and stays, since {why}");
            target.warning = Some(Warning::new(IP_TAGS_NOT_APPLIED, message));
        }
        Ok(())
    }

    /// Gives an address of the cluster the Service's name and tags.
    fn tag(&self, target: &mut Target) -> Result<(), Failure> {
        let layout = self.input.layout;
        let own = &self.input.intent.own;
        let address = &target.address;
        let mut tags = address.tags.clone();
        let mut users = addresses::users(address, &layout.cluster);
        let Some(first) = users.first() else { return Ok(()) };
        let mut wanted = self.goal.address_tags.clone();
        // Sharers that disagree about a tag must not overwrite each other for ever, so the first wins.
        if !first.eq_ignore_ascii_case(&own.name) {
            address.tags.iter().for_each(|(key, _)| wanted.remove(key));
        }
        if !users.iter().any(|user| user.eq_ignore_ascii_case(&own.name)) {
            users.push(&own.name);
            addresses::check_room(layout, address, &users)?;
            target.share =
                Some(Share { address: address.id.clone(), service: own.name.clone(), joins: true });
            return Ok(());
        }
        // Where the older key is the only claim, a user's tag of that name must not replace it.
        if address.tags.get(SERVICE_TAG[0]).is_none_or(str::is_empty) {
            wanted.remove(SERVICE_TAG[1]);
        }
        tags.include(&wanted);
        // It stays without a pin, so from now on the address is its own and moves with it.
        if matches!(self.spec.address, Choice::Any { .. }) && addresses::is_only_pinned_by(address, &own.name)
        {
            tags.remove(PINNED_TAG);
        }
        // Nothing says which tags a sharer asks for.
        if users.len() == 1 {
            let claims = [SERVICE_TAG, CLUSTER_TAG, DNS_TAG, [HOME_TAG, PINNED_TAG]];
            let is_claim =
                |key: &str| claims.as_flattened().iter().any(|claim| claim.eq_ignore_ascii_case(key));
            layout.settings.drop_stray_tags(&mut tags, |key| is_claim(key) || wanted.get(key).is_some());
        }
        let edited = (tags != address.tags).then(|| addresses::with_tags(address, &tags)).transpose()?;
        target.edit(edited);
        Ok(())
    }
}

fn ip_tags_json(tags: &IpTags) -> Value {
    tags.values.iter().map(|(kind, value)| json!({"ipTagType": kind, "tag": value})).collect()
}
