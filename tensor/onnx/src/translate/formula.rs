//! Formulas, term by term.

use engine_ir::{DType, Expression, Term, count};

use super::Operand;
use crate::builder::{Builder, Id};
use crate::messages::DataType;

impl Builder {
    /// What [`Call::map`](engine_ir::Call::map) computes: the operands are flat, and a shorter one repeats.
    pub(super) fn mapped(
        &mut self,
        formula: &Expression,
        operands: &[Operand],
        shape: &[usize],
    ) -> Result<Id, &'static str> {
        let (len, mut inputs) = (count(shape), Vec::new());
        for &Operand { mut id, dtype, shape: own } in operands {
            if dtype != DType::F32 {
                return Err("its formula is given something other than `f32`");
            } else if !len.is_multiple_of(count(own)) {
                return Err("an input does not repeat to fill its output");
            }
            if own != shape {
                id = self.reshape(id, &[count(own)]);
                id = self.expand(id, &[len / count(own), count(own)]);
                id = self.reshape(id, shape);
            }
            inputs.push(id);
        }
        // A formula may read none of its inputs.
        self.formula(formula, &inputs).map(|y| self.expand(y, shape))
    }

    pub(super) fn formula(&mut self, formula: &Expression, inputs: &[Id]) -> Result<Id, &'static str> {
        let mut terms: Vec<Id> = Vec::new();
        for term in &formula.terms {
            let mut apply = |operator, operands: &[usize]| {
                self.node(operator, &Vec::from_iter(operands.iter().map(|&operand| terms[operand])))
            };
            let id = match *term {
                Term::Input(position) => {
                    *inputs.get(position).ok_or("its formula has more inputs than it is given")?
                }
                Term::Constant(position) => self.scalar(DataType::Float, formula.constants[position].into()),
                Term::Add(operands) => apply("Add", &operands),
                Term::Subtract(operands) => apply("Sub", &operands),
                Term::Multiply(operands) => apply("Mul", &operands),
                Term::Divide(operands) => apply("Div", &operands),
                Term::Negate(x) => apply("Neg", &[x]),
                Term::SquareRoot(x) => apply("Sqrt", &[x]),
                Term::Magnitude(x) => apply("Abs", &[x]),
                Term::MultiplyAdd([a, b, addend]) => {
                    let product = apply("Mul", &[a, b]);
                    self.node("Add", &[product, terms[addend]])
                }
                Term::IfBelow([x, bound, then, otherwise]) => {
                    let is_below = apply("Less", &[x, bound]);
                    self.node("Where", &[is_below, terms[then], terms[otherwise]])
                }
                // Formulas rely on it to stay finite, and to reach zero.
                Term::Exponential(x) => {
                    let [least, most, zero] = [-80.0, 88.0, 0.0].map(|it| self.scalar(DataType::Float, it));
                    let (vanishes, capped) =
                        (self.node("Less", &[terms[x], least]), self.node("Min", &[terms[x], most]));
                    let power = self.node("Exp", &[capped]);
                    self.node("Where", &[vanishes, zero, power])
                }
                Term::LowBitsAsExponent(_) => return Err("its formula works on the bits of a float"),
            };
            terms.push(id);
        }
        formula.results.first().map(|&result| terms[result]).ok_or("its formula has no result")
    }
}
