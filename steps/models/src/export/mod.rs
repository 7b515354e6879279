//! A trained model as a folder to hand on, which the engine, and transformers or timm, can open.

mod card;
mod onnx;
mod tensors;

use std::fs;
use std::path::Path;

use engine_core::{Error, Registry, Result, ResultExt};
use engine_data::{HuggingFaceTokenizer, TargetKind, Tokenizer};
use engine_train::model::Foreign;
pub use engine_train::model::Library;
use engine_train::{Attachment, Head, TrainedModel, weights};
use serde_json::{Value, json};

pub use self::card::{History, StepFacts};
pub use self::onnx::{OnnxFile, export_onnx};
use self::tensors::Tensors;
use crate::checkpoint::TOKENIZER;

/// Writes the trained model in `source` to `destination`, which must be new or empty, with a model card.
///
/// Adapters are merged into their layers. The folder appears whole or not at all.
pub fn export(
    source: &Path,
    destination: &Path,
    history: &History,
    registry: &Registry,
) -> Result<Option<Library>> {
    if destination.exists() && !fs::read_dir(destination).is_ok_and(|mut entries| entries.next().is_none()) {
        let error = Error::new(format!("`{}` is already there", destination.display()));
        return Err(error.hint("name a new or empty folder"));
    }
    let model = TrainedModel::open(source, registry)?;
    weights::require_room("exporting", &model.network.parameters)?;
    let cannot = || format!("cannot write `{}`", destination.display());
    let destination = std::path::absolute(destination).context(cannot())?;
    let parent = destination.parent().unwrap_or(&destination);
    let scratch = fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent)).context(cannot())?;
    // The temporary folder itself is one that only its owner can open.
    let staged = scratch.path().join("model");
    fs::create_dir(&staged).context(cannot())?;
    let library = write_model(&model, source, &staged).context(cannot())?;
    card::write(&staged, &model.network, library, history).context(cannot())?;
    let _ = fs::remove_dir(&destination);
    fs::rename(&staged, &destination).context(cannot())?;
    Ok(library)
}

fn write_model(model: &TrainedModel, source: &Path, folder: &Path) -> Result<Option<Library>> {
    let (base, adapters) = model.network.architecture.adapted().unzip();
    let architecture = base.unwrap_or(&model.network.architecture);
    let mut tensors = Tensors::of(model);
    adapters.iter().for_each(|adapters| tensors.merge_adapters(adapters, &model.network.parameters));

    let mut description: Value = serde_json::from_slice(&fs::read(source.join(TrainedModel::DESCRIPTION))?)?;
    description["architecture"] = serde_json::to_value(architecture)?;
    let mut parameters = tensors.count();
    if source.join(TOKENIZER).exists() {
        fs::write(folder.join(TOKENIZER), fs::read(source.join(TOKENIZER))?)?;
    }
    let mut foreign = match &model.network.heads[..] {
        [head] if head.task.is_plain() => architecture.foreign(head, &model.network.parameters)?,
        _ => None,
    };
    foreign.iter().for_each(|foreign| tensors.add_zeros(&foreign.zeros));
    // Other libraries know nothing of a regression's scaling, so they get a head that undoes it.
    let scaling = description.pointer_mut("/preprocessing/target/scaling");
    let has_units = foreign.is_some()
        && scaling.map_or(Ok(true), |scaling| tensors.absorb_scaling(&model.network, scaling))?;
    if let Some(Foreign { configs, .. }) = foreign.as_mut().filter(|_| has_units) {
        if let Some(tokenizer) = unframed(&model.network.heads[0])? {
            fs::write(folder.join(TOKENIZER), tokenizer.json()?)?;
            description["preprocessing"]["tokenizer"] = serde_json::to_value(Tokenizer::from(tokenizer))?;
        }
        // A token that was added for padding needs an embedding, though none is ever read.
        let config = &mut configs[0].1;
        let is_classifier = config.get("id2label").is_some();
        if let Some(rows) =
            config["vocab_size"].as_u64().filter(|&rows| is_classifier && config["pad_token_id"] == rows)
        {
            parameters += tensors.add_embedding();
            (config["vocab_size"], description["architecture"]["vocabulary"]) =
                (json!(rows + 1), json!(rows + 1));
        }
    }
    description["parameters"] = parameters.into();
    weights::write(&folder.join(TrainedModel::WEIGHTS), &**architecture, &tensors.0)?;
    Attachment::all_in(source)?.iter().try_for_each(|attachment| attachment.store_in(folder))?;

    let foreign = foreign.filter(|_| has_units);
    let (library, configs) =
        (foreign.as_ref().map(|it| it.library), foreign.iter().flat_map(|it| &it.configs));
    for (name, json) in configs.chain([&(TrainedModel::DESCRIPTION, description)]) {
        fs::write(folder.join(name), serde_json::to_string_pretty(&json)? + "\n")?;
    }
    foreign.and_then(|it| it.companions).map_or(Ok(()), |companions| companions.copy_to(folder))?;
    Ok(library)
}

/// The tokenizer without the special tokens that it puts around a text, if the model has never seen those.
fn unframed(head: &Head) -> Result<Option<HuggingFaceTokenizer>> {
    let is_unaware = matches!(head.signature.target, TargetKind::NextToken { .. })
        && !head.preprocessing.has_pretrained_tokenizer();
    match tokenizer_of(head) {
        Some(tokenizer) if is_unaware && tokenizer.frames_texts()? => {
            let mut file: Value = serde_json::from_str(tokenizer.json()?)?;
            file["post_processor"] = Value::Null;
            tokenizer.clone().with_json(file.to_string()).map(Some)
        }
        _ => Ok(None),
    }
}

fn tokenizer_of(head: &Head) -> Option<&HuggingFaceTokenizer> {
    head.preprocessing.tokenizer()?.hugging_face()
}
