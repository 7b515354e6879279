//! A shared cache on S3 or Google Cloud Storage.

mod amazon;
mod federation;
mod google;
mod transport;

use std::time::Duration;

use engine_core::{Error, Result};
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreExt, RetryConfig};
use ureq::http::Uri;

use crate::Access;
use crate::address::Cloud;
use crate::link::Objects;

pub(crate) struct Bucket {
    store: Box<dyn ObjectStore>,
    prefix: String,
}

impl Bucket {
    pub fn open(cloud: Cloud, name: &str, prefix: &str, access: Access) -> Result<Self> {
        // About ten seconds of trying, once the server has answered at all.
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(4),
            base: 3.0,
        };
        let retry = RetryConfig { backoff, max_retries: 8, retry_timeout: Duration::from_secs(45) };
        let store: Box<dyn ObjectStore> = match cloud {
            Cloud::Amazon => Box::new(
                amazon::builder(access)?.with_bucket_name(name).with_retry(retry).build().map_err(explain)?,
            ),
            Cloud::Google => Box::new(
                google::builder(access)?
                    .with_bucket_name(name)
                    .with_retry(retry)
                    .build()
                    .map_err(google::explain)?,
            ),
        };
        Ok(Bucket { store, prefix: prefix.to_owned() })
    }

    /// Makes a request on this thread. It gives `None` if there is no such object.
    fn request<T>(
        &self,
        name: &str,
        send: impl AsyncFnOnce(&Path) -> object_store::Result<T>,
    ) -> Result<Option<T>> {
        let path = Path::parse(format!("{}/{name}", self.prefix))?;
        // The transport blocks, so the runtime only times the pauses between retries.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        match runtime.block_on(send(&path)) {
            Ok(answer) => Ok(Some(answer)),
            Err(error @ object_store::Error::NotFound { .. })
                if !error.to_string().contains("NoSuchBucket") =>
            {
                Ok(None)
            }
            Err(error) => Err(explain(error)),
        }
    }
}

impl Objects for Bucket {
    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.request(name, async |path| Ok(self.store.get(path).await?.bytes().await?.into()))
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        self.request(name, async |path| Ok(self.store.head(path).await?.size))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.request(folder, async |path| self.store.list_with_delimiter(Some(path)).await)?;
        let objects = listing.into_iter().flat_map(|listing| listing.objects);
        Ok(objects.filter_map(|object| object.location.filename().map(str::to_owned)).collect())
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let stored = self.request(name, async |path| self.store.put(path, bytes.into()).await)?;
        stored.map(drop).ok_or_else(|| Error::new("there is no such bucket"))
    }
}

/// The root cause alone. The layers above it repeat the request's address, which may hold a token.
fn explain(error: object_store::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let Some(answer) = cause.strip_prefix("Server returned non-2xx status code: ") else {
        return Error::new(cause);
    };
    let error = Error::new(format!("the server answered {}", answer.trim_end_matches([':', ' '])));
    if answer.ends_with("ExpiredToken") || answer.ends_with("invalid_grant") {
        return error.hint("the credentials have expired; log in again");
    } else if answer.starts_with("401") || answer.starts_with("403") {
        return error.hint("check the credentials, and that they may list, read and write there; --remote-read-only does not write");
    }
    error
}

/// A variable of the environment, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Refuses what cannot stand in a request, on which the library would panic. It does not repeat the value.
fn check_token(what: &str, value: &str) -> Result<()> {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_graphic());
    if is_plain { Ok(()) } else { Err(Error::new(format!("{what} holds a space or an unusual character"))) }
}

/// The library reads an address with two parsers, and panics if either refuses it.
fn check_endpoint(what: &str, text: &str) -> Result<()> {
    let is_sound = url::Url::parse(text).is_ok()
        && text.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        && !text.contains(['@', '?', '#']);
    if is_sound {
        Ok(())
    } else {
        Err(Error::new(format!("{what} must be an address like https://HOST:PORT, with no password")))
    }
}
