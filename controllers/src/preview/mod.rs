//! What the controllers would do to a cluster as it is now. Nothing here writes to Kubernetes or the cloud.

mod report;

use cloudgate_proto::{
    common::v1::{Cluster, Warning},
    loadbalancer::v1::{DescribeRequest, DescribeResponse},
};
use cloudgate_runtime::{Failure, client::Channel};
use k8s_openapi::api::{
    core::v1::{Namespace, Node, Service},
    discovery::v1::EndpointSlice,
};
use kube::Client;
pub use report::{Area, Entry, Preview};
use tonic::Code;

use crate::{
    Error, Options,
    identity::{
        Tokens,
        namespace::tokens_of,
        once::{Check, Verdict},
    },
    node,
    record::{self, Entries},
    request::list,
    route,
    service::{self, preview::Services},
};

/// The objects that a preview is made of. They may be edited first, to preview the edit.
#[derive(Default)]
pub struct Survey {
    /// Of two Services that clash, the earlier is served.
    pub services: Vec<Service>,
    pub(crate) class: Option<String>,
    pub namespaces: Vec<Namespace>,
    /// `None` without a cluster. Then the Services are not known to be all, either.
    pub nodes: Option<Vec<Node>>,
    pub(crate) slices: Vec<EndpointSlice>,
    pub(crate) machines: Entries,
    pub(crate) name_marks: Entries,
    routed_nodes: Entries,
    pub(crate) cluster: Cluster,
    /// `None` if load balancers are not to be planned, or not offered.
    needs: Option<DescribeResponse>,
    /// What the operator has accepted.
    tokens: Tokens,
}

/// `None` for what the cloud does not offer.
pub(crate) fn offered<T>(reply: tonic::Result<tonic::Response<T>>) -> Result<Option<T>, Failure> {
    match reply {
        Err(status) if status.code() == Code::Unimplemented => Ok(None),
        reply => Ok(Some(reply?.into_inner())),
    }
}

async fn look_up(
    kind: &record::Kind,
    client: &Client,
    class: Option<&str>,
    is_kept: bool,
) -> Result<Entries, Error> {
    if !is_kept {
        return Ok(Entries::new());
    }
    let entries = kind.look_up(client, class).await;
    entries.map_err(|problem| Error::Kubernetes(format!("read the Lease {}: {problem}", kind.name(class))))
}

impl Survey {
    pub async fn take(client: Option<&Client>, gateway: &Channel, options: &Options) -> Result<Self, Error> {
        let mut survey = Self::of_services_and_nodes(client, gateway, options).await?;
        if let Some((client, needs)) = client.zip(survey.needs.as_ref()) {
            (survey.namespaces, survey.slices) = tokio::try_join!(
                list(client, !needs.namespace_labels.is_empty(), |_| ()),
                list(client, needs.endpoint_nodes, |_| ()),
            )?;
        }
        Ok(survey)
    }

    /// Enough to check the identity, but not to plan. It takes no right to Namespaces or EndpointSlices.
    pub(crate) async fn of_services_and_nodes(
        client: Option<&Client>,
        gateway: &Channel,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut survey = Self { class: options.class.clone(), cluster: options.cluster(), ..Self::default() };
        if options.service_controller {
            let described = gateway.load_balancers().describe(DescribeRequest {}).await;
            survey.needs = offered(described).map_err(Error::Gateway)?;
            survey.needs.iter_mut().for_each(|needs| needs.classes.retain(|_| options.class.is_none()));
        }
        let Some(client) = client else { return Ok(survey) };
        let needs = survey.needs.as_ref();
        let class = options.class.as_deref();
        let has_marks = needs.is_some_and(|needs| needs.needs_name_marks) && class.is_none();
        // Before the objects, or one that has just been recorded could seem deleted.
        (survey.machines, survey.name_marks, survey.routed_nodes) = tokio::try_join!(
            look_up(&record::MACHINES, client, class, needs.is_some_and(|needs| needs.needs_departed_nodes)),
            look_up(&record::NAME_MARKS, client, None, has_marks),
            look_up(&record::ROUTED_NODES, client, None, !options.routed_cidrs.is_empty()),
        )?;
        let slim = |node: &mut Node| node.status.iter_mut().for_each(|status| status.images = None);
        let (services, nodes, kube_system, stored_id) = tokio::try_join!(
            list(client, needs.is_some(), |_| ()),
            list(client, true, slim),
            crate::read_kube_system(client),
            service::stored_id::read(client, needs.and_then(|needs| needs.stored_id.as_ref())),
        )?;
        let tokens = tokens_of(&kube_system);
        survey.cluster.id = kube_system.metadata.uid.unwrap_or_default();
        survey.cluster.stored_id = stored_id;
        Ok(Self { services, nodes: Some(nodes), tokens, ..survey })
    }

    /// `None` if load balancers are not to be planned, or not offered.
    pub(crate) fn tracked_services(&self) -> Option<Services<'_>> {
        self.needs.as_ref().map(|needs| Services::of(self, needs))
    }

    /// `None` without a cluster.
    pub(crate) async fn check_identity(
        &self,
        services: Option<&Services<'_>>,
        gateway: &Channel,
        options: &Options,
    ) -> Option<Verdict> {
        let has_routes = !options.routed_cidrs.is_empty();
        let check = Check {
            cluster_name: &self.cluster.name,
            nodes: self.nodes.as_ref()?,
            recorded_nodes: self
                .machines
                .keys()
                .cloned()
                .chain(route::recorded_addresses(&self.routed_nodes))
                .collect(),
            balancers: services.map(Services::inquiry),
            routes: has_routes.then(|| route::inquiry(&self.cluster, &options.routed_cidrs)),
            tokens: self.tokens.clone(),
        };
        Some(check.run(gateway).await)
    }

    /// An area that cannot be planned gets an entry with the error, and the others go on.
    pub async fn preview(&self, gateway: &Channel, options: &Options) -> Preview {
        let mut preview = Preview::default();
        let nodes = self.nodes.as_deref();
        let tracked = self.tracked_services();
        let identity = self.check_identity(tracked.as_ref(), gateway, options).await;
        // Nothing happens during a hold, so what is worth showing is what accepting the mismatch would do.
        let mismatch_accepted = identity
            .as_ref()
            .is_some_and(|verdict| verdict.has_accepted_any || !verdict.mismatches.is_empty());
        let cluster = Cluster { mismatch_accepted, ..self.cluster.clone() };
        let services = async {
            let Some(tracked) = &tracked else {
                return Ok((!options.service_controller).then(Preview::default));
            };
            tracked.preview(&cluster, gateway).await.map(Some)
        };
        let routes = async {
            let Some(nodes) = nodes.filter(|_| !options.routed_cidrs.is_empty()) else {
                return Ok(Some(Preview::default()));
            };
            route::preview::preview(nodes, &self.routed_nodes, &cluster, &options.routed_cidrs, gateway).await
        };
        let machines = node::preview::preview(nodes.unwrap_or_default(), &options.nodes, gateway);
        let (services, routes, machines) = tokio::join!(services, routes, machines);
        for (area, part) in [(Area::Services, services), (Area::Routes, routes), (Area::Nodes, machines)] {
            match part {
                Ok(Some(part)) => preview.absorb(part),
                Ok(None) => {
                    let message =
                        format!("the gateway offers nothing for {}, so they are left out", area.name());
                    preview.warnings.push(Warning::new("NotOffered", message));
                }
                Err(failure) => {
                    preview.failed.push(area);
                    preview.entries.push(Entry::failed(area, "", failure));
                }
            }
        }
        if let Some(Verdict { mismatches, acceptance, failure, .. }) = identity {
            preview.mismatches = mismatches;
            preview.acceptance = acceptance;
            // An area that has failed already gives the cause.
            if let Some(failure) = failure.filter(|_| preview.failed.is_empty()) {
                let message = format!("cannot check that the settings are this cluster's: {failure}");
                preview.warnings.push(Warning::new("IdentityNotChecked", message));
            }
        }
        preview.entries.sort_by(|one, other| (one.area, &one.name).cmp(&(other.area, &other.name)));
        preview
    }
}
