//! Logins, the catalog, paging and TLS.

use std::{fs, time::Duration};

use cloudgate_openstack::{Config, Environment, ErrorClass, OpenStack, Service};
use cloudgate_simulators::openstack::*;
use cloudgate_tests::openstack::{ORIGIN, in_process, transport};
use serde_json::{Value, json};

fn logging_in(simulator: &Simulator, keys: &str) -> OpenStack {
    let text = format!("[Global]\nauth-url={ORIGIN}/identity\nregion={REGION}\n{}", keys.replace(' ', "\n"));
    OpenStack::over(
        &Config::parse("cloud.conf".as_ref(), &text, &Environment::default()).unwrap(),
        transport(simulator),
    )
}

fn logins(simulator: &Simulator) -> usize {
    simulator.take_records().iter().filter(|record| record.is_login()).count()
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_login_works() {
    let simulator = Simulator::new(Settings::default());
    let secret = format!("application-credential-secret={CREDENTIAL_SECRET}");
    for keys in [
        format!("user-id={USER_ID} password=\"{PASSWORD}\" tenant-id={PROJECT_ID}"),
        format!(
            "username={USERNAME} password=\"{PASSWORD}\" tenant-name={PROJECT} user-domain-name={DOMAIN} tenant-domain-id=default"
        ),
        format!(
            "application-credential-id={CREDENTIAL_ID} {secret} tenant-id={PROJECT_ID} os-endpoint-type=internalURL"
        ),
        format!(
            "application-credential-name={CREDENTIAL_NAME} {secret} username={USERNAME} domain-name={DOMAIN}"
        ),
        format!("trust-id={TRUST_ID} user-id={USER_ID} password=\"{PASSWORD}\" tenant-id={PROJECT_ID}"),
        format!(
            "trust-id={TRUST_ID} trustee-id={USER_ID} trustee-password=\"{PASSWORD}\" user-id=x password=x"
        ),
        format!("token={GIVEN_TOKEN} tenant-id={PROJECT_ID}"),
    ] {
        assert_eq!(
            logging_in(&simulator, &keys).servers().await.map(|servers| servers.len()),
            Ok(0),
            "{keys}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_wrong_is_named_and_nothing_looks_absent() {
    let simulator = Simulator::new(Settings { missing_services: vec!["network"], ..Settings::default() });
    for (extra, service, class, cause) in [
        (
            "password=hunter2",
            Service::Compute,
            ErrorClass::Denied,
            "Keystone refused the password login (HTTP 401",
        ),
        ("tenant-name=other", Service::Compute, ErrorClass::Denied, "Check the user, password, project"),
        ("tenant-name=", Service::Compute, ErrorClass::Denied, "no catalog; set tenant-id or tenant-name"),
        (
            "region=Mars",
            Service::Compute,
            ErrorClass::Misconfigured,
            "no public endpoint of type compute in region Mars; it has",
        ),
        ("region=RegionTwo", Service::Compute, ErrorClass::Misconfigured, "could not be found"),
        ("", Service::Network, ErrorClass::Misconfigured, "no public endpoint of type network"),
    ] {
        let error = in_process(&simulator, extra)
            .1
            .get::<Value>(&service.at(["servers", "x"]), "")
            .await
            .unwrap_err();
        assert!(
            error.class == class && error.message.contains(cause) && !error.message.contains("hunter2"),
            "{extra}: {error:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_logs_in_once_and_again_when_the_token_ends_or_the_file_changes() {
    let (simulator, file) = (Simulator::new(Settings::default()), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, cloud_conf(ORIGIN) + "password=old").unwrap();
    let cloud =
        OpenStack::over(&Config::load(file.path(), &Environment::default()).unwrap(), transport(&simulator));
    let crowd = async || {
        futures::future::try_join_all((0..20).map(|_| cloud.servers())).await.map(|_| logins(&simulator))
    };
    assert_eq!((crowd().await.unwrap_err().class, logins(&simulator)), (ErrorClass::Denied, 1));
    fs::write(&file, cloud_conf(ORIGIN)).unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!((crowd().await, crowd().await), (Ok(1), Ok(0)));
    simulator.revoke_tokens();
    assert_eq!(crowd().await, Ok(1));
    tokio::time::sleep(Duration::from_secs(3601)).await;
    assert_eq!(crowd().await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_list_is_whole_or_an_error_and_a_post_is_sent_once() {
    let simulator = Simulator::new(Settings { page_size: 2, ..Settings::default() });
    (0..6).for_each(|index| drop(simulator.add_server(&format!("node-{index}"))));
    let (_, cloud) = in_process(&simulator, "");
    simulator.inject(Fault::on("GET", "marker", Effect::ProxyPage(503)).times(2));
    simulator.inject(Fault::on("GET", "marker", Effect::ProxyPage(429)).times(2));
    assert_eq!(cloud.servers().await.unwrap().len(), 6);
    simulator.inject(Fault::on("GET", "marker", Effect::Refuse(404)));
    assert_eq!(cloud.servers().await.unwrap_err().class, ErrorClass::Misconfigured);

    simulator.inject(Fault::on("POST", "/volumes", Effect::LoseReply));
    let posted = cloud
        .post::<Value>(&Service::BlockStorage.at(["volumes"]), &json!({"volume": {"size": 1}}), "")
        .await;
    assert_eq!((posted.unwrap_err().class, simulator.all("volumes").len()), (ErrorClass::Transient, 1));
    assert_eq!(
        cloud.delete(&Service::BlockStorage.at(["volumes", ".."])).await.unwrap_err().class,
        ErrorClass::Rejected
    );
}

#[tokio::test]
async fn only_a_trusted_certificate_is_accepted_unless_the_config_says_otherwise() {
    let start = || cloudgate_tests::openstack::OpenStack::start(Settings::default(), "");
    let (served, stranger) = (start().await, start().await);
    let [own, other] =
        [&served, &stranger].map(|cloud| cloud.folder.path().join("ca.pem").display().to_string());
    let try_with = async |extra: String| {
        let (text, environment) = (cloud_conf(&served.server.url()) + &extra, Environment::default());
        let config = Config::parse("cloud.conf".as_ref(), &text, &environment).unwrap();
        let cloud = cloudgate_openstack::connect(&config, &environment).map_err(|error| error.to_string())?;
        cloud.project_id().await.map_err(|error| error.to_string())
    };
    assert_eq!(try_with(format!("ca-file={own}")).await.as_deref(), Ok(PROJECT_ID));
    assert_eq!(try_with("tls-insecure=true".into()).await.as_deref(), Ok(PROJECT_ID));
    let error = try_with(format!("ca-file={other}")).await.unwrap_err();
    assert!(error.contains("cannot reach Keystone") && error.contains("certificate"), "{error}");
    let error = try_with(format!("ca-file={}", served.cloud_config.display())).await.unwrap_err();
    assert!(error.ends_with("it holds no PEM certificate"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn without_a_region_a_new_login_stays_in_the_first_one() {
    let simulator = Simulator::new(Settings::default());
    let reordering = tower::ServiceExt::map_response(transport(&simulator), {
        let seen = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
        move |response: cloudgate_http::Response| {
            let mut body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let Some(catalog) = body.pointer_mut("/token/catalog").and_then(Value::as_array_mut) else {
                return response;
            };
            if seen.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 0 {
                let other =
                    json!({"interface": "public", "region_id": "far", "url": format!("{ORIGIN}/far/v2.1")});
                catalog.insert(0, json!({"type": "compute", "endpoints": [other]}));
            }
            response.map(|_| body.to_string().into())
        }
    });
    let text = cloud_conf(ORIGIN) + "region=";
    let config = Config::parse("cloud.conf".as_ref(), &text, &Environment::default()).unwrap();
    let cloud = OpenStack::over(&config, cloudgate_http::Client::new(reordering));
    let mut paths = Vec::new();
    for _ in 0..2 {
        simulator.revoke_tokens();
        for _ in 0..2 {
            drop(cloud.servers().await);
        }
        paths.push(simulator.take_records().pop().unwrap().path);
    }
    assert_eq!(paths[0], paths[1]);
}

/// `openssl req -x509` marks such a certificate as a CA's.
#[tokio::test]
async fn a_listed_self_signed_certificate_is_trusted_for_its_own_name_and_time() {
    use cloudgate_simulators::https::Server;

    for (name, last_year, problem) in [
        ("127.0.0.1", 2200, None),
        ("elsewhere.example", 2200, Some("not valid for")),
        ("127.0.0.1", 2020, Some("expired")),
    ] {
        let mut params = rcgen::CertificateParams::new([name.into()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = params.self_signed(&key).unwrap().pem();
        let secret = cloudgate_tests::pki::Secret {
            certificate: pem.clone(),
            key: key.serialize_pem(),
            authorities: pem,
        };
        let folder = secret.mount();
        let simulator = Simulator::new(Settings::default());
        let handle = move |request| {
            let simulator = simulator.clone();
            async move { simulator.handle(request).await }
        };
        let server = Server::start(([127, 0, 0, 1], 0).into(), Some(folder.path()), handle).await.unwrap();

        // Every cloud reads SSL_CERT_FILE in the same way.
        let file = folder.path().join("saved-on-windows.crt").display().to_string();
        let pem = std::fs::read_to_string(folder.path().join("ca.crt")).unwrap();
        std::fs::write(&file, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        let by_variable: Environment = [("SSL_CERT_FILE", file.as_str())].into_iter().collect();
        for (extra, environment) in
            [(format!("ca-file={file}"), Environment::default()), (String::new(), by_variable)]
        {
            let config =
                Config::parse("cloud.conf".as_ref(), &(cloud_conf(&server.url()) + &extra), &environment);
            let cloud = cloudgate_openstack::connect(&config.unwrap(), &environment).unwrap();
            match (cloud.project_id().await.map_err(|error| error.to_string()), problem) {
                (Ok(project), None) => assert_eq!(project, PROJECT_ID),
                (Err(error), Some(problem)) => assert!(error.contains(problem), "{error}"),
                other => panic!("{name} {extra}: {other:?}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_region_every_service_is_used_in_that_of_the_machines() {
    let simulator = Simulator::new(Settings::default());
    let with_far =
        tower::ServiceExt::map_response(transport(&simulator), |response: cloudgate_http::Response| {
            let mut body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let Some(catalog) = body.pointer_mut("/token/catalog").and_then(Value::as_array_mut) else {
                return response;
            };
            let far = json!({"interface": "public", "region_id": "far", "url": format!("{ORIGIN}/far")});
            catalog.insert(0, json!({"type": "load-balancer", "endpoints": [far]}));
            response.map(|_| body.to_string().into())
        });
    let text = cloud_conf(ORIGIN) + "region=";
    let config = Config::parse("cloud.conf".as_ref(), &text, &Environment::default()).unwrap();
    let cloud = OpenStack::over(&config, cloudgate_http::Client::new(with_far));
    let _: Result<Option<Value>, _> = cloud.get(&Service::LoadBalancer.root(), "").await;
    // That is where Nova's first endpoint leads.
    assert!(simulator.take_records().pop().unwrap().path.starts_with("/elsewhere"));
}
