use std::path::{Path, PathBuf};
use std::process::ExitCode;

use engine_core::{Engine, read_metrics};
use engine_models::export::{History, Library, StepFacts, export};
use engine_workspace::{Depth, Health, StepRecord, Workspace};
use serde_json::json;

use crate::address::{self, Found};
use crate::failure::Outcome;
use crate::output::Output;

/// Write a trained model to a folder, with a model card, for the engine, transformers or timm to load
#[derive(clap::Args)]
pub(crate) struct Export {
    /// RUN/STEP, a STEP of the latest run, or a model's folder
    model: String,
    /// A new or empty folder
    folder: PathBuf,
}

impl Export {
    pub fn execute(self, Engine { workspace, registry, .. }: &Engine, output: Output) -> Outcome {
        let (source, mut history) = match model_folder(&self.model) {
            Some(folder) => (folder.to_owned(), History::default()),
            None => {
                let found = address::find(workspace, &self.model)?;
                (found.path(workspace)?, history(&found, workspace))
            }
        };
        history.metrics.splice(..0, read_metrics(&source).map(|metrics| ("training".to_owned(), metrics)));
        let library = export(&source, &self.folder, &history, registry)?;

        let path = self.folder.display().to_string();
        let readers = match library {
            Some(Library::Transformers) => "the engine and transformers",
            Some(Library::Timm) => "the engine and timm",
            None => "the engine",
        };
        output.print(
            || json!({"path": path, "library": library}),
            || format!("exported to {path}, for {readers}"),
        );
        Ok(ExitCode::SUCCESS)
    }
}

/// `argument` as a path, if it names a folder with a model in it and so is not the name of a step.
pub(super) fn model_folder(argument: &str) -> Option<&Path> {
    Some(Path::new(argument))
        .filter(|folder| ["model.json", "config.json"].iter().any(|file| folder.join(file).is_file()))
}

fn history(found: &Found, workspace: &Workspace) -> History {
    let (model, record) = (found.step(), &found.record);
    let facts = |step: &StepRecord| StepFacts {
        name: step.name.clone(),
        id: step.id.clone(),
        digest: step.result.map(|digest| digest.to_string()).unwrap_or_default(),
        config: step.config.clone(),
    };
    let scores =
        record.steps.iter().filter(|step| step.config["type"] == "eval" && step.needs.contains(&model.name));
    let metrics = scores.filter_map(|step| {
        let metrics = match workspace.check(step.result?, Depth::Stamps).ok()? {
            Health::Sound(stored) => read_metrics(&stored.path),
            Health::Damaged(_) => step.remote_metrics.clone(),
        };
        Some((format!("{} on {}", step.name, step.config["split"]), metrics?))
    });
    History {
        steps: found.lineage().into_iter().rev().chain([model]).map(facts).collect(),
        metrics: metrics.collect(),
        git_commit: record.run.git_commit.clone(),
    }
}
