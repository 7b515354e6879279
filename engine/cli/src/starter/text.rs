//! A pipeline for running text.

mod classes;

use engine_core::{Error, Result};

use super::proposal::Fields;
use super::{Proposal, Request};

const CONTEXT: usize = 64;
const BATCH_SIZE: usize = 12;
const FEWEST_CHARACTERS: usize = 2_000;

pub(super) fn propose(request: &Request) -> Result<Proposal> {
    if request.data.is_dir()
        && let Some(proposal) = classes::propose(request)?
    {
        return Ok(proposal);
    }
    if let Some(name) = request.reading.keys().find(|name| *name != "encoding") {
        return Err(
            Error::new(format!("`--read {name}` is for tables")).hint("if this is one, add --target COLUMN")
        );
    }
    let encoding = request.reading.get("encoding").and_then(|name| name.as_str());
    let text =
        engine_data::survey::text(request.data, encoding).map_err(|error| match request.data.is_dir() {
            true => error.hint("name a table's file, a folder of class folders with images, or a text"),
            false => error,
        })?;
    let text = str::from_utf8(&text)?;
    let characters = text.chars().count();
    if characters < FEWEST_CHARACTERS {
        let error = Error::new(format!("{characters} characters are too few to learn a language from"));
        return Err(error.hint("if this is a table, add --target COLUMN"));
    }

    let mut data = Fields::of("data::text");
    data.text("path", request.written);
    encoding.iter().for_each(|name| _ = data.text("encoding", name));
    data.json("context", CONTEXT).json("splits", r#"{"train": 0.9, "validation": 0.05, "test": 0.05}"#);
    let summary = format!("Learns to continue a text of {characters} characters, one at a time.");
    let mut proposal = Proposal::new(summary, data);
    let (width, layers) = if characters < 200_000 { (64, 2) } else { (128, 4) };
    let updates = (characters / (CONTEXT * BATCH_SIZE)).next_multiple_of(100).clamp(300, 2_000);
    proposal.model.json(
        "model",
        format_args!(r#"{{"type": "llama", "width": {width}, "layers": {layers}, "heads": 4}}"#),
    );
    proposal
        .model
        .note("Products of 16-bit integers train it as well as `f32` does, and faster.")
        .text("precision", "int16");
    proposal.optimize(0.002, BATCH_SIZE).json("clip_grad_norm", 1);
    proposal.model.note("More updates, and a wider model, give better text.").json("train_steps", updates);
    proposal.model.json("validate_every", updates / 10);
    proposal.use_splits(Some("validation"), "test");

    let prompt: String = text.split_whitespace().next().unwrap_or(" ").chars().take(20).collect();
    let mut sample = Fields::of_model("generate");
    sample.text("prompt", &prompt).json("tokens", 300).json("temperature", 0.8);
    proposal.more.push(("sample", sample));
    Ok(proposal)
}
