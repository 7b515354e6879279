use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use engine_core::Engine;
use engine_workspace::{Cleaned, Policy};
use jiff::{Span, SpanRelativeTo};
use serde_json::json;

use crate::failure::Outcome;
use crate::output::Output;

/// Remove old runs, and whatever no remaining run uses. Named and live runs always stay
#[derive(clap::Args)]
pub(crate) struct Gc {
    /// Remove the runs that ended longer ago than this, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Remove the oldest runs until the workspace is within this size, such as 20GB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

impl Gc {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        let max_size = self.max_size.map(|size| size.as_u64());
        let cleaned = engine.workspace.clean(Policy {
            older_than: self.older_than,
            max_size,
            dry_run: self.dry_run,
        })?;
        print(&cleaned, self.dry_run, output);
        if max_size.is_some_and(|limit| cleaned.bytes_kept > limit) {
            engine.console.line(
                "the rest is over the limit, but named or live runs use it, or it was downloaded today",
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn parse_age(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok().and_then(|age| age.try_into().ok()).ok_or("expected an age such as 2w, 30d, 12h or 90m")
}

pub(super) fn print(cleaned: &Cleaned, is_dry_run: bool, output: Output) {
    let json = || {
        let mut fields = json!(cleaned);
        fields["dry_run"] = is_dry_run.into();
        fields
    };
    output.print(json, || {
        let verb = if is_dry_run { "would remove" } else { "removed" };
        let listed: String =
            cleaned.runs.iter().filter(|_| is_dry_run).map(|id| format!("{verb} the run {id}\n")).collect();
        let count = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (runs, results) = (count(cleaned.runs.len(), "run"), count(cleaned.results, "result"));
        format!(
            "{listed}{verb} {runs} and {results}: {} freed, {} kept",
            ByteSize(cleaned.bytes_freed),
            ByteSize(cleaned.bytes_kept)
        )
    });
}
