//! The simulator refuses what Azure's storage and compute providers refuse, and throttles as they do.

use std::time::Duration;

use cloudgate_simulators::azure::{GROUP, account_id, compute_id, network_id};
use cloudgate_tests::storage::add_large_machine;

use super::*;
use crate::{azure::load_balancers::URL, azure::simulator::Plain};

/// The error's code, or an empty text.
async fn send(arm: &Plain, method: &str, id: &str, body: &Value) -> String {
    let reply = arm.send(method, &format!("{URL}{id}?api-version=2025-01-01"), &[], body.to_string()).await;
    text(&reply.body()["error"]["code"]).into()
}

#[tokio::test(start_paused = true)]
async fn bad_writes_are_refused() {
    let bed = Bed::new().await;
    let named = [("storageAccount", "named"), ("createAccount", "true")];
    let (_, disk) = (bed.share("old", &named).await, bed.disk("held", &[]).await);
    let machines = [0, 1].map(|index| add_large_machine(&bed.simulator, index));
    bed.attach(&disk, &machines[0]).await.unwrap();
    bed.simulator.add_group("other");
    let account = |properties| json!({"location": "eastus", "kind": "StorageV2", "sku": {"name": "Standard_LRS"}, "properties": properties});
    let rules = json!({"networkAcls": {"virtualNetworkRules": [{"id": network_id(GROUP, "virtualNetworks/cluster-vnet/subnets/nodes")}]}});
    let share = |account, name| account_id(GROUP, &format!("{account}/fileServices/default/shares/{name}"));
    let holding = |lun, id: &str| json!({"properties": {"storageProfile": {"dataDisks": [{"lun": lun, "managedDisk": {"id": id}}]}}});
    let arm = Plain::new(bed.simulator.clone()).await;
    for (method, id, body, code) in [
        ("PUT", account_id(GROUP, "Upper"), account(json!({})), "AccountNameInvalid"),
        ("PUT", account_id("other", "named"), account(json!({})), "StorageAccountInAnotherResourceGroup"),
        ("PUT", account_id(GROUP, "fenced"), account(rules), "NetworkAclsValidationFailure"),
        ("PUT", account_id(GROUP, "fresh"), account(json!({})), ""),
        ("PUT", share("fresh", "data"), json!({}), "StorageAccountIsNotProvisioned"),
        ("PUT", share("named", "a--b"), json!({}), "InvalidResourceName"),
        (
            "PUT",
            share("named", "data"),
            json!({"properties": {"enabledProtocols": "NFS"}}),
            "FeatureNotSupportedForAccount",
        ),
        ("PATCH", disk.clone(), json!({"properties": {"diskSizeGB": 9}}), "BadRequest"),
        ("PATCH", disk.clone(), json!({"zones": ["1"]}), "PropertyChangeNotAllowed"),
        ("DELETE", disk.clone(), json!({}), "OperationNotAllowed"),
        ("PATCH", machines[1].clone(), holding(0, &disk), "OperationNotAllowed"),
        ("PATCH", machines[0].clone(), holding(64, &disk), "InvalidParameter"),
        ("PATCH", machines[1].clone(), holding(0, &compute_id(GROUP, "disks/none")), "NotFound"),
    ] {
        assert_eq!(send(&arm, method, &id, &body).await, code, "{method} {id}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_limit_lets_its_documented_number_through() {
    let (account, machine) = (account_id(GROUP, "none"), compute_id(GROUP, "virtualMachines/none"));
    for (method, id, milliseconds, limit) in [
        ("GET", account_id(GROUP, ""), 0, 100),
        ("GET", account.clone(), 50, 800),
        ("PATCH", account.clone(), 0, 10),
        ("PATCH", account, 200, 1200),
        ("GET", machine.clone(), 0, 36),
        ("PATCH", machine, 0, 12),
    ] {
        let (arm, mut passed) = (Plain::new(Simulator::with_cluster(Settings::default()).unwrap()).await, 0);
        while passed <= limit
            && ["", "ResourceNotFound"].contains(&send(&arm, method, &id, &json!({})).await.as_str())
        {
            passed += 1;
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        }
        assert_eq!(
            (passed, arm.simulator.take_records().pop().unwrap().status),
            (limit, 429),
            "{method} {id}"
        );
    }
}
