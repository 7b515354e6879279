//! A model's inputs and outputs.

use std::fmt;

use engine_ir::DType;
use serde::Serialize;

use crate::builder::Id;
use crate::messages::DataType;

/// An input or an output.
#[derive(Clone, Debug, Serialize)]
pub struct Port {
    /// Its name in the file.
    pub name: String,
    /// NumPy's name for the type of its elements.
    pub dtype: &'static str,
    /// The length of each axis.
    pub shape: Vec<Axis>,
    #[serde(skip)]
    pub(crate) data_type: DataType,
    #[serde(skip)]
    pub(crate) tensor: Id,
}

/// The length of an axis.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Axis {
    /// This number.
    Fixed(usize),
    /// `batch`, `length`, or a formula of the two.
    Free(String),
}

impl Port {
    /// The type that a port has for elements of `dtype`, with its name. PyTorch's integers are `int64`.
    pub(crate) fn type_for(dtype: DType) -> (DataType, &'static str) {
        match dtype {
            DType::F32 => (DataType::Float, "float32"),
            DType::I32 => (DataType::Int64, "int64"),
            DType::Bool => (DataType::Bool, "bool"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let axes = self.shape.iter().map(|axis| match axis {
            Axis::Fixed(len) => len.to_string(),
            Axis::Free(name) => name.clone(),
        });
        write!(f, "{}: {} [{}]", self.name, self.dtype, Vec::from_iter(axes).join(", "))
    }
}
