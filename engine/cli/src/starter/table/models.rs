//! The model for a table's inputs, and how long it trains.

use engine_core::Result;

use super::columns::Inputs;
use crate::starter::Proposal;
use crate::starter::images::Photos;
use crate::starter::proposal::{listed, quoted};

pub(super) fn train(proposal: &mut Proposal, inputs: &Inputs, rows: usize) -> Result<()> {
    let prose = Vec::from_iter(inputs.prose.iter().map(String::as_str));
    let Some(images) = inputs.images.first() else {
        if inputs.prose.is_empty() {
            train_on_features(proposal, rows);
        } else {
            train_on_words(proposal, rows, &prose, inputs.has_features);
        }
        return Ok(());
    };
    let photos = Photos::of(&images.files[..rows])?;
    let is_alone = inputs.images.len() == 1 && inputs.prose.is_empty() && !inputs.has_features;
    let (columns, model) = (Vec::from_iter(inputs.images.iter().map(|images| &*images.name)), photos.model());
    proposal
        .model
        .json("model", if is_alone { model } else { graph(&prose, (&columns, &model), inputs.has_features) });
    if photos.is_pretrained() {
        let fixed = match is_alone {
            true => quoted("backbone"),
            false => listed(&["looks_*.conv1", "looks_*.bn1", "looks_*.layer*"]),
        };
        proposal.model.note(
            "The pretrained layers are fixed. Without this line they learn, at several times the cost.",
        );
        proposal.model.json("freeze", format_args!(r#"{{"parameters": {fixed}}}"#));
    }
    photos.train(proposal);
    Ok(())
}

fn train_on_features(proposal: &mut Proposal, rows: usize) {
    let (hidden, dropout, batch_size, epochs) = match rows {
        ..5_000 => ("[128, 128]", 0.2, 32, (20_000 / rows).clamp(30, 100)),
        5_000..100_000 => ("[128, 128, 128]", 0.05, 128, 40),
        _ => ("[256, 256, 256]", 0.0, 512, (4_000_000 / rows).max(2)),
    };
    proposal
        .model
        .json("model", format_args!(r#"{{"type": "mlp", "hidden": {hidden}, "dropout": {dropout}}}"#));
    proposal.optimize(0.003, batch_size).json("train_epochs", epochs);
}

pub(in crate::starter) fn train_on_words(
    proposal: &mut Proposal,
    rows: usize,
    prose: &[&str],
    has_features: bool,
) {
    proposal.model.note("For one column of text, a `pretrained` BERT is slower and more accurate.");
    proposal.model.json("model", graph(prose, (&[], ""), has_features));
    let batch_size = if rows < 20_000 { 32 } else { 128 };
    proposal.optimize(0.01, batch_size).json("train_epochs", (60_000 / rows).clamp(3, 30));
}

/// The mean of each text's word vectors and what `encoder` makes of each image, beside any other columns.
fn graph(prose: &[&str], (images, encoder): (&[&str], &str), has_features: bool) -> String {
    let features = engine_data::Input::name_of_features(prose.iter().chain(images).copied());
    let (mut layers, mut joined) = (Vec::new(), Vec::from_iter(has_features.then(|| features.to_owned())));
    for (number, column) in (1..).zip(prose) {
        layers.push(format!(r#"{{"type": "embedding", "from": {}, "width": 64}}"#, quoted(column)));
        layers.push(format!(r#"{{"type": "mean", "name": "words_{number}"}}"#));
        joined.push(format!("words_{number}"));
    }
    for (number, column) in (1..).zip(images.iter().map(|name| quoted(name))) {
        let start =
            format!(r#"{{"type": "encoder", "name": "looks_{number}", "from": {column}, "width": 64,"#);
        layers.push(format!("{start}\n         \"model\": {encoder}}}"));
        joined.push(format!("looks_{number}"));
    }
    layers
        .extend((joined.len() > 1).then(|| format!(r#"{{"type": "concat", "from": {}}}"#, listed(&joined))));
    layers.push(
        r#"{"type": "linear", "width": 64}, "relu", {"type": "dropout", "rate": 0.3}, "linear""#.to_owned(),
    );
    format!("{{\"type\": \"graph\", \"layers\": [\n        {}\n      ]}}", layers.join(",\n        "))
}
