use std::path::PathBuf;
use std::process::ExitCode;

use engine_core::{Engine, read_metrics};
use engine_models::export::{History, Library, StepFacts, export};
use engine_workspace::{Depth, Health, StepRecord, Workspace};
use serde_json::json;

use crate::address::{self, Found};
use crate::failure::Outcome;
use crate::output::Output;
use crate::settings;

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
        let (source, found) = address::model(workspace, &self.model)?;
        let mut history = found.map(|found| history(&found, workspace)).unwrap_or_default();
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

fn history(found: &Found, workspace: &Workspace) -> History {
    let (model, record) = (found.step(), &found.record);
    let facts = |step: &StepRecord| StepFacts {
        name: step.name.clone(),
        id: step.id.clone(),
        digest: step.result.map(|digest| digest.to_string()).unwrap_or_default(),
        config: settings::without_env(step).unwrap_or_else(|| step.config.clone()),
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
