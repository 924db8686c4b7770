//! Whether a Service is this controller's or another of GKE's, by stock's rules.

use cloudgate_proto::loadbalancer::v1::Service;
use serde_json::Value;

use super::{
    intent::{CLASSES, scheme_of},
    names::{Names, Scheme},
    rule,
    settings::Settings,
    world::text,
};

const BY_BACKEND_SERVICE: &str = "cloud.google.com/l4-rbs";
const OTHERS_EXTERNAL: [&str; 2] = ["gke.networking.io/l4-netlb-v2", "gke.networking.io/l4-netlb-v3"];
const OTHERS_INTERNAL: &str = "gke.networking.io/l4-ilb-v2";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    We,
    Another,
    /// It has changed sides, and the load balancer that it had from here must go.
    AnotherAfterUs,
}

/// The finalizers that have a say.
pub fn finalizers() -> Vec<String> {
    let ours = Scheme::BOTH.map(Scheme::finalizer);
    ours.into_iter().chain(OTHERS_EXTERNAL).chain([OTHERS_INTERNAL]).map(Into::into).collect()
}

pub fn has(service: &Service, finalizer: &str) -> bool {
    service.finalizers.iter().flat_map(|all| &all.items).any(|own| own == finalizer)
}

/// The other controller gives its external rules the same name.
pub fn is_foreign(rule: &Value, names: &Names) -> bool {
    let backend = text(&rule["backendService"]);
    let is_shared =
        backend.rsplit('/').next().is_some_and(|name| name.starts_with("k8s-") && name.contains("-nmv1-"));
    !backend.is_empty()
        && (rule::scheme_of(rule) == Scheme::External || backend != names.backend.as_str() && !is_shared)
}

impl Owner {
    /// If the Service alone tells.
    pub fn by_service(service: &Service, settings: &Settings) -> Option<Self> {
        let scheme = scheme_of(service);
        let class = service.load_balancer_class.as_str();
        if !class.is_empty() {
            return Some(if CLASSES.iter().any(|(ours, _)| *ours == class) {
                Self::We
            } else {
                Self::Another
            });
        }
        if has(service, scheme.finalizer()) {
            return Some(Self::We);
        }
        let has_changed_scheme = Scheme::BOTH.iter().any(|scheme| has(service, scheme.finalizer()));
        if scheme == Scheme::External && has_changed_scheme && Self::is_marked(service, settings) {
            return Some(Self::AnotherAfterUs);
        }
        let is_taken =
            scheme == Scheme::External && OTHERS_EXTERNAL.iter().any(|finalizer| has(service, finalizer));
        is_taken.then_some(Self::Another)
    }

    /// Whether another controller would take the Service, were it new.
    pub fn is_marked(service: &Service, settings: &Settings) -> bool {
        match scheme_of(service) {
            Scheme::External => {
                settings.flags.leaves_external
                    || service.annotations.get(BY_BACKEND_SERVICE).is_some_and(|value| value == "enabled")
                    || OTHERS_EXTERNAL.iter().any(|finalizer| has(service, finalizer))
            }
            Scheme::Internal => settings.config.leaves_internal || has(service, OTHERS_INTERNAL),
        }
    }

    /// For when the Service alone does not tell. `rule` is the forwarding rule of its name, and `has_pool` says
    /// whether a target pool was made for it, which no other controller does.
    pub fn by_cloud(
        service: &Service,
        settings: &Settings,
        names: &Names,
        rule: Option<&Value>,
        has_pool: bool,
    ) -> Self {
        let has_ours =
            rule.is_some() || has_pool || Scheme::BOTH.iter().any(|scheme| has(service, scheme.finalizer()));
        match rule {
            Some(rule) if is_foreign(rule, names) => Self::Another,
            Some(rule) if rule::scheme_of(rule) == scheme_of(service) => Self::We,
            None if has_pool && scheme_of(service) == Scheme::External => Self::We,
            _ if !Self::is_marked(service, settings) => Self::We,
            _ if has_ours => Self::AnotherAfterUs,
            _ => Self::Another,
        }
    }
}
