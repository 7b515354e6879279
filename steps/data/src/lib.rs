//! Datasets, and the way from them to a model's input.
//!
//! A dataset step stores raw, typed values as a [`Dataset`]. Training fits a [`Preprocessing`] on one
//! [`Split`] and keeps it with the model. A [`Dataloader`] joins any split and that preprocessing into
//! a [`Loader`], whose batch *n* depends on nothing but the seed and *n*.
//!
//! ```
//! use engine_data::{Dataloader, DatasetWriter, DefaultDataloader, Preprocessing, Pretrained, Purpose, Task};
//! use ndarray::array;
//!
//! let mut writer = DatasetWriter::in_memory();
//! writer.numbers("height", array![1.0, 3.0].view())?;
//! writer.categories("kind", [Some("short"), Some("tall")])?;
//! writer.target(Task::Classification, &["kind"])?;
//! let train = writer.finish()?.split("train")?;
//!
//! let preprocessing = Preprocessing::fit(&train, &Pretrained::default())?;
//! let loader = DefaultDataloader::with_batch_size(2).build(&train, &preprocessing, Purpose::Score)?;
//! let (mut heights, mut kinds) = ([0.0; 2], [0; 2]);
//! loader.fill_floats(0, 0..2, 0, &mut heights);
//! loader.fill_classes(0, 0..2, &mut kinds);
//! assert_eq!((heights, kinds), ([-1.0, 1.0], [0, 1]));
//! # Ok::<(), engine_core::Error>(())
//! ```

pub mod augment;
mod dataset;
mod image_size;
mod loader;
mod preprocessing;
mod steps;
mod tokenizer;
mod wording;

pub use dataset::Reading;
pub use dataset::{
    Dataset, DatasetFacts, DatasetKind, DatasetWriter, HeldOut, Seen, SeenRows, Split, Task, Values,
};
pub use loader::{BatchShape, Dataloader, DefaultDataloader, IGNORED, Loader, Matrix, Purpose};
pub use preprocessing::{
    ImageStatistics, Input, InputKind, Preprocessing, PreprocessingSettings, Pretrained, ScalingMethod,
    Signature, TargetKind, TargetTransform, is_counter, is_named_as_identifier,
};
pub use steps::survey;
pub use tokenizer::{HuggingFaceTokenizer, Tokenizer};

/// Adds the dataset steps, the dataloader and the augmentations.
pub fn register(registry: &mut engine_core::Registry) {
    steps::register(registry);
    registry.part::<dyn Dataloader, DefaultDataloader>(|part| part);
    augment::register(registry);
}
