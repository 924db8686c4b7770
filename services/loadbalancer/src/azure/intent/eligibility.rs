//! Which of several load balancer configurations a Service may use.

use cloudgate_azure::config::balancing::MULTIPLE_BALANCERS;
use cloudgate_proto::{common::v1::Warning, loadbalancer::v1::Service};
use cloudgate_runtime::Failure;

use super::annotations::{self, Annotations, CONFIGURATIONS};
use crate::azure::layout::Settings;

/// The configurations that the Service asks for, or all, and whose selectors match it.
#[derive(Clone, Debug)]
pub struct Eligibility {
    candidates: Vec<Candidate>,
    /// The pairs that its annotation names. Empty without the annotation.
    named: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Candidate {
    pair: usize,
    takes_new_services: bool,
    has_selector: bool,
}

impl Eligibility {
    pub fn read(
        service: &Service,
        is_pinned: bool,
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Failure> {
        let named: Vec<&str> = Annotations(&service.annotations).items(CONFIGURATIONS, ',').collect();
        if !settings.has_several_pairs() {
            let why = format!("the cloud config has no {MULTIPLE_BALANCERS}");
            warnings.extend(named.first().map(|_| annotations::without_effect(CONFIGURATIONS, &why)));
            let only = Candidate { pair: 0, takes_new_services: true, has_selector: false };
            return Ok(Self { candidates: vec![only], named: Vec::new() });
        }
        if is_pinned && !named.is_empty() {
            let problem = "conflicting load balancer configuration, since a fixed or named address decides the load \
                           balancer; remove this annotation, as removing the pin instead asks for a new address";
            return Err(annotations::invalid(CONFIGURATIONS, problem));
        }
        let all = settings.balancing.configurations.iter().enumerate();
        let asked = Vec::from_iter(all.filter(|(_, known)| {
            named.is_empty() || named.iter().any(|name| name.eq_ignore_ascii_case(&known.name))
        }));
        if asked.is_empty() {
            return Err(annotations::invalid(
                CONFIGURATIONS,
                format!("names no entry of {MULTIPLE_BALANCERS}"),
            ));
        }
        let named = if named.is_empty() { Vec::new() } else { asked.iter().map(|(pair, _)| *pair).collect() };
        let matching = asked.into_iter().filter(|(_, known)| {
            known.services.iter().all(|selector| selector.matches(&service.labels))
                && known.namespaces.iter().all(|selector| selector.matches(&service.namespace_labels))
        });
        let candidates = matching.map(|(pair, known)| Candidate {
            pair,
            takes_new_services: known.takes_new_services,
            has_selector: known.services.is_some() || known.namespaces.is_some(),
        });
        Ok(Self { candidates: candidates.collect(), named })
    }

    /// Whether the Service's annotation names load balancers.
    pub fn is_named(&self) -> bool {
        !self.named.is_empty()
    }

    /// Whether that annotation rules a pair out. The config and labels can do that too, but they are no request.
    pub fn excludes(&self, pair: usize) -> bool {
        self.is_named() && !self.named.contains(&pair)
    }

    /// In the config's order. Those that select the Service beat those that take any.
    pub fn pairs(&self, current: Option<usize>) -> Vec<usize> {
        let open = || {
            self.candidates
                .iter()
                .filter(|candidate| candidate.takes_new_services || current == Some(candidate.pair))
        };
        let is_selected = open().any(|candidate| candidate.has_selector);
        open()
            .filter(|candidate| candidate.has_selector == is_selected)
            .map(|candidate| candidate.pair)
            .collect()
    }
}
