//! The credential that the config file holds now.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use crate::{Config, Environment, config::Access};

pub struct Current {
    file: Option<PathBuf>,
    environment: Environment,
    last_good: Mutex<Access>,
}

impl Current {
    pub fn new(config: &Config, environment: &Environment) -> Self {
        Self {
            file: config.loaded_from().map(Into::into),
            environment: environment.clone(),
            last_good: config.access.clone().into(),
        }
    }

    /// Reads the file again. One that is missing or half written must not stop a login that works.
    pub fn access(&self) -> Access {
        let mut last_good = self.last_good.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = &self.file {
            let fresh = Config::load(file, &self.environment).and_then(|config| {
                match obstacle(&last_good, &config.access) {
                    Some(problem) => Err(config.error(problem)),
                    None => Ok(config.access),
                }
            });
            match fresh {
                Ok(access) => *last_good = access,
                Err(error) => tracing::warn!(%error, "logging in with the credential that was read earlier"),
            }
        }
        last_good.clone()
    }
}

/// The login server is chosen at start-up, and must not be sent a secret that is meant for another.
fn obstacle(old: &Access, new: &Access) -> Option<String> {
    let same = |old: &Option<String>, new: &Option<String>| {
        old.as_deref().unwrap_or_default().eq_ignore_ascii_case(new.as_deref().unwrap_or_default())
    };
    let fixed = [
        ("cloud", same(&old.cloud, &new.cloud)),
        ("resourceManagerEndpoint", same(&old.resource_manager_endpoint, &new.resource_manager_endpoint)),
        ("tenantId", same(&old.tenant_id, &new.tenant_id)),
        ("networkResourceTenantID", same(&old.network_tenant_id, &new.network_tenant_id)),
        ("identitySystem", old.uses_adfs == new.uses_adfs),
    ];
    let changed =
        fixed.iter().find(|(_, same)| !same).map(|(key, _)| format!("{key}: a change needs a restart"));
    changed.or_else(|| new.credential.is_none().then(|| "it holds no credential".into()))
}
