//! Machines that leave a pool of interfaces which they never got into, or whose interface lives on.

use cloudgate_simulators::azure::{Effect, Fault, compute_id};

use super::{
    interfaces::{MACHINES, bed, list, started},
    *,
};

const INTERFACE: &str = "node-0-nic";
const INSTANCE: &str = "pool0-/virtualMachines/1";

fn failed_operation() -> Effect {
    Effect::FailOperation { code: "InternalServerError".into() }
}

/// Two pools that hold every machine but `late`, whose writes to `path` met `effect`.
async fn with_failed_join(late: usize, path: &str, effect: Effect) -> Bed {
    let (bed, early) = (bed().await, list((0..5).filter(|index| *index != late)));
    for service in [service(1, &[80], &[]), service(2, &[80], &[INTERNAL])] {
        bed.send(EnsureRequest { nodes: Some(early.clone()), ..Bed::request(&service, &[]) }).await.unwrap();
    }
    bed.simulator.inject(Fault::on("PUT", path, effect));
    assert!(reasons(&bed.sync(list(0..5), None).await.unwrap()).contains(&"NodeNotInPool"));
    bed.simulator.clear_faults();
    assert_eq!(bed.state().interfaces_in_pools().len(), 8);
    bed.writes();
    bed
}

#[tokio::test(start_paused = true)]
async fn an_interface_that_failed_to_join_leaves_once_its_owner_has_repaired_it() {
    let bed = started(&with_failed_join(0, INTERFACE, failed_operation()).await.simulator).await;
    let without = NodeList { departed: list([0]).items, ..list(1..5) };
    assert_eq!(reasons(&bed.sync(without, None).await.unwrap()), ["NodeStillInPool"]);
    assert!(bed.writes().is_empty());

    let id = network_id(GROUP, &format!("networkInterfaces/{INTERFACE}"));
    bed.simulator.put(&id, bed.simulator.get(&id).unwrap()).unwrap();
    assert_eq!(bed.state().interfaces_in_pools().len(), 9);
    assert_eq!(bed.sync(list(1..5), None).await, Ok(Vec::new()));
    assert_eq!(bed.state().interfaces_in_pools().len(), 8);
}

#[tokio::test(start_paused = true)]
async fn retries_for_a_failed_interface_do_not_read_those_that_have_left() {
    let bed = with_failed_join(0, INTERFACE, failed_operation()).await;
    bed.sync(list(2..5), None).await.unwrap();
    bed.simulator.take_records();
    assert!(reasons(&bed.sync(list(2..5), None).await.unwrap()).contains(&"NodeStillInPool"));
    assert!(!bed.simulator.take_records().iter().any(|record| record.path.contains("node-1-nic")));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_failed_to_join_loses_both_pools_with_its_node() {
    let bed = with_failed_join(4, INSTANCE, failed_operation()).await;
    let instance = || bed.simulator.get(&compute_id(GROUP, MACHINES[4])).unwrap().to_string();
    assert_eq!(instance().matches("backendAddressPools/prod").count(), 2);
    assert_eq!(bed.sync(list(0..4), None).await, Ok(Vec::new()));
    assert!(!instance().contains("backendAddressPools/prod"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_instance_that_never_named_the_pool_is_not_written_when_its_node_goes() {
    let bed = with_failed_join(4, INSTANCE, Effect::refuse(403, "AuthorizationFailed")).await;
    bed.simulator.edit(&compute_id(GROUP, MACHINES[4]), |instance| {
        instance["properties"]["provisioningState"] = "Failed".into()
    });
    assert_eq!(bed.sync(list(0..4), None).await, Ok(Vec::new()));
    assert!(bed.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_interface_that_a_live_machine_has_taken_over_stays() {
    let bed = bed().await;
    let web = service(1, &[80], &[]);
    bed.send(EnsureRequest { nodes: Some(list([0, 3])), ..Bed::request(&web, &[]) }).await.unwrap();
    bed.sync(list([0, 3]), None).await.unwrap();
    let old = bed.simulator.get(&compute_id(GROUP, MACHINES[0])).unwrap();
    bed.simulator.edit(&compute_id(GROUP, MACHINES[0]), |machine| {
        machine["properties"]["networkProfile"]["networkInterfaces"] = json!([])
    });
    bed.simulator.edit(&compute_id(GROUP, MACHINES[1]), |machine| {
        machine["properties"]["networkProfile"] = old["properties"]["networkProfile"].clone()
    });
    assert_eq!(bed.sync(list([1, 3]), None).await, Ok(Vec::new()));
    assert!(bed.state().interfaces_in_pools().iter().any(|id| id.contains(INTERFACE)));
}
