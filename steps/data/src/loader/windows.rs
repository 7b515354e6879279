//! The loader of running text, whose examples are windows of `context` tokens.

use super::order::{Order, Turn};
use super::{BatchShape, DefaultDataloader, IGNORED, Loader, Purpose};
use crate::dataset::schema::{Lists, Storage};
use crate::{Preprocessing, Split};
use engine_core::{Error, Result};
use engine_random::Key;
use std::ops::Range;

pub(super) struct Windows {
    split: Split,
    tokens: Tokens,
    context: usize,
    /// For each document, the number of windows up to its end.
    ends: Vec<usize>,
    /// The windows that are used, if not all.
    sample: Option<Vec<usize>>,
    /// Moves all windows by a new offset each epoch, so that no token is always first.
    offsets: Option<Key>,
    order: Order,
}

enum Tokens {
    Stored(Lists),
    /// The model has another tokenizer than the dataset.
    Made(Vec<Vec<u32>>),
}

impl Tokens {
    fn of<'a>(&'a self, split: &'a Split, document: usize) -> &'a [u32] {
        match self {
            Self::Stored(ids) => split.dataset().list(ids, split.rows()[document] as usize),
            Self::Made(documents) => &documents[document],
        }
    }
}

impl Windows {
    pub fn new(
        config: &DefaultDataloader,
        split: &Split,
        preprocessing: &Preprocessing,
        (column, context): (&str, usize),
        purpose: Purpose,
    ) -> Result<Self> {
        let model_tokenizer =
            preprocessing.tokenizer().ok_or_else(|| Error::new("the model has no tokenizer"))?;
        let tokens = match &split.dataset().column(column)?.storage {
            Storage::Document { tokenizer, ids, .. } if tokenizer.splits_like(model_tokenizer) => {
                Tokens::Stored(ids.clone())
            }
            _ => {
                let mut documents = vec![Vec::new(); split.len()];
                for (text, tokens) in split.strings(column)?.into_iter().zip(&mut documents) {
                    model_tokenizer.encode_in_pieces(text.unwrap_or_default(), |ids| {
                        tokens.extend(ids);
                        Ok(())
                    })?;
                }
                Tokens::Made(documents)
            }
        };
        let offsets = config.shuffle_key(purpose).map(|key| key.named("offset"));
        let mut total = 0;
        let ends = (0..split.len()).map(|document| {
            let targets = tokens.of(split, document).len().saturating_sub(1);
            // Moving windows reach the end of the text without a short one.
            total += if offsets.is_some() {
                (targets / context).max(targets.min(1))
            } else {
                targets.div_ceil(context)
            };
            total
        });
        let ends: Vec<usize> = ends.collect();
        let sample =
            split.window_sample.map(|(count, seed)| Split::pick(&Vec::from_iter(0..total), count, seed));
        let windows = sample.as_ref().map_or(total, Vec::len);
        if windows == 0 {
            return Err(Error::new(format!("the split `{}` has fewer than two tokens", split.name())));
        }
        Ok(Self {
            split: split.clone(),
            tokens,
            context,
            ends,
            sample,
            offsets,
            order: config.order(windows, purpose)?,
        })
    }

    /// A window's tokens and the one after them.
    fn window(&self, turn: Turn) -> &[u32] {
        let window = self.sample.as_ref().map_or(turn.example, |sample| sample[turn.example]);
        let document = self.ends.partition_point(|&end| end <= window);
        let tokens = self.tokens.of(&self.split, document);
        let mut start =
            (window - document.checked_sub(1).map_or(0, |before| self.ends[before])) * self.context;
        if let Some(key) = self.offsets {
            start += key.below(turn.epoch, self.context as u64) as usize;
            start = start.min(tokens.len().saturating_sub(self.context + 1));
        }
        &tokens[start..tokens.len().min(start + self.context + 1)]
    }

    /// Fills each row with a part of its window, padded, and tells `filled` each row's length.
    fn fill(
        &self,
        batch: u64,
        rows: Range<usize>,
        out: &mut [u32],
        (skip, padding): (usize, u32),
        mut filled: impl FnMut(usize, usize),
    ) {
        assert_eq!(out.len(), rows.len() * self.context, "the slice does not fit {} rows", rows.len());
        for (row, (turn, out)) in
            self.order.turns(batch, rows).zip(out.chunks_exact_mut(self.context)).enumerate()
        {
            let window = self.window(turn);
            let (tokens, rest) = out.split_at_mut(window.len() - 1);
            tokens.copy_from_slice(&window[skip..][..tokens.len()]);
            rest.fill(padding);
            filled(row, tokens.len());
        }
    }
}

impl Loader for Windows {
    fn examples(&self) -> Option<usize> {
        Some(self.order.examples_per_epoch())
    }

    fn batches_per_epoch(&self) -> Option<u64> {
        Some(self.order.batches_per_epoch)
    }

    fn shape(&self, batch: u64) -> BatchShape {
        BatchShape { rows: self.order.rows(batch), length: self.context }
    }

    fn fill_tokens(
        &self,
        batch: u64,
        rows: Range<usize>,
        _input: usize,
        ids: &mut [u32],
        lengths: &mut [u32],
    ) {
        self.fill(batch, rows, ids, (0, 0), |row, length| lengths[row] = length as u32);
    }

    fn fill_classes(&self, batch: u64, rows: Range<usize>, out: &mut [u32]) {
        self.fill(batch, rows, out, (1, IGNORED), |_, _| {});
    }
}
