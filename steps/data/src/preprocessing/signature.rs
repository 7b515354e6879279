//! What a model must know of its data to size itself.

use super::features::Feature;
use super::image::ImageInput;
use super::target::Target;
use super::{InputRule, Preprocessing};
use crate::{BatchShape, Tokenizer};
use serde::{Deserialize, Serialize};

/// What goes into a model and what it must predict. Models size themselves from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// The inputs, in the order in which a [`Loader`](crate::Loader) numbers them.
    pub inputs: Vec<Input>,
    /// The target.
    pub target: TargetKind,
}

/// One input of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The column's name, or [one name](Self::name_of_features) for all of a table's numbers, dates and categories.
    pub name: String,
    /// Its type and size.
    pub kind: InputKind,
}

impl Input {
    /// `features`, or `other_features` if one of the `columns` of text or images has that name.
    pub fn name_of_features<'a>(columns: impl IntoIterator<Item = &'a str>) -> &'static str {
        if columns.into_iter().any(|column| column == "features") { "other_features" } else { "features" }
    }
}

/// The type and size of one example of an input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum InputKind {
    /// `width` values of `f32`.
    Features { width: usize },
    /// `f32` values with the channels last.
    Image { height: usize, width: usize, channels: usize },
    /// `u32` IDs below `vocabulary`, padded with 0 to the batch's length, and the unpadded length.
    Tokens { vocabulary: usize, max_length: usize },
}

/// The type and size of one example of a target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum TargetKind {
    /// One `u32` index into `labels`.
    Classes { labels: Vec<String> },
    /// An `f32` for each label: 1 where it applies, else 0.
    MultiLabel { labels: Vec<String> },
    /// An `f32` for each name, on the scale that [`unscaled`](crate::Preprocessing::unscaled) undoes.
    Values { names: Vec<String> },
    /// A `u32` index into `labels` for each pixel.
    Pixels { labels: Vec<String>, height: usize, width: usize },
    /// A `u32` token for each position of the input.
    NextToken { vocabulary: usize },
}

impl TargetKind {
    /// How many numbers a model gives for each example, pixel or position.
    pub fn outputs(&self) -> usize {
        match self {
            Self::NextToken { vocabulary } => *vocabulary,
            _ => self.labels().len(),
        }
    }

    /// Whether each target is the index of a class, and not a row of numbers.
    pub fn has_classes(&self) -> bool {
        !matches!(self, Self::MultiLabel { .. } | Self::Values { .. })
    }

    /// The length of each axis of a batch's targets.
    pub fn shape(&self, BatchShape { rows, length }: BatchShape) -> impl Iterator<Item = usize> + use<> {
        let (second, third) = match self {
            Self::Classes { .. } => (None, None),
            Self::Pixels { height, width, .. } => (Some(*height), Some(*width)),
            Self::NextToken { .. } => (Some(length), None),
            Self::MultiLabel { labels: names } | Self::Values { names } => (Some(names.len()), None),
        };
        [Some(rows), second, third].into_iter().flatten()
    }

    /// The name of each output. Tokens have none.
    pub fn labels(&self) -> &[String] {
        match self {
            Self::Classes { labels } | Self::MultiLabel { labels } | Self::Pixels { labels, .. } => labels,
            Self::Values { names } => names,
            Self::NextToken { .. } => &[],
        }
    }
}

impl Preprocessing {
    /// The types and sizes of the model's inputs and target.
    pub fn signature(&self) -> Signature {
        let vocabulary = self.tokenizer.as_ref().map_or(0, Tokenizer::vocabulary);
        let features = Input::name_of_features(self.inputs.iter().filter_map(InputRule::column));
        let inputs = self.inputs.iter().map(|rule| {
            let (name, kind) = match rule {
                InputRule::Features { columns } => {
                    (features, InputKind::Features { width: columns.iter().map(Feature::width).sum() })
                }
                InputRule::Array { column, width, .. } => {
                    (column.as_str(), InputKind::Features { width: *width })
                }
                InputRule::Image(image) => {
                    let [height, width, channels] = image.shape();
                    (image.column.as_str(), InputKind::Image { height, width, channels })
                }
                InputRule::Text { column, max_length }
                | InputRule::Document { column, context: max_length } => {
                    (column.as_str(), InputKind::Tokens { vocabulary, max_length: *max_length })
                }
                InputRule::Tokens { column, vocabulary, length } => {
                    (column.as_str(), InputKind::Tokens { vocabulary: *vocabulary, max_length: *length })
                }
            };
            Input { name: name.into(), kind }
        });
        let target = match self.target.clone() {
            Target::Classes { labels, .. } => TargetKind::Classes { labels },
            Target::MultiLabel { labels, .. } => TargetKind::MultiLabel { labels },
            Target::Numbers { columns, .. } => TargetKind::Values { names: columns },
            Target::Array { column, width: 1, .. } => TargetKind::Values { names: vec![column] },
            Target::Array { column, width, .. } => {
                TargetKind::Values { names: (0..width).map(|index| format!("{column}_{index}")).collect() }
            }
            Target::Pixels { labels, .. } => {
                let [height, width, _] = self.images().next().map_or([0; 3], ImageInput::shape);
                TargetKind::Pixels { labels, height, width }
            }
            Target::Tokens { vocabulary, .. } => TargetKind::NextToken { vocabulary },
            Target::NextToken => TargetKind::NextToken { vocabulary },
        };
        Signature { inputs: inputs.collect(), target }
    }
}
