//! Operations that treat each element alone, and so can follow another in its kernel.

use engine_nn::Expression;

use crate::formula::{dropout_arguments, literal, statements};
use crate::kernel::{Kernel, Operand};

/// Arrays are named by their positions in the listing.
pub struct Pointwise {
    pub inputs: Vec<usize>,
    pub output: usize,
    pub maths: Maths,
}

pub enum Maths {
    /// An input that is shorter than the output repeats.
    Formula(Expression),
    /// The second input has a factor for each row of the first.
    ScaleRows,
    /// The second input has a seed for each row of the first.
    Dropout { rate: f32 },
}

/// Defines `emit(index, value)`, which takes an element of the array `emitted`, computes the same element
/// of each of `chain`, and stores those that have a place.
pub fn write_emit(kernel: &mut Kernel, emitted: Option<usize>, chain: &[Pointwise], arrays: &[Operand]) {
    // Names count from the kernel's start, so that like layers get the same source.
    let mut computed = Vec::from_iter(emitted);
    let mut body = String::from_iter(emitted.map(|_| "let v0 = value;\n"));
    for Pointwise { inputs, output, maths } in chain {
        let (own, len) = (computed.len(), arrays[*output].len);
        let mut values = Vec::new();
        for (position, &input) in inputs.iter().enumerate() {
            if let Some(earlier) = computed.iter().position(|&array| array == input) {
                values.push(format!("v{earlier}"));
                continue;
            }
            let (name, operand) = (format!("operand{own}_{position}"), arrays[input]);
            kernel.read(&name, operand);
            let (period, index) = match (maths, position) {
                (Maths::Dropout { .. }, 1) => (len / (operand.len / 2), "index / PERIOD * 2u"),
                _ if operand.len == len => (0, "index"),
                (Maths::ScaleRows, 1) => (len / operand.len, "index / PERIOD"),
                _ => (operand.len, "index % PERIOD"),
            };
            if period > 0 {
                kernel.size(&format!("{name}_period"), period);
            }
            let index = index.replace("PERIOD", &format!("{name}_period()"));
            values.push(match (maths, position) {
                (Maths::Dropout { rate }, 1) => format!(
                    "dropout(vec2u({name}_bits({index}), {name}_bits({index} + 1u)), index % {name}_period(), {})",
                    dropout_arguments(*rate)
                ),
                _ => format!("{name}({index})"),
            });
        }
        body += &match maths {
            Maths::Formula(Expression { terms, constants, results }) => {
                let maths =
                    statements(terms, |input| values[input].clone(), |constant| literal(constants[constant]));
                format!("var v{own}: f32; {{ {maths} v{own} = t{}; }}\n", results[0])
            }
            Maths::ScaleRows | Maths::Dropout { .. } => {
                format!("let v{own} = {} * {};\n", values[0], values[1])
            }
        };
        computed.push(*output);
    }
    for (own, &array) in computed.iter().enumerate() {
        kernel.write(&format!("store{own}"), arrays[array]);
        body += &format!("store{own}(index, v{own});\n");
    }
    kernel.code(format!("fn emit(index: u32, value: f32) {{\n{body}}}"));
}
