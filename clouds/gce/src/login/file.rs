//! A file of application default credentials. No message quotes a value of it.

use std::{
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cloudgate_http::{Client, Error, bearer::Token, text, transport::Direct};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use url::Url;

use super::exchange;
use crate::config::safe_url;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const ASSERTION_SECONDS: u64 = 600;

pub struct Grant {
    url: Url,
    proof: Proof,
    /// Where to trade the token for a service account's, and through which others.
    impersonation: Option<(Url, Value)>,
}

enum Proof {
    Key {
        email: String,
        key_id: Value,
        key: RsaKeyPair,
    },
    User {
        client_id: String,
        client_secret: String,
        refresh_token: String,
    },
    /// Another provider's token, which is a field of JSON if `field` is set.
    Federated {
        audience: String,
        kind: String,
        source: Source,
        field: Option<String>,
    },
}

enum Source {
    File(PathBuf),
    Url(Url, Vec<(String, String)>),
}

fn required(file: &Value, key: &str) -> Result<String, String> {
    let text = file[key].as_str().filter(|text| !text.is_empty());
    text.map(Into::into).ok_or_else(|| format!("{key}: must be set"))
}

fn url_at(file: &Value, key: &str) -> Result<Option<Url>, String> {
    file[key].as_str().map(|text| safe_url(text).map_err(|problem| format!("{key}: {problem}"))).transpose()
}

fn rsa_key(pem: &str) -> Option<RsaKeyPair> {
    let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
    RsaKeyPair::from_pkcs8(der.secret_der()).or_else(|_| RsaKeyPair::from_der(der.secret_der())).ok()
}

impl Source {
    fn of(source: &Value) -> Result<Self, String> {
        if ["environment_id", "executable", "certificate"].iter().any(|key| !source[key].is_null()) {
            return Err("credential_source: cloudgate supports only a file or a url".into());
        }
        if let Some(file) = source["file"].as_str() {
            return Ok(Self::File(file.into()));
        }
        let url = source["url"].as_str().and_then(|url| Url::parse(url).ok());
        let headers = source["headers"].as_object().into_iter().flatten();
        let headers = headers.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        Ok(Self::Url(url.ok_or("credential_source: must have a file or a url")?, headers.collect()))
    }

    async fn read(&self, client: &Client) -> Result<String, Error> {
        match self {
            Self::File(file) => text::read(file)
                .map_err(|error| Error::Login(format!("credential_source {}: {error}", file.display()))),
            Self::Url(url, headers) => {
                let mut request = http::Request::get(url.as_str());
                if url.scheme() == "http" {
                    request = request.extension(Direct);
                }
                let request =
                    headers.iter().fold(request, |request, (name, value)| request.header(name, value));
                let secrets = Vec::from_iter(headers.iter().map(|(_, value)| value.as_str()));
                Ok(String::from_utf8_lossy(&exchange::send(client, request, String::new(), &secrets).await?)
                    .into())
            }
        }
    }
}

impl Grant {
    pub fn read(file: &Path) -> Result<Self, String> {
        let parsed = text::read(file).map_err(|error| error.to_string()).and_then(|text| Self::parse(&text));
        parsed.map_err(|problem| format!("the credentials in {}: {problem}", file.display()))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let outer: Value =
            serde_json::from_str(text).map_err(|error| format!("line {}: it is not JSON", error.line()))?;
        let impersonation = url_at(&outer, "service_account_impersonation_url")?;
        let is_wrapped = outer["type"] == "impersonated_service_account";
        if is_wrapped && impersonation.is_none() {
            return Err("service_account_impersonation_url: must be set".into());
        }
        let file = if is_wrapped { &outer["source_credentials"] } else { &outer };
        let proof = match file["type"].as_str().unwrap_or_default() {
            "service_account" => Proof::Key {
                email: required(file, "client_email")?,
                key_id: file["private_key_id"].clone(),
                key: rsa_key(&required(file, "private_key")?)
                    .ok_or("private_key: must be an RSA key in PEM")?,
            },
            "authorized_user" => Proof::User {
                client_id: required(file, "client_id")?,
                client_secret: required(file, "client_secret")?,
                refresh_token: required(file, "refresh_token")?,
            },
            "external_account" => Proof::Federated {
                audience: required(file, "audience")?,
                kind: required(file, "subject_token_type")?,
                source: Source::of(&file["credential_source"])?,
                field: file["credential_source"]["format"]["subject_token_field_name"]
                    .as_str()
                    .map(Into::into),
            },
            _ => {
                return Err("type: must be service_account, authorized_user, external_account or \
                    impersonated_service_account"
                    .into());
            }
        };
        let url = match proof {
            Proof::Federated { .. } => url_at(file, "token_url")?.ok_or("token_url: must be set")?,
            _ => url_at(file, "token_uri")?.map_or_else(|| safe_url(TOKEN_URL), Ok)?,
        };
        let delegates = outer["delegates"].as_array().into_iter().flatten().cloned().collect();
        Ok(Self { url, proof, impersonation: impersonation.map(|url| (url, delegates)) })
    }

    fn assertion(&self, email: &str, key_id: &Value, key: &RsaKeyPair) -> Result<String, Error> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut header = json!({"alg": "RS256", "typ": "JWT"});
        if key_id.is_string() {
            header["kid"] = key_id.clone();
        }
        let claims = json!({"iss": email, "scope": SCOPE, "aud": self.url.as_str(), "iat": now, "exp": now + ASSERTION_SECONDS});
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Error::Login("private_key: cannot sign with it".into()))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    pub async fn redeem(&self, client: &Client) -> Result<Token, Error> {
        let made;
        let fields = match &self.proof {
            Proof::Key { email, key_id, key } => {
                made = self.assertion(email, key_id, key)?;
                vec![("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &made)]
            }
            Proof::User { client_id, client_secret, refresh_token } => vec![
                ("grant_type", "refresh_token"),
                ("client_id", client_id),
                ("client_secret", client_secret),
                ("refresh_token", refresh_token),
            ],
            Proof::Federated { audience, kind, source, field } => {
                let text = source.read(client).await?;
                made = match field {
                    Some(field) => required(&serde_json::from_str(&text).unwrap_or_default(), field)
                        .map_err(|problem| Error::Login(format!("credential_source: {problem}")))?,
                    None => text.trim().into(),
                };
                vec![
                    ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                    ("audience", audience),
                    ("scope", SCOPE),
                    ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
                    ("subject_token_type", kind),
                    ("subject_token", &made),
                ]
            }
        };
        let token = exchange::with_form(client, &self.url, &fields).await?;
        let Some((url, delegates)) = &self.impersonation else { return Ok(token) };
        exchange::with_token(
            client,
            url,
            &token,
            &json!({"scope": [SCOPE], "delegates": delegates}).to_string(),
        )
        .await
    }
}
