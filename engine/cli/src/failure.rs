use std::process::ExitCode;

use engine_core::{Error, Source};
use serde_json::json;

use crate::output::{self, Output};

/// The exit status when a step failed, or the machine refused something.
pub(crate) const FAILED: u8 = 1;
/// The exit status when the pipeline or the call is wrong.
const WRONG: u8 = 2;

/// How a command ends: with its exit status, or with a failure that is still to be reported.
pub(crate) type Outcome = Result<ExitCode, Failure>;

/// Why a command could not do its work. `?` on an [`Error`] means that the call was wrong.
pub(crate) struct Failure {
    message: String,
    rendered: String,
    status: u8,
}

impl Failure {
    /// An error that may point at a place in the pipeline.
    pub fn in_pipeline(source: &Source, error: &Error) -> Self {
        Failure { message: error.to_string(), rendered: source.render(error), status: WRONG }
    }

    /// An error for which the call is not to blame.
    pub fn of_work(error: impl Into<Error>) -> Self {
        Failure { status: FAILED, ..Failure::from(error.into()) }
    }

    pub fn report(self, output: Output) -> ExitCode {
        output::print_error(&self.rendered);
        if output.json {
            output.print_json(&json!({"run": null, "steps": {}, "error": self.message}));
        }
        self.status.into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure { message: error.to_string(), rendered: error.render(), status: WRONG }
    }
}

impl From<engine_workspace::Error> for Failure {
    fn from(error: engine_workspace::Error) -> Self {
        if matches!(error, engine_workspace::Error::Refused(_)) {
            Error::from(error).into()
        } else {
            Failure::of_work(error)
        }
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        let message =
            error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned();
        Failure { message, rendered: error.render().ansi().to_string().trim_end().to_owned(), status: WRONG }
    }
}
