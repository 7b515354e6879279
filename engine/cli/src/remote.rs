//! The arguments that name a shared cache.

use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::FalseyValueParser;
use engine_api::Remote;
use engine_core::{Error, Result};
use engine_workspace::{SharedCache, Workspace};

use crate::failure::FAILED;

#[derive(clap::Args)]
pub(crate) struct RemoteArguments {
    /// A cache shared with others: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or a folder. "" for none
    #[arg(long, global = true, env = "ENGINE_REMOTE", hide_env_values = true, display_order = 110)]
    pub remote: Option<String>,
    /// Upload nothing to the shared cache
    #[arg(long, global = true, env = "ENGINE_REMOTE_READ_ONLY", value_parser = FalseyValueParser::new(), display_order = 111)]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub remote_read_only: Option<bool>,
    /// Without other credentials for the shared cache, use those of this cloud machine
    #[arg(long, global = true, env = "ENGINE_INSTANCE_CREDENTIALS", value_parser = clap::builder::BoolishValueParser::new(), display_order = 112)]
    pub instance_credentials: bool,
}

impl RemoteArguments {
    pub fn settings(&self) -> Remote {
        let (read_only, instance_credentials) = (self.remote_read_only, self.instance_credentials);
        Remote { address: self.remote.clone(), read_only, instance_credentials }
    }
}

/// The shared cache, for a command that is about nothing else.
pub(crate) fn required(workspace: &Workspace) -> Result<&Arc<dyn SharedCache>> {
    workspace.shared().ok_or_else(|| Error::new("there is no shared cache").hint("name one with --remote"))
}

/// The exit status of such a command. The troubles were told as they came.
pub(crate) fn status(cache: &dyn SharedCache) -> ExitCode {
    if cache.tally().troubles.is_empty() { ExitCode::SUCCESS } else { FAILED.into() }
}
