//! Which way to log in, by stock's order of precedence.

use std::path::PathBuf;

use secrecy::SecretString;

use super::{Environment, syntax::Fields};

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
            let (file, password) = (path("aadClientCertPath", &file)?, password.unwrap_or_default().into());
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

/// Errors quote paths, so a key or token pasted in a path's place must stop here.
fn path(key: &str, text: &str) -> Result<PathBuf, String> {
    if text.len() > LONGEST_PATH || text.contains('\n') || text.starts_with("eyJ") {
        return Err(format!("{key}: must be the path of a file, not its contents"));
    }
    Ok(text.into())
}
