//! The settings for S3, from the places where AWS's own tools look.

use std::path::PathBuf;

use configparser::ini::Ini;
use engine_core::{Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::transport::Connector;
use super::{check_endpoint, check_token, variable};
use crate::Access;

const KEYS: [(Key, &str); 3] = [
    (Key::AccessKeyId, "aws_access_key_id"),
    (Key::SecretAccessKey, "aws_secret_access_key"),
    (Key::Token, "aws_session_token"),
];

pub(super) fn builder(access: Access) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::new().with_http_connector(Connector);
    // As `from_env` does, but a variable that is empty counts as not set.
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if let (true, Ok(key), Some(value)) =
            (name.starts_with("AWS_"), name.to_lowercase().parse(), variable(&name))
        {
            builder = builder.with_config(key, value);
        }
    }
    let has = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    let has_identity = has(&builder, Key::WebIdentityTokenFile) && has(&builder, Key::RoleArn);
    let profile = Profile::load();
    let takes_keys =
        !has_identity && !has(&builder, Key::AccessKeyId) && !has(&builder, Key::SecretAccessKey);
    let lacking = [(Key::Region, "region"), (Key::Endpoint, "endpoint_url")]
        .into_iter()
        .filter(|(key, _)| !has(&builder, *key));
    for (key, name) in lacking.chain(KEYS.into_iter().filter(|_| takes_keys)).collect::<Vec<_>>() {
        if let Some(value) = profile.get(name) {
            builder = builder.with_config(key, value);
        }
    }
    for (key, name) in KEYS {
        builder.get_config_value(&key).map_or(Ok(()), |value| check_token(&name.to_uppercase(), &value))?;
    }
    // It becomes part of a host's name, and the library panics on one that is none.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if let Some(region) = builder.get_config_value(&Key::Region).filter(|it| !it.bytes().all(is_plain)) {
        return Err(Error::new(format!("the region is `{region}`, not a name such as eu-west-1")));
    }
    for key in [Key::Endpoint, Key::S3Endpoint, Key::StsEndpoint, Key::MetadataEndpoint] {
        builder.get_config_value(&key).map_or(Ok(()), |url| check_endpoint("the endpoint", &url))?;
    }
    // Left without credentials, the library would call the metadata service unasked.
    let is_public = variable("AWS_SKIP_SIGNATURE").is_some_and(|value| value == "true");
    if has(&builder, Key::AccessKeyId) || has_identity || is_public || access.instance_credentials {
        return Ok(builder);
    }
    Err(Error::new("there are no credentials").hint(format!(
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, put keys into the profile `{}`, or on a cloud machine pass --instance-credentials",
        profile.name
    )))
}

/// One profile of `~/.aws/credentials` and `~/.aws/config`.
struct Profile {
    name: String,
    credentials: Ini,
    config: Ini,
}

impl Profile {
    fn load() -> Self {
        let read = |place, name| {
            let path = variable(place)
                .map(PathBuf::from)
                .or_else(|| Some(std::env::home_dir()?.join(".aws").join(name)));
            let mut file = Ini::new_cs();
            // Most machines have no such file, and an unreadable one ends in "no credentials".
            let _ = path.map(|path| file.load(path));
            file
        };
        Profile {
            name: variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned()),
            credentials: read("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            config: read("AWS_CONFIG_FILE", "config"),
        }
    }

    fn get(&self, key: &str) -> Option<String> {
        let section =
            if self.name == "default" { self.name.clone() } else { format!("profile {}", self.name) };
        self.credentials
            .get(&self.name, key)
            .or_else(|| self.config.get(&section, key))
            .filter(|value| !value.is_empty())
    }
}
