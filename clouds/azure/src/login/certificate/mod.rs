//! A client certificate, and the signed assertion that proves we hold its key.

mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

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
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;

use self::file::{Contents, MAX_ITERATIONS};

const ASSERTION_SECONDS: u64 = 600;

pub struct Certificate {
    key: RsaKeyPair,
    own: Vec<u8>,
    issuers: Vec<Vec<u8>>,
}

impl Certificate {
    pub fn read(path: &Path, password: &SecretString) -> Result<Self, String> {
        let bytes = cloudgate_http::text::read_bytes(path).map_err(|error| error.to_string())?;
        Self::parse(&bytes, password.expose_secret(), MAX_ITERATIONS)
    }

    fn parse(bytes: &[u8], password: &str, max_iterations: u32) -> Result<Self, String> {
        let contents = file::read(bytes, password, max_iterations);
        let Contents { keys, mut certificates } = contents.map_err(|problem| problem.to_string())?;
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
