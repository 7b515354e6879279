use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use engine_core::{Engine, Error, read_metrics};
use engine_models::ReadyModel;
use engine_models::export::{History, Library, OnnxFile, StepFacts, export, export_onnx};
use engine_report::Redactor;
use engine_workspace::{Depth, Health, StepRecord, Workspace};
use serde_json::json;

use crate::address::{self, Found};
use crate::failure::Outcome;
use crate::output::Output;
use crate::winner::Winner;

/// Write a trained model to a folder for the engine, transformers or timm to load, or to an ONNX file
#[derive(clap::Args)]
pub(crate) struct Export {
    /// RUN/STEP, a STEP of the latest run, a model's folder, or for ONNX also hf://ORG/NAME
    model: String,
    /// A new or empty folder, or a new file that ends in .onnx
    destination: PathBuf,
    /// The head to write to an ONNX file, if the model has several
    #[arg(long)]
    head: Option<String>,
}

impl Export {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        if engine_core::extension(&self.destination) == "onnx" {
            return self.write_onnx(engine, output);
        }
        if self.head.is_some() {
            let error = Error::new("a folder gets all of a model's heads");
            return Err(error.hint("leave --head out, or name a file that ends in .onnx").into());
        }
        self.write_folder(engine, output)
    }

    fn write_onnx(self, engine: &Engine, output: Output) -> Outcome {
        let source = if self.model.starts_with("hf://") {
            engine.fetch_as(engine_models::CHECKPOINT_ROLE, &self.model)?
        } else {
            address::model(&engine.workspace, &self.model)?.0
        };
        let model = ReadyModel::open(&source, self.head.as_deref(), &engine.registry)?;
        let OnnxFile { inputs, outputs, weights, notes } = export_onnx(&model, &self.destination)?;
        notes.iter().for_each(|note| engine.console.line(note));

        let (path, weights) =
            (self.destination.display().to_string(), weights.map(|it| it.display().to_string()));
        let files = weights.as_ref().map_or(path.clone(), |weights| format!("{path} and {weights}"));
        let lines = [("input ", &inputs), ("output", &outputs)]
            .map(|(kind, ports)| String::from_iter(ports.iter().map(|port| format!("\n  {kind}  {port}"))));
        output.print(
            || json!({"path": path, "weights": weights, "inputs": inputs, "outputs": outputs}),
            || format!("exported to {files}{}", lines.concat()),
        );
        Ok(ExitCode::SUCCESS)
    }

    fn write_folder(self, Engine { workspace, registry, .. }: &Engine, output: Output) -> Outcome {
        let (source, found) = address::model(workspace, &self.model)?;
        let history = match &found {
            Some(found) => history(found, &source, workspace),
            None => History { metrics: Vec::from_iter(own_metrics(&source, None)), ..History::default() },
        };
        let library = export(&source, &self.destination, &history, registry)?;

        let path = self.destination.display().to_string();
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

type Scores = (String, BTreeMap<String, f64>);

/// The metrics in a model's folder. Those of `select_best` are the ones that the winner was chosen by.
fn own_metrics(folder: &Path, winner: Option<&Winner>) -> Option<Scores> {
    let name = match winner {
        Some(winner) => format!("{}, which chose the winner", scores_name(winner.scorer)),
        None if folder.join("ranking.json").is_file() => "the scores that chose it from a sweep".to_owned(),
        None => "training".to_owned(),
    };
    Some((name, read_metrics(folder)?))
}

fn scores_name(step: &StepRecord) -> String {
    let name = address::split_point(&step.name).0;
    match step.config["split"].as_str().filter(|_| step.config["type"] == "eval") {
        Some(split) => format!("{name} on the {split} split"),
        None => name.to_owned(),
    }
}

fn history(found: &Found, folder: &Path, workspace: &Workspace) -> History {
    let (model, record) = (found.step(), &found.record);
    let redactor = Redactor::new(&record.steps);
    let facts = |step: &StepRecord| StepFacts {
        name: redactor.name(&step.name),
        id: step.id.clone(),
        digest: step.result.map(|digest| digest.to_string()).unwrap_or_default(),
        config: redactor.json(step.config.clone()),
    };
    let winner = Winner::of(found, folder);
    let is_score =
        |step: &&StepRecord| step.config["type"] == "eval" && step.config["model"]["$ref"] == model.id;
    let scores = record.steps.iter().filter(is_score).filter(|step| step.needs.contains(&model.name));
    let metrics = scores.filter_map(|step| {
        let metrics = match workspace.check(step.result?, Depth::Stamps).ok()? {
            Health::Sound(stored) => read_metrics(&stored.path),
            Health::Damaged(_) => step.remote_metrics.clone(),
        };
        let name = redactor.name(&step.name);
        let point = address::split_point(&name).1;
        Some((format!("{} {point}", scores_name(step)).trim_end().to_owned(), metrics?))
    });
    let redacted = |(name, metrics): Scores| {
        (name, metrics.into_iter().map(|(metric, value)| (redactor.text(&metric), value)).collect())
    };
    History {
        steps: found.lineage().into_iter().rev().chain([model]).map(facts).collect(),
        metrics: own_metrics(folder, winner.as_ref()).into_iter().chain(metrics).map(redacted).collect(),
        winner: winner.map(|winner| redactor.text(&winner.in_words_with(|name| redactor.name(name)))),
        git_commit: record.run.commit(),
        has_overrides: !record.run.invocation.overrides.is_empty()
            || !record.run.invocation.variables.is_empty(),
    }
}
