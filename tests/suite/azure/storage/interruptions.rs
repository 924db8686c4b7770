//! Every write, cut off at each of its requests and made again, and previewed.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use cloudgate_proto::{common::v1::Action, storage::v1::plan_request::Write};
use cloudgate_runtime::CancellationToken;
use cloudgate_simulators::azure::Record;
use cloudgate_tests::storage::add_large_machine;
use tower::ServiceExt;

use super::*;

const CASES: usize = 13;

/// A cloud with a full premium account, a free disk and an attached one, and a write to make there.
async fn case(number: usize) -> (Bed, Write) {
    let bed = Bed::with(Settings { account_gibibytes: 100, ..Settings::default() }).await;
    let (share, free, held) =
        (bed.share("old", &[]).await.handle, bed.disk("free", &[]).await, bed.disk("held", &[]).await);
    let machine = add_large_machine(&bed.simulator, 0);
    bed.attach(&held, &machine).await.unwrap();
    bed.share("filling", &[PREMIUM]).await;
    let create = |driver, parameters| Write::CreateVolume(wish(driver, "pvc-1", parameters));
    let expand = |handle: &str| {
        Write::ExpandVolume(ExpandVolumeRequest {
            driver: driver_of(handle),
            handle: handle.into(),
            capacity: size(20),
            ..Default::default()
        })
    };
    let delete = |handle: &str| {
        Write::DeleteVolume(DeleteVolumeRequest {
            driver: driver_of(handle),
            handle: handle.into(),
            ..Default::default()
        })
    };
    let writes: [Write; CASES] = [
        create("file", &[PREMIUM]),
        create("file", &[("skuName", "Standard_ZRS")]),
        create("file", &[NFS]),
        create(
            "file",
            &[PRIVATE, PREMIUM, ("enableMultichannel", "true"), ("disableDeleteRetentionPolicy", "true")],
        ),
        create("file", &[("createAccount", "true")]),
        create("disk", &[]),
        Write::EnsureAccount(EnsureAccountRequest {
            driver: "file".into(),
            parameters: map(&[PRIVATE]),
            ..Default::default()
        }),
        expand(&share),
        expand(&free),
        delete(&share),
        delete(&free),
        Write::AttachVolume(attaching(&free, node(&machine))),
        Write::DetachVolume(detaching(&held, node(&machine))),
    ];
    bed.simulator.take_records();
    (bed, writes[number].clone())
}

/// The reply, as text.
async fn make(bed: &Bed, write: &Write) -> String {
    fn shown<T: std::fmt::Debug>(reply: Result<tonic::Response<T>, tonic::Status>) -> String {
        format!("{:?}", reply.unwrap().into_inner())
    }
    match write.clone() {
        Write::CreateVolume(request) => shown(bed.api.create_volume(Request::new(request)).await),
        Write::ExpandVolume(request) => shown(bed.api.expand_volume(Request::new(request)).await),
        Write::DeleteVolume(request) => shown(bed.api.delete_volume(Request::new(request)).await),
        Write::AttachVolume(request) => shown(bed.api.attach_volume(Request::new(request)).await),
        Write::DetachVolume(request) => shown(bed.api.detach_volume(Request::new(request)).await),
        Write::EnsureAccount(request) => shown(bed.api.ensure_account(Request::new(request)).await),
    }
}

/// All resources, without what the simulator draws at random.
fn contents(bed: &Bed) -> Value {
    const OF_THE_MOMENT: [&str; 4] = ["etag", "uniqueId", "lastModifiedTime", "accessTierChangeTime"];
    fn lasting(value: Value) -> Value {
        match value {
            Value::Object(fields) => {
                let kept = fields.into_iter().filter(|(name, _)| !OF_THE_MOMENT.contains(&name.as_str()));
                kept.map(|(name, value)| (name, lasting(value))).collect()
            }
            Value::Array(items) => items.into_iter().map(lasting).collect(),
            other => other,
        }
    }
    lasting(bed.simulator.resources().into())
}

/// Loses the reply to request number `last`. With `death`, nothing is sent after it either.
fn failing(simulator: &Simulator, last: usize, death: Option<CancellationToken>) -> Client {
    let (inner, count) = (transport(simulator), Arc::new(AtomicUsize::new(0)));
    Client::new(tower::service_fn(move |request: cloudgate_http::Request| {
        let (inner, death) = (inner.clone(), death.clone());
        let number =
            request.uri().path().starts_with("/subscriptions").then(|| count.fetch_add(1, Ordering::SeqCst));
        async move {
            if number > Some(last) && death.is_some() {
                return std::future::pending().await;
            }
            let reply = inner.oneshot(request).await;
            if number != Some(last) {
                return reply;
            }
            death.inspect(CancellationToken::cancel);
            Err(cloudgate_http::Error::Transport("connection reset".into()))
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_repeated_or_cut_off_anywhere_leaves_exactly_what_one_would() {
    let mut cuts = 0;
    for number in 0..CASES {
        let (bed, write) = case(number).await;
        let bed = Bed::on(&bed.simulator).await;
        let expected = (make(&bed, &write).await, contents(&bed));
        let requests = bed.simulator.take_records().len();
        assert_eq!(
            ((make(&bed, &write).await, contents(&bed)), bed.writes()),
            (expected.clone(), 0),
            "{write:?}"
        );
        for (last, dies) in (0..requests).flat_map(|last| [(last, false), (last, true)]) {
            let (simulator, death) = (case(number).await.0.simulator, CancellationToken::new());
            let mut bed =
                Bed::through(&simulator, failing(&simulator, last, dies.then(|| death.clone())), json!({}))
                    .await;
            if dies {
                assert_eq!(death.run_until_cancelled(make(&bed, &write)).await, None);
                bed = Bed::on(&simulator).await;
            }
            assert_eq!(
                (make(&bed, &write).await, contents(&bed)),
                expected,
                "{write:?} at {last}, dies: {dies}"
            );
            cuts += 1;
        }
    }
    println!("{cuts} cuts");
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_and_asks_again_causes_no_second_write() {
    for number in [1, 5, 11] {
        let (bed, write) = case(number).await;
        let mut attempts = 1;
        while tokio::time::timeout(std::time::Duration::from_millis(300), make(&bed, &write)).await.is_err() {
            attempts += 1;
        }
        assert!(attempts > 2 && bed.writes() == if number == 1 { 2 } else { 1 }, "{write:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn plan_lists_the_writes_that_are_then_made_and_afterwards_none() {
    // Only ARM's refusal shows that the first case's account is full.
    for number in 1..CASES {
        let (bed, write) = case(number).await;
        let plan = async || {
            bed.api
                .plan(Request::new(PlanRequest { write: Some(write.clone()) }))
                .await
                .unwrap()
                .into_inner()
                .changes
        };
        let planned = plan().await;
        assert_eq!(bed.writes(), 0);
        make(&bed, &write).await;
        let made = bed.simulator.take_records().into_iter().filter(Record::is_write);
        assert_eq!(
            Vec::from_iter(
                planned.iter().map(|change| (change.action() == Action::Delete, change.resource.clone()))
            ),
            Vec::from_iter(made.map(|record| (record.method == "DELETE", record.path)))
        );
        assert!(
            planned.iter().all(|change| change.details.is_empty() == (change.action() == Action::Delete))
        );
        assert!(!planned.is_empty() && plan().await.is_empty(), "{write:?}");
        let detail = match number {
            5 => "properties.diskSizeGB: (none) -> 10",
            7 => "shareQuota: 10 -> 20",
            11 => "dataDisks[lun 1]: (none) -> free",
            _ => continue,
        };
        assert!(planned[0].details.contains(&detail.into()), "{planned:?}");
    }
}
