//! Batches, as a pure function of the seed and their number.

mod default;
mod examples;
mod features;
mod images;
mod matrix;
mod order;
mod permutation;
mod source;
mod targets;
mod values;
mod windows;

pub use default::DefaultDataloader;
pub use matrix::Matrix;

use crate::{Preprocessing, Split};
use engine_core::{Family, Result};
use std::ops::Range;

/// A class or token that counts in no loss and no metric.
pub const IGNORED: u32 = u32::MAX;

/// What batches are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Shuffled and augmented as the dataloader says.
    Train {
        /// Decides the order and the augmentation.
        seed: u64,
    },
    /// Each example once, in order, as it is.
    Score,
    /// As for scoring, without targets.
    Predict,
}

/// A description of batches, which becomes a [`Loader`] once the data is known.
pub trait Dataloader: Send + Sync {
    /// The most examples in a batch, over all replicas.
    fn batch_size(&self) -> usize;

    /// Lets the training dataloader set what is part of the model, such as the resolution of its images.
    fn adapt(&self, _preprocessing: &mut Preprocessing) {}

    /// Checks that the split has what the preprocessing needs, and prepares its batches.
    fn build(
        &self,
        split: &Split,
        preprocessing: &Preprocessing,
        purpose: Purpose,
    ) -> Result<Box<dyn Loader>>;
}

impl Family for dyn Dataloader {
    const NAME: &str = "dataloader";
    const DEFAULT_TYPE: Option<&str> = Some("default");
}

/// The size of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchShape {
    /// The number of examples.
    pub rows: usize,
    /// The length to which all its token inputs are padded, or 0 if it has none.
    pub length: usize,
}

/// Fills any rows of any batch into the caller's memory, on any thread, without allocating.
///
/// Batches are numbered from 0 and run on across epochs. `input` indexes the
/// [signature's](crate::Signature) inputs, and each slice has exactly the size of the rows asked for.
/// A method that does not suit the input or target panics, so a loader implements only those it needs.
#[allow(unused_variables)]
pub trait Loader: Send + Sync {
    /// The examples in one epoch, or `None` if the stream is endless.
    fn examples(&self) -> Option<usize>;

    /// The batches in one epoch, or `None` if the stream is endless.
    fn batches_per_epoch(&self) -> Option<u64>;

    /// The size of a batch.
    fn shape(&self, batch: u64) -> BatchShape;

    /// What the user should know, such as how many categories the model has never seen.
    fn notes(&self) -> &[String] {
        &[]
    }

    /// Fills an input of features or images.
    fn fill_floats(&self, batch: u64, rows: Range<usize>, input: usize, out: &mut [f32]) {
        panic!("input {input} is not features or images");
    }

    /// The number of examples that batches draw from, if each has the same features and images every time.
    /// A GPU can then keep them.
    fn unchanging_examples(&self) -> Option<usize> {
        None
    }

    /// Fills each row's position among the [unchanging examples](Self::unchanging_examples).
    fn fill_positions(&self, batch: u64, rows: Range<usize>, out: &mut [u32]) {
        panic!("the examples change");
    }

    /// The most tokens to which its texts may be padded, if that may be beyond their batch's [shape](Self::shape).
    fn longest_padding(&self) -> Option<usize> {
        None
    }

    /// Fills an input of tokens, and each row's length without padding.
    fn fill_tokens(
        &self,
        batch: u64,
        rows: Range<usize>,
        input: usize,
        ids: &mut [u32],
        lengths: &mut [u32],
    ) {
        panic!("input {input} is not tokens");
    }

    /// Fills a target of classes, pixels or next tokens. Some may be [`IGNORED`].
    fn fill_classes(&self, batch: u64, rows: Range<usize>, out: &mut [u32]) {
        panic!("the target is not classes");
    }

    /// Fills a target of values or multiple labels.
    fn fill_values(&self, batch: u64, rows: Range<usize>, out: &mut [f32]) {
        panic!("the target is not values");
    }

    /// Fills a regression's targets in the data's own units, for metrics. If it returns false, they are taken from
    /// [`fill_values`](Self::fill_values) instead, with the precision of an `f32`.
    fn fill_exact_values(&self, batch: u64, rows: Range<usize>, out: &mut [f64]) -> bool {
        false
    }

    /// Whether examples have a second class. Other targets arrive already mixed.
    fn mixes(&self) -> bool {
        false
    }

    /// Fills each example's second class and the weight of its first; the second has the rest.
    fn fill_mix(&self, batch: u64, rows: Range<usize>, second: &mut [u32], weight: &mut [f32]) {
        self.fill_classes(batch, rows, second);
        weight.fill(1.0);
    }
}
