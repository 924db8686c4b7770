//! Which health probe each port gets.

use std::collections::BTreeMap;

use cloudgate_azure::network::models::{ProbePropertiesFormat, probe_properties_format::Protocol};
use cloudgate_proto::{
    common::v1::Warning,
    loadbalancer::v1::{Port, Service},
};
use cloudgate_runtime::Failure;

use super::{
    Transport,
    annotations::{self, Annotations},
    number,
};

/// Azure's limit on interval times count.
const MAX_SECONDS_TO_FAIL: i32 = 119;
const KUBE_PROXY_HEALTH_PORT: i32 = 10256;

#[derive(Clone)]
pub struct Probe {
    /// The port in the probe's name, which is not always the one that is probed. None for the shared probe.
    pub named_after: Option<u16>,
    pub properties: ProbePropertiesFormat,
}

/// A probe setting for one port, which falls back on the one for the whole Service.
struct Settings<'a> {
    annotations: Annotations<'a>,
    port: i32,
}

impl Settings<'_> {
    fn port_key(&self, setting: &str) -> String {
        format!("port_{}_health-probe_{setting}", self.port)
    }

    fn key(&self, setting: &str) -> String {
        let own = self.port_key(setting);
        if self.annotations.raw(&own).is_some() { own } else { format!("{}{setting}", annotations::PROBE) }
    }

    fn timed(
        &self,
        protocol: Protocol,
        port: i32,
        path: Option<&str>,
    ) -> Result<ProbePropertiesFormat, Failure> {
        let interval_key = self.key("interval");
        let count_key = self.key("num-of-probe");
        let interval = self.annotations.number(&interval_key, 5..=MAX_SECONDS_TO_FAIL)?;
        let count = self.annotations.number(&count_key, 2..=MAX_SECONDS_TO_FAIL)?.unwrap_or(2);
        let blamed = if interval.is_some() { interval_key } else { count_key };
        let interval = interval.unwrap_or(5);
        if interval * count > MAX_SECONDS_TO_FAIL {
            return Err(annotations::invalid(
                &blamed,
                format!("{count} probes {interval} s apart must take less than 120 s"),
            ));
        }
        Ok(ProbePropertiesFormat {
            interval_in_seconds: Some(interval),
            probe_threshold: Some(count),
            request_path: path.map(Into::into),
            ..ProbePropertiesFormat::new(protocol, port)
        })
    }
}

/// Behind a Private Link Service with the PROXY protocol, probes carry its header, which kube-proxy cannot read.
fn kube_proxy_can_answer(annotations: Annotations<'_>) -> Result<bool, Failure> {
    Ok(!(annotations.flag(annotations::LINK)? && annotations.flag(annotations::LINK_PROXY)?))
}

/// The probe that tells whether a node serves the whole Service, if it is probed that way.
pub fn for_service(service: &Service, shared: Option<&(u16, String)>) -> Result<Option<Probe>, Failure> {
    let annotations = Annotations(&service.annotations);
    if !service.local_traffic_only {
        let plain = Settings { annotations: Annotations(&BTreeMap::new()), port: 0 };
        let properties = shared.map(|(port, path)| plain.timed(Protocol::Http, (*port).into(), Some(path)));
        return Ok(properties.transpose()?.map(|properties| Probe { named_after: None, properties }));
    }
    if !kube_proxy_can_answer(annotations)? {
        return Ok(None);
    }
    let port = service.health_check_node_port;
    let properties = Settings { annotations, port }.timed(Protocol::Http, port, Some("/healthz"))?;
    Ok(Some(Probe { named_after: Some(number(port)), properties }))
}

/// `whole` is what `for_service` gave.
pub fn for_port(
    service: &Service,
    port: &Port,
    whole: Option<&Probe>,
    warnings: &mut Vec<Warning>,
) -> Result<Option<Probe>, Failure> {
    if Transport::of(port) != Transport::Tcp || whole.is_some_and(|probe| probe.named_after.is_none()) {
        return Ok(whole.cloned());
    }
    let annotations = Annotations(&service.annotations);
    let settings = Settings { annotations, port: port.port };
    let target = match chosen_port(service, &settings)? {
        Some(chosen) => chosen,
        None if whole.is_some() => return Ok(whole.cloned()),
        // With a floating IP, traffic needs no node port, and any node whose kube-proxy works can take it.
        None if port.node_port == 0 && kube_proxy_can_answer(annotations)? => {
            let properties = settings.timed(Protocol::Http, KUBE_PROXY_HEALTH_PORT, Some("/healthz"))?;
            return Ok(Some(Probe { named_after: Some(number(port.port)), properties }));
        }
        None => super::node_port(port, "its health probe")?.into(),
    };
    let protocol = protocol(port, &settings, warnings);
    let path = annotations.text(&settings.key("request-path")).unwrap_or("/");
    let path = (protocol != Protocol::Tcp).then_some(path);
    Ok(Some(Probe {
        named_after: Some(number(port.port)),
        properties: settings.timed(protocol, target, path)?,
    }))
}

/// The name or number of a Service port stands for its node port. Any other number is taken as it is.
fn chosen_port(service: &Service, settings: &Settings<'_>) -> Result<Option<i32>, Failure> {
    let key = settings.port_key("port");
    let Some(text) = settings.annotations.raw(&key).map(str::trim) else { return Ok(None) };
    let named = |port: &&Port| {
        !text.is_empty() && port.name.eq_ignore_ascii_case(text) || text.parse() == Ok(port.port)
    };
    match service.ports.iter().find(named) {
        Some(port) => Ok(Some(super::node_port(port, "a health probe")?.into())),
        None => settings.annotations.number(&key, 1..=65535).map_err(|_| {
            let problem = match text.parse::<i64>() {
                Ok(number) => format!("port {number} is out of range; it must be from 1 to 65535"),
                Err(_) => format!("{text:?} is neither a port of the Service nor a number from 1 to 65535"),
            };
            annotations::invalid(&key, problem)
        }),
    }
}

fn protocol(port: &Port, settings: &Settings<'_>, warnings: &mut Vec<Warning>) -> Protocol {
    let key = settings.key("protocol");
    let annotated =
        settings.annotations.raw(&key).filter(|_| key.starts_with("port_") || port.app_protocol.is_empty());
    match annotated.unwrap_or(&port.app_protocol).trim().to_ascii_lowercase().as_str() {
        "http" => Protocol::Http,
        "https" => Protocol::Https,
        other => {
            if annotated.is_some() && other != "tcp" {
                let message = format!(
                    "{}: {other:.60?} is not tcp, http or https; probing by TCP",
                    annotations::full_name(&key)
                );
                warnings.push(Warning::new("UnknownProbeProtocol", message));
            }
            Protocol::Tcp
        }
    }
}
