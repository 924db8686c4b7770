//! File shares, and rolling over to another account.

use std::time::Duration;

use cloudgate_simulators::azure::{Effect, Fault};
use futures::future::join_all;
use tokio::time::Instant;
use tonic::Code;

use super::*;

pub fn account_in(handle: &str) -> &str {
    handle.split('#').nth(1).unwrap()
}

fn account_of(volume: &Volume) -> &str {
    account_in(&volume.handle)
}

/// Each account holds three of the smallest premium shares.
async fn small_accounts() -> Bed {
    Bed::with(Settings { account_gibibytes: 300, ..Settings::default() }).await
}

#[tokio::test(start_paused = true)]
async fn a_share_has_stocks_handle_context_and_secret_and_grows_and_goes() {
    let bed = Bed::new().await;
    let claim = [
        (CLAIM_NAME, "data"),
        (CLAIM_NAMESPACE, "shop"),
        ("shareName", "${pvc.metadata.namespace}-${pvc.metadata.name}"),
    ];
    let parameters = [&claim[..], &[("folderName", "of/${pvc.metadata.name}")]].concat();
    let created =
        bed.api.create_volume(Request::new(wish("file", "pvc-1", &parameters))).await.unwrap().into_inner();
    let (volume, secret, account) =
        (created.volume.unwrap(), created.key_secret.unwrap(), bed.only("storageAccounts"));
    let account = text(&account["name"]);
    assert_eq!(volume.handle, format!("cluster-rg#{account}#shop-data##pvc-1#shop"));
    assert_eq!(
        volume.context,
        map(&[&claim[..], &[("folderName", "of/data"), ("secretnamespace", "shop")]].concat())
    );
    assert_eq!(
        (secret.namespace.as_str(), secret.name),
        ("shop", format!("azure-storage-account-{account}-secret"))
    );
    assert_eq!(
        (volume.topology.len(), &volume.labels),
        (0, &map(&[("topology.kubernetes.io/region", "eastus")]))
    );

    let larger = CreateVolumeRequest { capacity: size(11), ..wish("file", "pvc-1", &parameters) };
    assert_eq!(bed.create(larger).await.unwrap_err().code(), Code::AlreadyExists);
    assert_eq!(
        (bed.expand(&volume.handle, 20).await, &bed.only("shares")["properties"]["shareQuota"]),
        (Ok(20), &json!(20))
    );
    let shrink = bed.expand(&volume.handle, 19).await.unwrap_err();
    assert_eq!(
        (shrink.code(), shrink.to_string().as_str()),
        (Code::OutOfRange, "capacity: cannot shrink from 20 GiB to 19 GiB")
    );

    // A migrated volume has no group, and a hand-written one may name its share only in its context.
    assert_eq!(bed.get(&format!("#{account}#shop-data#pv-1#shop")).await.unwrap().capacity_bytes, 20 * GIB);
    let context = map(&[("storageaccount", account), ("shareName", "shop-data")]);
    let by_hand = GetVolumeRequest {
        driver: "file".into(),
        handle: "anything".into(),
        context,
        accesses: vec![Access { block: true, many_nodes: false, read_only: false }],
    };
    assert!(
        bed.api
            .get_volume(Request::new(by_hand))
            .await
            .unwrap()
            .into_inner()
            .unsupported_access
            .contains("block")
    );

    for _ in 0..2 {
        bed.delete(&volume.handle).await.unwrap();
    }
    assert_eq!(bed.get(&volume.handle).await.unwrap_err().code(), Code::NotFound);
    assert_eq!((bed.all("shares").len(), bed.all("storageAccounts").len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn sizes_follow_the_sku_and_only_smb_with_a_key_gets_a_secret() {
    let cases: [(Pairs<'_>, i64, Value, bool); 5] = [
        (&[], 10, json!(null), true),
        (&[PREMIUM, ("storeAccountKey", "false")], 100, json!(null), false),
        (&[("skuName", "PremiumV2_LRS"), NFS], 32, json!(3032), false),
        (&[("skuName", "StandardV2_LRS"), ("provisionedIOPS", "700")], 32, json!(700), true),
        (&[("mountWithManagedIdentity", "true"), ("allowSharedKeyAccess", "false")], 10, json!(null), false),
    ];
    for (parameters, gibibytes, iops, has_secret) in cases {
        let bed = Bed::new().await;
        let created = bed
            .api
            .create_volume(Request::new(wish("file", "pvc-1", parameters)))
            .await
            .unwrap()
            .into_inner();
        assert_eq!(
            (
                created.volume.unwrap().capacity_bytes / GIB,
                &bed.only("shares")["properties"]["provisionedIops"],
                created.key_secret.is_some()
            ),
            (gibibytes, &iops, has_secret),
            "{parameters:?}"
        );
    }
}

/// A bed on which no request arrives during the last `stall` milliseconds of every three seconds.
async fn stalling(stall: u64) -> Bed {
    let (simulator, began) = (Simulator::with_cluster(Settings::default()).unwrap(), Instant::now());
    let direct = transport(&simulator);
    let stalling = Client::new(tower::service_fn(move |request| {
        let direct = direct.clone();
        async move {
            let left = 3000 - began.elapsed().as_millis() as u64 % 3000;
            if left <= stall {
                tokio::time::sleep(Duration::from_millis(left)).await;
            }
            cloudgate_http::send(&direct, request).await
        }
    }));
    Bed::through(&simulator, stalling, json!({})).await
}

#[tokio::test(start_paused = true)]
async fn a_hundred_shares_make_one_account_and_one_listing_and_are_not_throttled_after_a_stall() {
    // In simulated time: a second for the account, and then ten rounds of ten writes.
    for (stall, within) in [(0, 12.2), (400, 13.5), (900, 16.5)] {
        let (bed, began) = (stalling(stall).await, Instant::now());
        join_all((0..100).map(async |index| bed.share(&format!("pvc-{index}"), &[]).await)).await;
        assert_eq!((bed.all("storageAccounts").len(), bed.all("shares").len()), (1, 100));
        let records = bed.simulator.take_records();
        let lists = records
            .iter()
            .filter(|record| record.path.ends_with("storageAccounts") || record.path.ends_with("shares"));
        assert_eq!((lists.count(), records.iter().filter(|record| record.status == 429).count()), (1, 0));
        println!("{:?} with stalls of {stall} ms", began.elapsed());
        assert!(began.elapsed().as_secs_f64() < within);
    }
}

#[tokio::test(start_paused = true)]
async fn writes_that_wait_for_their_turn_heed_a_retry_after() {
    let bed = Bed::new().await;
    bed.share("pvc-first", &[]).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    bed.writes();
    let refusal = Effect::Refuse { status: 429, code: "TooManyRequests".into(), retry_after: Some(20) };
    bed.simulator.inject(Fault::on("PUT", "/shares/", refusal).times(10));
    join_all((0..30).map(async |index| bed.share(&format!("pvc-{index}"), &[]).await)).await;
    let writes = Vec::from_iter(bed.simulator.take_records().into_iter().filter(|record| record.is_write()));
    assert_eq!(writes.len(), 40);
    assert!(writes[10].at - writes[0].at >= Duration::from_secs(20));
}

#[tokio::test(start_paused = true)]
async fn a_full_account_rolls_over_and_a_repeated_request_still_finds_its_share() {
    let bed = small_accounts().await;
    let all = async |bed: &Bed| {
        join_all((0..8).map(async |index| bed.share(&format!("pvc-{index}"), &[PREMIUM]).await)).await
    };
    let volumes = all(&bed).await;
    let closed = |bed: &Bed| {
        Vec::from_iter(
            bed.all("storageAccounts").iter().map(|account| account["tags"].get("skip-matching").is_some()),
        )
    };
    assert_eq!((closed(&bed), bed.all("shares").len()), (vec![true, true, false], 8));

    bed.writes();
    assert_eq!(
        (all(&bed).await, all(&Bed::on(&bed.simulator).await).await, bed.writes()),
        (volumes.clone(), volumes.clone(), 0)
    );

    let first = volumes.iter().find(|volume| account_of(volume).ends_with("0000")).unwrap();
    bed.delete(&first.handle).await.unwrap();
    assert_eq!(closed(&bed), [false, true, false]);
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!(account_of(&bed.share("pvc-new", &[PREMIUM]).await), account_of(first));
    assert_eq!(bed.all("storageAccounts")[0]["tags"], json!({"k8s-azure-created-by": "azure"}));
}

#[tokio::test(start_paused = true)]
async fn a_share_that_no_account_could_hold_or_a_named_account_does_not_roll_over() {
    let bed = small_accounts().await;
    for parameters in [&[PREMIUM][..], &[PREMIUM, ("storageAccount", "named"), ("createAccount", "true")]] {
        let refusal = bed
            .create(CreateVolumeRequest { capacity: size(301), ..wish("file", "pvc-1", parameters) })
            .await
            .unwrap_err();
        assert_eq!(refusal.detail().cloud_code, "TotalSharesProvisionedCapacityExceedsAccountLimit");
    }
    assert_eq!(bed.all("storageAccounts").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_account_quota_starts_another_account_and_shares_can_be_spread() {
    let bed = Bed::new().await;
    let mut accounts = Vec::new();
    for index in 0..5 {
        let parameter =
            if index < 3 { ("accountQuota", "150") } else { ("selectRandomMatchingAccount", "true") };
        let volume = bed.share(&format!("pvc-{index}"), &[PREMIUM, parameter]).await;
        accounts.push(account_of(&volume).chars().last().unwrap());
    }
    assert_eq!(accounts, ['0', '0', '1', '1', '0']);
}

#[tokio::test(start_paused = true)]
async fn doubt_is_never_taken_for_absence() {
    for (status, code) in [
        (404, "ResourceGroupNotFound"),
        (404, "SubscriptionNotFound"),
        (403, "AuthorizationFailed"),
        (503, "ServerBusy"),
    ] {
        let bed = Bed::new().await;
        let handles = [bed.share("pvc-1", &[]).await.handle, bed.disk("pvc-2", &[]).await];
        let bed = Bed::on(&bed.simulator).await;
        bed.simulator.inject(Fault::on("GET", "/subscriptions/", Effect::refuse(status, code)));
        bed.writes();
        for handle in handles {
            assert_eq!(bed.delete(&handle).await.unwrap_err().detail().cloud_code, code);
            assert_ne!(bed.get(&handle).await.unwrap_err().code(), Code::NotFound);
            assert!(bed.create(wish(&driver_of(&handle), "pvc-3", &[])).await.is_err());
        }
        assert_eq!(bed.writes(), 0);
    }
}
