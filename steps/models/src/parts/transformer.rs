//! What all transformers share: their checks, and their form for the library of that name.

use std::num::NonZeroUsize;

use engine_core::{Config, Error, Result};
use engine_data::{InputKind, TargetKind};
use engine_nn::Parameters;
use engine_nn::models::{Readout, Sizes, Text};
use engine_train::model::{Foreign, Library, Ports};
use engine_train::{Head, range};
use serde_json::json;

use super::ports;
use crate::checkpoint::transformers;

const MOST_LAYERS: usize = 1024;
const GREATEST_WIDTH: usize = 1 << 20;

pub fn validate(sizes: &Sizes, epsilon: f64) -> Result<()> {
    at_most("layers", sizes.layers, MOST_LAYERS)?;
    validate_width("width", sizes.width)?;
    require_divides(("heads", sizes.heads.get()), ("width", sizes.width.get()))?;
    range::fraction_below_one("dropout", sizes.dropout)?;
    range::fraction_below_one("attention_dropout", sizes.attention_dropout())?;
    range::positive("epsilon", epsilon)
}

pub fn validate_width(field: &str, width: NonZeroUsize) -> Result<()> {
    at_most(field, width, GREATEST_WIDTH)
}

fn at_most(field: &str, value: NonZeroUsize, most: usize) -> Result<()> {
    if value.get() <= most {
        Ok(())
    } else {
        Err(Error::new(format!("must be at most {most}, not {value}")).at(field))
    }
}

pub fn require_divides((field, part): (&str, usize), (of, whole): (&str, usize)) -> Result<()> {
    if whole.is_multiple_of(part) {
        return Ok(());
    }
    Err(Error::new(format!("must divide `{of}`, and {part} does not divide {whole}")).at(field))
}

/// The only input, which must be text within the `vocabulary` and the `context`, if the model sets them.
pub fn text(ports: &Ports, model: &str, [vocabulary, context]: [Option<NonZeroUsize>; 2]) -> Result<Text> {
    let text = ports::text(ports, model)?;
    let (entries, context) = (text.entries(vocabulary), text.context(context));
    if entries < text.vocabulary {
        let problem =
            format!("the model has embeddings for {entries} tokens, and the data has {}", text.vocabulary);
        return Err(Error::new(problem).at("vocabulary"));
    }
    if context < text.max_length {
        let problem =
            format!("the model takes {context} tokens at once, and the data has up to {}", text.max_length);
        return Err(Error::new(problem).at("context"));
    }
    Ok(text)
}

/// What a decoder must compute for the target.
pub fn readout(ports: &Ports, model: &str) -> Result<Readout> {
    match ports.target {
        TargetKind::NextToken { .. } => Ok(ports.cache.map_or(Readout::EveryToken, Readout::NextToken)),
        _ => ports::outputs(ports, model).map(Readout::WholeText),
    }
}

/// A decoder's head: its `score` for whole texts, and else what follows its blocks.
pub fn decoder_head(parameters: &Parameters, last_norm: &str) -> Vec<String> {
    if parameters.find("score.weight").is_some() {
        vec!["score".into()]
    } else {
        vec![last_norm.into(), "lm_head".into()]
    }
}

/// A model as transformers knows it. Its defaults are not ours, so each setting that was left to us is spelled out:
/// first the model's `own`.
pub fn foreign<M: Config>(
    model: &M,
    sizes: &Sizes,
    own: &[(&str, usize)],
    head: &Head,
) -> Result<Option<Foreign>> {
    let mut architecture = serde_json::to_value(model)?;
    architecture["type"] = M::NAME.into();
    let mut settings = Vec::from_iter(own.iter().map(|(field, value)| (*field, json!(value))));
    if let InputKind::Tokens { vocabulary, max_length } = head.signature.inputs[0].kind {
        settings.extend([("vocabulary", json!(vocabulary)), ("context", json!(max_length))]);
    }
    settings.extend([
        ("feed_forward", json!(sizes.inner_width())),
        ("embedding_dropout", json!(sizes.dropout)),
        ("attention_dropout", json!(sizes.attention_dropout())),
    ]);
    for (field, value) in settings {
        if architecture[field].is_null() {
            architecture[field] = value;
        }
    }
    let configs = transformers::write(
        &architecture,
        head,
        head.preprocessing.tokenizer().and_then(|it| it.hugging_face()),
    );
    Ok(configs.map(|configs| Foreign {
        library: Library::Transformers,
        configs,
        zeros: Vec::new(),
        companions: None,
    }))
}
