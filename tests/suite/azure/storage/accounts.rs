//! Finding, making and reaching storage accounts.

use cloudgate_simulators::azure::{Effect, Fault, GROUP, account_id, account_key, network_id};
use futures::future::join_all;
use tonic::Code;

use super::*;

/// An account that a person made, which fits a class without parameters.
pub fn foreign(name: &str) -> Value {
    json!({"id": account_id(GROUP, name), "name": name, "type": "Microsoft.Storage/storageAccounts",
        "location": "eastus", "kind": "StorageV2", "sku": {"name": "Standard_LRS"}, "tags": {"owner": "ops"},
        "properties": {"provisioningState": "Succeeded", "allowBlobPublicAccess": false}})
}

/// The same, as stock makes it.
pub fn stocks(name: &str) -> Value {
    let mut account = foreign(name);
    account["tags"] = json!({"k8s-azure-created-by": "azure"});
    account
}

async fn ensure(bed: &Bed, parameters: Pairs<'_>) -> Result<Account, Failure> {
    let request =
        EnsureAccountRequest { driver: "file".into(), parameters: map(parameters), ..Default::default() };
    Ok(bed.api.ensure_account(Request::new(request)).await?.into_inner().account.unwrap())
}

#[tokio::test(start_paused = true)]
async fn many_requests_to_two_replicas_make_one_account_that_takes_only_modern_tls() {
    let one = Bed::new().await;
    let replicas = [Bed::on(&one.simulator).await, one];
    let accounts = join_all((0..40).map(|index| ensure(&replicas[index % 2], &[("tags", "team=a=b")]))).await;
    let account = replicas[0].only("storageAccounts");
    assert!(accounts.iter().all(|found| found.as_ref().unwrap().name == account["name"]));
    let properties = &account["properties"];
    assert_eq!(
        json!([
            account["kind"],
            account["sku"]["name"],
            properties["supportsHttpsTrafficOnly"],
            properties["minimumTlsVersion"],
            account["tags"]
        ]),
        json!(["StorageV2", "Standard_LRS", true, "TLS1_2", {"k8s-azure-created-by": "azure", "team": "a=b"}])
    );
    assert_eq!(text(&account["name"]).len(), 23);
}

#[tokio::test(start_paused = true)]
async fn an_existing_account_is_used_only_if_it_matches() {
    let cases: [(&str, Value, Pairs<'_>, bool); 11] = [
        ("/location", json!("westus"), &[], true),
        ("/location", json!("westus"), &[("location", "East US")], false),
        ("/sku", json!({"name": "Standard_ZRS"}), &[("skuName", "standard_zrs")], true),
        ("/sku", json!({"name": "Premium_LRS"}), &[], false),
        ("/tags", json!({"skip-matching": "", "k8s-azure-created-by": "azure"}), &[], false),
        (
            "/tags",
            json!({"a": "c", "k8s-azure-created-by": "azure"}),
            &[("tags", "a=b"), ("matchTags", "true")],
            false,
        ),
        (
            "/tags",
            json!({"a": "b", "k8s-azure-created-by": "azure"}),
            &[("tags", "a=b"), ("matchTags", "true")],
            true,
        ),
        ("/properties/allowBlobPublicAccess", json!(null), &[], false),
        ("/kind", json!("StorageV2"), &[("disableDeleteRetentionPolicy", "false")], true),
        ("/kind", json!("StorageV2"), &[("disableDeleteRetentionPolicy", "true")], false),
        ("/kind", json!("StorageV2"), &[PRIVATE], false),
    ];
    for (field, value, parameters, is_used) in cases {
        let (bed, mut account) = (Bed::new().await, stocks("theirs"));
        *account.pointer_mut(field).unwrap() = value;
        bed.simulator.load(account.clone());
        assert_eq!(
            ensure(&bed, parameters).await.unwrap().name == "theirs",
            is_used,
            "{field} {parameters:?}"
        );
        assert_eq!(bed.simulator.get(&account_id(GROUP, "theirs")), Some(account));
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_is_not_used_if_the_nodes_cannot_reach_it_or_it_is_more_open_than_the_class_asks() {
    let rules = |default: &str, network: &str| {
        let subnet = network_id(GROUP, &format!("virtualNetworks/{network}/subnets/nodes"));
        json!({"defaultAction": default, "virtualNetworkRules": [{"id": subnet, "action": "Allow"}]})
    };
    let closed = [("networkEndpointType", "serviceEndpoint"), ("subnetName", "nodes")];
    let cases: [(&str, Value, Pairs<'_>, bool); 6] = [
        ("networkAcls", rules("Deny", "other-vnet"), &[], false),
        ("networkAcls", rules("Deny", "cluster-vnet"), &[], true),
        ("networkAcls", rules("Deny", "cluster-vnet"), &closed, true),
        ("networkAcls", rules("Allow", "cluster-vnet"), &closed, false),
        ("publicNetworkAccess", json!("Disabled"), &[], false),
        ("publicNetworkAccess", json!("Enabled"), &[("publicNetworkAccess", "Disabled")], false),
    ];
    for (field, value, parameters, is_used) in cases {
        let (bed, mut account) = (Bed::new().await, stocks("older"));
        account["properties"][field] = value.clone();
        bed.simulator.load(account);
        assert_eq!(
            ensure(&bed, parameters).await.unwrap().name == "older",
            is_used,
            "{value} {parameters:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_account_is_used_as_it_is_and_made_only_on_request() {
    let bed = Bed::new().await;
    let missing = ensure(&bed, &[("storageAccount", "named")]).await.unwrap_err();
    assert_eq!((missing.detail().field.as_str(), bed.writes()), ("parameters.storageAccount", 0));
    ensure(&bed, &[("storageAccount", "named"), ("createAccount", "true"), PREMIUM]).await.unwrap();
    // The account's SKU, which the class does not give, sets the smallest size.
    let volume = bed.share("pvc-1", &[("storageAccount", "named"), ("enableMultichannel", "true")]).await;
    assert_eq!(
        (volume.handle.as_str(), volume.capacity_bytes, bed.writes()),
        ("cluster-rg#named#pvc-1###default", 100 * GIB, 2)
    );
    for name in ["pvc-2", "pvc-3", "pvc-2"] {
        bed.share(name, &[("createAccount", "true")]).await;
    }
    assert_eq!(bed.all("storageAccounts").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_taken_name_is_passed_over_and_a_refusal_is_shared_by_all_who_wait() {
    let bed = Bed::new().await;
    bed.simulator.inject(
        Fault::on(
            "PUT",
            "storageAccounts",
            Effect::FailOperation { code: "RequestDisallowedByPolicy".into() },
        )
        .times(1),
    );
    let refused = join_all((0..20).map(|_| ensure(&bed, &[]))).await;
    assert!(
        refused
            .iter()
            .all(|result| result.as_ref().unwrap_err().detail().cloud_code == "RequestDisallowedByPolicy")
    );
    assert_eq!(bed.writes(), 1);
    // The failed account is written again.
    assert!(ensure(&bed, &[]).await.unwrap().name.ends_with("0000"));
    assert_eq!(bed.only("storageAccounts")["properties"]["provisioningState"], "Succeeded");
    bed.simulator.inject(Fault::on("PUT", "0000?", Effect::refuse(409, "StorageAccountAlreadyTaken")));
    assert!(ensure(&bed, &[PREMIUM]).await.unwrap().name.ends_with("0001"));
}

#[tokio::test(start_paused = true)]
async fn an_account_that_a_policy_altered_is_not_replaced_by_another() {
    let bed = Bed::new().await;
    let first = ensure(&bed, &[]).await.unwrap();
    bed.simulator.edit(&first.id, |account| account["properties"]["allowSharedKeyAccess"] = false.into());
    assert_eq!(ensure(&Bed::on(&bed.simulator).await, &[]).await.unwrap().id, first.id);
}

#[tokio::test(start_paused = true)]
async fn nfs_gets_subnet_rules_and_the_subnets_keep_what_others_wrote() {
    let bed = Bed::new().await;
    let subnet = network_id(GROUP, "virtualNetworks/cluster-vnet/subnets/nodes");
    let theirs = json!({"properties": {"addressPrefix": "10.224.0.0/16", "future": 1, "serviceEndpoints": [{"service": "Microsoft.Sql"}]}});
    let id = subnet.clone();
    let between =
        Effect::Before(std::sync::Arc::new(move |simulator| simulator.put(&id, theirs.clone()).unwrap()));
    bed.simulator.inject(Fault::on("PUT", "subnets/nodes", between).times(1));
    let volume = bed
        .share("pvc-1", &[("Protocol", "NFS"), ("subnetName", "nodes"), ("rootSquashType", "RootSquash")])
        .await;
    assert_eq!(volume.context["Protocol"], "nfs");
    let (account, share) = (bed.only("storageAccounts"), bed.only("shares"));
    let (rules, share_properties) = (&account["properties"]["networkAcls"], &share["properties"]);
    assert_eq!(
        json!([
            account["kind"],
            account["properties"]["supportsHttpsTrafficOnly"],
            rules["defaultAction"],
            rules["virtualNetworkRules"]
        ]),
        json!(["FileStorage", false, "Deny", [{"id": subnet, "action": "Allow"}]])
    );
    assert_eq!(
        json!([share["name"], share_properties["enabledProtocols"], share_properties["rootSquash"]]),
        json!(["pvcn-1", "NFS", "RootSquash"])
    );
    let subnets = bed.only("virtualNetworks")["properties"]["subnets"].clone();
    let services = |index: usize| {
        Vec::from_iter(
            items(&subnets[index]["properties"]["serviceEndpoints"])
                .iter()
                .map(|endpoint| text(&endpoint["service"])),
        )
    };
    assert_eq!(
        (services(0), services(1), &subnets[0]["properties"]["future"]),
        (vec!["Microsoft.Sql", "Microsoft.Storage"], vec![], &json!(1))
    );
    // A class for all subnets needs another account, and one with TLS around NFS stays HTTPS-only.
    let all = ensure(&bed, &[NFS, ("encryptInTransit", "true")]).await.unwrap();
    let properties = &bed.simulator.get(&all.id).unwrap()["properties"];
    assert_eq!(
        (
            items(&properties["networkAcls"]["virtualNetworkRules"]).len(),
            &properties["supportsHttpsTrafficOnly"]
        ),
        (2, &json!(true))
    );
}

#[tokio::test(start_paused = true)]
async fn a_private_endpoint_has_stocks_names_and_accounts_share_the_zone_and_its_link() {
    let bed = Bed::new().await;
    let volume = bed.share("pvc-1", &[PRIVATE]).await;
    let account = bed.only("storageAccounts");
    let name = text(&account["name"]);
    assert_eq!(volume.context["server"], format!("{name}.privatelink.file.simulated.invalid"));
    assert_eq!(account["properties"]["networkAcls"]["defaultAction"], "Deny");
    for path in [
        format!("privateEndpoints/{name}-pvtendpoint/privateDnsZoneGroups/{name}-dnszonegroup"),
        "privateDnsZones/privatelink.file.simulated.invalid/virtualNetworkLinks/cluster-vnet-vnetlink".into(),
    ] {
        assert!(bed.simulator.get(&network_id(GROUP, &path)).is_some(), "{path}");
    }
    bed.share("pvc-2", &[PRIVATE, NFS, ("vnetLinkName", "another")]).await;
    assert_eq!(
        ["privateEndpoints", "privateDnsZones", "virtualNetworkLinks"].map(|kind| bed.all(kind).len()),
        [2, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn accounts_are_listed_and_keys_come_only_from_their_own_method() {
    let bed = Bed::new().await;
    bed.simulator.load(foreign("theirs"));
    let created = bed
        .api
        .create_volume(Request::new(wish(
            "file",
            "pvc-1",
            &[("getLatestAccountKey", "true"), ("storageAccount", "theirs")],
        )))
        .await
        .unwrap()
        .into_inner();
    let listed = bed
        .api
        .list_accounts(Request::new(ListAccountsRequest { driver: "file".into(), ..Default::default() }))
        .await
        .unwrap();
    let expected = Account {
        id: account_id(GROUP, "theirs"),
        name: "theirs".into(),
        region: "eastus".into(),
        tier: "Standard_LRS".into(),
        tags: map(&[("owner", "ops")]),
    };
    assert_eq!(listed.into_inner().accounts, [expected]);
    assert!(bed.simulator.take_records().iter().all(|record| record.method != "POST"));

    let read = async |request| {
        bed.api.read_account_keys(Request::new(request)).await.map(tonic::Response::into_inner)
    };
    let source = created.key_secret.unwrap().source.unwrap();
    let (newest, first) = (
        read(source.clone()).await.unwrap(),
        read(ReadAccountKeysRequest { newest_first: false, ..source }).await.unwrap(),
    );
    assert_eq!(first.keys, [account_key("theirs", 1), account_key("theirs", 2)]);
    assert_eq!(
        newest.secret_data,
        map(&[("azurestorageaccountname", "theirs"), ("azurestorageaccountkey", &first.keys[1])])
    );
    assert!(!format!("{first:?}").contains(&first.keys[0]));
    for (id, code) in [
        (account_id(GROUP, "nobodys"), Code::NotFound),
        (account_id(GROUP, "theirs/../x"), Code::InvalidArgument),
    ] {
        assert_eq!(
            read(ReadAccountKeysRequest { account_id: id, newest_first: false }).await.unwrap_err().code(),
            code
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_account_is_written_again_with_the_tags_and_rules_that_others_added() {
    let (bed, class) = (Bed::new().await, [NFS, ("subnetName", "nodes")]);
    let id = ensure(&bed, &class).await.unwrap().id;
    bed.simulator.edit(&id, |account| {
        account["tags"]["owner"] = "ops".into();
        let rules = &mut account["properties"]["networkAcls"]["virtualNetworkRules"];
        rules[0]["state"] = "Succeeded".into();
        account["properties"]["provisioningState"] = "Failed".into();
    });
    let before = bed.only("storageAccounts");
    ensure(&Bed::on(&bed.simulator).await, &class).await.unwrap();
    let after = bed.only("storageAccounts");
    assert_eq!(after["properties"]["provisioningState"], "Succeeded");
    for kept in ["/tags", "/properties/networkAcls"] {
        assert_eq!(after.pointer(kept), before.pointer(kept));
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_account_without_a_private_endpoint_is_refused_for_a_class_that_needs_one() {
    let bed = Bed::new().await;
    bed.share("pvc-1", &[("storageAccount", "named"), ("createAccount", "true")]).await;
    let refusal =
        bed.create(wish("file", "pvc-2", &[("storageAccount", "named"), PRIVATE])).await.unwrap_err();
    assert!(refusal.to_string().contains("account named has no private endpoint"), "{refusal}");
    bed.share("pvc-2", &[("storageAccount", "named"), ("createAccount", "true"), PRIVATE]).await;
    bed.share("pvc-3", &[("storageAccount", "named"), PRIVATE]).await;
}
