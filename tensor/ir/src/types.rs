//! The types of values.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Layout;

/// No value, and no model, has more numbers than this: 256 GiB of them.
pub const MOST_NUMBERS: usize = 1 << 36;

/// The number of elements of a shape. It saturates, so that absurd sizes reach the check against the limit.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &axis| count.saturating_mul(axis))
}

/// The type of an element. Each takes the four bytes of an `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DType {
    /// Single precision.
    #[default]
    F32,
    /// An integer. Its arithmetic wraps around.
    I32,
    /// Stored as the `f32` 0 or 1.
    Bool,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::I32 => "i32",
            Self::Bool => "bool",
        })
    }
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Type {
    /// That of its elements.
    #[serde(default)]
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Dense, until the layout pass decides otherwise.
    #[serde(skip)]
    pub layout: Layout,
}

impl Type {
    /// A dense tensor.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.to_vec(), layout: Layout::Dense }
    }

    /// A dense tensor of `f32`.
    pub fn floats(shape: &[usize]) -> Self {
        Self::new(DType::F32, shape)
    }

    /// The shape in memory, with any padding.
    pub fn stored_shape(&self) -> Vec<usize> {
        self.layout.stored_shape(&self.shape)
    }

    /// The numbers that it takes in memory.
    pub fn stored_len(&self) -> usize {
        if self.layout == Layout::Dense { count(&self.shape) } else { count(&self.stored_shape()) }
    }

    /// The length of the last axis.
    pub fn width(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The number of elements before, in and after these axes.
    pub fn around(&self, axes: std::ops::Range<usize>) -> [usize; 3] {
        [&self.shape[..axes.start], &self.shape[axes.clone()], &self.shape[axes.end..]].map(count)
    }

    /// The number of elements before, in and after one axis.
    pub fn along(&self, axis: usize) -> [usize; 3] {
        self.around(axis..axis + 1)
    }

    /// The same with another length of one axis.
    pub(crate) fn resized(&self, axis: usize, len: usize) -> Self {
        let mut resized = self.clone();
        resized.shape[axis] = len;
        resized
    }

    pub(crate) fn require(&self, dtype: DType) -> Result<&Self, String> {
        let Self { dtype: found, shape, .. } = self;
        require!(*found == dtype, "expected {dtype}, found {found} of shape {shape:?}");
        Ok(self)
    }

    pub(crate) fn require_axis(&self, axis: usize) -> Result<usize, String> {
        self.shape.get(axis).copied().ok_or_else(|| format!("{:?} has no axis {axis}", self.shape))
    }

    /// The lengths of exactly `N` axes of `f32`; `expected` names them for the error.
    pub(crate) fn axes<const N: usize>(&self, expected: &str) -> Result<[usize; N], String> {
        let error = |_| format!("expected an input of shape {expected}, found {:?}", self.shape);
        self.require(DType::F32)?.shape[..].try_into().map_err(error)
    }
}

/// An element of any type. In a file, one that is not finite is `"inf"`, `"-inf"` or `"NaN"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Written", try_from = "Written")]
pub struct Scalar(pub f64);

impl Scalar {
    /// As it lies in memory.
    pub fn stored(self, dtype: DType) -> f32 {
        match dtype {
            DType::F32 => self.0 as f32,
            DType::I32 => f32::from_bits((self.0 as i32).cast_unsigned()),
            DType::Bool => f32::from(self.0 != 0.0),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Number(f64),
    Word(String),
}

impl From<Scalar> for Written {
    fn from(Scalar(value): Scalar) -> Self {
        if value.is_finite() { Self::Number(value) } else { Self::Word(value.to_string()) }
    }
}

impl TryFrom<Written> for Scalar {
    type Error = std::num::ParseFloatError;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Number(value) => Ok(Self(value)),
            Written::Word(word) => word.parse().map(Self),
        }
    }
}
