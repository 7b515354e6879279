//! The model card: README.md, in the form that model hubs show.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use engine_core::Result;
use engine_data::{InputKind, TargetKind};
use engine_train::{Head, Network};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::Library;

/// How a model came about, as far as that is on record.
#[derive(Default)]
pub struct History {
    /// The step that trained it and those that this stands on, each after those that it needs.
    pub steps: Vec<StepFacts>,
    /// The metrics of the model itself and of the steps that scored it, each under a name.
    pub metrics: Vec<(String, BTreeMap<String, f64>)>,
    /// If it was chosen from a sweep: which point won, and by what.
    pub winner: Option<String>,
    /// The commit of the repository that held the pipeline, and whether there were uncommitted changes.
    pub git_commit: Option<String>,
    /// Whether the command line changed or completed the pipeline's settings.
    pub has_overrides: bool,
}

/// One step of a [`History`].
pub struct StepFacts {
    /// Its name in the pipeline.
    pub name: String,
    /// Its ID.
    pub id: String,
    /// The BLAKE3 digest of its result.
    pub digest: String,
    /// All that its ID counts, with each input as the digest of its content.
    pub config: Value,
}

/// Writes the card of the model whose other files are in `folder`.
pub(super) fn write(
    folder: &Path,
    network: &Network,
    library: Option<Library>,
    history: &History,
) -> Result<()> {
    let front = library.map_or(Ok(String::new()), |it| {
        serde_json::to_string(&it).map(|name| format!("---\nlibrary_name: {name}\n---\n\n"))
    })?;
    let (kind, version) = (
        network.architecture.adapted().map_or(&network.architecture, |(base, _)| base).type_name(),
        env!("CARGO_PKG_VERSION"),
    );
    let sections = [
        format!("{front}# A trained `{kind}` model\n\nExported by engine {version}.\n"),
        section(
            "Inputs and outputs",
            table(["Head", "Inputs", "Outputs"], network.heads.iter().map(signature)),
        ),
        section("Use", usage(network, library)),
        section("Selection", history.winner.as_deref().map(selection).unwrap_or_default()),
        section("Metrics", table(["Step", "Metric", "Value"], metrics(history))),
        section("Pipeline", pipeline(history)?),
        section("Files", table(["File", "SHA-256"], digests(folder)?)),
    ];
    Ok(fs::write(folder.join("README.md"), sections.concat())?)
}

fn section(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("\n## {title}\n\n{body}") }
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.join(" | "));
    let body: String = rows.into_iter().map(|row| line(row.map(|cell| as_text(&cell)))).collect();
    if body.is_empty() {
        body
    } else {
        line(header.map(Into::into)) + &line(["---"; N].map(Into::into)) + &body
    }
}

/// Users' text, with nothing left that Markdown or HTML would act on.
fn as_text(text: &str) -> String {
    let escaped = |it: char| match it {
        '<' | '>' | '&' | '|' | '[' | ']' | '`' | '*' | '\\' => format!("&#{};", u32::from(it)),
        _ if it.is_control() => " ".into(),
        _ => it.into(),
    };
    text.chars().map(escaped).collect()
}

fn signature(head: &Head) -> [String; 3] {
    const LISTED: usize = 20;
    let inputs = head.signature.inputs.iter().map(|input| match input.kind {
        InputKind::Features { width } => format!("{}: {width} numbers", input.name),
        InputKind::Image { height, width, channels } => {
            format!("{}: {height} x {width} x {channels} pixels", input.name)
        }
        InputKind::Tokens { max_length, .. } => format!("{}: up to {max_length} tokens", input.name),
    });
    let labels = engine_core::first_few(head.signature.target.labels(), LISTED);
    let outputs = match &head.signature.target {
        TargetKind::Classes { .. } => format!("one of {labels}"),
        TargetKind::MultiLabel { .. } => format!("any of {labels}"),
        TargetKind::Values { .. } => labels,
        TargetKind::Pixels { .. } => format!("for each pixel, one of {labels}"),
        TargetKind::NextToken { vocabulary } => format!("the next of {vocabulary} tokens"),
    };
    [head.name.clone().unwrap_or("only".into()), inputs.collect::<Vec<_>>().join("; "), outputs]
}

fn usage(network: &Network, library: Option<Library>) -> String {
    let signature = &network.heads[0].signature;
    let (in_engine, class) = match (&signature.target, signature.inputs[0].kind) {
        (TargetKind::NextToken { .. }, _) => {
            (r#"{"type": "generate", "model": "FOLDER", "prompt": "TEXT"}"#, "CausalLM")
        }
        (_, InputKind::Image { .. }) => ("engine predict FOLDER INPUT", "ImageClassification"),
        _ => ("engine predict FOLDER INPUT", "SequenceClassification"),
    };
    let in_python = library.map(|library| match library {
        Library::Timm => r#"timm.create_model("local-dir:FOLDER", pretrained=True)"#.to_owned(),
        Library::Transformers => format!(r#"transformers.AutoModelFor{class}.from_pretrained("FOLDER")"#),
    });
    let is_module = network.architecture.attachment().is_some();
    let into_module = r#"Module(...)  # your own class
model.load_state_dict(safetensors.torch.load_file("FOLDER/model.safetensors"))"#;
    let in_python = in_python.or(is_module.then(|| into_module.into()));
    format!("```\n{in_engine}\n```\n")
        + &in_python.map_or(String::new(), |call| format!("\n```python\nmodel = {call}\n```\n"))
}

fn selection(winner: &str) -> String {
    format!(
        "The winner of a sweep: {}. The scores that chose it are likely to be better than those on new data.\n",
        as_text(&winner.replace('`', ""))
    )
}

fn metrics(history: &History) -> impl Iterator<Item = [String; 3]> {
    history.metrics.iter().flat_map(|(step, metrics)| {
        metrics.iter().map(|(name, value)| [step.clone(), name.clone(), engine_core::numbers::exact(*value)])
    })
}

fn pipeline(history: &History) -> Result<String> {
    if history.steps.is_empty() {
        return Ok(String::new());
    }
    let rows = history.steps.iter().map(|step| [step.name.clone(), step.id.clone(), step.digest.clone()]);
    let configs: Map<String, Value> =
        history.steps.iter().map(|step| (step.name.clone(), step.config.clone())).collect();
    let overrides = if history.has_overrides { " The command line gave further settings." } else { "" };
    let commit = history.git_commit.as_ref().map_or(String::new(), |commit| {
        format!(" The pipeline's commit was {}.{overrides}", as_text(commit))
    });
    Ok(format!(
        "{}\nAll settings follow, with each input file or folder as the BLAKE3 digest of its content.{commit}\n\n```json\n{}\n```\n",
        table(["Step", "ID", "BLAKE3 of its result"], rows),
        serde_json::to_string_pretty(&json!({"steps": configs}))?,
    ))
}

fn digests(folder: &Path) -> Result<Vec<[String; 2]>> {
    let mut rows = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.path().is_dir() {
            continue;
        }
        let digest = Sha256::digest(&engine_formats::map_file(&entry.path())?[..]);
        rows.push([
            entry.file_name().display().to_string(),
            digest.iter().map(|byte| format!("{byte:02x}")).collect(),
        ]);
    }
    rows.sort();
    Ok(rows)
}
