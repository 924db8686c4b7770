//! The check of a JWT that is signed with the application's certificate.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::{
    digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest},
    signature::{RSA_PKCS1_2048_8192_SHA256, RSA_PSS_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use rustls::{pki_types::CertificateDer, server::ParsedCertificate};
use serde_json::Value;

use super::Logins;
use crate::azure::CLIENT_ID;

const MALFORMED: &str = "AADSTS50027: The client assertion is not a valid JWT.";
const UNKNOWN: &str = "AADSTS700027: The certificate is not registered on the application.";
const LONGEST_LIFE_SECONDS: u64 = 600;

impl Logins {
    pub(super) fn verify_jwt(
        &mut self,
        jwt: &str,
        token_url: &str,
        is_adfs: bool,
    ) -> Result<(), &'static str> {
        let (signed, signature) = jwt.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let decode = |part| URL_SAFE_NO_PAD.decode(part).map_err(|_| MALFORMED);
        let parse = |part| serde_json::from_slice::<Value>(&decode(part)?).map_err(|_| MALFORMED);
        let header = parse(header)?;
        let claims = parse(claims)?;
        let signature = decode(signature)?;
        let require = |condition: bool, text| if condition { Ok(()) } else { Err(text) };

        let (algorithm, padding, thumbprint, hash) = if is_adfs {
            ("RS256", &RSA_PKCS1_2048_8192_SHA256, "x5t", &SHA1_FOR_LEGACY_USE_ONLY)
        } else {
            ("PS256", &RSA_PSS_2048_8192_SHA256, "x5t#S256", &SHA256)
        };
        require(header["alg"] == algorithm, "AADSTS5002738: The signature algorithm is not accepted here.")?;
        let der = CertificateDer::from(self.certificate.as_deref().ok_or(UNKNOWN)?);
        require(header[thumbprint] == URL_SAFE_NO_PAD.encode(digest(hash, &der)), UNKNOWN)?;
        require(
            header["x5c"][0] == STANDARD.encode(&der),
            "AADSTS700027: x5c must start with the certificate.",
        )?;
        let key = ParsedCertificate::try_from(&der).map_err(|_| UNKNOWN)?.subject_public_key_info();
        let verified = UnparsedPublicKey::new(padding, key).verify(signed.as_bytes(), &signature);
        require(verified.is_ok(), "AADSTS700027: The signature is wrong.")?;

        require(claims["aud"] == token_url, "AADSTS700023: The audience is not this token endpoint.")?;
        let is_ours = claims["iss"] == CLIENT_ID && claims["sub"] == CLIENT_ID;
        require(is_ours, "AADSTS700021: The issuer and subject must be the client id.")?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let (from, until) = claims["nbf"].as_u64().zip(claims["exp"].as_u64()).ok_or(MALFORMED)?;
        let is_current = (from..until).contains(&now) && until - from <= LONGEST_LIFE_SECONDS;
        require(is_current, "AADSTS700024: The client assertion is not within its valid time range.")?;
        let id = claims["jti"].as_str().ok_or(MALFORMED)?;
        require(self.used_jwt_ids.insert(id.into()), "AADSTS50013: The client assertion was used before.")
    }
}
