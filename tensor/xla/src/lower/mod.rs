//! A graph's nodes as StableHLO.

mod differentiated;
mod index;
mod losses;
mod pointwise;
mod pooling;
mod products;
mod random;

use engine_backend::{Error, Result};
use engine_ir::composites::weighted::WeightedPass;
use engine_ir::primitives::rearrange::{Pad, Slice};
use engine_ir::{DType, GradientKernel, GradientOp, Node, Op, Reduction, Scalar};

pub use self::differentiated::Differentiated;
pub use self::pointwise::{evaluate, term_value};
pub use self::random::ShardTensors;
use crate::hlo::{Element, Module, Shape, Tensor};

/// What differs between devices.
#[derive(Clone, Copy)]
pub struct Target {
    /// StableHLO's word for how exactly `f32` operands are multiplied.
    pub f32_precision: &'static str,
}

/// What a run reads.
pub struct Sources<'a, 'm> {
    pub module: &'m Module,
    /// For each of the model's parameters that the program reads.
    pub weights: &'a [Option<Tensor<'m>>],
    /// For each of the program's inputs.
    pub inputs: Vec<Tensor<'m>>,
    pub shard: ShardTensors<'m>,
    pub states: Vec<Tensor<'m>>,
}

/// What a run computes.
pub struct Computed<'m> {
    pub outputs: Vec<Tensor<'m>>,
    /// For each updated parameter.
    pub gradients: Vec<Tensor<'m>>,
    pub states: Vec<Tensor<'m>>,
    /// By the index of each value.
    pub values: Vec<Option<Tensor<'m>>>,
}

impl Differentiated {
    /// Writes one run into the module of `sources`.
    pub fn lower<'m>(&self, sources: &Sources<'_, 'm>) -> Result<Computed<'m>> {
        let mut values = vec![None; self.graph.value_count()];
        let given = self.inputs.iter().map(|slot| slot.value).zip(&sources.inputs);
        for (value, tensor) in given.chain(self.states.iter().copied().zip(&sources.states)) {
            values[value.index()] = Some(*tensor);
        }
        self.read
            .0
            .iter()
            .zip(&self.read.1)
            .for_each(|(&parameter, value)| values[value.index()] = sources.weights[parameter]);
        let get = |values: &[Option<Tensor<'m>>], value: engine_ir::Value| {
            values[value.index()].expect("a value is defined before it is read")
        };
        for node in self.graph.nodes() {
            let inputs = Vec::from_iter(node.inputs.iter().map(|&input| get(&values, input)));
            let outputs = self.node(node, &inputs, sources).map_err(|error| {
                let place =
                    if node.layer.is_empty() { String::new() } else { format!(" in layer `{}`", node.layer) };
                error.context(format!("XLA cannot run `{}`{place}", node.op.name()))
            })?;
            let overwritten = node.inputs.get(1).filter(|_| matches!(node.op, Op::Assign(_)));
            for (value, tensor) in node.outputs.iter().zip(&outputs).chain(overwritten.zip(outputs.first())) {
                values[value.index()] = Some(*tensor);
            }
        }
        let all = |wanted: &[engine_ir::Value]| wanted.iter().map(|&value| get(&values, value)).collect();
        Ok(Computed {
            outputs: all(&self.outputs),
            gradients: all(&self.gradients),
            states: all(&self.states),
            values,
        })
    }

    /// A node's outputs. It gives none for those that [`Sources`] has.
    fn node<'m>(
        &self,
        node: &Node,
        inputs: &[Tensor<'m>],
        sources: &Sources<'_, 'm>,
    ) -> Result<Vec<Tensor<'m>>> {
        let (module, types) = (sources.module, self.graph.types_of(&node.inputs));
        let output = self.graph.type_of(node.outputs[0]);
        let axes = &output.shape[..];
        Ok(vec![match &node.op {
            Op::Input(_) | Op::Parameter(_) | Op::State(_) => return Ok(Vec::new()),
            Op::Constant(constant) => constant_of(module, &constant.values, output.dtype, axes),
            Op::Iota(_) => module.iota(output.into(), 0),
            Op::Share(_) => sources.shard.share,
            Op::Random(random) => sources.shard.uniform(random.stream, axes, inputs.first().copied()),
            Op::Dropout(dropout) => sources.shard.dropout(*dropout, inputs[0], inputs.get(1).copied()),
            Op::Pointwise(function) => pointwise::lower(*function, inputs, types[0].dtype).broadcast(axes),
            Op::Assign(_) | Op::StopGradient(_) | Op::Reshape(_) => inputs[0].reshape(axes),
            Op::Broadcast(_) => inputs[0].broadcast(axes),
            Op::Permute(order) => inputs[0].transpose(&order.0),
            &Op::Slice(Slice { axis, start, end, step }) => inputs[0].slice_by(axis, start..end, step),
            Op::Flip(axis) => inputs[0].reverse(&[axis.0]),
            &Op::Pad(Pad { axis, before, after, interior, value }) => inputs[0].pad(
                axis,
                [before, after, interior],
                constant_of(module, &[value], output.dtype, &[]),
            ),
            Op::Concatenate(axis) => Tensor::concatenate(inputs, axis.0),
            Op::Reduce(reduce) => {
                let name = match reduce.reduction {
                    Reduction::Sum => "add",
                    Reduction::Max => "maximum",
                    Reduction::Min => "minimum",
                };
                inputs[0].reduce_keeping(name, reduce.axes.clone())
            }
            Op::CumulativeSum(sum) => index::cumulative_sum(inputs[0], sum.axis, sum.reverse),
            Op::Gather(axis) => index::gather(inputs[0], axis.0, inputs[1])?,
            Op::ScatterAdd(scatter) => index::scatter_add(inputs[0], scatter.axis, inputs[1], axes)?,
            Op::TopK(top) => return Ok(index::top_k(inputs[0], top.axis, top.k)),
            Op::CrossEntropy(_) => return Ok(losses::cross_entropy(inputs[0], inputs[1])),
            Op::Embedding(_) => index::rows(inputs[0], inputs[1]),
            Op::Matmul(matmul) => self.target.matmul(*matmul, [inputs[0], inputs[1]], axes),
            Op::Convolution(_) | Op::Gradient(GradientOp { kernel: GradientKernel::Weighted(_), .. }) => {
                let pass = WeightedPass::of(&node.op, &types).expect("these are passes");
                self.target.convolution(pass, [inputs[0], inputs[1]], axes)
            }
            // Its gradient finds the winners again, from the input.
            Op::MaxPool(window) => return Ok(vec![pooling::max_pool(inputs[0], *window), inputs[0]]),
            Op::Gradient(GradientOp { kernel, .. }) => match kernel {
                GradientKernel::Embedding => index::add_rows(inputs[0], inputs[1], axes),
                GradientKernel::MaxPool(window) => pooling::gradient(inputs[1], *window, inputs[0]),
                _ => unreachable!("its composite was decomposed"),
            },
            Op::Custom(custom) => {
                let formula =
                    custom.operation.describe().filter(|_| node.outputs.len() == 1).ok_or_else(|| {
                        Error::new("it has no form for a GPU")
                            .hint("implement `Operation::describe` for it, or use the CPU")
                    })?;
                pointwise::map(&formula.0, inputs, axes)
            }
            _ => return Err(Error::new("it has no form in StableHLO").hint("use the CPU")),
        }])
    }
}

fn constant_of<'m>(module: &'m Module, values: &[Scalar], dtype: DType, axes: &[usize]) -> Tensor<'m> {
    let stored = Vec::from_iter(values.iter().map(|value| value.stored(dtype).to_bits()));
    let (stored, own) = match stored.iter().all(|bits| *bits == stored[0]) {
        true => (&stored[..1], &[][..]),
        false => (&stored[..], axes),
    };
    from_words(
        module.constant(Element::I32.of(own), bytemuck::cast_slice(stored)),
        &Element::from(dtype).of(own),
    )
    .broadcast(axes)
}

/// A tensor from the four bytes that the host keeps each element in.
pub fn from_words<'m>(words: Tensor<'m>, shape: &Shape) -> Tensor<'m> {
    let words = words.reshape(&shape.axes);
    if shape.element == Element::Bool { words.differs(words.like(0.0)) } else { words.bitcast(shape.element) }
}

/// The other way, as a vector.
pub fn to_words(tensor: Tensor) -> Tensor {
    let stored = if tensor.element() == Element::Bool { tensor.convert(Element::F32) } else { tensor };
    stored.bitcast(Element::I32).flatten()
}
