//! The kernels for each kind of operation.
//!
//! A kernel hands each number of its [main output](main_output) to `emit(index, value)`, which stores it
//! and applies the formulas that were fused in. Integers never pass through an `f32`, which a GPU might flush to zero.

mod attention;
mod columns;
mod elements;
mod lines;
mod matmul;
mod rows;
mod scalar;
mod windows;

use std::ops::Range;

use engine_ir::composites::embedding::Embedding;
use engine_ir::composites::weighted::WeightedPass;
use engine_ir::{GradientKernel, Graph, Node, Op, Type, View};
use engine_passes::Allocator;

use crate::adapters::Abilities;
use crate::kernel::{Kernel, Operand, Place, element};
use crate::program::{ARENA, TABLES};

/// One operation with its operands, and the kernels that have been written for it.
pub struct Site<'a> {
    pub abilities: Abilities,
    /// Those of the node, and then what the host prepares for it.
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The types of the node's inputs, and of its first output.
    pub types: Vec<&'a Type>,
    pub output: &'a Type,
    /// Defines `emit`.
    pub epilogue: &'a dyn Fn(&mut Kernel),
    pub allocator: &'a mut Allocator,
    pub tables: &'a mut Vec<u32>,
    /// The parts of the arena that only these kernels use.
    pub scratch: Vec<Range<usize>>,
    /// With their numbers of workgroups.
    pub kernels: Vec<(Kernel, usize)>,
}

/// Composites that are not listed here are decomposed.
pub fn has_kernel(_: &Graph, node: &Node) -> bool {
    use Op::*;
    !node.op.is_composite()
        || matches!(node.op, Attention(_) | BatchStatistics(_) | Convolution(_) | CrossEntropy(_) | Dice(_))
        || matches!(node.op, Dropout(_) | Embedding(_) | LayerNorm(_) | Linear(_) | MaxPool(_) | Repack(_))
        || matches!(node.op, Resample(_) | Rotate(_) | Softmax(_) | Standardise(_))
}

/// The position of the output that an operation's kernel emits, if it emits one.
pub fn main_output(op: &Op) -> Option<usize> {
    match op {
        Op::Attention(_) => None,
        Op::Gradient(gradient) if matches!(gradient.kernel, GradientKernel::Attention(_)) => None,
        Op::CrossEntropy(_) | Op::Dice(_) | Op::BatchStatistics(_) => Some(1),
        _ => Some(0),
    }
}

impl Site<'_> {
    /// Writes the kernels of an operation that is no formula.
    pub fn write(&mut self, op: &Op) {
        let input = self.types.first().copied().unwrap_or(self.output);
        if let Some(view) = op.view(input) {
            return self.view(&view);
        }
        match op {
            Op::Linear(linear) => self.weighted(linear.pass(&self.types)),
            Op::Convolution(convolution) => self.weighted(convolution.pass(&self.types)),
            Op::Matmul(matmul) => self.matmul(*matmul),
            Op::Constant(constant) => {
                let place = Place::Uniform(constant.values[0].stored(self.output.dtype));
                self.inputs.push(Operand { len: 1, place });
                self.view(&View::new(0, []));
            }
            Op::Assign(_) | Op::Share(_) => self.view(&View::new(0, [])),
            Op::Iota(_) => self.elements(self.kernel(&[]), self.outputs[0].len, "emit(index, i32(index));"),
            Op::Random(random) => self.random(random),
            Op::Pointwise(function) => self.scalar(*function),
            Op::Pad(pad) => self.pad(pad),
            Op::Concatenate(concatenate) => self.concatenate(self.output.along(concatenate.0)[0]),
            Op::Reduce(reduce) => self.reduce(reduce),
            Op::CumulativeSum(sum) => self.cumulative_sum(sum),
            Op::Gather(gather) => self.gather(gather.0),
            Op::ScatterAdd(scatter) => self.scatter_add(scatter.axis),
            Op::TopK(top) => self.top_k(top),
            Op::Attention(layer) => self.attention(*layer, false),
            Op::BatchStatistics(_) => self.batch_statistics(),
            Op::CrossEntropy(loss) => self.cross_entropy(loss.smoothing, &loss.weights(input.width())),
            Op::Dice(dice) => self.dice(input.width(), dice.smoothing),
            Op::Embedding(_) => self.look_up(Embedding::table(input)),
            Op::LayerNorm(norm) => self.layer_norm(*norm),
            Op::MaxPool(pooling) => self.max_pool(pooling.over(input).expect("its node was checked")),
            Op::Repack(_) => self.clear_padding(input.shape[1]),
            Op::Resample(resample) => {
                self.resample(&resample.mixture(input.shape[resample.axis]), resample.axis)
            }
            Op::Rotate(rotate) => self.rotate([input.width(), self.types[1].width() / 2], rotate.direction()),
            Op::Softmax(_) => self.softmax(input.width()),
            Op::Gradient(gradient) => self.gradient(&gradient.kernel),
            _ => unreachable!("`{}` is a formula, or needs no kernel", op.name()),
        }
    }

    fn gradient(&mut self, kernel: &GradientKernel) {
        match *kernel {
            GradientKernel::Weighted(pass) => self.weighted(pass),
            GradientKernel::Attention(layer) => self.attention(layer, true),
            GradientKernel::LayerNormInput(norm) => self.layer_norm_gradient(norm),
            GradientKernel::LayerNormGain => self.gain_gradient(),
            GradientKernel::BatchNormSums => self.batch_norm_sums(),
            GradientKernel::Embedding => self.scatter(Embedding::table(self.output)),
            GradientKernel::MaxPool(pooling) => {
                self.unpool(pooling.over(self.output).expect("its node was checked"))
            }
            GradientKernel::Resample(ref op) => {
                self.resample(&op.transposed_mixture(self.output.shape[op.axis]), op.axis)
            }
            GradientKernel::BatchNormInput => unreachable!("it is a formula"),
        }
    }

    fn weighted(&mut self, pass: WeightedPass) {
        if pass.sizes.is_depthwise() { self.depthwise(pass) } else { self.convolution(pass) }
    }

    /// A kernel that reads the inputs by these names, each in its own type. `Element` is that of the output.
    fn typed_kernel(&self, inputs: &[&str]) -> Kernel {
        let mut kernel = self.kernel(&[]);
        for (position, (name, input)) in inputs.iter().zip(&self.inputs).enumerate() {
            kernel.read_as(name, *input, self.types.get(position).unwrap_or(&self.output).dtype);
        }
        kernel.code(format!("alias Element = {};", element(self.output.dtype)));
        kernel
    }

    /// A kernel that reads the inputs by these names.
    fn kernel(&self, inputs: &[&str]) -> Kernel {
        let mut kernel = Kernel::new(self.abilities.page);
        inputs.iter().zip(&self.inputs).for_each(|(name, input)| _ = kernel.read(name, *input));
        kernel
    }

    fn scratch(&mut self, len: usize) -> Operand {
        let range = self.allocator.take(len);
        self.scratch.push(range.clone());
        Operand::at(ARENA, range)
    }

    fn table(&mut self, words: impl IntoIterator<Item = u32>) -> Operand {
        let start = self.tables.len();
        self.tables.extend(words);
        Operand::at(TABLES, start..self.tables.len())
    }
}

/// Completes a kernel in which a thread runs `body` for each `index` below `len`. Returns its workgroups.
pub fn for_each(kernel: &mut Kernel, len: usize, body: &str) -> usize {
    kernel.constants([("THREADS", 256)]).size("elements", len).code(format!(
        "fn work(group: u32, thread: u32) {{
            let index = group * THREADS + thread;
            if index < elements() {{ {body} }}
        }}"
    ));
    len.div_ceil(256)
}
