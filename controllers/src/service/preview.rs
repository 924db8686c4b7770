//! What the Service controller would ask of the cloud.

use cloudgate_proto::common::v1::Cluster;
use cloudgate_proto::loadbalancer::v1::{
    DescribeResponse, ListOrphansRequest, NodeList, PlanItem, PlanManyRequest, PlanResult,
};
use cloudgate_runtime::{Failure, client::Channel};
use tonic::Code;

use super::{convert::as_seen_with, machines::Machines, name_marks::NameMarks, nodes, store::ServiceStore};
use crate::{
    identity::Inquiry,
    mirror::{key_of, replay},
    preview::{Area, Entry, Preview, Survey},
};

/// A survey's Services, as the controller would track them.
pub struct Services<'a> {
    survey: &'a Survey,
    needs: &'a DescribeResponse,
    store: ServiceStore,
}

impl<'a> Services<'a> {
    pub fn of(survey: &'a Survey, needs: &'a DescribeResponse) -> Self {
        let mut store = ServiceStore::new(needs.clone());
        replay(survey.namespaces.iter().cloned()).for_each(|event| store.record_namespace(event));
        replay(survey.slices.iter().cloned()).for_each(|event| store.record_slice(event));
        replay(survey.services.iter().map(|object| as_seen_with(survey.class.as_deref(), object.clone())))
            .for_each(|event| drop(store.record(event)));
        Self { survey, needs, store }
    }

    pub fn inquiry(&self) -> Inquiry {
        super::inquiry(&self.survey.cluster, &self.store)
    }

    pub async fn preview(&self, cluster: &Cluster, gateway: &Channel) -> Result<Preview, Failure> {
        let Self { survey, needs, store } = self;
        let keys = survey.services.iter().map(key_of);
        let mut ours = Vec::from_iter(keys.filter_map(|key| Some((store.current(&key)?, key))));
        // Deletions make room, and a Service that is served keeps what it has.
        ours.sort_by_key(|(tracked, _)| (tracked.is_wanted, tracked.service.ingress.is_empty()));
        let name_marks = NameMarks::new(survey.name_marks.clone());
        let items = ours.iter().map(|(tracked, key)| PlanItem {
            service: Some(name_marks.added_to(&tracked.service)),
            peers: store.peers(key, tracked),
            delete: !tracked.is_wanted,
        });
        let live = Vec::from_iter(store.live().iter().map(|service| name_marks.added_to(service)));
        let machines = Machines::from_record(&survey.machines);
        let node_list = |all: &Vec<_>| {
            let mut list = nodes::list(all, needs);
            machines.complete(&mut list);
            NodeList {
                keeps_leftovers: store.keeps_leftovers(),
                departed: machines.without_node(&list),
                ..list
            }
        };
        let has_others = live.len() > ours.len();
        let request = PlanManyRequest {
            cluster: Some(cluster.clone()),
            items: items.collect(),
            nodes: survey.nodes.as_ref().map(node_list),
            complete: survey.nodes.is_some() && !has_others,
        };
        let mut plan = gateway.load_balancers().plan_many(request).await?.into_inner();
        if survey.nodes.is_some() && has_others {
            let request = ListOrphansRequest { cluster: Some(cluster.clone()), services: live };
            let listed = gateway.load_balancers().list_orphans(request).await?.into_inner();
            plan.orphans = listed.orphans;
            plan.warnings.extend(listed.warnings);
        }
        if plan.results.len() != ours.len() {
            return Err(Failure::new(
                Code::Internal,
                "Internal",
                "the service did not answer for every Service",
            ));
        }
        let services = ours.iter().zip(plan.results).map(|((_, (namespace, name)), result)| {
            let PlanResult { changes, mut warnings, error, unserved } = result;
            warnings.extend(unserved);
            Entry { area: Area::Services, name: format!("{namespace}/{name}"), changes, warnings, error }
        });
        let entries = services
            .chain([Entry { error: plan.node_error, ..Entry::new(Area::Pools, "", plan.node_changes) }]);
        Ok(Preview { orphans: plan.orphans, warnings: plan.warnings, ..Preview::of(entries) })
    }
}
