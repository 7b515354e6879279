//! The settings for Google Cloud Storage, from the places where Google's own tools look.

use std::path::Path;
use std::sync::Arc;

use engine_core::{Error, Result};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};

use super::federation::ExternalAccount;
use super::transport::Connector;
use super::{check_endpoint, check_token, variable};
use crate::Access;

/// The first that is set counts. A token comes first, as it is set for one job, where a file may be a machine's.
const CREDENTIALS: [(Key, &str); 4] = [
    (Key::BearerToken, "GOOGLE_BEARER_TOKEN"),
    (Key::ApplicationCredentials, "GOOGLE_APPLICATION_CREDENTIALS"),
    (Key::ServiceAccount, "GOOGLE_SERVICE_ACCOUNT"),
    (Key::ServiceAccountKey, "GOOGLE_SERVICE_ACCOUNT_KEY"),
];
/// What to do about credentials that only Google's own tools can use.
pub(super) const USE_A_TOKEN: &str =
    "set GOOGLE_BEARER_TOKEN to what `gcloud auth application-default print-access-token` prints";

pub(super) fn builder(access: Access) -> Result<GoogleCloudStorageBuilder> {
    let mut builder = GoogleCloudStorageBuilder::new().with_http_connector(Connector);
    if let Some(url) = variable("GOOGLE_BASE_URL") {
        check_endpoint("GOOGLE_BASE_URL", &url)?;
        builder = builder.with_base_url(url.trim_end_matches('/'));
    }
    variable("GOOGLE_BEARER_TOKEN").map_or(Ok(()), |token| check_token("GOOGLE_BEARER_TOKEN", &token))?;
    let given = CREDENTIALS.into_iter().find_map(|(key, name)| Some((key, variable(name)?)));
    // Left without credentials, the library would call the metadata service unasked.
    match given.or_else(|| Some((Key::ApplicationCredentials, login_file()?))) {
        Some((Key::ApplicationCredentials, path)) => with_file(builder, path, access),
        Some((key, value)) => Ok(builder.with_config(key, value)),
        None if variable("GOOGLE_SKIP_SIGNATURE").is_some_and(|value| value == "true") => Ok(builder.with_skip_signature(true)),
        None if access.instance_credentials => Ok(builder),
        None => Err(Error::new("there are no credentials").hint(
            "run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or on a cloud machine pass --instance-credentials",
        )),
    }
}

/// The library reads the files of users and service accounts, and tells of those that are missing or damaged.
fn with_file(
    builder: GoogleCloudStorageBuilder,
    path: String,
    access: Access,
) -> Result<GoogleCloudStorageBuilder> {
    let file: serde_json::Value =
        std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    match file["type"].as_str() {
        Some("external_account") => {
            let account =
                ExternalAccount::new(file, access).map_err(|error| error.context(format!("in `{path}`")))?;
            Ok(builder.with_credentials(Arc::new(account)))
        }
        Some(kind @ ("impersonated_service_account" | "external_account_authorized_user")) => {
            Err(Error::new(format!("`{path}` has credentials of the type `{kind}`, which is not supported"))
                .hint(USE_A_TOKEN))
        }
        _ => Ok(builder.with_config(Key::ApplicationCredentials, path)),
    }
}

/// What `gcloud auth application-default login` wrote, if anything.
fn login_file() -> Option<String> {
    let usual = || {
        if cfg!(windows) {
            Some(format!("{}/gcloud", variable("APPDATA")?))
        } else {
            Some(format!("{}/.config/gcloud", variable("HOME")?))
        }
    };
    let path =
        format!("{}/application_default_credentials.json", variable("CLOUDSDK_CONFIG").or_else(usual)?);
    Path::new(&path).is_file().then_some(path)
}

/// The library's own words are left out, since a parser may quote the secret that it choked on.
pub(super) fn explain(_: object_store::Error) -> Error {
    Error::new(
        "the credentials are missing from where they were said to be, or are not those of a user, a service account or an external account",
    )
}
