//! Keys and certificates in PEM text.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    Contents,
    ber::Reader,
    encryption::{self, Passphrase},
};

pub(super) fn read(text: &str, password: &Passphrase<'_>) -> Result<Contents, String> {
    let mut contents = Contents::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let parts = block
            .split_once("-----")
            .and_then(|(label, rest)| Some((label, rest.split_once("-----END ")?.0)));
        let (label, body) = parts.ok_or("a PEM block has no end")?;
        if body.contains("Proc-Type:") {
            return Err(
                "cloudgate does not support its key's old PEM encryption; convert it to PKCS#8".into()
            );
        }
        let der = || {
            STANDARD
                .decode(body.split_whitespace().collect::<String>())
                .map_err(|_| "a PEM block is not valid base64")
        };
        match label {
            "CERTIFICATE" => contents.certificates.push(der()?),
            "ENCRYPTED PRIVATE KEY" => {
                let key = encryption::private_key(&mut Reader::new(&der()?), password);
                contents.keys.push(key.map_err(|problem| problem.to_string())?.into());
            }
            _ if label.ends_with("PRIVATE KEY") => contents.keys.push(der()?.into()),
            _ => {}
        }
    }
    Ok(contents)
}
