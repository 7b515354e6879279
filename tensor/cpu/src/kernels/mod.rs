//! The kernel of each operation.

mod blocks;
mod dice;
mod layers;
mod lines;
mod losses;
mod moves;
mod scalar;

use engine_ir::composites::weighted::WeightedPass;
use engine_ir::primitives::random::Seeding;
use engine_ir::{Call, GradientKernel, GradientOp, Graph, Node, Op, Value};
use engine_kernels::matmul;
use engine_passes::{Group, Home, Schedule};

use crate::epilogue::Epilogue;

/// It holds the sizes that its operands' lengths do not tell.
pub(crate) type Kernel = Box<dyn for<'a> Fn(Call<'a, '_>, engine_kernels::Epilogue<'a>) + Send + Sync>;

/// A kernel that takes no epilogue.
fn plain(run: impl Fn(Call) + Send + Sync + 'static) -> Kernel {
    Box::new(move |call, _| run(call))
}

/// Composites that are not listed here are decomposed.
pub(crate) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Dropout(dropout) => match dropout.stream.per {
            Seeding::Example => true,
            Seeding::Token => graph.lengths(node.inputs[0]).is_some(),
            Seeding::Query => false,
        },
        Op::Attention(_)
        | Op::BatchStatistics(_)
        | Op::Convolution(_)
        | Op::CrossEntropy(_)
        | Op::Dice(_)
        | Op::Embedding(_)
        | Op::LayerNorm(_)
        | Op::Linear(_)
        | Op::MaxPool(_)
        | Op::OutputLoss(_)
        | Op::Pointwise(_)
        | Op::Repack(_)
        | Op::Resample(_)
        | Op::Rotate(_)
        | Op::Softmax(_)
        | Op::Standardise(_) => true,
        op => !op.is_composite(),
    }
}

/// A group is a run of pointwise nodes, or a node with an epilogue. Only its last value is stored.
pub(crate) fn can_join(schedule: &Schedule, group: &Group, node: &Node) -> bool {
    let Op::Pointwise(_) = node.op else { return false };
    let passed = schedule.buffer_of(group.result());
    let is_inner = |input: &&Value| {
        group
            .0
            .iter()
            .flat_map(|it| &it.outputs)
            .any(|&output| schedule.buffer_of(output) == schedule.buffer_of(**input))
    };
    let takes_only_that =
        node.inputs.iter().filter(is_inner).map(|&input| schedule.buffer_of(input)).eq([passed]);
    let followers = group.0[1..].iter().copied().chain([node]);
    takes_only_that
        && (schedule.buffers[passed].home, schedule.buffers[passed].readers) == (Home::Temporary, 1)
        && match group.head().op {
            // Within one layer, so that a profile or a divergence can name it.
            Op::Pointwise(_) => {
                group.head().layer == node.layer
                    && schedule.graph.lengths(group.result()) == schedule.graph.lengths(node.outputs[0])
            }
            _ => Epilogue::of(schedule, group.head(), followers).is_some(),
        }
}

/// A group's kernel, with its inputs and its epilogue.
pub(crate) fn of(schedule: &Schedule, group: &Group) -> (Kernel, Vec<Value>, Epilogue<Value>) {
    let head = group.head();
    if let Op::Pointwise(_) = head.op {
        let (kernel, inputs) = blocks::kernel(schedule, group);
        return (kernel, inputs, Epilogue::NONE);
    }
    let epilogue = Epilogue::of(schedule, head, group.0[1..].iter().copied()).unwrap_or(Epilogue::NONE);
    (of_node(&schedule.graph, head), schedule.read_by(head).to_vec(), epilogue)
}

fn of_node(graph: &Graph, node: &Node) -> Kernel {
    let (inputs, output) = (graph.types_of(&node.inputs), graph.type_of(node.outputs[0]));
    if let Some(pass) = WeightedPass::of(&node.op, &inputs) {
        return layers::weighted(pass);
    }
    if let Some(view) = inputs.first().and_then(|input| node.op.view(input)) {
        return moves::view(view);
    }
    match &node.op {
        Op::Constant(constant) => moves::fill(constant.values[0].stored(output.dtype)),
        Op::Iota(_) => {
            plain(|call| call.outputs[0].iter_mut().zip(0..).for_each(|(to, at)| *to = f32::from_bits(at)))
        }
        Op::Assign(_) => plain(|call| call.outputs[0].copy_from_slice(call.inputs[0])),
        Op::Share(_) => plain(|call| call.outputs[0].fill(call.shard.share)),
        Op::Random(random) => moves::random(random.clone()),
        Op::Pad(pad) => moves::pad(pad.clone(), inputs[0]),
        Op::Concatenate(concatenate) => moves::concatenate(output.along(concatenate.0)[0]),
        Op::Reduce(reduce) => lines::reduce(reduce, inputs[0]),
        Op::CumulativeSum(sum) => lines::cumulative_sum(sum, inputs[0]),
        Op::Gather(gather) => lines::gather(gather.0, inputs[0]),
        Op::ScatterAdd(scatter) => lines::scatter_add(scatter, inputs[0]),
        Op::TopK(top) => lines::top_k(top, inputs[0]),
        &Op::Matmul(op) => {
            let sizes = op.sizes(&inputs);
            plain(move |call| {
                let operands = [0, 1].map(|at| (call.inputs[at], op.transposed[at]));
                matmul::batched(call.team, sizes, operands, call.outputs[0], op.precision.factors());
            })
        }
        Op::Custom(custom) => {
            let operation = custom.operation.clone();
            plain(move |call| operation.run(call))
        }
        _ => layers::kernel(graph, node),
    }
}

/// The buffer of each cache of keys and values, with the numbers that the CPU's layout takes.
pub(crate) fn cache_lens(schedule: &Schedule) -> impl Iterator<Item = (usize, usize)> {
    schedule.graph.nodes().iter().filter_map(|node| {
        let Op::Attention(attention) = node.op else { return None };
        let (cache, inputs) = (node.outputs[1], schedule.graph.types_of(&node.inputs));
        attention.is_cached.then(|| {
            (schedule.buffer_of(cache), attention.sizes(&inputs).0.cache_len(schedule.graph.shape(cache)[2]))
        })
    })
}

/// The bytes of the tables that a node's kernel builds when it first runs. They wait until then, so that a graph
/// that is too large can be refused.
pub(crate) fn table_bytes(graph: &Graph, node: &Node) -> usize {
    let (resample, source) = match &node.op {
        Op::Resample(resample) => (resample, node.inputs[0]),
        Op::Gradient(GradientOp { kernel: GradientKernel::Resample(resample), .. }) => {
            (resample, node.outputs[0])
        }
        _ => return 0,
    };
    resample.mixture_bytes(graph.shape(source)[resample.axis])
}
