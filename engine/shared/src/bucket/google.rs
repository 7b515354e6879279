//! The settings for Google Cloud Storage, from the places where Google's own tools look.

use std::path::Path;

use engine_core::{Error, Result};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};

use super::transport::Connector;
use super::{check_endpoint, check_token, variable};
use crate::Access;

const CREDENTIALS: [(Key, &str); 4] = [
    (Key::ApplicationCredentials, "GOOGLE_APPLICATION_CREDENTIALS"),
    (Key::ServiceAccount, "GOOGLE_SERVICE_ACCOUNT"),
    (Key::ServiceAccountKey, "GOOGLE_SERVICE_ACCOUNT_KEY"),
    (Key::BearerToken, "GOOGLE_BEARER_TOKEN"),
];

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
        Some((key, value)) => Ok(builder.with_config(key, value)),
        None if variable("GOOGLE_SKIP_SIGNATURE").is_some_and(|value| value == "true") => Ok(builder.with_skip_signature(true)),
        None if access.instance_credentials => Ok(builder),
        None => Err(Error::new("there are no credentials").hint(
            "run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or on a cloud machine pass --instance-credentials",
        )),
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
        "the credentials are missing from where they were said to be, or are not those of a user or a service account",
    )
}
