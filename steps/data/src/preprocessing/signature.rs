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
    /// The column's name, or `features` for all of a table's numbers, dates and categories together.
    pub name: String,
    /// Its type and size.
    pub kind: InputKind,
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
    /// An `f32` for each name, on the scale that [`unscale`](crate::Preprocessing::unscale) undoes.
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

    /// The name of each output. Tokens have none.
    pub fn labels(&self) -> &[String] {
        match self {
            Self::Classes { labels } | Self::MultiLabel { labels } | Self::Pixels { labels, .. } => labels,
            Self::Values { names } => names,
            Self::NextToken { .. } => &[],
        }
    }
}
