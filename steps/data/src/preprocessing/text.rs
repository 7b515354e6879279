//! The tokenizer of a model's text, and how much of a text it reads.

use super::Pretrained;
use super::moments::quantile;
use super::pooled::Pooled;
use super::settings::PreprocessingSettings;
use crate::Tokenizer;
use crate::dataset::schema::Storage;
use engine_core::{Error, Result};
use rayon::prelude::*;

/// The range of the limit that follows the data.
pub(super) const LEAST_LENGTH: usize = 256;
const GREATEST_LENGTH: usize = 16_384;

/// The pretrained model's, else that of the documents, else the common words of all text columns.
pub(super) fn fit_tokenizer(
    columns: &[Pooled],
    pretrained: &Pretrained,
    settings: &PreprocessingSettings,
) -> Result<Option<Tokenizer>> {
    let is_text =
        |text: &&Pooled| matches!(text.column.storage, Storage::Text { .. } | Storage::Document { .. });
    let Some(&(split, first)) = columns.iter().find(is_text).and_then(|text| text.parts.first()) else {
        return Ok(None);
    };
    if pretrained.tokenizer.is_some() {
        return Ok(pretrained.tokenizer.clone());
    }
    let texts = texts(columns.iter().filter(is_text))?;
    Ok(Some(match first.storage {
        Storage::Document { .. } => split.dataset().tokenizer(first)?.covering(&texts),
        _ => Tokenizer::words(texts, settings.max_words.get()),
    }))
}

/// The most tokens of a text. It is the same for all columns, as a batch pads them to one length.
pub(super) fn fit_max_length(
    columns: &[Pooled],
    tokenizer: &Tokenizer,
    of_model: Option<usize>,
    settings: &PreprocessingSettings,
) -> Result<usize> {
    match (settings.max_length.given().map(|given| given.get()), of_model) {
        (Some(given), Some(most)) if given > most => {
            return Err(Error::new(format!(
                "`preprocessing.max_length` is {given}, and the model takes {most} tokens at once"
            )));
        }
        (Some(length), _) | (_, Some(length)) => return Ok(length),
        (None, None) => {}
    }
    let texts = texts(columns.iter().filter(|text| matches!(text.column.storage, Storage::Text { .. })))?;
    // A token takes at least a byte, so short texts need no counting.
    let length = |text: &&str| match text.len() < LEAST_LENGTH * 3 / 4 {
        true => Ok(0.0),
        false => tokenizer.encode(text).map(|ids| ids.len() as f64),
    };
    let lengths: Vec<Result<f64>> = texts.par_iter().with_min_len(64).map(length).collect();
    let mut lengths = lengths.into_iter().collect::<Result<Vec<_>>>()?;
    let [usual, longest] = [0.99, 1.0].map(|share| quantile(&mut lengths, share).unwrap_or(0.0) as usize);
    // A stray giant must not set the memory that training needs, and new texts may be a little longer.
    let covered = longest.min(4 * usual.max(LEAST_LENGTH));
    Ok((covered + covered / 4).next_power_of_two().clamp(LEAST_LENGTH, GREATEST_LENGTH))
}

fn texts<'a: 'b, 'b>(columns: impl Iterator<Item = &'b Pooled<'a>>) -> Result<Vec<&'a str>> {
    let mut texts = Vec::new();
    for &(split, part) in columns.flat_map(|column| &column.parts) {
        texts.extend(split.strings(&part.name)?.into_iter().flatten());
    }
    Ok(texts)
}
