//! Google's workload identity federation (AIP-4117), which GitHub Actions and other clouds sign in with.
//!
//! A token of the other identity provider is exchanged for one of Google's, and that perhaps for a service account's.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engine_core::{Error, Result, ResultExt};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GcpCredential;
use object_store::{ClientOptions, CredentialProvider};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Request, request};

use super::google::USE_A_TOKEN;
use super::transport::Connector;
use super::{check_endpoint, check_token};
use crate::Access;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// How many seconds a token lasts, unless the file or the server says otherwise.
const USUAL_LIFETIME: u64 = 3600;

/// A file of the type `external_account`.
#[derive(Deserialize)]
struct Settings {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: Source,
    service_account_impersonation_url: Option<String>,
    #[serde(default)]
    service_account_impersonation: Value,
    workforce_pool_user_project: Option<String>,
}

/// Where the identity provider's token is.
#[derive(Deserialize)]
struct Source {
    file: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    format: Value,
    /// Only AWS has one. Its `url` gives keys to sign with, and no token.
    environment_id: Option<String>,
}

/// Hands out an access token, and gets a new one before that expires.
pub(super) struct ExternalAccount {
    settings: Settings,
    client: HttpClient,
    /// With the time at which to replace it.
    token: Mutex<Option<(Arc<GcpCredential>, Instant)>>,
}

/// The settings may hold a secret.
impl std::fmt::Debug for ExternalAccount {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("ExternalAccount")
    }
}

impl ExternalAccount {
    pub fn new(file: Value, access: Access) -> Result<Self> {
        // The parser's own words may quote a secret.
        let settings: Settings = serde_json::from_value(file).map_err(|_| {
            Error::new("an external account needs `audience`, `subject_token_type`, `token_url` and `credential_source`")
        })?;
        let Source { file, url, environment_id, .. } = &settings.credential_source;
        if environment_id.is_some() || file.is_none() && url.is_none() {
            return Err(Error::new(
                "only a `credential_source` that has its token in a `file` or at a `url` is supported",
            )
            .hint(USE_A_TOKEN));
        }
        if file.is_none()
            && url.as_ref().is_some_and(|url| !url.starts_with("https://"))
            && !access.instance_credentials
        {
            let error = Error::new("the token is to come without TLS, as from a metadata service");
            return Err(error.hint("pass --instance-credentials to allow that"));
        }
        check_endpoint("`token_url`", &settings.token_url)?;
        let client = Connector.connect(&ClientOptions::default())?;
        Ok(Self { settings, client, token: Mutex::default() })
    }

    /// An access token, with the seconds that it lasts.
    async fn sign_in(&self) -> Result<(String, u64)> {
        let settings = &self.settings;
        let subject = self.subject_token().await.context("cannot get the identity provider's token")?;
        let options =
            settings.workforce_pool_user_project.as_ref().map(|it| json!({"userProject": it}).to_string());
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
                ("scope", SCOPE),
                ("audience", &settings.audience),
                ("subject_token_type", &settings.subject_token_type),
                ("subject_token", &subject),
            ])
            .extend_pairs(options.map(|options| ("options", options)))
            .finish();
        let request =
            Request::post(&settings.token_url).header("content-type", "application/x-www-form-urlencoded");
        let answer =
            self.send(request, form).await.context("cannot exchange the identity provider's token")?;
        let (token, answer) = token_in(&answer, "access_token")?;
        let Some(url) = &settings.service_account_impersonation_url else {
            return Ok((token, answer["expires_in"].as_u64().unwrap_or(USUAL_LIFETIME)));
        };
        let seconds = settings.service_account_impersonation["token_lifetime_seconds"]
            .as_u64()
            .unwrap_or(USUAL_LIFETIME);
        let request = Request::post(url)
            .header("content-type", "application/json")
            .header("authorization", format!("Bearer {token}"));
        let body = json!({"scope": [SCOPE], "lifetime": format!("{seconds}s")}).to_string();
        let answer = self.send(request, body).await.context("cannot act as the service account")?;
        Ok((token_in(&answer, "accessToken")?.0, seconds))
    }

    /// It is read anew each time, since its provider replaces it.
    async fn subject_token(&self) -> Result<String> {
        let Source { file, url, headers, format, .. } = &self.settings.credential_source;
        let text = match file {
            Some(path) => std::fs::read_to_string(path).context(format!("cannot read `{path}`"))?,
            None => {
                let request = Request::get(url.as_deref().unwrap_or_default());
                self.send(
                    headers.iter().fold(request, |request, (name, value)| request.header(name, value)),
                    String::new(),
                )
                .await?
            }
        };
        match format["subject_token_field_name"].as_str().filter(|_| format["type"] == "json") {
            Some(field) => Ok(token_in(&text, field)?.0),
            None => Ok(text.trim().to_owned()),
        }
    }

    async fn send(&self, request: request::Builder, body: String) -> Result<String> {
        let (head, body) = self.client.execute(request.body(body.into())?).await?.into_parts();
        // Of a refusal, the transport leaves only the code.
        let text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        if head.status.is_success() {
            Ok(text)
        } else {
            Err(Error::new(format!("the server answered {} {text}", head.status).trim_end()))
        }
    }
}

/// The token in a `field` of some JSON, with all of that.
fn token_in(text: &str, field: &str) -> Result<(String, Value)> {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let token = json[field]
        .as_str()
        .ok_or_else(|| Error::new(format!("the token's `{field}` is missing")))?
        .to_owned();
    check_token("the token", &token)?;
    Ok((token, json))
}

#[async_trait::async_trait]
impl CredentialProvider for ExternalAccount {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let known = self.token.lock().unwrap().clone();
        if let Some((token, _)) = known.filter(|(_, until)| Instant::now() < *until) {
            return Ok(token);
        }
        let asked = Instant::now();
        let refused =
            |error: Error| object_store::Error::Generic { store: "GCS", source: error.to_string().into() };
        let (bearer, seconds) = self.sign_in().await.map_err(refused)?;
        let token = Arc::new(GcpCredential { bearer });
        // The other half is left to requests that are under way.
        let until = asked + Duration::from_secs(seconds.min(USUAL_LIFETIME) / 2);
        *self.token.lock().unwrap() = Some((token.clone(), until));
        Ok(token)
    }
}
