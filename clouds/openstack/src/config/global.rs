//! `[Global]`, filled in from the environment and from clouds.yaml.

use std::{collections::BTreeMap, path::PathBuf};

use cloudgate_http::Environment;
use secrecy::SecretString;
use url::Url;

use cloudgate_http::ini::Section;

/// Keys that say one thing in several ways, each with its variables. A group that the file sets takes
/// nothing from the environment, so that an ID there cannot beat a name in the file.
const GROUPS: &[&[(&str, &[&str])]] = &[
    &[("auth-url", &["OS_AUTH_URL"])],
    &[("user-id", &["OS_USER_ID"]), ("username", &["OS_USERNAME"])],
    &[
        ("password", &["OS_PASSWORD"]),
        ("token", &["OS_TOKEN"]),
        ("application-credential-secret", &["OS_APPLICATION_CREDENTIAL_SECRET"]),
        ("trustee-password", &[]),
    ],
    &[
        ("application-credential-id", &["OS_APPLICATION_CREDENTIAL_ID"]),
        ("application-credential-name", &["OS_APPLICATION_CREDENTIAL_NAME"]),
    ],
    &[
        ("tenant-id", &["OS_TENANT_ID", "OS_PROJECT_ID"]),
        ("tenant-name", &["OS_TENANT_NAME", "OS_PROJECT_NAME"]),
    ],
    &[("domain-id", &["OS_DOMAIN_ID"]), ("domain-name", &["OS_DOMAIN_NAME"])],
    &[("tenant-domain-id", &["OS_PROJECT_DOMAIN_ID"]), ("tenant-domain-name", &["OS_PROJECT_DOMAIN_NAME"])],
    &[("user-domain-id", &["OS_USER_DOMAIN_ID"]), ("user-domain-name", &["OS_USER_DOMAIN_NAME"])],
    &[("trust-id", &["OS_TRUST_ID"])],
    &[("trustee-id", &[])],
    &[("region", &["OS_REGION_NAME"])],
    &[("os-endpoint-type", &["OS_INTERFACE", "OS_ENDPOINT_TYPE"])],
    &[("ca-file", &["OS_CACERT"])],
    &[("cert-file", &["OS_CERT"]), ("key-file", &["OS_KEY"])],
];

/// Something in Keystone, by ID or by its name within a domain.
#[derive(Clone, Debug, PartialEq)]
pub enum Named {
    Id(String),
    Name(String, Option<Box<Named>>),
}

#[derive(Clone, Debug)]
pub enum Method {
    Password { user: Named, password: SecretString },
    ApplicationCredential { credential: Named, user: Option<Named>, secret: SecretString },
    Token(SecretString),
}

/// What the token is asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    /// Whatever the credential implies.
    Default,
    Project(Named),
    Domain(Named),
    Trust(String),
}

/// Where Keystone is and how to log in to it.
#[derive(Clone, Debug)]
pub struct Access {
    pub url: Url,
    pub method: Method,
    pub grant: Grant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub insecure: bool,
}

/// The text values of `[Global]`, by key.
pub(super) struct Global(BTreeMap<&'static str, String>);

impl Global {
    pub fn take(section: &mut Section, environment: &Environment, warnings: &mut Vec<String>) -> Self {
        let mut global = Self(BTreeMap::new());
        for group in GROUPS {
            for (key, _) in *group {
                if section.is_cut_by_comment(key) {
                    warnings.push(section.problem(
                        key,
                        "the value ends at a # or ;. To keep the rest, put it in double quotes",
                    ));
                }
                global.fill(key, section.text(key));
            }
            if !group.iter().any(|(key, _)| global.0.contains_key(key)) {
                for (key, variables) in *group {
                    global.fill(key, variables.iter().find_map(|name| environment.get(name)).map(Into::into));
                }
            }
        }
        global
    }

    /// Sets a key that is still empty.
    pub fn fill(&mut self, key: &'static str, value: Option<String>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.0.entry(key).or_insert(value);
        }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }

    fn named(&self, id: &str, name: &str, domain: Option<Named>) -> Option<Named> {
        self.get(id).map(Named::Id).or_else(|| Some(Named::Name(self.get(name)?, domain.map(Box::new))))
    }

    pub fn access(&self) -> Result<Access, String> {
        let url = self
            .get("auth-url")
            .ok_or("[Global] auth-url: must be set, here, in OS_AUTH_URL or in clouds.yaml")?;
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("[Global] auth-url: must be a URL that begins with https:// or http://")?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err("[Global] auth-url: must not hold a user or password".into());
        }
        let domain =
            |prefix| self.named(&format!("{prefix}domain-id"), &format!("{prefix}domain-name"), None);
        let in_domain =
            |own, other| domain(own).or(domain("")).or(domain(other)).or(Some(Named::Id("default".into())));
        let method = self.method(self.named("user-id", "username", in_domain("user-", "tenant-")))?;
        let project = self.named("tenant-id", "tenant-name", in_domain("tenant-", "user-"));
        let grant = match (&method, self.get("trust-id"), project) {
            (Method::ApplicationCredential { .. }, ..) => Grant::Default,
            (_, Some(trust), _) => Grant::Trust(trust),
            (_, _, Some(project)) => Grant::Project(project),
            _ => domain("").map_or(Grant::Default, Grant::Domain),
        };
        Ok(Access { url, method, grant })
    }

    /// With several secrets, the order is stock's: password, token, application credential.
    fn method(&self, user: Option<Named>) -> Result<Method, String> {
        let trustee = |key| self.get("trust-id").and(self.get(key));
        let user = trustee("trustee-id").map(Named::Id).or(user);
        if let Some(password) = trustee("trustee-password").or(self.get("password")) {
            let user = user.ok_or("[Global] password: needs username or user-id")?;
            return Ok(Method::Password { user, password: password.into() });
        }
        if let Some(token) = self.get("token") {
            return Ok(Method::Token(token.into()));
        }
        let credential = self.named("application-credential-id", "application-credential-name", None);
        let (credential, user, secret) = match (credential, user, self.get("application-credential-secret")) {
            (Some(id @ Named::Id(_)), _, Some(secret)) => (id, None, secret),
            (Some(name), Some(user), Some(secret)) => (name, Some(user), secret),
            (Some(_), None, Some(_)) => {
                return Err("[Global] application-credential-name: needs username or user-id".into());
            }
            (Some(_), _, None) => return Err("[Global] application-credential-secret: must be set".into()),
            (None, _, Some(_)) => return Err("[Global] application-credential-id: must be set".into()),
            (None, _, None) => {
                return Err(
                    "[Global] has no password, application credential or token, and no OS_* variable or \
                            clouds.yaml (use-clouds = true) gives one"
                        .into(),
                );
            }
        };
        Ok(Method::ApplicationCredential { credential, user, secret: secret.into() })
    }

    pub fn interface(&self) -> Result<&'static str, String> {
        let given = self.get("os-endpoint-type").unwrap_or("public".into()).to_ascii_lowercase();
        let known =
            ["public", "internal", "admin"].into_iter().find(|known| *known == given.trim_end_matches("url"));
        known.ok_or("[Global] os-endpoint-type: must be public, internal or admin".into())
    }

    pub fn tls(&self, insecure: bool) -> Result<Tls, String> {
        let path = |key| self.get(key).map(PathBuf::from);
        let certificate = path("cert-file");
        let key = path("key-file");
        if certificate.is_some() != key.is_some() {
            return Err("[Global] cert-file and key-file: set both or neither".into());
        }
        Ok(Tls { ca_file: path("ca-file"), identity: certificate.zip(key), insecure })
    }
}
