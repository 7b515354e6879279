use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bytesize::ByteSize;
use engine_core::{Engine, Error, Result};
use engine_report::{Run, Server};
use engine_workspace::Workspace;
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::output_file;

/// The usual port, and else any.
const PORTS: [u16; 2] = [8642, 0];

/// Write a page with the pipeline, curves, metrics and predictions of runs
#[derive(clap::Args)]
pub(crate) struct Report {
    #[command(flatten)]
    runs: Runs,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html", conflicts_with = "serve")]
    output: PathBuf,
    /// Serve the page to this machine, and keep it up to date
    #[arg(long)]
    serve: bool,
    /// The port to serve on [default: 8642, or any if that is taken]
    #[arg(long, requires = "serve")]
    port: Option<u16>,
}

/// Which runs to look at.
#[derive(clap::Args)]
pub(super) struct Runs {
    /// Names or IDs of runs [default: the last 20 of the pipeline that ran last, and any that are running]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Every run in the workspace
    #[arg(short, long, conflicts_with = "names")]
    all: bool,
}

impl Report {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let (runs, mut report) =
            (self.runs.read(workspace, self.serve)?, engine_report::Report::new(workspace));
        if self.serve {
            let server = Server::bind(self.port.as_ref().map_or(&PORTS, std::slice::from_ref))
                .map_err(Failure::of_work)?;
            let url = server.url();
            output.print(|| json!({"url": url}), || format!("serving the report at {url} until Ctrl-C"));
            server.serve(report, || self.runs.read(workspace, true));
            return Ok(ExitCode::SUCCESS);
        }
        if holds_other_work(&self.output) {
            let error = Error::new(format!("`{}` is there, and is not a report", self.output.display()));
            return Err(error.hint("remove it, or name another file with --output").into());
        }
        report.update(&runs);
        let (html, path) = (report.html(), self.output.display().to_string());
        output_file::replace(&self.output, |file| Ok(file.write_all(html.as_bytes())?))
            .map_err(Failure::of_work)?;
        let labels = Vec::from_iter(runs.iter().map(|run| run.summary.label()));
        output.print(
            || json!({"path": path, "runs": labels}),
            || {
                let runs = if let [only] = labels[..] {
                    format!("run {only}")
                } else {
                    format!("{} runs", labels.len())
                };
                format!("wrote {path} ({}) for {runs}", ByteSize(html.len() as u64))
            },
        );
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether `path` is a file with something in it that is not a page of ours.
fn holds_other_work(path: &Path) -> bool {
    let is_ours = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("<title>engine report</title>");
    path.is_file() && std::fs::read(path).is_ok_and(|bytes| !bytes.is_empty() && !is_ours(&bytes))
}

impl Runs {
    pub fn read(&self, workspace: &Workspace, waits: bool) -> Result<Vec<Run>> {
        engine_api::runs::Runs { names: &self.names, all: self.all }.read(workspace, waits)
    }
}
