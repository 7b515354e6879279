use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use engine_core::{Engine, Error};
use engine_report::TensorBoard;
use serde_json::json;

use super::report::Runs;
use crate::failure::{FAILED, Outcome};
use crate::output::{self, Output};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Write the curves, histograms and settings of runs as TensorBoard files
#[derive(clap::Args)]
pub(crate) struct Tensorboard {
    #[command(flatten)]
    runs: Runs,
    /// The folder to write in
    #[arg(short, long, value_name = "FOLDER", default_value = "tensorboard")]
    output: PathBuf,
    /// Keep adding to the files as runs train, until Ctrl-C
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
}

impl Tensorboard {
    pub fn execute(self, Engine { workspace, console, .. }: &Engine, output: Output) -> Outcome {
        let (mut board, folder) = (TensorBoard::new(workspace, &self.output), self.output.display());
        if self.follow {
            console.line(format_args!("keeping `{folder}` up to date until Ctrl-C"));
        }
        let mut told = BTreeSet::new();
        loop {
            for error in board.update(&self.runs.read(workspace, self.follow)?) {
                if told.insert(error.to_string()) {
                    output::print_error(&error.render());
                }
            }
            if !self.follow {
                break;
            }
            std::thread::sleep(LOOK_EVERY);
        }
        let files = Vec::from_iter(board.files().map(|file| file.display().to_string()));
        if files.is_empty() && told.is_empty() {
            return Err(Error::new("no step of these runs has a training history")
                .hint("name others, or use --all")
                .into());
        }
        let count = if files.len() == 1 { "1 step".to_owned() } else { format!("{} steps", files.len()) };
        output.print(
            || json!({"files": files, "errors": told}),
            || format!("wrote the events of {count} to `{folder}`"),
        );
        Ok(if told.is_empty() { ExitCode::SUCCESS } else { FAILED.into() })
    }
}
