use std::fmt::Write;
use std::process::ExitCode;

use bytesize::ByteSize;
use engine_core::{Engine, Error, numbers, read_metrics};
use engine_workspace::{Depth, Status};
use serde_json::{Value, json};

use crate::address;
use crate::failure::Outcome;
use crate::output::{self, Output};
use crate::table::Table;
use crate::winner::Winner;
use crate::{settings, steps};

/// Beyond this, the text lists no more files or ancestors. The JSON has them all.
const LONGEST_LIST: usize = 50;

/// Describe a result: its config, lineage, metrics and files
#[derive(clap::Args)]
pub(crate) struct Show {
    /// RUN/STEP, a STEP of the latest run, or the start of an ID
    result: String,
}

impl Show {
    pub fn execute(self, Engine { workspace, .. }: &Engine, output: Output) -> Outcome {
        let found = address::find(workspace, &self.result)?;
        let (run, step, lineage) = (&found.record.run, found.step(), found.lineage());
        let path = match workspace.is_elsewhere(step) {
            true => Err(Error::new("it is in the shared cache").hint("`engine path` fetches it")),
            false => found.path(workspace, Depth::Stamps),
        };
        let metrics =
            path.as_ref().ok().and_then(|path| read_metrics(path)).or_else(|| step.remote_metrics.clone());
        let manifest =
            step.result.filter(|_| path.is_ok()).and_then(|result| workspace.manifest(result).ok());
        let files = manifest.unwrap_or_default().files;
        let winner = path.as_ref().ok().and_then(|path| Winner::of(&found, path));
        let with_origin = |name: &String, value: &Value| {
            let origin = step.counted.as_ref().and_then(|counted| counted["$values"][name]["$ref"].as_str());
            let shown = engine_core::brief(value);
            match origin.map(|id| lineage.iter().find(|need| need.id == id).map_or(id, |need| &need.name)) {
                Some(origin) if value.get("$ref").is_some() => format!("not known, from `{origin}`"),
                Some(origin) => format!("{shown}, from `{origin}`"),
                None => shown,
            }
        };
        let json = || {
            let mut fields = steps::json(workspace, step);
            let ancestors: Vec<_> =
                lineage.iter().map(|it| json!({"name": it.name, "id": it.id, "result": it.result})).collect();
            let more = json!({
                "name": step.name, "run": run.label(), "path": path.as_ref().ok().map(|path| path.display().to_string()),
                "key": step.key, "result": step.result, "seconds": step.seconds, "deterministic": step.deterministic,
                "metadata": step.metadata, "config": step.config, "lineage": ancestors, "metrics": metrics, "files": files,
                "winner": winner,
            });
            more.as_object().into_iter().flatten().for_each(|(name, value)| fields[name] = value.clone());
            fields
        };
        output.print(json, || {
            let mut facts = Table::new(["step", &format!("{}/{}", run.label(), step.name)]);
            facts.row(["id", &step.id]);
            let time = output::duration(step.seconds);
            facts.row([
                "status",
                &match step.status {
                    Status::Ran | Status::Cached => format!("{}, computed in {time}", step.status),
                    Status::Failed | Status::Interrupted => format!("{} after {time}", step.status),
                    Status::Skipped | Status::Pending => step.status.to_string(),
                },
            ]);
            step.error
                .iter()
                .filter(|_| step.status == Status::Failed)
                .for_each(|error| facts.row(["error", error]));
            winner.iter().for_each(|winner| facts.row(["winner", &winner.in_words()]));
            facts.row([
                "path",
                &match &path {
                    Ok(path) => path.display().to_string(),
                    Err(_) if step.error.is_some() && step.result.is_none() => "none".to_owned(),
                    Err(error) => error.to_string(),
                },
            ]);
            if step.metadata != Value::Null {
                facts.row(["metadata", &step.metadata.to_string()]);
            }
            let mut text = facts.to_string();
            section(
                &mut text,
                "config",
                usize::MAX,
                settings::own(step)
                    .into_iter()
                    .map(|(name, value)| [name.clone(), with_origin(&name, value)]),
            );
            section(
                &mut text,
                "lineage",
                LONGEST_LIST,
                lineage.iter().map(|it| [it.name.clone(), it.id.clone()]),
            );
            section(
                &mut text,
                "metrics",
                usize::MAX,
                metrics.iter().flatten().map(|(name, value)| [name.clone(), numbers::exact(*value)]),
            );
            section(
                &mut text,
                "files",
                LONGEST_LIST,
                files.iter().map(|file| [file.name.clone(), ByteSize(file.size).to_string()]),
            );
            text
        });
        Ok(ExitCode::SUCCESS)
    }
}

fn section(text: &mut String, title: &str, limit: usize, mut rows: impl Iterator<Item = [String; 2]>) {
    let mut table = Table::default();
    rows.by_ref().take(limit).for_each(|[name, value]| table.row([format!("  {name}"), value]));
    let (table, rest) = (table.to_string(), rows.count());
    if !table.is_empty() {
        let _ = write!(
            text,
            "\n{title}\n{table}{}",
            if rest > 0 { format!("  and {rest} more\n") } else { String::new() }
        );
    }
}
