//! Random changes to training images.
//!
//! An augmentation touches no pixel. It edits the [`View`] of one example, and the loader then draws
//! the image and its mask through that view, once, straight into the batch.

mod colour;
mod geometry;
mod mix;
mod view;

pub use colour::Colour;
pub use view::{Axis, Mix, Patch, View};

use crate::{Preprocessing, Signature};
use engine_core::{Error, Family, Registry, Result};
use engine_random::Key;

/// A random change to an example.
pub trait Augmentation: Send + Sync {
    /// Edits an example's view. `key` is particular to the seed, this augmentation, the epoch and the example.
    fn apply(&self, key: Key, view: &mut View);

    /// The height and width at which the model sees images that are otherwise of this `size`.
    fn resolution(&self, size: [usize; 2]) -> [usize; 2] {
        size
    }

    /// Whether it may set [`View::mix`].
    fn mixes(&self) -> bool {
        false
    }

    /// Refuses data that it cannot change correctly.
    fn check(&self, _signature: &Signature, _preprocessing: &Preprocessing) -> Result<()> {
        Ok(())
    }
}

impl Family for dyn Augmentation {
    const NAME: &str = "augmentation";
}

pub(crate) fn register(registry: &mut Registry) {
    registry
        .part::<dyn Augmentation, geometry::Flip>(|part| part)
        .part::<dyn Augmentation, geometry::PaddedCrop>(|part| part)
        .part::<dyn Augmentation, geometry::RandomResizedCrop>(|part| part)
        .part::<dyn Augmentation, geometry::Resolution>(|part| part)
        .part::<dyn Augmentation, colour::ColorJitter>(|part| part)
        .part::<dyn Augmentation, mix::Mixup>(|part| part)
        .part::<dyn Augmentation, mix::Cutmix>(|part| part);
}

fn check_fraction(value: f64, field: &str) -> Result<()> {
    if (0.0..=1.0).contains(&value) { Ok(()) } else { Err(Error::new("must be from 0 to 1").at(field)) }
}

/// Uniform between two bounds.
fn between(key: Key, counter: u64, [low, high]: [f64; 2]) -> f64 {
    low + (high - low) * f64::from(key.uniform(counter))
}
