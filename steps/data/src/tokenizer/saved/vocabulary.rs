//! The files that held a vocabulary before there was a `tokenizer.json`.

use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use serde_json::{Map, Value, json};

use super::class::Class;
use super::{Tokenizer, read_object};

const WORD_PIECES: &str = "vocab.txt";
const BPE_TOKENS: &str = "vocab.json";
const BPE_MERGES: &str = "merges.txt";
pub const FILES: [&str; 3] = [WORD_PIECES, BPE_TOKENS, BPE_MERGES];

/// A `tokenizer.json` that has nothing but its vocabulary.
pub fn read(folder: &Path, class: Class) -> Result<Value> {
    let model = match class {
        Class::Bert => word_pieces(folder)?.ok_or_else(|| missing(&format!(" and no {WORD_PIECES}")))?,
        Class::Gpt2 | Class::Roberta => {
            bpe(folder)?.ok_or_else(|| missing(&format!(", nor both {BPE_TOKENS} and {BPE_MERGES}")))?
        }
        Class::Generic | Class::Llama | Class::XlmRoberta => return Err(missing("")),
    };
    Ok(json!({"version": "1.0", "added_tokens": [], "model": model}))
}

fn word_pieces(folder: &Path) -> Result<Option<Value>> {
    let Some(text) = read_exactly(folder, WORD_PIECES)? else { return Ok(None) };
    let ids: Map<_, _> =
        text.lines().zip(0..).map(|(line, id)| (line.trim_end().into(), json!(id))).collect();
    Ok(Some(json!({"type": "WordPiece", "vocab": ids})))
}

fn bpe(folder: &Path) -> Result<Option<Value>> {
    let (Some(ids), Some(text)) = (read_object(folder, BPE_TOKENS)?, read_exactly(folder, BPE_MERGES)?)
    else {
        return Ok(None);
    };
    let lines = text.lines().map(str::trim_ascii).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with("#version"));
    let merge = |(line, number): (&str, usize)| match line.split_once(' ') {
        Some((left, right)) if ids.contains_key(left) && ids.contains_key(right) => Ok(json!([left, right])),
        _ => Err(Error::new(format!("line {number} is not two tokens of {BPE_TOKENS}")).context(BPE_MERGES)),
    };
    let merges = lines.map(merge).collect::<Result<Vec<_>>>()?;
    Ok(Some(json!({"type": "BPE", "vocab": ids, "merges": merges})))
}

/// A token's ID is its line, so a carriage return inside one must not end it, unless no line ends otherwise.
fn read_exactly(folder: &Path, name: &str) -> Result<Option<String>> {
    let path = folder.join(name);
    let text = (path.is_file() || path.is_symlink())
        .then(|| std::fs::read_to_string(path))
        .transpose()
        .context(name)?;
    let Some(text) = text.as_deref().map(|text| text.trim_start_matches('\u{feff}')) else { return Ok(None) };
    if text.is_empty() {
        return Err(Error::new(format!("{name} is empty")));
    }
    Ok(Some(if text.contains('\n') { text.into() } else { text.replace('\r', "\n") }))
}

fn missing(others: &str) -> Error {
    Error::new(format!("it has no {}{others}", Tokenizer::FILE)).hint(
        "save its tokenizer beside it with `save_pretrained`, which also converts SentencePiece's tokenizer.model",
    )
}
