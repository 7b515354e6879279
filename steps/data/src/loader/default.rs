use super::examples::Examples;
use super::order::Order;
use super::windows::Windows;
use super::{Dataloader, Loader, Purpose};
use crate::augment::Augmentation;
use crate::preprocessing::InputRule;
use crate::{Preprocessing, Split};
use engine_core::{Config, Error, OneOrMany, Part, Result};
use engine_random::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Cuts a split into batches. Scoring and prediction use only its `batch_size`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultDataloader {
    /// The examples in a batch, over all replicas.
    pub batch_size: usize,
    /// Whether each epoch has a new random order.
    pub shuffle: bool,
    /// Whether to leave out the last batch of an epoch if it is short.
    pub drop_last: bool,
    /// Whether a batch takes texts of like length, so that little of it is padding.
    pub group_by_length: bool,
    /// Random changes to images, applied in order.
    pub augment: OneOrMany<Part<dyn Augmentation>>,
}

impl Default for DefaultDataloader {
    fn default() -> Self {
        Self::with_batch_size(32)
    }
}

impl DefaultDataloader {
    /// The defaults, with another batch size.
    pub fn with_batch_size(batch_size: usize) -> Self {
        Self {
            batch_size,
            shuffle: true,
            drop_last: false,
            group_by_length: false,
            augment: OneOrMany::default(),
        }
    }

    /// The order of this many examples.
    pub(super) fn order(&self, examples: usize, purpose: Purpose) -> Result<Order> {
        let drop_last = self.drop_last && matches!(purpose, Purpose::Train { .. });
        if drop_last && examples < self.batch_size {
            let size = self.batch_size;
            return Err(Error::new(format!(
                "`drop_last` leaves nothing of {examples} examples in batches of {size}"
            )));
        }
        Ok(Order::new(examples, self.batch_size, drop_last, self.shuffle_key(purpose)))
    }

    pub(super) fn shuffle_key(&self, purpose: Purpose) -> Option<Key> {
        match purpose {
            Purpose::Train { seed } if self.shuffle => Some(Key::new(seed).named("shuffle")),
            _ => None,
        }
    }
}

impl Config for DefaultDataloader {
    const NAME: &str = "default";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        if self.group_by_length && (self.drop_last || !self.shuffle) {
            return Err(Error::new("needs `shuffle`, and cannot go with `drop_last`").at("group_by_length"));
        }
        if self.batch_size == 0 { Err(Error::new("must be at least 1").at("batch_size")) } else { Ok(()) }
    }
}

impl Dataloader for DefaultDataloader {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn adapt(&self, preprocessing: &mut Preprocessing) {
        preprocessing.set_resolution(|size| {
            self.augment.iter().fold(size, |size, augmentation| augmentation.resolution(size))
        });
    }

    fn build(
        &self,
        split: &Split,
        preprocessing: &Preprocessing,
        purpose: Purpose,
    ) -> Result<Box<dyn Loader>> {
        self.validate()?;
        if split.is_empty() {
            return Err(Error::new(format!("the split `{}` is empty", split.name())));
        }
        if purpose != Purpose::Predict && !split.has_targets() {
            return Err(Error::new(format!("the split `{}` has no labels", split.name()))
                .hint("name another split; a `predict` step gives the model's answers for this one"));
        }
        if matches!(purpose, Purpose::Train { .. }) {
            let signature = preprocessing.signature();
            for augmentation in self.augment.iter() {
                if preprocessing.images().next().is_none() {
                    return Err(Error::new(format!(
                        "`{}` changes images, and the dataset has none",
                        augmentation.type_name()
                    )));
                }
                augmentation.check(&signature, preprocessing)?;
            }
        }
        Ok(match &preprocessing.inputs[..] {
            [InputRule::Document { column, context }] => {
                Box::new(Windows::new(self, split, preprocessing, (column, *context), purpose)?)
            }
            _ => Box::new(Examples::new(self, split, preprocessing, purpose)?),
        })
    }
}
