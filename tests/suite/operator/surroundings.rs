//! Labels and endpoints, which several Standard load balancers depend on.

use cloudgate_tests::{
    azure::{Azure, items, text},
    cluster::{Cluster, manifest, node_address},
    eventually,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Printed, signed_in};
use crate::controller::QUICK;

#[tokio::test(flavor = "multi_thread")]
async fn labels_choose_the_load_balancer_and_endpoints_its_pool_and_a_plan_agrees() {
    let Some(cluster) = Cluster::start(0).await else { return };
    let azure = Azure::start(QUICK).await;
    let selecting = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let configurations = json!([
        {"name": "prod", "primaryVMSet": "a"},
        {"name": "gold", "primaryVMSet": "b", "serviceLabelSelector": selecting("tier", "gold"),
            "nodeSelector": selecting("tier", "gold")},
        {"name": "team", "primaryVMSet": "c", "serviceNamespaceSelector": selecting("team", "shop"),
            "nodeSelector": selecting("team", "shop")},
    ]);
    azure.configure("multipleStandardLoadBalancerConfigurations", configurations);
    for index in 0..2 {
        cluster.add_node(index, json!({})).await;
    }
    let slices = Api::<EndpointSlice>::default_namespaced(cluster.client.clone());
    let run_on = async |node: usize| {
        let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "web-1", "labels": {"kubernetes.io/service-name": "web"}},
            "endpoints": [{"addresses": ["10.244.0.5"], "nodeName": format!("node-{node}")}]});
        slices.patch("web-1", &PatchParams::apply("test"), &Patch::Apply(slice)).await.unwrap();
    };
    let pool_holds = async |node: usize| {
        eventually(&format!("the Service's pool holds only node {node}"), async || {
            let state = azure.state();
            let pool = state
                .entries("backendAddressPools")
                .into_iter()
                .find(|pool| pool["name"] == "default-web")?;
            let members = items(&pool["properties"]["loadBalancerBackendAddresses"]).iter();
            members
                .map(|member| text(&member["properties"]["ipAddress"]))
                .eq([node_address(node).as_str()])
                .then_some(())
        })
        .await
    };
    let is_served_by = async |name: &str| {
        eventually(&format!("{name} serves it"), async || {
            let state = azure.state();
            let serves = |balancer: &&Value| !items(&balancer["properties"]["loadBalancingRules"]).is_empty();
            let serving = state.of_kind("loadBalancers").into_iter().filter(serves);
            serving.map(|balancer| text(&balancer["name"])).eq([name]).then_some(())
        })
        .await
    };
    let plan = async || {
        Printed::by(signed_in(azure.cloudgate("plan --controllers service"), &cluster.kubeconfig), "")
            .await
            .code
    };
    let _cloudgate = cluster.attach(azure.cloudgate("standalone --controllers service --drift-interval 0"));
    run_on(0).await;
    let mut web = manifest("web", 80, &[]);
    web["spec"]["externalTrafficPolicy"] = "Local".into();
    cluster.create(web).await;
    pool_holds(0).await;
    run_on(1).await;
    pool_holds(1).await;
    is_served_by("prod").await;

    cluster.kubectl("label namespace default team=shop").await;
    is_served_by("team").await;
    cluster.kubectl("label namespace default team-").await;
    cluster.kubectl("label service web tier=gold").await;
    is_served_by("gold").await;
    eventually("a plan shows nothing", async || (plan().await == Some(0)).then_some(())).await;
}
