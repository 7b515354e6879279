//! Matmuls, norms and softmax.

use engine_ir::composites::batch_norm::BatchNorm;
use engine_ir::composites::group_norm::GroupNorm;
use engine_ir::composites::layer_norm::LayerNorm;
use engine_ir::composites::linear::{LinearOp, WeightAxes};
use engine_ir::primitives::matmul::Matmul;
use engine_ir::{DType, Graph, Reduction, Result, Value, count};

use super::Lowering::{Many, One};
use super::Table;
use super::reduce::{moments, reduce};
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::in_order;

pub(super) const OPS: Table = &[
    ("linear", One(|call| linear(call, &call.input()?, &call.tensor("weight")?, call.optional("bias")))),
    ("mm bmm", One(|call| matmul(call, &call.input()?, &call.tensor("mat2")?))),
    ("matmul", One(|call| matmul(call, &call.input()?, &call.tensor("other")?))),
    ("addmm", One(addmm)),
    ("_grouped_mm transformers.grouped_mm_fallback", One(grouped_matmul)),
    ("_softmax", One(|call| call.input_and_axis().and_then(|(x, axis)| softmax(call.graph, &x, axis)))),
    (
        "_log_softmax",
        One(|call| {
            call.input_and_axis().and_then(|(x, axis)| x.by_rows(call.graph, axis, Graph::log_softmax))
        }),
    ),
    ("layer_norm", One(|call| layer_norm(call, true))),
    ("rms_norm", One(|call| layer_norm(call, false))),
    ("group_norm", One(group_norm)),
    (
        "_native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training",
        Many(batch_norm),
    ),
];

pub(super) fn softmax(graph: &mut Graph, x: &Tensor, axis: usize) -> Result<Tensor> {
    x.by_rows(graph, axis, |graph, rows| Ok(graph.softmax(rows)))
}

pub(super) fn linear(call: &mut Call, x: &Tensor, weight: &Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let y = matmul(call, x, &weight.permute(&Vec::from_iter((0..weight.rank()).rev())))?;
    add(call.graph, y, bias)
}

pub(super) fn add(graph: &mut Graph, x: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    bias.map_or(Ok(x.clone()), |bias| map(graph, [&x, &bias], |[x, bias]| x + bias))
}

fn addmm(call: &mut Call) -> Result<Tensor> {
    let (product, [alpha, beta]) = (
        matmul(call, &call.tensor("mat1")?, &call.tensor("mat2")?)?,
        [call.number("alpha")?, call.number("beta")?],
    );
    let bias = call.input()?;
    map(call.graph, [&product, &bias], |[y, bias]| {
        if beta == 0.0 { y.scale(alpha) } else { y.scale(alpha) + bias.scale(beta) }
    })
}

/// For a mixture of experts: the rows up to each offset get a matrix of their own. Sizes cannot depend on the data, so
/// each matrix is multiplied by all rows.
fn grouped_matmul(call: &mut Call) -> Result<Tensor> {
    let (x, ends) = (call.input()?, call.tensor("offs")?.with_rank(1));
    let matrices = call.tensor(if call.has("weight") { "weight" } else { "mat2" })?;
    if (x.rank(), matrices.rank()) != (2, 3) || call.has("bias") {
        return call.unsupported("in this form");
    }
    let rows = call.graph.iota(x.shape[0]);
    let (rows, ends) = (call.wrap(rows).with_rank(3).moved(2, 1), ends.with_rank(3).moved(2, 0));
    let starts = ends.pad(call.graph, 0, [1, 0], 0.0)?.slice(call.graph, 0, 0..ends.shape[0], 1)?;
    let products = matmul(call, &x, &matrices)?;
    let own = map(call.graph, [&products, &rows, &starts, &ends], |[y, row, start, end]| {
        y.unless(row.below(start) | row.at_least(end), 0.0)
    })?;
    reduce(call.graph, &own, Reduction::Sum, &[0])
}

/// PyTorch's `matmul`. A transposed operand is read as it lies.
pub(super) fn matmul(call: &mut Call, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let graph = &mut *call.graph;
    graph.require(a.rank() > 0 && b.rank() > 0, || "a number is no matrix".into())?;
    if b.rank() == 1 || a.rank() == 1 {
        let (left, right) =
            (a.with_rank(2), if b.rank() == 1 { b.with_rank(2).moved(0, 1) } else { b.clone() });
        let product = matmul(call, &left, &right)?;
        let mut shape = product.shape.clone();
        let columns = shape.pop().filter(|_| b.rank() > 1);
        shape.truncate(shape.len() - usize::from(a.rank() == 1));
        shape.extend(columns);
        return product.reshape(call.graph, &shape);
    }
    let rank = a.rank().max(b.rank());
    if a.len() == 0 || b.len() == 0 {
        let [a, b] = [a, b].map(|it| it.with_rank(rank).shape);
        let batch = (0..rank - 2).map(|axis| a[axis].max(b[axis]));
        return Ok(Tensor::full(
            graph,
            DType::F32,
            &Vec::from_iter(batch.chain([a[rank - 2], b[rank - 1]])),
            0.0,
        ));
    }
    if graph.dtype(a.value) != DType::F32 {
        let [a, b] = [(a, rank), (b, rank - 2)].map(|(it, to)| it.with_rank(rank + 1).moved(0, to));
        let products = map(graph, [&a, &b], |[a, b]| a * b)?;
        let sums = reduce(graph, &products, Reduction::Sum, &[rank - 1])?;
        return sums.reshape(graph, &[&sums.shape[..rank - 1], &sums.shape[rank..]].concat());
    }
    if b.rank() == 2 {
        let is_transposed = b.order() == [1, 0];
        let weight = b.laid_out(graph, b.order())?;
        let axes = if is_transposed { WeightAxes::OutputsInputs } else { WeightAxes::InputsOutputs };
        let is_parameter = call.origins.parameters.contains_key(&weight);
        return a.by_rows(graph, rank - 1, |graph, rows| match (is_parameter, is_transposed) {
            (true, _) => graph.push(LinearOp { weight: axes, ..LinearOp::default() }, &[rows, weight]),
            (_, transposed) => by_matrix(graph, rows, weight, transposed),
        });
    }
    let operands = [a.with_rank(rank), b.with_rank(rank)];
    let batch =
        Vec::from_iter((0..rank - 2).map(|axis| operands[0].shape[axis].max(operands[1].shape[axis])));
    let transposed = operands.each_ref().map(|it| it.position(rank - 2) > it.position(rank - 1));
    let mut values = [a.value; 2];
    for ((value, operand), is_transposed) in values.iter_mut().zip(&operands).zip(transposed) {
        let mut order = in_order(rank);
        order.swap(rank - 2, rank - 2 + usize::from(is_transposed));
        *value =
            operand.expand(graph, &[&batch, &operand.shape[rank - 2..]].concat())?.laid_out(graph, &order)?;
    }
    graph.push(Matmul { transposed, ..Matmul::default() }, &values).map(|product| Tensor::new(graph, product))
}

fn by_matrix(graph: &mut Graph, rows: Value, matrix: Value, is_transposed: bool) -> Result<Value> {
    let rows = if graph.shape(rows).len() < 2 { graph.unsqueeze(rows, 0)? } else { rows };
    if is_transposed { graph.matmul_transposed(rows, matrix) } else { graph.matmul(rows, matrix) }
}

/// An argument as a vector of this length, which without it is all `default`.
fn vector(call: &mut Call, name: &str, len: usize, default: f64) -> Result<Value> {
    let given = call.optional(name).unwrap_or_else(|| Tensor::full(call.graph, DType::F32, &[len], default));
    given.reshape(call.graph, &[len])?.to_value(call.graph)
}

fn layer_norm(call: &mut Call, centred: bool) -> Result<Tensor> {
    let (x, axes) = (call.input()?, call.numbers("normalized_shape")?.len());
    let (outer, row) = x.shape.split_at(x.rank().saturating_sub(axes));
    let (gain, epsilon) =
        (vector(call, "weight", count(row), 1.0)?, call.number_or("eps", f32::EPSILON.into())? as f32);
    let rows = x.reshape(call.graph, &[outer, &[count(row)]].concat())?;
    let y = rows.by_rows(call.graph, outer.len(), |graph, rows| {
        graph.push(LayerNorm { centred, epsilon }, &[rows, gain])
    })?;
    let (y, bias) = (y.reshape(call.graph, &x.shape)?, call.optional("bias"));
    add(call.graph, y, bias)
}

fn group_norm(call: &mut Call) -> Result<Tensor> {
    let x = call.input_of_rank(2)?;
    let norm = GroupNorm { groups: call.number("num_groups")? as usize, epsilon: call.number("eps")? as f32 };
    let [gain, bias] = [vector(call, "weight", x.shape[1], 1.0)?, vector(call, "bias", x.shape[1], 0.0)?];
    let y = x.to_channels_last(call.graph).and_then(|x| call.graph.push(norm, &[x, gain, bias]))?;
    Ok(Tensor::from_channels_last(call.graph, y))
}

/// Its last two results are the new running statistics.
fn batch_norm(call: &mut Call) -> Result<Vec<Option<Tensor>>> {
    let (x, training, epsilon) = (call.input_of_rank(2)?, call.flag("training"), call.number("eps")?);
    let mut inputs = [x.value; 5];
    let names = [("weight", 1.0), ("running_mean", 0.0), ("running_var", 1.0), ("bias", 0.0)];
    for (input, (name, default)) in inputs[1..].iter_mut().zip(names) {
        *input = vector(call, name, x.shape[1], default)?;
    }
    if !training || call.origins.parameters.get(&inputs[2]).is_some_and(|&(_, is_its_own)| is_its_own) {
        let norm = BatchNorm { training, epsilon: epsilon as f32 };
        let y =
            x.by_rows(call.graph, 1, |graph, rows| graph.push(norm, &[&[rows], &inputs[1..]].concat()))?;
        return Ok(vec![Some(y)]);
    }

    let by_channel = |at: usize| call.wrap(inputs[at]).with_rank(x.rank()).moved(x.rank() - 1, 1);
    let ([gain, old_mean, old_variance, bias], momentum) =
        ([1, 2, 3, 4].map(by_channel), call.number("momentum")?);
    let others = Vec::from_iter((0..x.rank()).filter(|&axis| axis != 1));
    let ([variance, mean], terms) = (moments(call.graph, &x, &others, 0.0)?, (x.len() / x.shape[1]) as f64);
    let scale = map(call.graph, [&variance, &gain], |[variance, gain]| (variance + epsilon).rsqrt() * gain)?;
    let y = map(call.graph, [&x, &mean, &scale, &bias], |[x, mean, scale, bias]| (x - mean) * scale + bias)?;
    let mut moved = |old: &Tensor, new: &Tensor, factor: f64| {
        map(call.graph, [old, new], |[old, new]| {
            old.scale(1.0 - momentum) + new.detach().scale(momentum * factor)
        })
        .map(Some)
    };
    Ok(vec![
        Some(y),
        None,
        None,
        moved(&old_mean, &mean, 1.0)?,
        moved(&old_variance, &variance, terms / (terms - 1.0).max(1.0))?,
    ])
}
