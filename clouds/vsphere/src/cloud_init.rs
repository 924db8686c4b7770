//! The addresses that `guestinfo.metadata` tells cloud-init to configure.

use std::{io::Read, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use cloudgate_http::{limits::Excess, yaml::CONFIG as LIMITS};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

const MAX_BYTES: usize = 1 << 20;

/// Like stock, reads only metadata in plain base64. Stock's order of several interfaces is random.
pub fn static_addresses(metadata: &str, encoding: &str) -> Result<Vec<IpAddr>, String> {
    if metadata.is_empty() || encoding != "base64" {
        return Ok(Vec::new());
    }
    let metadata = yaml(&decoded(metadata)?)?;
    let packed = || decoded(metadata["network"].as_str().unwrap_or_default());
    let network = match metadata["network.encoding"].as_str() {
        Some("base64" | "b64") => yaml(&packed()?)?,
        Some("gzip+base64" | "gz+b64") => yaml(&unzipped(&packed()?)?)?,
        _ => metadata["network"].clone(),
    };
    let interfaces = network["ethernets"].as_object().into_iter().flat_map(|all| all.values());
    let addresses = interfaces.filter_map(|interface| interface["addresses"].as_array()).flatten();
    Ok(addresses.filter_map(|address| address.as_str()?.split('/').next()?.parse().ok()).collect())
}

fn decoded(text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text.replace(['\n', '\r', ' '], "")).map_err(|_| "is not base64".into())
}

fn unzipped(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    let mut reader = flate2::read::GzDecoder::new(bytes).take(MAX_BYTES as u64 + 1);
    reader.read_to_end(&mut text).map_err(|_| "has a network that is not gzip")?;
    Ok(text)
}

fn yaml(bytes: &[u8]) -> Result<Value, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("is {}", Excess::Bytes(MAX_BYTES)));
    }
    let mut options = LIMITS.options();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    serde_saphyr::from_str_with_options(&String::from_utf8_lossy(bytes), options).map_err(|error| {
        LIMITS.excess(&error).map_or("is neither YAML nor JSON".into(), |excess| format!("is {excess}"))
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn zipped(text: &str) -> String {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        format!("network.encoding: gz+b64\nnetwork: {}", BASE64_STANDARD.encode(encoder.finish().unwrap()))
    }

    #[test]
    fn the_network_is_read_plain_encoded_or_zipped() {
        let read = |text: &str| static_addresses(&BASE64_STANDARD.encode(text), "base64");
        let network =
            r#"{"ethernets": {"id0": {"addresses": ["10.0.0.21/24", "FD00:0::21/64"]}, "id1": {}}}"#;
        for metadata in [
            format!("instance-id: a\ninstance-id: b\nnetwork: {network}"),
            format!("network.encoding: base64\nnetwork: {}", BASE64_STANDARD.encode(network)),
            zipped(network),
        ] {
            assert_eq!(format!("{:?}", read(&metadata)), "Ok([10.0.0.21, fd00::21])", "{metadata}");
        }
        assert_eq!((read("local-hostname: a"), static_addresses("%", "")), (Ok(vec![]), Ok(vec![])));
        assert_eq!(read("a: [").unwrap_err(), "is neither YAML nor JSON");
        assert_eq!(read(&zipped(&" ".repeat(2 << 20))).unwrap_err(), "is larger than the limit of 1 MiB");
    }
}
