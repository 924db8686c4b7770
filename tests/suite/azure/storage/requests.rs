//! Bad requests are refused by name, before anything is asked of the cloud.

use tonic::Code;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_bad_parameter_is_named() {
    let bed = Bed::new().await;
    // The last parameter is the one at fault.
    let cases: &[(&str, Pairs<'_>)] = &[
        ("disk", &[("colour", "red")]),
        ("disk", &[("shareName", "data")]),
        ("disk", &[("skuName", "Gold_LRS")]),
        ("disk", &[PREMIUM, ("storageAccountType", "Standard_LRS")]),
        ("disk", &[("SKUName", "Standard_LRS"), PREMIUM]),
        ("disk", &[("resourceGroup", "a/b")]),
        ("disk", &[("diskName", "a?b")]),
        ("disk", &[("diskName", "${pvc.metadata.name}")]),
        ("disk", &[("maxShares", "0")]),
        ("disk", &[("tags", "a=b,c")]),
        ("disk", &[("DiskIOPSReadWrite", "500")]),
        ("disk", &[("skuName", "PremiumV2_LRS"), ("cachingMode", "ReadOnly")]),
        ("disk", &[("diskEncryptionSetID", "keys")]),
        ("disk", &[("networkAccessPolicy", "AllowPrivate"), ("diskAccessID", "")]),
        ("disk", &[("diskEncryptionSetID", "")]),
        ("disk", &[("networkAccessPolicy", " ")]),
        ("disk", &[("publicNetworkAccess", "")]),
        ("file", &[NFS, ("encryptInTransit", "")]),
        ("file", &[("requireInfraEncryption", "")]),
        ("file", &[("allowSharedKeyAccess", "")]),
        ("file", &[("publicNetworkAccess", "")]),
        ("file", &[("subnetName", "nodes")]),
        ("file", &[("colour", "red")]),
        ("file", &[("subscriptionID", "another"), ("resourceGroup", "")]),
        ("file", &[("storageAccount", "Upper")]),
        ("file", &[("shareName", "a--b")]),
        ("file", &[("shareName", "a#b")]),
        ("file", &[("shareNamePrefix", "-a")]),
        ("file", &[("secretNamespace", "a#b")]),
        ("file", &[("secretNamespace", "..")]),
        ("file", &[("secretName", "key-")]),
        ("file", &[("folderName", "a/../b")]),
        ("file", &[("mountPermissions", "0999")]),
        ("file", &[("fsType", "ext4")]),
        ("file", &[("matchTags", "yes")]),
        ("file", &[("accountQuota", "99")]),
        ("file", &[NFS, ("skuName", "Standard_LRS")]),
        ("file", &[NFS, ("mountWithManagedIdentity", "true")]),
        ("file", &[PRIVATE, ("subnetName", "a,b")]),
        ("file", &[("enableMultichannel", "true")]),
        ("file", &[("allowSharedKeyAccess", "false"), ("storeAccountKey", "true")]),
    ];
    for (driver, parameters) in cases {
        let (refusal, name) =
            (bed.create(wish(driver, "pvc-1", parameters)).await.unwrap_err(), parameters.last().unwrap().0);
        assert!(
            refusal.code() == Code::InvalidArgument
                && refusal.to_string().starts_with(&format!("parameters.{name}: ")),
            "{name}: {refusal}"
        );
    }
    assert_eq!(bed.simulator.take_records().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_bad_name_size_or_use_is_named() {
    let bed = Bed::new().await;
    for driver in ["disk", "file"] {
        let named = |name: &str| (wish(driver, name, &[]), Code::InvalidArgument, "name");
        let sized = |required_bytes, limit_bytes, code| {
            (
                CreateVolumeRequest {
                    capacity: Some(Capacity { required_bytes, limit_bytes }),
                    ..wish(driver, "pvc-1", &[])
                },
                code,
                "capacity",
            )
        };
        let shared_block = CreateVolumeRequest {
            accesses: vec![Access { block: true, many_nodes: true, read_only: false }],
            ..wish(driver, "pvc-1", &[])
        };
        for (request, code, field) in [
            named(""),
            named("a/../b"),
            named("dätä"),
            named("pvc-"),
            named(&"a".repeat(129)),
            sized(-1, 0, Code::InvalidArgument),
            sized(i64::MAX, 0, Code::OutOfRange),
            sized(GIB + 1, GIB + 2, Code::OutOfRange),
            (shared_block, Code::InvalidArgument, "accesses"),
            (wish("tape", "pvc-1", &[]), Code::InvalidArgument, "driver"),
        ] {
            let refusal = bed.create(request).await.unwrap_err();
            assert_eq!(
                (refusal.code(), refusal.detail().field.as_str()),
                (code, field),
                "{driver}: {refusal}"
            );
        }
    }
    let share = AttachVolumeRequest { driver: "file".into(), ..attaching("a#b#c", node("m")) };
    assert_eq!(bed.publish(share).await.unwrap_err().code(), Code::Unimplemented);
    for handle in [
        "nothing",
        "a#b#..",
        "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/m",
    ] {
        assert_eq!(
            (bed.delete(handle).await, bed.expand(handle, 1).await.unwrap_err().code()),
            (Ok(()), Code::InvalidArgument)
        );
    }
    assert_eq!(bed.simulator.take_records().len(), 0);
}
