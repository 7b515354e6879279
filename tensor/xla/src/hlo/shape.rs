//! The types of tensors.

use std::fmt::{self, Display};

use engine_ir::{DType, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    I32,
    U32,
    U64,
    F16,
    Bf16,
    F32,
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "i1",
            Self::I32 => "i32",
            Self::U32 => "ui32",
            Self::U64 => "ui64",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        })
    }
}

impl From<DType> for Element {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::I32 => Self::I32,
            DType::Bool => Self::Bool,
        }
    }
}

impl Element {
    pub fn of(self, axes: &[usize]) -> Shape {
        Shape { element: self, axes: axes.to_vec() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub element: Element,
    pub axes: Vec<usize>,
}

impl Shape {
    pub fn len(&self) -> usize {
        engine_ir::count(&self.axes)
    }
}

impl From<&Type> for Shape {
    fn from(Type { dtype, shape, .. }: &Type) -> Self {
        Element::from(*dtype).of(shape)
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("tensor<")?;
        self.axes.iter().try_for_each(|axis| write!(f, "{axis}x"))?;
        write!(f, "{}>", self.element)
    }
}
