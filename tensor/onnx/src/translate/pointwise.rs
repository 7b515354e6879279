//! Functions of each element.

use engine_ir::{Activation, DType, Pointwise, Type};

use super::Operand;
use super::layers::{CHANNELS_FIRST, CHANNELS_LAST};
use crate::builder::{Attribute, Builder, Id};
use crate::messages::DataType;

/// The operator for an activation, with its attributes, if ONNX has one.
pub(super) fn activation(activation: Activation) -> Option<(&'static str, Vec<(&'static str, Attribute)>)> {
    Some(match activation {
        Activation::Relu => ("Relu", Vec::new()),
        Activation::LeakyRelu => ("LeakyRelu", vec![("alpha", Attribute::FloatBits(0.01f32.to_bits()))]),
        Activation::Gelu => ("Gelu", Vec::new()),
        Activation::GeluTanh => ("Gelu", vec![("approximate", Attribute::Text("tanh"))]),
        Activation::Sigmoid => ("Sigmoid", Vec::new()),
        Activation::Tanh => ("Tanh", Vec::new()),
        Activation::Hardsigmoid => {
            ("HardSigmoid", vec![("alpha", Attribute::FloatBits((1f32 / 6.0).to_bits()))])
        }
        Activation::Hardswish => ("HardSwish", Vec::new()),
        _ => return None,
    })
}

impl Builder {
    /// Between convolutions it works on channels-first images, so that a runtime can fuse it with them.
    pub(super) fn pointwise(
        &mut self,
        function: Pointwise,
        operands: &[Operand],
        output: &Type,
    ) -> Result<Id, &'static str> {
        let is_image = |it: &Operand| self.transposed(it.id).is_some_and(|(_, order)| order == CHANNELS_LAST);
        let stays_channels_first =
            operands.iter().any(is_image) && operands.iter().all(|it| is_image(it) || it.shape.len() <= 1);
        let ids = Vec::from_iter(operands.iter().map(|it| match *it.shape {
            [channels] if stays_channels_first => self.reshape(it.id, &[channels, 1, 1]),
            [_, _, _, _] if stays_channels_first => self.transpose(it.id, &CHANNELS_FIRST),
            _ => it.id,
        }));
        let dtype = operands.last().map_or(output.dtype, |last| last.dtype);
        let y = self.function(function, &ids, dtype)?;
        Ok(if stays_channels_first { self.transpose(y, &CHANNELS_LAST) } else { y })
    }

    fn function(&mut self, function: Pointwise, ids: &[Id], dtype: DType) -> Result<Id, &'static str> {
        use Pointwise::*;
        let x = ids[0];
        if let Activation(it) = function
            && let Some((operator, attributes)) = activation(it)
        {
            return Ok(self.node_with(operator, ids, &attributes));
        }
        let operator = match (function, dtype) {
            (Divide | Remainder, DType::I32) => return Ok(self.divide_integers(function, x, ids[1])),
            (Remainder, _) => return Ok(self.remainder(x, ids[1])),
            (Select, _) => return Ok(self.select(x, ids[1], ids[2], dtype)),
            (Cast(DType::I32), DType::F32) => return Ok(self.saturate(x)),
            (Cast(to), _) => return Ok(self.cast(x, to.into())),
            (RoundToHalf, _) => {
                let half = self.cast(x, DataType::Float16);
                return Ok(self.cast(half, DataType::Float));
            }
            (Less | LessOrEqual, DType::Bool) => {
                let numbers = [x, ids[1]].map(|id| self.cast(id, DataType::Int32));
                return self.function(function, &numbers, DType::I32);
            }
            // That of a float is left to its formula, which gives zero for NaN.
            (Sign, DType::I32) => "Sign",
            (Negate, _) => "Neg",
            (Abs, _) => "Abs",
            (Floor, _) => "Floor",
            (Sqrt, _) => "Sqrt",
            (Exp, _) => "Exp",
            (Log, _) => "Log",
            (Sin, _) => "Sin",
            (Cos, _) => "Cos",
            (Erf, _) => "Erf",
            (Not, _) => "Not",
            (Add, _) => "Add",
            (Subtract, _) => "Sub",
            (Multiply, _) => "Mul",
            (Divide, _) => "Div",
            (Power, _) => "Pow",
            (Maximum, _) => "Max",
            (Minimum, _) => "Min",
            (And, _) => "And",
            (Or, _) => "Or",
            (Equal, _) => "Equal",
            (Less, _) => "Less",
            (LessOrEqual, _) => "LessOrEqual",
            _ => {
                let formula = function.expression(dtype).filter(|_| dtype == DType::F32);
                return self.formula(&formula.ok_or("it has no translation")?, ids);
            }
        };
        Ok(self.node(operator, ids))
    }

    /// onnxruntime has no `Where` for truths.
    pub(super) fn select(&mut self, condition: Id, then: Id, otherwise: Id, dtype: DType) -> Id {
        if dtype != DType::Bool {
            return self.node("Where", &[condition, then, otherwise]);
        }
        let opposite = self.node("Not", &[condition]);
        let cases = [[condition, then], [opposite, otherwise]].map(|both| self.node("And", &both));
        self.node("Or", &cases)
    }

    /// `Div` rounds towards zero, and traps on a divisor of zero or on the least `int32` over -1.
    fn divide_integers(&mut self, function: Pointwise, a: Id, b: Id) -> Id {
        let [a, b] = [a, b].map(|id| self.cast(id, DataType::Int64));
        let [zero, one] = [0.0, 1.0].map(|it| self.scalar(DataType::Int64, it));
        let is_undefined = self.node("Equal", &[b, zero]);
        let b = self.node("Where", &[is_undefined, one, b]);
        let mut result = self.node("Mod", &[a, b]);
        if function == Pointwise::Divide {
            let multiple = self.node("Sub", &[a, result]);
            let quotient = self.node("Div", &[multiple, b]);
            result = self.node("Where", &[is_undefined, zero, quotient]);
        }
        self.cast(result, DataType::Int32)
    }

    /// For floats, `Mod` has only the dividend's sign.
    fn remainder(&mut self, a: Id, b: Id) -> Id {
        let (rest, zero) = (
            self.node_with("Mod", &[a, b], &[("fmod", Attribute::Int(1))]),
            self.scalar(DataType::Float, 0.0),
        );
        let signs = [rest, b].map(|id| self.node("Less", &[id, zero]));
        let conditions = [self.node("Xor", &signs), self.cast(rest, DataType::Bool)];
        let (is_opposite, moved) = (self.node("And", &conditions), self.node("Add", &[rest, b]));
        self.node("Where", &[is_opposite, moved, rest])
    }

    /// A cast to integers, which ONNX leaves undefined for NaN and beyond their range.
    fn saturate(&mut self, x: Id) -> Id {
        let [zero, least, most] = [0, i32::MIN, i32::MAX].map(|it| self.scalar(DataType::Double, it.into()));
        let (is_nan, wide) = (self.node("IsNaN", &[x]), self.cast(x, DataType::Double));
        let number = self.node("Where", &[is_nan, zero, wide]);
        let within = self.node("Clip", &[number, least, most]);
        self.cast(within, DataType::Int32)
    }
}
