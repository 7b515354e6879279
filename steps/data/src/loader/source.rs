//! One input of a model, bound to the columns of a split.

use super::features::Features;
use super::images::Images;
use super::targets::token_column;
use crate::dataset::schema::{Span, Storage};
use crate::preprocessing::InputRule;
use crate::preprocessing::scaling::Scaling;
use crate::preprocessing::target::Target;
use crate::{Preprocessing, Split};
use engine_core::{Error, Result};

pub(super) enum Source {
    Features(Features),
    Array { values: Span, width: usize },
    ScaledArray { storage: Storage, scaling: Vec<Scaling> },
    Images(Images),
    Texts { tokens: Vec<Vec<u32>>, max_length: usize },
    Tokens { ids: Span, length: usize },
}

impl Source {
    pub fn new(
        split: &Split,
        preprocessing: &Preprocessing,
        rule: &InputRule,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        Ok(match rule {
            InputRule::Features { columns } => {
                preprocessing.check_units(split, columns.iter().map(|feature| &feature.column))?;
                Self::Features(Features::new(split, columns, notes)?)
            }
            InputRule::Array { column, width, scaling } => match &split.dataset().column(column)?.storage {
                storage if storage.array_width() != Some(*width) => {
                    return Err(Error::new(format!(
                        "the model needs `{column}` to be arrays of {width} values"
                    )));
                }
                Storage::Array { values, .. } if scaling.is_empty() => {
                    Self::Array { values: values.clone(), width: *width }
                }
                storage => {
                    let mut scaling = scaling.clone();
                    scaling.resize(*width, Scaling::NONE);
                    Self::ScaledArray { storage: storage.clone(), scaling }
                }
            },
            InputRule::Image(image) => Self::Images(Images::new(
                split,
                image,
                matches!(preprocessing.target, Target::Pixels { .. }),
            )?),
            InputRule::Text { column, max_length } => {
                let tokenizer =
                    preprocessing.tokenizer().ok_or_else(|| Error::new("the model has no tokenizer"))?;
                let tokens = tokenizer.encode_examples(&split.strings(column)?, *max_length)?;
                let full = tokens.iter().filter(|ids| ids.len() == *max_length).count();
                if full > 0 {
                    notes.push(format!(
                        "column `{column}`: {full} text(s) reach the limit of {max_length} tokens, and are cut; \
                         `preprocessing.max_length` in `train` sets it, up to the model's own"
                    ));
                }
                Self::Texts { tokens, max_length: *max_length }
            }
            InputRule::Tokens { column, vocabulary, length: limit } => {
                match token_column(split, column, *vocabulary)? {
                    (length, ids) if length <= *limit => Self::Tokens { ids, length },
                    (length, _) => {
                        return Err(Error::new(format!(
                            "`{column}` has {length} tokens in a row, and the model takes {limit}"
                        )));
                    }
                }
            }
            InputRule::Document { column, .. } => {
                return Err(Error::new(format!("the documents in `{column}` must be the only input")));
            }
        })
    }

    /// The length to which an example's tokens are padded at the least, or 0 if this input is not tokens.
    pub fn padded_length(&self, example: usize) -> usize {
        match self {
            Self::Texts { tokens, max_length } => bucket(tokens[example].len()).min(*max_length),
            Self::Tokens { length, .. } => *length,
            _ => 0,
        }
    }
}

/// Rounds a length up to a multiple of 8, or to one of four sizes in each doubling, so that a run
/// plans for few shapes and pads little.
fn bucket(length: usize) -> usize {
    length.next_multiple_of((length.next_power_of_two() / 8).max(8))
}
