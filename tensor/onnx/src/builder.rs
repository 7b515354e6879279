//! An ONNX graph while it is built: a list of tensors without names, each made from earlier ones.

use std::sync::Arc;

use engine_ir::DType;

use crate::messages::DataType;

/// A tensor's position in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub usize);

/// Where a tensor comes from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tensor {
    /// The model's input at this position.
    Input(usize),
    Weight {
        name: String,
        shape: Vec<usize>,
    },
    Constant(Constant),
    /// The operator's last output.
    Node {
        operator: &'static str,
        inputs: Vec<Id>,
        attributes: Vec<(&'static str, Attribute)>,
        outputs: usize,
    },
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constant {
    pub dtype: DataType,
    pub shape: Vec<usize>,
    /// Each element as the bits of an `f64`, so that a NaN equals itself.
    pub bits: Vec<u64>,
}

/// It is part of a graph's structure. A number that may depend on the sizes has to be a [`Constant`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    Int(usize),
    Ints(Vec<usize>),
    FloatBits(u32),
    Text(&'static str),
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::Float,
            DType::I32 => Self::Int32,
            DType::Bool => Self::Bool,
        }
    }
}

#[derive(Default)]
pub struct Builder {
    pub tensors: Vec<Tensor>,
    /// The layer of each tensor.
    pub layers: Vec<Arc<str>>,
    /// That of the tensors to come.
    pub layer: Arc<str>,
}

impl Builder {
    pub fn push(&mut self, tensor: Tensor) -> Id {
        self.tensors.push(tensor);
        self.layers.push(self.layer.clone());
        Id(self.tensors.len() - 1)
    }

    pub fn node(&mut self, operator: &'static str, inputs: &[Id]) -> Id {
        self.node_with(operator, inputs, &[])
    }

    pub fn node_with(
        &mut self,
        operator: &'static str,
        inputs: &[Id],
        attributes: &[(&'static str, Attribute)],
    ) -> Id {
        self.push(Tensor::Node {
            operator,
            inputs: inputs.to_vec(),
            attributes: attributes.to_vec(),
            outputs: 1,
        })
    }

    pub fn along(&mut self, operator: &'static str, inputs: &[Id], axis: usize) -> Id {
        self.node_with(operator, inputs, &[("axis", Attribute::Int(axis))])
    }

    pub fn constant(
        &mut self,
        dtype: DataType,
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Id {
        let bits = values.into_iter().map(f64::to_bits).collect();
        self.push(Tensor::Constant(Constant { dtype, shape: shape.to_vec(), bits }))
    }

    pub fn scalar(&mut self, dtype: DataType, value: f64) -> Id {
        self.constant(dtype, &[], [value])
    }

    /// A vector of `int64`, as operators take shapes, axes and bounds.
    pub fn sizes(&mut self, sizes: &[usize]) -> Id {
        self.constant(DataType::Int64, &[sizes.len()], sizes.iter().map(|&size| size as f64))
    }

    /// A vector of one `int64`.
    pub fn integer(&mut self, value: i64) -> Id {
        self.constant(DataType::Int64, &[1], [value as f64])
    }

    pub fn cast(&mut self, x: Id, to: DataType) -> Id {
        self.node_with("Cast", &[x], &[("to", Attribute::Int(to as usize))])
    }

    pub fn reshape(&mut self, x: Id, shape: &[usize]) -> Id {
        let shape = self.sizes(shape);
        self.node("Reshape", &[x, shape])
    }

    pub fn expand(&mut self, x: Id, shape: &[usize]) -> Id {
        let shape = self.sizes(shape);
        self.node("Expand", &[x, shape])
    }

    /// Two transposes in a row become one or none, so images stay channels-first from one convolution to the next.
    pub fn transpose(&mut self, x: Id, order: &[usize]) -> Id {
        let (x, order) = match self.transposed(x) {
            Some((source, earlier)) => (source, order.iter().map(|&axis| earlier[axis]).collect()),
            None => (x, order.to_vec()),
        };
        if order.is_sorted() {
            x
        } else {
            self.node_with("Transpose", &[x], &[("perm", Attribute::Ints(order))])
        }
    }

    /// If `x` is a transpose: of what, and in which order.
    pub fn transposed(&self, x: Id) -> Option<(Id, &[usize])> {
        let Tensor::Node { operator: "Transpose", inputs, attributes, .. } = &self.tensors[x.0] else {
            return None;
        };
        let [(_, Attribute::Ints(order))] = &attributes[..] else { return None };
        Some((inputs[0], order))
    }
}
