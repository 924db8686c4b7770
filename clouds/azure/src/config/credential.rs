//! Which way to log in, by stock's order of precedence.

use std::path::PathBuf;

use secrecy::SecretString;

use super::{Environment, syntax::Fields};
use crate::is_resource_name;

const TOKEN_VARIABLE: &str = "AZURE_FEDERATED_TOKEN_FILE";
const LONGEST_PATH: usize = 512;

#[derive(Clone, Debug)]
pub enum Credential {
    /// `key` is the setting that gave the file, for errors.
    WorkloadIdentity {
        key: &'static str,
        token_file: PathBuf,
    },
    /// A client id or a resource id. None means system-assigned.
    ManagedIdentity(Option<String>),
    Secret(SecretString),
    Certificate {
        file: PathBuf,
        password: SecretString,
    },
}

impl Credential {
    /// The first method that is set up. The keys of the others go to `outranked`.
    pub(super) fn take(
        fields: &mut Fields,
        environment: &Environment,
        secret: Option<SecretString>,
        outranked: &mut Vec<String>,
    ) -> Result<Option<Self>, String> {
        let federated = fields.flag("useFederatedWorkloadIdentityExtension")?.unwrap_or(false);
        let managed = fields.flag("useManagedIdentityExtension")?.unwrap_or(false);
        let token_file = fields.text("aadFederatedTokenFile")?;
        let identity = fields.text("userAssignedIdentityID")?;
        let certificate = fields.text("aadClientCertPath")?;
        let password = fields.verbatim("aadClientCertPassword")?;
        let set = [
            ("aadFederatedTokenFile", token_file.is_some()),
            ("useManagedIdentityExtension", managed),
            ("userAssignedIdentityID", identity.is_some()),
            ("aadClientSecret", secret.is_some()),
            ("aadClientCertPath", certificate.is_some()),
            ("aadClientCertPassword", password.is_some()),
        ];
        let workload =
            |key, file: &str| path(key, file).map(|token_file| Self::WorkloadIdentity { key, token_file });
        let (chosen, used): (_, &[&str]) = if let Some(file) = environment.get(TOKEN_VARIABLE) {
            (Some(workload(TOKEN_VARIABLE, file)?), &[])
        } else if federated {
            let file = token_file.ok_or(format!(
                "aadFederatedTokenFile: must be set with useFederatedWorkloadIdentityExtension, or {TOKEN_VARIABLE}"
            ))?;
            (Some(workload("aadFederatedTokenFile", &file)?), &["aadFederatedTokenFile"])
        } else if managed {
            (
                Some(Self::ManagedIdentity(identity)),
                &["useManagedIdentityExtension", "userAssignedIdentityID"],
            )
        } else if let Some(secret) = secret {
            (Some(Self::Secret(secret)), &["aadClientSecret"])
        } else if let Some(file) = certificate {
            let file = path("aadClientCertPath", &file)?;
            let password = password.unwrap_or_default().into();
            (Some(Self::Certificate { file, password }), &["aadClientCertPath", "aadClientCertPassword"])
        } else {
            (None, &[])
        };
        outranked.extend(
            set.iter().filter(|(key, set)| *set && !used.contains(key)).map(|(key, _)| (*key).into()),
        );
        Ok(chosen)
    }
}

/// The Key Vault secret that holds a token of the second tenant.
#[derive(Clone, Debug)]
pub struct VaultSecret {
    pub subscription: String,
    pub resource_group: String,
    pub vault: String,
    pub name: String,
}

impl VaultSecret {
    pub(super) fn take(fields: &mut Fields) -> Result<Self, String> {
        const KEY: &str = "auxiliaryTokenProvider";
        let value = fields.take(KEY).ok_or_else(|| {
            format!("{KEY}: must be set with useManagedIdentityExtension and networkResourceTenantID")
        })?;
        if !value.is_object() {
            return Err(format!("{KEY}: must be a mapping"));
        }
        let within = |problem| format!("{KEY}.{problem}");
        let mut inner = Fields::parse(&value.to_string()).map_err(within)?;
        let is_vault_name = |name: &str| {
            name.len() <= 127 && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
        };
        let mut name = |key: &str, is_valid: fn(&str) -> bool| match inner.text(key).map_err(within)? {
            None => Err(format!("{KEY}.{key}: must be set")),
            Some(name) if is_valid(&name) => Ok(name),
            Some(_) => Err(format!("{KEY}.{key}: not a valid Azure name")),
        };
        Ok(Self {
            subscription: name("subscriptionID", is_resource_name)?,
            resource_group: name("resourceGroup", is_resource_name)?,
            vault: name("vaultName", is_vault_name)?,
            name: name("secretName", is_vault_name)?,
        })
    }
}

/// Errors quote paths, so a key or token pasted in a path's place must stop here.
fn path(key: &str, text: &str) -> Result<PathBuf, String> {
    if text.len() > LONGEST_PATH || text.contains('\n') || text.starts_with("eyJ") {
        return Err(format!("{key}: must be the path of a file, not its contents"));
    }
    Ok(text.into())
}
