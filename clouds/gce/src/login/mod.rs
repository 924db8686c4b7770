//! Getting tokens, from the three sources that `token-url` chooses between.

mod exchange;
mod file;

use std::path::PathBuf;

use cloudgate_http::{
    Client, Environment, Error,
    bearer::{Token, TokenSource},
};
use secrecy::ExposeSecret;

#[cfg(any(test, fuzzing))]
pub(crate) use self::file::Grant;
use crate::{config::Credentials, metadata::MetadataServer};

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

pub(crate) struct Login {
    credentials: Credentials,
    /// Read again for each login, so that a new key needs no restart.
    file: Option<PathBuf>,
    metadata: MetadataServer,
    client: Client,
}

/// Where Google's libraries look for application default credentials, before they ask the metadata server.
fn default_file(environment: &Environment) -> Option<PathBuf> {
    let of_gcloud = |home| PathBuf::from(home).join(".config/gcloud/application_default_credentials.json");
    let named = environment.get(FILE_VARIABLE).map(PathBuf::from);
    named.or_else(|| environment.get("HOME").map(of_gcloud).filter(|file| file.exists()))
}

impl Login {
    pub fn new(
        credentials: &Credentials,
        environment: &Environment,
        metadata: MetadataServer,
        client: Client,
    ) -> Result<Self, String> {
        let uses_file = matches!(credentials, Credentials::ApplicationDefault);
        if !uses_file && environment.get(FILE_VARIABLE).is_some() {
            tracing::warn!("{FILE_VARIABLE} is not read, as in stock, unless the config has token-url = nil");
        }
        let file = uses_file.then(|| default_file(environment)).flatten();
        file.as_deref().map(file::Grant::read).transpose()?;
        Ok(Self { credentials: credentials.clone(), file, metadata, client })
    }
}

impl TokenSource for Login {
    async fn log_in(&self) -> Result<Token, Error> {
        if let Some(file) = &self.file {
            return file::Grant::read(file).map_err(Error::Login)?.redeem(&self.client).await;
        }
        let own = self.metadata.text("instance/service-accounts/default/token").await?;
        let own = exchange::token_in(own.as_bytes(), "the metadata server")?;
        match &self.credentials {
            Credentials::TokenUrl(url, body) => {
                exchange::with_token(&self.client, url, &own, body.expose_secret()).await
            }
            _ => Ok(own),
        }
    }
}
