//! A share that is older than its volume, or that another volume has, is never deleted.

use futures::future::join_all;

use super::{
    accounts::{foreign, stocks},
    setups::{OURS, Setup, THEIRS},
    *,
};

const FIXED: [(&str, &str); 1] = [("shareName", "data")];

#[tokio::test(flavor = "multi_thread")]
async fn a_share_that_was_there_before_its_claim_outlives_it_unchanged() {
    let setup = Setup::start("file").await;
    setup.azure().load(foreign("theirs"));
    let id = setup.add_share("theirs", "payroll", Value::Null);
    let before = setup.azure().get(&id);
    let class =
        [("storageAccount", "theirs"), ("shareName", "${pvc.metadata.name}"), (CLAIM_NAME, "payroll")];
    let handle = setup.create(OURS, "pvc-1", &class).await.unwrap();
    setup.delete(OURS, &handle).await.unwrap();
    assert_eq!(setup.azure().get(&id), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_stays_for_its_second_volume_when_the_first_is_deleted_and_then_for_good() {
    let setup = Setup::start("file").await;
    let first = setup.create(OURS, "pvc-1", &FIXED).await.unwrap();
    let second = setup.create(OURS, "pvc-2", &FIXED).await.unwrap();
    for handle in [&first, &second, &second] {
        setup.delete(OURS, handle).await.unwrap();
        assert!(setup.get(&second).await.is_some());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_goes_with_its_first_volume_once_all_that_joined_it_at_once_have_left() {
    let setup = Setup::start("file").await;
    let first = setup.create(OURS, "pvc-0", &FIXED).await.unwrap();
    let join = async |index| setup.create(OURS, &format!("pvc-{index}"), &FIXED).await.unwrap();
    for handle in join_all((1..5).map(join)).await {
        setup.delete(OURS, &first).await.unwrap();
        assert!(setup.get(&handle).await.is_some());
        setup.delete(OURS, &handle).await.unwrap();
    }
    setup.delete(OURS, &first).await.unwrap();
    assert_eq!(setup.get(&first).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_stays_for_a_volume_of_another_cluster() {
    let setup = Setup::start("file").await;
    setup.azure().load(foreign("both"));
    let class = [("storageAccount", "both"), FIXED[0]];
    let ours = setup.create(OURS, "pvc-1", &class).await.unwrap();
    let theirs = setup.create(THEIRS, "pvc-2", &class).await.unwrap();
    setup.delete(OURS, &ours).await.unwrap();
    assert!(setup.get(&theirs).await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_that_is_named_after_another_volumes_share_does_not_take_it_along() {
    let setup = Setup::start("file").await;
    let victim = setup.create(OURS, "pvc-1", &[]).await.unwrap();
    let class = [("shareName", "${pvc.metadata.name}"), (CLAIM_NAME, "pvc-1")];
    let handle = setup.create(OURS, "pvc-2", &class).await.unwrap();
    setup.delete(OURS, &handle).await.unwrap();
    assert!(setup.get(&victim).await.is_some());
    setup.delete(OURS, &victim).await.unwrap();
    assert_eq!(setup.get(&victim).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_volumes_that_stock_gave_one_share_within_a_minute_neither_deletes_it() {
    const MADE_AT: i64 = 1_735_689_600;
    let setup = Setup::start("file").await;
    setup.azure().load(stocks("older"));
    let id = setup.add_share("older", "data", json!({"createdby": "file.csi.azure.com"}));
    setup
        .azure()
        .edit(&id, |share| share["properties"]["accessTierChangeTime"] = "2025-01-01T00:00:00Z".into());
    for (volume, shared, created_at) in [("pvc-1", true, MADE_AT + 1), ("pvc-2", false, MADE_AT + 50)] {
        let deletion = setup.deletion(OURS, &format!("cluster-rg#older#data##{volume}#shop"));
        setup.api().delete_volume(DeleteVolumeRequest { shared, created_at, ..deletion }).await.unwrap();
        assert!(setup.azure().get(&id).is_some(), "{volume}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_without_a_mark_goes_only_if_nothing_casts_doubt_on_its_age() {
    const VOLUME_MADE_AT: i64 = 1_735_689_720;
    const JUST_BEFORE: &str = "2025-01-01T00:01:58Z";
    let setup = Setup::start("file").await;
    setup.azure().load(stocks("older"));
    // The share's name, the time of its tier, a parameter of its class, and whether it stays.
    let cases = [
        ("its-own", json!(JUST_BEFORE), "skuName", false),
        ("only-modified", Value::Null, "skuName", true),
        ("unreadable-time", json!("yesterday"), "skuName", true),
        ("a-minute-older", json!("2025-01-01T00:01:00Z"), "skuName", true),
        ("tier-set-by-the-class", json!(JUST_BEFORE), "shareAccessTier", true),
        ("tier-set-by-its-alias", json!(JUST_BEFORE), "accesstier", true),
    ];
    let mut wrong = Vec::new();
    for (name, tier_time, parameter, stays) in cases {
        let id = setup.add_share("older", name, json!({"createdby": "file.csi.azure.com"}));
        setup.azure().edit(&id, |share| {
            share["properties"]["accessTierChangeTime"] = tier_time;
            share["properties"]["lastModifiedTime"] = JUST_BEFORE.into();
        });
        let request = DeleteVolumeRequest {
            created_at: VOLUME_MADE_AT,
            context: [(parameter.into(), "Hot".into())].into(),
            ..setup.deletion(OURS, &format!("cluster-rg#older#{name}##pvc-1#shop"))
        };
        setup.api().delete_volume(request).await.unwrap();
        wrong.extend((setup.azure().get(&id).is_some() != stays).then_some(name));
    }
    assert_eq!(wrong, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_without_a_mark_stays_if_it_holds_data() {
    let setup = Setup::start("file").await;
    setup.azure().load(stocks("older"));
    let id = setup.add_share("older", "data", json!({"createdby": "file.csi.azure.com"}));
    setup.azure().edit(&id, |share| {
        share["properties"]["accessTierChangeTime"] = "2025-01-01T00:00:00Z".into();
        share["properties"]["lastModifiedTime"] = "2025-01-01T00:00:00Z".into();
        share["properties"]["shareUsageBytes"] = 1.into();
    });
    let deletion = setup.deletion(OURS, "cluster-rg#older#data##pvc-1#shop");
    setup.api().delete_volume(DeleteVolumeRequest { created_at: 1_735_689_602, ..deletion }).await.unwrap();
    assert!(setup.azure().get(&id).is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_persons_share_stays_although_its_name_begins_like_a_volumes() {
    let setup = Setup::start("file").await;
    setup.azure().load(foreign("theirs"));
    for name in ["pvc-db", "backup-pvc-2024"] {
        let id = setup.add_share("theirs", name, Value::Null);
        setup.delete(OURS, &format!("cluster-rg#theirs#{name}")).await.unwrap();
        assert!(setup.azure().get(&id).is_some(), "{name}");
    }
}
