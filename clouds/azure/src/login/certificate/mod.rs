//! A client certificate, and the signed assertion that proves we hold its key.

mod ber;
mod encryption;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod pem;
mod pkcs12;

use std::{
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    digest::{self, digest},
    rand::{self, SystemRandom},
    signature::{KeyPair, RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaKeyPair},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde_json::json;
use url::Url;

use self::encryption::{MOST_ROUNDS, Passphrase};

const ASSERTION_SECONDS: u64 = 600;

/// What a file holds, as DER.
#[derive(Default)]
struct Contents {
    keys: Vec<SecretSlice<u8>>,
    certificates: Vec<Vec<u8>>,
}

pub struct Certificate {
    key: RsaKeyPair,
    own: Vec<u8>,
    issuers: Vec<Vec<u8>>,
}

impl Certificate {
    pub fn read(file: &Path, password: &SecretString) -> Result<Self, String> {
        let bytes = cloudgate_http::text::read_bytes(file).map_err(|error| error.to_string())?;
        Self::parse(&bytes, Passphrase::new(password.expose_secret(), MOST_ROUNDS))
    }

    fn parse(bytes: &[u8], password: Passphrase<'_>) -> Result<Self, String> {
        let text = String::from_utf8_lossy(bytes);
        let Contents { keys, mut certificates } = if text.contains("-----BEGIN ") {
            pem::read(&text, &password)?
        } else {
            pkcs12::read(bytes, password).map_err(|problem| problem.to_string())?
        };
        let [key] = keys.as_slice() else {
            return Err(format!("it must hold one private key, and holds {}", keys.len()));
        };
        let key = RsaKeyPair::from_pkcs8(key.expose_secret())
            .or_else(|_| RsaKeyPair::from_der(key.expose_secret()))
            .map_err(|_| "its private key must be RSA, of 2048 to 8192 bits")?;
        // A chain comes in any order. Our certificate is the one that holds our public key.
        let public = key.public_key().as_ref();
        let own = certificates.iter().position(|der| der.windows(public.len()).any(|part| part == public));
        let own = certificates.remove(own.ok_or("it holds no certificate for its private key")?);
        Ok(Self { key, own, issuers: certificates })
    }

    /// A JWT for one login. ADFS knows only the older algorithms.
    pub fn assertion(
        &self,
        client_id: &str,
        token_url: &Url,
        for_adfs: bool,
    ) -> Result<SecretString, String> {
        let (algorithm, padding, thumbprint, hash) = if for_adfs {
            ("RS256", &RSA_PKCS1_SHA256, "x5t", &digest::SHA1_FOR_LEGACY_USE_ONLY)
        } else {
            ("PS256", &RSA_PSS_SHA256, "x5t#S256", &digest::SHA256)
        };
        let failed = |_| "aadClientCertPath: cannot sign with its key".to_owned();
        let chain = std::iter::once(&self.own).chain(&self.issuers).map(|der| STANDARD.encode(der));
        let header = json!({
            "alg": algorithm,
            "typ": "JWT",
            thumbprint: URL_SAFE_NO_PAD.encode(digest(hash, &self.own)),
            "x5c": Vec::from_iter(chain),
        });
        let mut id = [0; 16];
        rand::fill(&mut id).map_err(failed)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let claims = json!({
            "aud": token_url.as_str(),
            "iss": client_id,
            "sub": client_id,
            "jti": format!("{:032x}", u128::from_be_bytes(id)),
            "nbf": now,
            "exp": now + ASSERTION_SECONDS,
        });
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(padding, &SystemRandom::new(), signed.as_bytes(), &mut signature).map_err(failed)?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)).into())
    }
}

/// Why a binary container cannot be opened. None of these quotes the file.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Problem {
    #[error("it is not a valid PEM or PKCS#12 file")]
    Malformed,
    #[error("aadClientCertPassword does not unlock it")]
    Password,
    #[error("cloudgate does not support its {0}; export it again with AES-256 and SHA-256")]
    Unsupported(&'static str),
    #[error("it is nested deeper than the limit of {} levels", ber::MAX_DEPTH)]
    Deep,
    #[error("its iteration counts add up to more than the limit of {MOST_ROUNDS}")]
    Rounds,
}
