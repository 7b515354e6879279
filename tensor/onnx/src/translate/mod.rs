//! A graph of one size as ONNX nodes.

mod formula;
mod index;
mod layers;
mod pointwise;
mod rearrange;
mod reduce;

use std::collections::{BTreeMap, BTreeSet};

use engine_ir::primitives::rearrange::{Concatenate, Flip, Permute, Slice};
use engine_ir::{DType, Graph, Node, Op, Precision, Result, Type, Value};

use crate::builder::{Builder, Id, Tensor};
use crate::messages::DataType;
use crate::{Forward, Port};

pub struct Translation {
    /// Its first tensors are the inputs.
    pub builder: Builder,
    pub inputs: Vec<Boundary>,
    pub outputs: Vec<Boundary>,
}

/// A [`Port`] at one size.
pub struct Boundary {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub tensor: Id,
}

/// A translated input of a node.
#[derive(Clone, Copy)]
struct Operand<'a> {
    id: Id,
    dtype: DType,
    shape: &'a [usize],
}

pub fn translate(Forward { graph, outputs }: Forward) -> Result<Translation> {
    let graph = engine_passes::decompose(graph, |_, node| layers::is_native(&node.op))?;
    let (mut builder, mut ids, mut inputs) = (Builder::default(), BTreeMap::new(), Vec::new());
    let boundary = |name: &str, value, tensor| {
        let Type { dtype, shape, .. } = graph.type_of(value).clone();
        Boundary { name: name.to_owned(), dtype, shape, tensor }
    };
    // An input that nothing reads stays one, so that what a caller passes does not depend on the architecture.
    for node in graph.nodes() {
        let Op::Input(input) = &node.op else { continue };
        let (value, tensor) = (node.outputs[0], builder.push(Tensor::Input(inputs.len())));
        inputs.push(boundary(&input.name, value, tensor));
        ids.insert(value, tensor);
    }
    for (value, id) in ids.iter_mut().filter(|(value, _)| graph.dtype(**value) == DType::I32) {
        *id = builder.cast(*id, graph.dtype(*value).into());
    }

    let needed = needed_values(&graph, &outputs);
    let is_needed = |node: &&Node| node.outputs.iter().any(|output| needed.contains(output));
    for node in graph.nodes().iter().filter(is_needed).filter(|node| !matches!(node.op, Op::Input(_))) {
        builder.layer = node.layer.clone();
        let operand = |value: &Value| {
            let Type { dtype, shape, .. } = graph.type_of(*value);
            Operand { id: ids[value], dtype: *dtype, shape }
        };
        let operands = Vec::from_iter(node.inputs.iter().map(operand));
        let results = builder.operation(node, &operands, graph.type_of(node.outputs[0]))?;
        if node.outputs[results.len()..].iter().any(|output| needed.contains(output)) {
            return Err(node.error(format!("ONNX has only the first output of `{}`", node.op.name())));
        }
        ids.extend(node.outputs.iter().copied().zip(results));
    }

    builder.layer = "".into();
    let outputs = outputs.iter().map(|(name, value)| {
        let (id, dtype) = (
            *ids.get(value).ok_or_else(|| graph.error(format!("nothing computes `{name}`")))?,
            graph.dtype(*value),
        );
        let tensor = if dtype == DType::I32 { builder.cast(id, Port::type_for(dtype).0) } else { id };
        Ok(boundary(name, *value, tensor))
    });
    let outputs = outputs.collect::<Result<_>>()?;
    Ok(Translation { builder, inputs, outputs })
}

fn needed_values(graph: &Graph, outputs: &[(String, Value)]) -> BTreeSet<Value> {
    let mut needed = BTreeSet::from_iter(outputs.iter().map(|(_, value)| *value));
    for node in graph.nodes().iter().rev() {
        if node.outputs.iter().any(|output| needed.contains(output)) {
            needed.extend(&node.inputs);
        }
    }
    needed
}

impl Builder {
    /// The node's outputs, without those that only its gradient reads. `output` is the type of the first.
    fn operation(&mut self, node: &Node, operands: &[Operand], output: &Type) -> Result<Vec<Id>> {
        let refuse =
            |reason: &str| node.error(format!("`{}` cannot be written as ONNX: {reason}", node.op.name()));
        if node.op.precision().is_some_and(|precision| precision != Precision::F32) {
            return Err(refuse("it is not in single precision"));
        }
        let ids = Vec::from_iter(operands.iter().map(|operand| operand.id));
        Ok(vec![match (&node.op, operands) {
            (Op::Parameter(it), _) => {
                self.push(Tensor::Weight { name: it.name.clone(), shape: it.shape.clone() })
            }
            (Op::Constant(constant), _) => self.filled(&constant.values, output),
            (Op::Iota(_), _) => {
                let bounds = [0, output.width(), 1].map(|it| self.scalar(DataType::Int32, it as f64));
                self.node("Range", &bounds)
            }
            (Op::Share(_), _) => self.scalar(DataType::Float, 1.0),
            (Op::Pointwise(function), _) => self.pointwise(*function, operands, output).map_err(refuse)?,
            (Op::StopGradient(_) | Op::Reshape(_), [x]) if x.shape == output.shape => x.id,
            (Op::Reshape(_), [x]) => self.reshape(x.id, &output.shape),
            (Op::Broadcast(_), [x]) => self.expand(x.id, &output.shape),
            (Op::Permute(Permute(order)), [x]) => self.transpose(x.id, order),
            (&Op::Slice(Slice { axis, start, end, step }), [x]) => {
                self.slice(x.id, axis, [start, end, step].map(|it| it as i64))
            }
            (&Op::Flip(Flip(axis)), [x]) => self.slice(x.id, axis, [-1, -1 - x.shape[axis] as i64, -1]),
            (Op::Pad(pad), &[x]) => self.pad(pad, x),
            (&Op::Concatenate(Concatenate(axis)), _) => self.along("Concat", &ids, axis),
            (Op::Reduce(reduce), &[x]) => self.reduce(reduce, x),
            (Op::CumulativeSum(sum), &[x]) => self.cumulative_sum(sum, x),
            (Op::Gather(gather), &[x, indices]) => self.gather(gather.0, x, indices.id),
            (Op::ScatterAdd(scatter), &[terms, indices]) => {
                self.scatter_add(scatter, terms, indices.id, output)
            }
            (Op::TopK(top), &[x]) => return Ok(self.top_k(top, x).to_vec()),
            (Op::Matmul(matmul), &[a, b]) => self.matmul([a, b], matmul.transposed),
            (Op::Custom(custom), _) => {
                let formula = custom.operation.describe().filter(|_| output.dtype == DType::F32);
                let formula = formula.ok_or_else(|| {
                    refuse("it is Rust code without a formula; build it from the graph's own operations")
                })?;
                self.mapped(&formula.0, operands, &output.shape).map_err(refuse)?
            }
            (Op::Random(_), _) => return Err(refuse("the model draws random numbers outside training")),
            (Op::State(_) | Op::Assign(_), _) => return Err(refuse("ONNX keeps nothing from run to run")),
            (op, _) => self.layer(op, operands).ok_or_else(|| refuse("it has no translation"))?,
        }])
    }

    fn filled(&mut self, values: &[engine_ir::Scalar], Type { dtype, shape, .. }: &Type) -> Id {
        let [only] = values else {
            return self.constant((*dtype).into(), shape, values.iter().map(|it| it.0));
        };
        let scalar = self.scalar((*dtype).into(), only.0);
        if shape.is_empty() { scalar } else { self.expand(scalar, shape) }
    }

    /// Runs `build` on integers if `x` holds truths, which few operators take.
    fn on_numbers(&mut self, x: Operand, build: impl FnOnce(&mut Self, Operand) -> Id) -> Id {
        if x.dtype != DType::Bool {
            return build(self, x);
        }
        let id = self.cast(x.id, DataType::Int32);
        let numbers = build(self, Operand { id, dtype: DType::I32, ..x });
        self.cast(numbers, DataType::Bool)
    }
}
