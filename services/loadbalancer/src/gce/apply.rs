//! Carrying out a request for one Service, and taking back an edit that fails.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use cloudgate_gce::Link;
use cloudgate_proto::loadbalancer::v1::{Ingress, Outcome, Service};
use cloudgate_runtime::{CancellationToken, Failure};
use tonic::Code;

use super::{
    Gce,
    execute::{ReadScope, Task},
    guard::Scope,
    hosts::RequestNodes,
    intent::{Intent, asked_access, scheme_of},
    marked_schemes,
    names::{Names, Scheme, Shared},
    owner::{self, Owner},
    plan::{
        Plan, hand_edits, removal,
        rivals::SWAP_PENDING,
        service::{self, Wish},
        undo,
    },
    sweep_after,
};
use crate::{Request, access::Access};

/// Each try of an edit that is refused only after its trial cuts traffic for a while, so it is not tried often.
const PAUSE_AFTER_RESTORING: Duration = Duration::from_secs(600);

/// A direct caller sends no finalizers, and keeps none.
fn lacks_finalizer(service: &Service, scheme: Scheme) -> bool {
    service.finalizers.is_some() && !owner::has(service, scheme.finalizer())
}

fn ask_for_finalizer(scheme: Scheme, outcome: &mut Outcome) {
    outcome.add_finalizers = vec![scheme.finalizer().into()];
    outcome.awaits_finalizers = true;
}

impl Gce {
    async fn owner(&self, service: &Service, names: &Names) -> Result<Owner, Failure> {
        if let Some(owner) = Owner::by_service(service, self.settings()) {
            return Ok(owner);
        }
        let reader = &self.executor.reader;
        let rule = reader.get(&names.rule).await?;
        // An external Service has no finalizer to show that its load balancer is half made or half deleted.
        let has_pool = rule.is_none()
            && Owner::is_marked(service, self.settings())
            && (reader.get(&names.pool).await?.is_some() || reader.get(&names.trial_pool).await?.is_some());
        Ok(Owner::by_cloud(service, self.settings(), names, rule.as_ref(), has_pool))
    }

    /// A controller's list holds every node, so that one is also gone by in taking nodes out.
    fn request_nodes(&self, request: &Request, shared: &Shared) -> RequestNodes {
        match &request.nodes {
            Some(nodes) if nodes.order.epoch != 0 => {
                self.note_whole(shared, nodes);
                self.whole_node_list(shared)
            }
            nodes => RequestNodes { nodes: nodes.clone(), ..RequestNodes::default() },
        }
    }

    async fn sweep(
        &self,
        names: &Names,
        whole: &mut Plan,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let warnings = self.sharing.sweep(&names.shared, whole.frees.clone(), cancel).await?;
        whole.warn(warnings);
        Ok(())
    }

    async fn remove(
        &self,
        names: &Names,
        whole: &mut Plan,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let expected = names.all(&self.settings().location);
        let task = Task {
            read_scope: ReadScope { expected: &expected, ..ReadScope::default() },
            request_nodes: &RequestNodes::default,
            scope: Scope::Removal(names),
            planner: &|cloud| Ok(removal::all(cloud, names)),
        };
        self.executor.converge(task, whole, cancel).await?;
        self.sweep(names, whole, cancel).await
    }

    async fn ensure(
        &self,
        request: &Request,
        wish: &Wish<'_>,
        whole: &mut Plan,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let shared = &wish.names.shared;
        let is_internal = wish.intent.scheme == Scheme::Internal;
        let group = is_internal.then(|| shared.group());
        let links = [&wish.backend, &wish.probe.check, &wish.probe.firewall].map(ToString::to_string);
        let claim = self.sharing.claim(links.into_iter().chain(group.clone()).collect()).await;
        // For a new Service the lists will do, since the cloud refuses to create what exists.
        let mut expected = Vec::new();
        if !request.service.ingress.is_empty() {
            let Wish { names, backend, probe, .. } = wish;
            expected.extend(
                [&names.rule, &names.firewall, backend, &probe.check, &probe.firewall].map(Link::clone),
            );
        }
        // While a rule is being replaced, only these hold its address.
        let possible = wish.names.all(&self.settings().location);
        let task = Task {
            read_scope: ReadScope {
                expected: &expected,
                possible: &possible,
                groups: group.as_deref(),
                members: is_internal,
                cluster: Some(shared),
                ..ReadScope::default()
            },
            request_nodes: &|| self.request_nodes(request, shared),
            scope: Scope::Edit(wish.names, wish.intent),
            planner: &|cloud| service::ensure(cloud, wish),
        };
        self.executor.converge(task, whole, cancel).await?;
        drop(claim);
        self.sweep(wish.names, whole, cancel).await
    }

    /// Leaves the Service served as it was before the edit that has met `failure`, and returns what to report.
    async fn take_back(
        &self,
        request: &Request,
        names: &Names,
        failure: Failure,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Failure {
        // The request that has taken this one's place goes on from here.
        if cancel.is_cancelled() {
            return failure;
        }
        // Not as a passing fault, which would leave a Service ready that may be between two rules.
        if failure.detail().reason == SWAP_PENDING {
            return Failure::precondition(SWAP_PENDING, failure.to_string());
        }
        let service = &request.service;
        let location = &self.settings().location;
        let asked = match service.local_traffic_only {
            true => names.probe(location, Scheme::External),
            false => names.shared.probe(location, Scheme::External),
        };
        let task = Task {
            read_scope: ReadScope::default(),
            request_nodes: &|| self.request_nodes(request, &names.shared),
            scope: Scope::Upkeep(names),
            planner: &|cloud| undo::edit(cloud, names, &asked.check, service.adopted),
        };
        let mut undone = Plan::default();
        let mut result = self.executor.converge(task, &mut undone, cancel).await;
        if result.is_ok() && !undone.address.is_empty() && !service.adopted {
            undone.frees.schemes.insert(scheme_of(service));
            result = self.sweep(names, &mut undone, cancel).await;
        }
        let restored = undone.warnings.into_iter().find(|warning| warning.reason == undo::RESTORED);
        let is_passing = matches!(failure.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Aborted);
        if result.is_ok() && !is_passing {
            self.undo_hand_edits(request, names, outcome, cancel).await;
        }
        let is_restoring = undone.unserved.iter().any(|reason| reason.reason == undo::RESTORED);
        match (result, restored) {
            (Err(second), _) if is_restoring || second.detail().reason == SWAP_PENDING => {
                let message = format!("{failure}; the old forwarding rule is not back yet: {second}");
                Failure::precondition("ForwardingRuleMissing", message)
            }
            (_, Some(restored)) => {
                outcome.warnings.push(restored);
                if is_passing { failure } else { failure.retry_after(PAUSE_AFTER_RESTORING) }
            }
            (Err(second), None) => {
                tracing::info!(%second, "the next try clears away what a failed edit has left");
                failure
            }
            (Ok(()), None) => failure,
        }
    }

    /// Drift repair skips a refused Service, which could otherwise stay open for as long as nobody corrects it.
    async fn undo_hand_edits(
        &self,
        request: &Request,
        names: &Names,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) {
        let Some(served) = Access::read(&request.service.served_access) else { return };
        let asked = asked_access(&request.service);
        let is_in_effect = AtomicBool::new(false);
        let task = Task {
            read_scope: ReadScope::default(),
            request_nodes: &|| self.request_nodes(request, &names.shared),
            scope: Scope::Upkeep(names),
            planner: &|cloud| {
                is_in_effect.store(hand_edits::is_in_effect(cloud, names, &asked), Ordering::Relaxed);
                hand_edits::undo(cloud, names, &served, &asked)
            },
        };
        let mut repaired = Plan::default();
        match self.executor.converge(task, &mut repaired, cancel).await {
            Ok(()) => outcome.warnings.extend(repaired.warnings),
            Err(failure) => tracing::warn!(%failure, "cannot undo an edit by hand for a refused Service"),
        }
        if is_in_effect.into_inner() {
            outcome.access = asked.to_text();
        }
    }

    async fn edit(
        &self,
        request: &Request,
        names: &Names,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let service = &request.service;
        let intent = Intent::read(service)?;
        // GKE's other controller keeps off a Service for this finalizer. Stock knows the external one only from
        // v33, and would never take it off after a rollback to an earlier version.
        let needs_finalizer = intent.scheme == Scheme::Internal || Owner::is_marked(service, self.settings());
        if needs_finalizer && lacks_finalizer(service, intent.scheme) {
            ask_for_finalizer(intent.scheme, outcome);
            return Ok(());
        }
        let wish = Wish::new(self.settings(), names, &intent, &request.peers);
        let left = marked_schemes(service).find(|scheme| *scheme != intent.scheme);
        let mut whole = Plan::default();
        whole.warn(intent.warnings.clone());
        whole.frees.schemes.extend(left);
        let ensured = self.ensure(request, &wish, &mut whole, cancel).await;
        outcome.warnings = whole.warnings;
        ensured?;
        outcome.ingress = vec![Ingress::at(whole.address)];
        outcome.unserved = whole.unserved;
        outcome.access = intent.access().to_text();
        outcome.remove_finalizers.extend(left.map(|scheme| scheme.finalizer().into()));
        self.annotate(service, &wish, outcome);
        Ok(())
    }

    pub(super) async fn reconcile(
        &self,
        request: &Request,
        outcome: &mut Outcome,
        cancel: &CancellationToken,
    ) -> Result<(), Failure> {
        let service = &request.service;
        let names = Names::of(&self.settings().location, &Shared::of(&request.cluster)?, service);
        let owner = self.owner(service, &names).await?;
        outcome.served_elsewhere = owner != Owner::We;
        if owner == Owner::Another {
            return Ok(());
        }
        // Once its pool has gone, only a finalizer shows that the rest of its old load balancer is ours to delete.
        let was_external = owner == Owner::AnotherAfterUs && scheme_of(service) == Scheme::Internal;
        if was_external && !request.delete && lacks_finalizer(service, Scheme::External) {
            outcome.served_elsewhere = false;
            ask_for_finalizer(Scheme::External, outcome);
            return Ok(());
        }
        if request.delete || owner == Owner::AnotherAfterUs {
            let mut whole = Plan { frees: sweep_after(service), ..Plan::default() };
            let removed = self.remove(&names, &mut whole, cancel).await;
            outcome.warnings = whole.warnings;
            removed?;
            // Both, since the caller's copy may be from before one went on.
            outcome.remove_finalizers = Scheme::BOTH.map(|scheme| scheme.finalizer().into()).into();
            return Ok(());
        }
        match self.edit(request, &names, outcome, cancel).await {
            Ok(()) => Ok(()),
            Err(failure) => Err(Box::pin(self.take_back(request, &names, failure, outcome, cancel)).await),
        }
    }

    fn annotate(&self, service: &Service, wish: &Wish<'_>, outcome: &mut Outcome) {
        for scheme in Scheme::BOTH.into_iter().filter(|_| self.settings().flags.annotates) {
            let key = scheme.annotation().to_owned();
            let name = wish.backend.name();
            match service.annotations.get(&key) {
                Some(_) if scheme != wish.intent.scheme => outcome.remove_annotations.push(key),
                present if scheme == wish.intent.scheme && present.is_none_or(|present| present != name) => {
                    outcome.set_annotations.insert(key, name.into());
                }
                _ => {}
            }
        }
    }
}
