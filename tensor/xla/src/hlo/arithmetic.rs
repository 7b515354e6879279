//! Constants, and functions of each element. Operands broadcast as in NumPy.

use std::fmt::Write;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

use super::{Element, Module, Shape, Tensor};

impl Module {
    /// A tensor whose elements have these bytes, least significant first.
    pub fn constant(&self, shape: Shape, bytes: &[u8]) -> Tensor<'_> {
        let mut digits = String::with_capacity(2 * bytes.len());
        bytes.iter().for_each(|byte| _ = write!(digits, "{byte:02X}"));
        self.op("constant", &[], &format!("value = dense<\"0x{digits}\"> : {shape}"), shape)
    }

    /// The scalar of this type that is nearest to `value`.
    pub fn scalar(&self, element: Element, value: f64) -> Tensor<'_> {
        match element {
            Element::F32 | Element::F16 | Element::Bf16 => {
                self.constant(Element::F32.of(&[]), &(value as f32).to_le_bytes()).convert(element)
            }
            Element::U32 => self.constant(element.of(&[]), &(value as u32).to_le_bytes()),
            _ => self.constant(Element::I32.of(&[]), &(value as i32).to_le_bytes()).convert(element),
        }
    }

    pub fn zeros(&self, shape: &Shape) -> Tensor<'_> {
        self.scalar(shape.element, 0.0).broadcast(&shape.axes)
    }

    /// Each element's position along `axis`.
    pub fn iota(&self, shape: Shape, axis: usize) -> Tensor<'_> {
        self.op("iota", &[], &format!("iota_dimension = {axis} : i64"), shape)
    }
}

/// The operands with the axes that they have together.
fn joint<const N: usize>(operands: [Tensor; N]) -> [Tensor; N] {
    let shapes = operands.map(Tensor::axes);
    let mut axes = vec![1; shapes.iter().map(Vec::len).max().unwrap_or(0)];
    for shape in &shapes {
        axes.iter_mut().rev().zip(shape.iter().rev()).for_each(|(axis, &own)| *axis = own.max(*axis));
    }
    operands.map(|operand| operand.broadcast(&axes))
}

impl<'m> Tensor<'m> {
    /// A scalar of its type.
    pub fn like(self, value: f64) -> Self {
        self.module.scalar(self.element(), value)
    }

    pub fn unary(self, name: &str) -> Self {
        self.module.op(name, &[self], "", self.shape())
    }

    pub fn binary(self, name: &str, other: Self) -> Self {
        let operands = joint([self, other]);
        self.module.op(name, &operands, "", operands[0].shape())
    }

    fn compare(self, direction: &str, other: Self) -> Self {
        let (operands, direction) = (
            joint([self, other]),
            format!("comparison_direction = #stablehlo<comparison_direction {direction}>"),
        );
        self.module.op("compare", &operands, &direction, Element::Bool.of(&operands[0].axes()))
    }

    pub fn equals(self, other: Self) -> Self {
        self.compare("EQ", other)
    }

    /// It is true where either is NaN.
    pub fn differs(self, other: Self) -> Self {
        self.compare("NE", other)
    }

    pub fn below(self, other: Self) -> Self {
        self.compare("LT", other)
    }

    pub fn at_most(self, other: Self) -> Self {
        self.compare("LE", other)
    }

    pub fn is_finite(self) -> Self {
        self.module.op("is_finite", &[self], "", Element::Bool.of(&self.axes()))
    }

    /// `then` where this is true.
    pub fn select(self, then: Self, otherwise: Self) -> Self {
        let operands = joint([self, then, otherwise]);
        self.module.op("select", &operands, "", operands[1].shape())
    }

    /// Zero where `condition` is false.
    pub fn masked(self, condition: Self) -> Self {
        condition.select(self, self.like(0.0))
    }

    pub fn convert(self, element: Element) -> Self {
        if self.element() == element {
            self
        } else {
            self.module.op("convert", &[self], "", element.of(&self.axes()))
        }
    }

    /// The same bits as another type of that size.
    pub fn bitcast(self, element: Element) -> Self {
        match self.element() == element {
            true => self,
            false => self.module.op("bitcast_convert", &[self], "", element.of(&self.axes())),
        }
    }

    /// The same, which the compiler has to compute as it stands, and apart from what reads it.
    pub fn materialised(self) -> Self {
        self.unary("optimization_barrier")
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $name:literal,)*) => {$(
        impl $operator for Tensor<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.binary($name, other)
            }
        }
    )*};
}

operators! {
    Add add "add",
    Sub sub "subtract",
    Mul mul "multiply",
    Div div "divide",
    Rem rem "remainder",
    BitAnd bitand "and",
    BitOr bitor "or",
    BitXor bitxor "xor",
}

impl Neg for Tensor<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary("negate")
    }
}

impl Not for Tensor<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary("not")
    }
}
