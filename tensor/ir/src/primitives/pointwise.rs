//! Functions of each element. Their operands broadcast as in NumPy.

use std::f32::consts::FRAC_2_SQRT_PI;

use serde::{Deserialize, Serialize};

use crate::composites::pointwise_losses::PointwiseLoss;
use crate::op::Inferred;
use crate::view::joint_shape;
use crate::{Activation, Backward, DType, Definition, Gradients, Graph, Layout, Result, Rows, Type, Value};

/// A function of each element. They mean what they do in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "most are what their names say")]
pub enum Pointwise {
    Negate,
    Abs,
    Sign,
    Floor,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Erf,
    Not,
    Add,
    Subtract,
    Multiply,
    /// Integers round down, and give 0 where they would divide by it.
    Divide,
    /// It has the divisor's sign.
    Remainder,
    Power,
    Maximum,
    Minimum,
    And,
    Or,
    Equal,
    Less,
    LessOrEqual,
    /// `[condition, then, otherwise]`.
    Select,
    /// To integers it rounds towards zero and saturates.
    Cast(DType),
    /// To the nearest `f16`.
    RoundToHalf,
    /// `x * factor`.
    Scale(f32),
    /// `1 / sqrt(x + epsilon)`.
    InverseSqrt(f32),
    Activation(Activation),
    /// `[guess, target]`.
    Loss(PointwiseLoss),
    /// `[upstream, the input or the output]`.
    #[serde(skip)]
    ActivationGradient(Activation),
    /// `[guess, target, upstream]`.
    #[serde(skip)]
    LossGradient(PointwiseLoss),
}

const FLOATS: &[DType] = &[DType::F32];
const NUMBERS: &[DType] = &[DType::F32, DType::I32];
const TRUTHS: &[DType] = &[DType::Bool];
const ALL: &[DType] = &[DType::F32, DType::I32, DType::Bool];

impl Pointwise {
    /// Its name, its number of operands and their possible types.
    fn signature(self) -> (&'static str, usize, &'static [DType]) {
        match self {
            Self::Negate => ("negate", 1, NUMBERS),
            Self::Abs => ("abs", 1, NUMBERS),
            Self::Sign => ("sign", 1, NUMBERS),
            Self::Floor => ("floor", 1, FLOATS),
            Self::Sqrt => ("sqrt", 1, FLOATS),
            Self::Exp => ("exp", 1, FLOATS),
            Self::Log => ("log", 1, FLOATS),
            Self::Sin => ("sin", 1, FLOATS),
            Self::Cos => ("cos", 1, FLOATS),
            Self::Erf => ("erf", 1, FLOATS),
            Self::Not => ("not", 1, TRUTHS),
            Self::Add => ("add", 2, NUMBERS),
            Self::Subtract => ("subtract", 2, NUMBERS),
            Self::Multiply => ("multiply", 2, NUMBERS),
            Self::Divide => ("divide", 2, NUMBERS),
            Self::Remainder => ("remainder", 2, NUMBERS),
            Self::Power => ("power", 2, FLOATS),
            Self::Maximum => ("maximum", 2, NUMBERS),
            Self::Minimum => ("minimum", 2, NUMBERS),
            Self::And => ("and", 2, TRUTHS),
            Self::Or => ("or", 2, TRUTHS),
            Self::Equal | Self::Less | Self::LessOrEqual => ("compare", 2, ALL),
            Self::Select => ("select", 3, ALL),
            Self::Cast(_) => ("cast", 1, ALL),
            Self::RoundToHalf => ("round", 1, FLOATS),
            Self::Scale(_) => ("scale", 1, FLOATS),
            Self::InverseSqrt(_) => ("inverse deviation", 1, FLOATS),
            Self::Activation(_) => ("activation", 1, FLOATS),
            Self::Loss(_) => ("loss", 2, FLOATS),
            Self::ActivationGradient(_) => ("activation gradient", 2, FLOATS),
            Self::LossGradient(_) => ("loss gradient", 3, FLOATS),
        }
    }

    /// The upstream gradient times the derivative by the operand at `position`, in the output's shape.
    fn chain(self, graph: &mut Graph, node: &Backward, position: usize) -> Result<Value> {
        let (upstream, x, y) = (node.upstream, node.inputs[0], node.outputs[0]);
        let other = node.inputs[(position + 1) % node.inputs.len()];
        let slope = match (self, position) {
            (Self::Add | Self::Cast(_), _) | (Self::Subtract | Self::Remainder, 0) => return Ok(upstream),
            (Self::Negate | Self::Subtract, _) => return graph.negate(upstream),
            (Self::RoundToHalf | Self::Scale(_), _) => return graph.push(self, &[upstream]),
            (Self::Log, _) => return graph.divide(upstream, x),
            (Self::Divide, 0) => return graph.divide(upstream, other),
            (Self::Activation(activation), _) => return activation.chain(graph, node),
            (Self::Loss(loss), _) => return loss.chain(graph, node, position),
            (Self::Select, _) => {
                let zero = graph.scalar(0.0);
                let [then, otherwise] = if position == 1 { [upstream, zero] } else { [zero, upstream] };
                return graph.select(x, then, otherwise);
            }
            (Self::Sign | Self::Floor, _) => graph.scalar(0.0),
            (Self::Abs, _) => graph.sign(x)?,
            (Self::Exp, _) => y,
            (Self::Multiply, _) => other,
            (Self::Sin, _) => graph.cos(x)?,
            (Self::Cos, _) => graph.sin(x).map(|sine| graph.scale(sine, -1.0))?,
            (Self::Sqrt, _) => {
                let half = graph.scalar(0.5);
                graph.divide(half, y)?
            }
            (Self::InverseSqrt(_), _) => {
                let square = graph.multiply(y, y)?;
                graph.multiply(square, y).map(|cube| graph.scale(cube, -0.5))?
            }
            (Self::Erf, _) => {
                let square = graph.multiply(x, x).and_then(|square| graph.negate(square))?;
                graph.exp(square).map(|bell| graph.scale(bell, FRAC_2_SQRT_PI))?
            }
            (Self::Divide, _) => graph.divide(y, node.inputs[1]).and_then(|ratio| graph.negate(ratio))?,
            (Self::Remainder, _) => {
                let quotient = graph.divide(x, node.inputs[1]).and_then(|ratio| graph.floor(ratio))?;
                graph.negate(quotient)?
            }
            (Self::Power, _) => {
                let (power, [zero, one]) = (node.inputs[1], [0.0, 1.0].map(|value| graph.scalar(value)));
                // At 0^0 and its like the formulas give NaN, and the limit is zero.
                let (is_flat, slope) = if position == 0 {
                    let lowered = graph.subtract(power, one).and_then(|lower| graph.power(x, lower))?;
                    (graph.equal(power, zero)?, graph.multiply(power, lowered)?)
                } else {
                    (graph.equal(x, zero)?, graph.log(x).and_then(|log| graph.multiply(y, log))?)
                };
                graph.select(is_flat, zero, slope)?
            }
            // Equal operands get half each.
            (Self::Maximum | Self::Minimum, _) => {
                let own = node.inputs[position];
                let loses =
                    if self == Self::Maximum { graph.less(own, other)? } else { graph.less(other, own)? };
                let (ties, [zero, half, one]) =
                    (graph.equal(own, other)?, [0.0, 0.5, 1.0].map(|it| graph.scalar(it)));
                let unless_tied = graph.select(loses, zero, one)?;
                graph.select(ties, half, unless_tied)?
            }
            _ => return Err(graph.error(format!("`{}` has no gradient", self.name()))),
        };
        graph.multiply(upstream, slope)
    }
}

impl Definition for Pointwise {
    fn name(&self) -> &'static str {
        self.signature().0
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let (name, count, dtypes) = self.signature();
        require!(inputs.len() == count, "`{name}` takes {count} input(s), not {}", inputs.len());
        let (conditions, operands) = inputs.split_at((*self == Self::Select).into());
        conditions.iter().try_for_each(|condition| condition.require(DType::Bool).map(drop))?;
        let dtype = operands[0].dtype;
        require!(dtypes.contains(&dtype), "`{name}` does not take {dtype}; cast it first");
        let mut output = inputs[0].clone();
        for other in &inputs[1..] {
            let (a, b) = (&output.shape, &other.shape);
            let is_dense = output.layout == Layout::Dense && other.layout == Layout::Dense;
            let joint = joint_shape(a, b).filter(|_| is_dense || output == **other);
            output.shape = joint.ok_or_else(|| format!("cannot {name} the shapes {a:?} and {b:?}"))?;
        }
        if let Some(other) = operands.iter().find(|other| other.dtype != dtype) {
            return Err(format!("cannot {name} {dtype} and {}; cast one of them first", other.dtype));
        }
        output.dtype = match *self {
            Self::Equal | Self::Less | Self::LessOrEqual => DType::Bool,
            Self::Cast(to) => to,
            _ => dtype,
        };
        Ok(vec![output])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|position| {
            let gradient = self.chain(graph, node, position)?;
            graph.sum_to(gradient, &graph.shape(node.inputs[position]))
        })
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let output = match *self {
            Self::Scale(factor) => {
                let factor = graph.scalar(factor);
                Some(graph.multiply(inputs[0], factor)?)
            }
            Self::InverseSqrt(epsilon) => {
                let [one, epsilon] = [1.0, epsilon].map(|value| graph.scalar(value));
                let root = graph.add(inputs[0], epsilon).and_then(|sum| graph.sqrt(sum))?;
                Some(graph.divide(one, root)?)
            }
            Self::Activation(activation) => activation.decompose(graph, inputs[0])?,
            Self::Loss(loss) => Some(loss.decompose(graph, inputs[0], inputs[1])?),
            _ => None,
        };
        Ok(output.map(|output| vec![output]))
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident($($operand:ident),+) = $function:ident;)*) => {
        impl Graph {$(
            $(#[$doc])*
            pub fn $method(&mut self, $($operand: Value),+) -> Result<Value> {
                self.push(Pointwise::$function, &[$($operand),+])
            }
        )*}
    };
}

methods! {
    /// `-x`.
    negate(x) = Negate;
    /// `|x|`.
    abs(x) = Abs;
    /// -1, 0 or 1.
    sign(x) = Sign;
    /// The greatest whole number that is not above `x`.
    floor(x) = Floor;
    /// The square root.
    sqrt(x) = Sqrt;
    /// `e^x`.
    exp(x) = Exp;
    /// The natural logarithm.
    log(x) = Log;
    /// The sine.
    sin(x) = Sin;
    /// The cosine.
    cos(x) = Cos;
    /// The error function.
    erf(x) = Erf;
    /// `!x`.
    not(x) = Not;
    /// `a + b`. Like all functions of several operands, it broadcasts them as NumPy does.
    add(a, b) = Add;
    /// `a - b`.
    subtract(a, b) = Subtract;
    /// `a * b`, element by element.
    multiply(a, b) = Multiply;
    /// `a / b`. Integers round down.
    divide(a, b) = Divide;
    /// `a % b`, with the sign of `b`.
    remainder(a, b) = Remainder;
    /// `a^b`.
    power(a, b) = Power;
    /// The larger of the two, or NaN if either is.
    maximum(a, b) = Maximum;
    /// The smaller of the two, or NaN if either is.
    minimum(a, b) = Minimum;
    /// `a & b`.
    and(a, b) = And;
    /// `a | b`.
    or(a, b) = Or;
    /// `a == b`.
    equal(a, b) = Equal;
    /// `a < b`.
    less(a, b) = Less;
    /// `a <= b`.
    less_or_equal(a, b) = LessOrEqual;
    /// PyTorch's `where`.
    select(condition, then, otherwise) = Select;
}

impl Graph {
    /// `x * factor`.
    pub fn scale(&mut self, x: Value, factor: f32) -> Value {
        let built = self.push(Pointwise::Scale(factor), &[x]);
        self.or_later(built, x)
    }

    /// `x` with elements of another type.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.push(Pointwise::Cast(dtype), &[x]) }
    }

    /// `x` where `condition` holds, and zero elsewhere.
    pub fn mask(&mut self, x: Value, condition: Value) -> Result<Value> {
        let zero = self.full(self.dtype(x), &[], 0.0);
        self.select(condition, x, zero)
    }

    /// Multiplies each part of `x` by its own factor. The shape of `factors` is a start of the shape of `x`.
    pub fn scale_rows(&mut self, x: Value, factors: Value) -> Result<Value> {
        let (shape, mut start) = (self.shape(x), self.shape(factors));
        self.require(shape.starts_with(&start), || {
            format!("cannot scale the rows of {shape:?} by {start:?}")
        })?;
        start.resize(shape.len(), 1);
        let factors = self.reshape(factors, &start)?;
        self.multiply(x, factors)
    }
}
