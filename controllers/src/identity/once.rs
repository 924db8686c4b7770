//! The same check in one pass, for `plan`, `--read-only` and `delete-orphan`.

use std::sync::Mutex;

use cloudgate_runtime::{Failure, client::Channel};
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use super::{
    Inquiry, Keeper, Mismatch, Tokens,
    former::FormerNodes,
    observe::{self, KnownNode},
    state::State,
};

pub struct Verdict {
    /// Those that have not been accepted.
    pub mismatches: Vec<Mismatch>,
    /// The command that accepts them.
    pub acceptance: String,
    pub has_accepted_any: bool,
    hold: Option<Failure>,
    /// Why part of the evidence is missing.
    pub failure: Option<Failure>,
}

pub struct Check<'a> {
    pub cluster_name: &'a str,
    pub nodes: &'a [Node],
    /// The provider IDs and addresses in the controller's records.
    pub recorded_nodes: Vec<String>,
    /// `None` if that controller is off.
    pub balancers: Option<Inquiry>,
    pub routes: Option<Inquiry>,
    pub tokens: Tokens,
}

impl Check<'_> {
    pub async fn run(self, gateway: &Channel) -> Verdict {
        let nodes = Vec::from_iter(self.nodes.iter().map(KnownNode::of));
        let mut former_nodes = FormerNodes::default();
        former_nodes.add(self.recorded_nodes);
        let former_nodes = Mutex::new(former_nodes);
        let look = |keeper, inquiry: Option<Inquiry>| {
            let observe = |inquiry| observe::resources(gateway, keeper, inquiry, &nodes, &former_nodes);
            OptionFuture::from(inquiry.map(observe))
        };
        let began = Instant::now();
        let (balancers, routes, machines) = tokio::join!(
            look(Keeper::Balancers, self.balancers),
            look(Keeper::Routes, self.routes),
            observe::machines(gateway, &nodes),
        );
        let mut state = State { cluster_name: self.cluster_name.into(), ..State::default() };
        if let Some(result) = balancers {
            state.balancers.record(began, result);
        }
        if let Some(result) = routes {
            state.routes.record(began, result);
        }
        state.machines.record(began, machines);
        let found = state.fingerprints();
        state.record_review(&found, Some(self.tokens.advanced(&found, false)));
        Verdict {
            mismatches: state.open(),
            acceptance: state.acceptance(),
            has_accepted_any: state.has_accepted_any(),
            hold: state.hold(),
            failure: state.balancers.failure.or(state.routes.failure).or(state.machines.failure),
        }
    }
}

impl Verdict {
    /// A write that can wait goes ahead only on whole evidence.
    pub fn allow_write(self) -> Result<(), Failure> {
        self.hold.or(self.failure).map_or(Ok(()), Err)
    }
}
