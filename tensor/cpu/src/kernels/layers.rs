//! The tuned kernels of composites, and of their gradients.

use std::sync::LazyLock;

use engine_ir::composites::attention::AttentionOp;
use engine_ir::composites::embedding::Embedding;
use engine_ir::composites::layer_norm::LayerNorm;
use engine_ir::composites::packing::{Repack, real_rows};
use engine_ir::composites::resample::{Resample, Terms};
use engine_ir::composites::weighted::{Pass, WeightedPass};
use engine_ir::primitives::random::Seeding;
use engine_ir::{Call, GradientKernel, Graph, Node, Op, Type};
use engine_kernels::attention::{Attention, Operands};
use engine_kernels::convolution::Convolution;
use engine_kernels::dense::Dense;
use engine_kernels::layer_norm::{self, Saved};
use engine_kernels::{Epilogue, batch_norm, dropout, max_pool, resample, rotary, softmax};
use smallvec::SmallVec;

use super::{Kernel, dice, losses, plain};

pub(super) fn weighted(WeightedPass { pass, sizes, is_dense, precision }: WeightedPass) -> Kernel {
    let sizes @ Convolution { inputs, outputs, factors, .. } =
        Convolution { factors: precision.factors(), ..sizes };
    Box::new(move |mut call, epilogue| {
        let ((operands, [result]), team) = (call.operands(), call.team);
        // Without padding there are fewer rows than the shape says.
        let dense = || Dense {
            rows: operands[0].len() / if pass == Pass::InputGradient { outputs } else { inputs },
            inputs,
            outputs,
            factors,
        };
        match (is_dense, pass) {
            (true, Pass::Forward) => dense().forward(team, operands, result, epilogue),
            (true, Pass::InputGradient) => dense().input_gradient(team, operands, result, epilogue),
            (true, Pass::WeightGradient) => dense().weight_gradient(team, operands, result, epilogue),
            (false, Pass::Forward) => sizes.forward(team, operands, result, epilogue),
            (false, Pass::InputGradient) => sizes.input_gradient(team, operands, result, epilogue),
            (false, Pass::WeightGradient) => sizes.weight_gradient(team, operands, result),
        }
    })
}

pub(super) fn kernel(graph: &Graph, node: &Node) -> Kernel {
    let (input, width) = (graph.type_of(node.inputs[0]), graph.width(node.inputs[0]));
    match node.op {
        Op::Gradient(ref gradient) => of_gradient(graph, node, &gradient.kernel),
        Op::Attention(layer) => attention(graph, node, layer, false),
        Op::BatchStatistics(_) => plain(batch_statistics),
        Op::CrossEntropy(ref loss) => losses::cross_entropy(loss, width),
        Op::OutputLoss(ref op) => losses::output_loss(op, op.layer.pass(&graph.types_of(&node.inputs[..2]))),
        Op::Dice(ref loss) => dice::kernel(width, loss.smoothing),
        Op::Dropout(layer) => {
            let unit = if layer.stream.per == Seeding::Token {
                width
            } else {
                input.stored_len() / layer.stream.rows(&input.shape)
            };
            plain(move |mut call| {
                let ([input], [output]) = call.operands();
                dropout::dropout(
                    call.team,
                    layer.stream.mask(layer.rate, call.shard),
                    input.len() / unit,
                    input,
                    output,
                );
            })
        }
        Op::Embedding(_) => {
            let table = Embedding::table(input);
            plain(move |call| {
                table.look_up(
                    call.team,
                    call.inputs[0],
                    bytemuck::cast_slice(call.inputs[1]),
                    call.outputs[0],
                )
            })
        }
        Op::LayerNorm(norm) => Box::new(move |mut call, epilogue| {
            let (inputs, outputs) = call.operands();
            norm_kernel(norm).forward(call.team, inputs, outputs, epilogue);
        }),
        Op::MaxPool(pooling) => {
            let window = pooling.over(input).expect("its node was checked");
            plain(move |mut call| {
                let ([input], [output, winners]) = call.operands();
                max_pool::forward(call.team, window, input, output, winners);
            })
        }
        Op::Repack(direction) => repack(direction, input.shape[1], width),
        Op::Resample(ref op) => mixing(op.clone(), input, input, Resample::mixture),
        Op::Rotate(rotate) => {
            let half = graph.width(node.inputs[1]) / 2;
            plain(move |mut call| {
                let (inputs, [output]) = call.operands();
                rotary::rotate(call.team, inputs, [width, half], rotate.direction(), output);
            })
        }
        Op::Softmax(_) => {
            plain(move |call| softmax::softmax(call.team, call.inputs[0], width, call.outputs[0]))
        }
        Op::Standardise(_) => Box::new(|mut call, epilogue| {
            let ([input, mean, scale, bias], [output]) = call.operands();
            batch_norm::normalise(
                call.team,
                [input, mean, scale],
                output,
                Epilogue { bias: Some(bias), ..epilogue },
            );
        }),
        _ => unreachable!("`{}` has no kernel, and was not decomposed", node.op.name()),
    }
}

fn of_gradient(graph: &Graph, node: &Node, kernel: &GradientKernel) -> Kernel {
    let output = graph.type_of(node.outputs[0]);
    match *kernel {
        GradientKernel::Weighted(pass) => weighted(pass),
        GradientKernel::Attention(layer) => attention(graph, node, layer, true),
        GradientKernel::LayerNormInput(norm) => Box::new(move |call, epilogue| {
            norm_kernel(norm).input_gradient(call.team, saved(call.inputs), call.outputs[0], epilogue);
        }),
        GradientKernel::LayerNormGain => {
            plain(|call| layer_norm::gain_gradient(call.team, saved(call.inputs), call.outputs[0]))
        }
        GradientKernel::BatchNormSums => plain(|mut call| {
            let (inputs, sums) = call.operands();
            batch_norm::gradient_sums(call.team, inputs, sums);
        }),
        GradientKernel::BatchNormInput => plain(|mut call| {
            let (inputs, [gradient]) = call.operands();
            batch_norm::input_gradient(call.team, inputs, gradient);
        }),
        GradientKernel::Embedding => {
            let table = Embedding::table(output);
            plain(move |call| {
                table.gradient(
                    call.team,
                    call.inputs[0],
                    bytemuck::cast_slice(call.inputs[1]),
                    call.outputs[0],
                )
            })
        }
        GradientKernel::MaxPool(pooling) => {
            let window = pooling.over(output).expect("its node was checked");
            plain(move |call| {
                max_pool::backward(call.team, window, call.inputs[0], call.inputs[1], call.outputs[0])
            })
        }
        GradientKernel::Resample(ref op) => {
            mixing(op.clone(), output, graph.type_of(node.inputs[0]), Resample::transposed_mixture)
        }
    }
}

fn norm_kernel(LayerNorm { centred, epsilon }: LayerNorm) -> layer_norm::LayerNorm {
    layer_norm::LayerNorm { centred, epsilon }
}

fn saved<'a>(inputs: &[&'a [f32]]) -> Saved<'a> {
    Saved { upstream: inputs[0], input: inputs[1], moments: inputs[2].as_chunks().0, gain: inputs[3] }
}

fn batch_statistics(mut call: Call) {
    let ([input], [mean, variance, mean_term, variance_term]) = call.operands();
    batch_norm::statistics(call.team, input, [mean, variance]);
    let rows = (input.len() / mean.len()) as f32;
    for channel in 0..mean.len() {
        mean_term[channel] = mean[channel] * call.shard.share;
        variance_term[channel] = variance[channel] * (rows / (rows - 1.0)) * call.shard.share;
    }
}

/// `source` is what the forward pass mixes, and `input` what this kernel does.
fn mixing(op: Resample, source: &Type, input: &Type, table: fn(&Resample, usize) -> Vec<Terms>) -> Kernel {
    let (from, [_, positions, inner]) = (source.shape[op.axis], input.along(op.axis));
    let mixture = LazyLock::new(move || table(&op, from));
    plain(move |call| {
        resample::resample(call.team, &mixture, [positions, inner], call.inputs[0], call.outputs[0])
    })
}

fn attention(graph: &Graph, node: &Node, layer: AttentionOp, is_backward: bool) -> Kernel {
    let (sizes, columns) = layer.sizes(&graph.types_of(&node.inputs));
    let is_packed = graph.lengths(node.inputs[0]).is_some();
    let room = layer.is_cached.then(|| graph.shape(node.outputs[1])[2]);
    plain(move |mut call| {
        let (arrays, rest) = call.inputs.split_at(layer.arrays());
        let (lengths, rest) = rest.split_at(layer.is_padded.into());
        let mut first_rows = SmallVec::<[usize; 256]>::new();
        if is_packed {
            let rows = lengths[0].iter().map(|&length| real_rows(length, sizes.tokens));
            first_rows.extend(rows.scan(0, |next, rows| Some(std::mem::replace(next, *next + rows))));
        }
        let kernel = Attention {
            lengths: lengths.first().map(|lengths| bytemuck::cast_slice(lengths)),
            first_rows: is_packed.then_some(&first_rows[..]),
            dropout: layer.dropout.map(|dropout| dropout.stream.mask(dropout.rate, call.shard)),
            ..sizes
        };
        let (team, operands) = (call.team, Operands { arrays, columns });
        match room {
            _ if is_backward => kernel.backward(team, operands, [rest[0], rest[1], rest[2]], call.outputs),
            Some(room) => {
                kernel.forward_cached(
                    team,
                    operands,
                    [rest[0][0].to_bits() as usize, room],
                    call.operands::<0, 2>().1,
                );
            }
            None => kernel.forward(team, operands, call.operands::<0, 2>().1),
        }
    })
}

fn repack(direction: Repack, tokens: usize, width: usize) -> Kernel {
    plain(move |mut call| {
        let (([input, lengths], [output]), room) = (call.operands(), tokens * width);
        let mut packed = 0;
        for (example, &length) in lengths.iter().enumerate() {
            let (padded, len) = (example * room, real_rows(length, tokens) * width);
            let (from, to) = if direction == Repack::Pack { (padded, packed) } else { (packed, padded) };
            output[to..to + len].copy_from_slice(&input[from..from + len]);
            if direction == Repack::Unpack {
                output[to + len..to + room].fill(0.0);
            }
            packed += len;
        }
    })
}
