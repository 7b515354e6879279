//! Operations that are a formula of each element, and so can follow another in its kernel.

use engine_ir::{DType, Expression, GradientKernel, GradientOp, Node, Op, View};
use engine_passes::Schedule;

use crate::formula::{dropout_arguments, literal, statements};
use crate::kernel::{Kernel, Operand};

/// Buffers are named by their positions in the schedule.
pub struct Link {
    /// With how each broadcasts.
    inputs: Vec<(usize, View)>,
    output: usize,
    maths: Maths,
    /// For dropout.
    pub seeds: Option<Operand>,
}

enum Maths {
    Formula(Expression),
    Dropout { rate: f32 },
}

impl Link {
    /// A node as a formula, if it is one.
    pub fn of(schedule: &Schedule, node: &Node) -> Option<Self> {
        let (graph, mut inputs) = (&schedule.graph, &node.inputs[..]);
        let maths = match &node.op {
            Op::Pointwise(function) => {
                Maths::Formula(function.expression(graph.dtype(inputs[inputs.len() - 1]))?)
            }
            Op::Custom(custom) if node.outputs.len() == 1 => Maths::Formula(custom.operation.describe()?.0),
            Op::Standardise(_) => {
                Maths::Formula(Expression::trace(|[x, mean, scale, bias, _]| [(x - mean) * scale + bias]))
            }
            Op::Gradient(GradientOp { kernel: GradientKernel::BatchNormInput, .. }) => {
                Maths::Formula(Expression::trace(|[upstream, x, mean, scale, shift, along]| {
                    [(upstream - shift - (x - mean) * along) * scale]
                }))
            }
            Op::Dropout(dropout) => {
                inputs = &inputs[..1];
                Maths::Dropout { rate: dropout.rate }
            }
            _ => return None,
        };
        let output = graph.type_of(node.outputs[0]);
        let input = |&value| {
            let (own, len) = (graph.type_of(value), schedule.len_of(value));
            let view = match node.op {
                Op::Custom(_) => View::new(0, [(output.stored_len().div_ceil(len), 0), (len, 1)]),
                _ => View::broadcast(&own.stored_shape(), &output.stored_shape()),
            };
            (schedule.buffer_of(value), view)
        };
        Some(Self {
            inputs: inputs.iter().map(input).collect(),
            output: schedule.buffer_of(node.outputs[0]),
            maths,
            seeds: None,
        })
    }
}

/// Defines `emit(index, value)`, which takes an element of the buffer `emitted`, computes the same element
/// of each of `chain`, and stores those that have a place. No chain follows integers.
pub fn write_emit(kernel: &mut Kernel, emitted: Option<(usize, DType)>, chain: &[Link], buffers: &[Operand]) {
    if let Some((buffer, DType::I32)) = emitted {
        kernel.write_as("emit", buffers[buffer], DType::I32);
        return;
    }
    // Names count from the kernel's start, so that like layers get the same source.
    let mut computed = Vec::from_iter(emitted.map(|(buffer, _)| buffer));
    let mut body = String::from_iter(emitted.map(|_| "let v0 = value;\n"));
    for Link { inputs, output, maths, seeds } in chain {
        let own = computed.len();
        let value = |(position, (input, view)): (usize, &(usize, View))| {
            if let Some(earlier) = computed.iter().position(|buffer| buffer == input) {
                return format!("v{earlier}");
            }
            let name = format!("operand{own}_{position}");
            kernel.read(&name, buffers[*input]).view(&format!("{name}_at"), view);
            format!("{name}({name}_at(index))")
        };
        let values = Vec::from_iter(inputs.iter().enumerate().map(value));
        body += &match maths {
            Maths::Formula(Expression { terms, constants, results }) => {
                let maths =
                    statements(terms, |input| values[input].clone(), |constant| literal(constants[constant]));
                format!("var v{own}: f32; {{ {maths} v{own} = t{}; }}\n", results[0])
            }
            Maths::Dropout { rate } => {
                let (seeds, name) = (seeds.expect("dropout has seeds"), format!("seeds{own}"));
                kernel
                    .integers(&name, seeds)
                    .size(&format!("{name}_width"), buffers[*output].len / (seeds.len / 2));
                format!(
                    "let at{own} = index / {name}_width() * 2u;
                    let v{own} = {} * dropout(vec2u({name}(at{own}), {name}(at{own} + 1u)), index % {name}_width(), {});\n",
                    values[0],
                    dropout_arguments(*rate)
                )
            }
        };
        computed.push(*output);
    }
    for (own, &buffer) in computed.iter().enumerate() {
        kernel.write(&format!("store{own}"), buffers[buffer]);
        body += &format!("store{own}(index, v{own});\n");
    }
    kernel.code(format!("fn emit(index: u32, value: f32) {{\n{body}}}"));
}
