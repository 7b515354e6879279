//! Where a shared cache is, as users write it.

use std::fmt;
use std::path::PathBuf;

use engine_core::{Error, Result};

/// Where a shared cache is.
#[derive(Debug, PartialEq)]
pub(crate) enum Address {
    Bucket { cloud: Cloud, name: String, prefix: String },
    Folder(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cloud {
    Amazon,
    Google,
}

impl Address {
    /// Its errors never repeat the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |why: &str| {
            Err(Error::new(format!("the remote {why}"))
                .hint("write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or a folder"))
        };
        let (cloud, rest) = match text.split_once("://") {
            None => return Ok(Address::Folder(std::path::absolute(text)?)),
            Some(("file", path)) => return Ok(Address::Folder(std::path::absolute(path)?)),
            Some(("s3", rest)) => (Cloud::Amazon, rest),
            Some(("gs", rest)) => (Cloud::Google, rest),
            Some(_) => return wrong("is of an unknown kind"),
        };
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.trim_matches('/');
        if name.contains([':', '@']) || prefix.contains('?') {
            wrong("cannot hold credentials, a port or a query; those come from the environment")
        } else if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            wrong("names no bucket")
        } else if object_store::path::Path::parse(prefix).is_err() {
            wrong("has a prefix with `//`, `.`, `..` or a control character")
        } else {
            Ok(Address::Bucket { cloud, name: name.to_owned(), prefix: prefix.to_owned() })
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Folder(path) => path.display().fmt(f),
            Address::Bucket { cloud, name, prefix } => {
                let scheme = if *cloud == Cloud::Amazon { "s3" } else { "gs" };
                f.write_str(format!("{scheme}://{name}/{prefix}").trim_end_matches('/'))
            }
        }
    }
}
