//! Reading and writing at positions that a tensor gives.

use engine_ir::{DType, Graph, Reduction, Result, count};

use super::Lowering::One;
use super::Table;
use super::reduce::reduce;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::{in_order, pick};

pub(super) const OPS: Table = &[
    ("embedding", One(embedding)),
    ("index _unsafe_index", One(index)),
    ("index_select", One(index_select)),
    ("index_put _unsafe_index_put", One(index_put)),
    ("gather", One(gather)),
    ("scatter scatter_add scatter_reduce", One(scatter)),
    ("as_strided", One(as_strided)),
    ("diagonal", One(diagonal)),
    ("unfold", One(unfold)),
];

fn embedding(call: &mut Call) -> Result<Tensor> {
    if call.flag("scale_grad_by_freq") {
        return call.unsupported("with `scale_grad_by_freq`");
    }
    let (table, ids) = (call.tensor("weight")?.with_rank(2), call.tensor("indices")?);
    let rows = rows_of(call.graph, &table, &ids)?;
    let (ids, padding) =
        (ids.with_rank(ids.rank() + 1).moved(0, ids.rank()), call.number_or("padding_idx", -1.0)?);
    // PyTorch would raise an error. Zeros would hide it, and NaN ends the run with this layer's name.
    let faults = map(call.graph, [&ids], |[id]| {
        id.cast(DType::F32).number(0.0).unless(id.below(0.0) | id.at_least(table.shape[0] as f64), f64::NAN)
    })?;
    map(call.graph, [&rows, &ids, &faults], |[row, id, fault]| {
        (if padding < 0.0 { row } else { row.unless(id.equals(padding), row.detach()) }) + fault
    })
}

/// The parts of `table` along its first axis. `ids` keep their layout, and what repeats in them is read once.
fn rows_of(graph: &mut Graph, table: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let (row, rank) = (&table.shape[1..], ids.rank());
    let matrix = table.reshape(graph, &[table.shape[0], count(row)])?.to_value(graph)?;
    let stored = ids.stored(graph)?;
    let rows = match graph.dtype(matrix) {
        DType::F32 => graph.rows_of(matrix, stored)?,
        _ => graph.reshape(stored, &[graph.len(stored), 1]).and_then(|ids| graph.gather(matrix, 0, ids))?,
    };
    let order = Vec::from_iter(ids.order().iter().copied().chain(rank..rank + row.len()));
    Tensor::lying(rows, &[&graph.shape(stored), row].concat(), &order)
        .expand(graph, &[&ids.shape, row].concat())
}

/// The positions along one axis that a vector names.
pub(super) fn take(graph: &mut Graph, x: &Tensor, axis: usize, positions: &Tensor) -> Result<Tensor> {
    let positions = positions.reshape(graph, &[positions.len()])?;
    if count(&pick(x.held(), &x.order()[..x.position(axis)])) == 1 {
        return rows_of(graph, &x.moved(axis, 0), &positions).map(|rows| rows.moved(0, axis));
    }
    x.along(graph, axis, |graph, x, axis| {
        let mut shape = vec![1; graph.shape(x).len()];
        shape[axis] = positions.len();
        let positions = positions.reshape(graph, &shape)?.to_value(graph)?;
        graph.gather(x, axis, positions)
    })
}

fn index_select(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), positions) = (call.input_and_axis()?, call.tensor("index")?);
    take(call.graph, &x, axis, &positions)
}

/// Advanced indexing, as rows of a table.
struct Indexing {
    /// The axes that are indexed, and then the others.
    axes: Vec<usize>,
    /// The input with those as its first axis and the others after it.
    table: Tensor,
    rows: Tensor,
    /// The order in PyTorch of the axes of the rows and then of a row. Neighbouring indices stay in their place.
    order: Vec<usize>,
}

impl Indexing {
    fn of(call: &mut Call, x: &Tensor) -> Result<Self> {
        let given =
            call.tensors("indices")?.into_iter().enumerate().filter_map(|(axis, it)| Some((axis, it?)));
        let (indexed, indices): (Vec<_>, Vec<_>) = given.unzip();
        if indices.iter().any(|it| call.graph.dtype(it.value) != DType::I32)
            || indexed.last() >= Some(&x.rank())
        {
            return call.unsupported("by a mask, with a value for each true element,");
        }
        let mut rows = Tensor::full(call.graph, DType::I32, &[], 0.0);
        for (&axis, index) in indexed.iter().zip(&indices) {
            let len = x.shape[axis] as f64;
            rows = map(call.graph, [&rows, index], |[row, index]| {
                row * len + index.unless(index.below(0.0), index + len)
            })?;
        }
        let axes = Vec::from_iter(
            indexed.iter().copied().chain((0..x.rank()).filter(|axis| !indexed.contains(axis))),
        );
        let (moved, first) = (x.permute(&axes), indexed.first().copied().unwrap_or(0));
        let (outer, row) = moved.shape.split_at(indexed.len());
        let table = moved.reshape(call.graph, &[&[count(outer)], row].concat())?;
        let before = if indexed.iter().copied().eq(first..first + indexed.len()) { first } else { 0 };
        let mut order = in_order(rows.rank() + row.len());
        order[..rows.rank() + before].rotate_left(rows.rank());
        Ok(Self { axes, table, rows, order })
    }
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = order.to_vec();
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

fn index(call: &mut Call) -> Result<Tensor> {
    let x = call.input()?;
    let Indexing { table, rows, order, .. } = Indexing::of(call, &x)?;
    rows_of(call.graph, &table, &rows).map(|found| found.permute(&order))
}

fn index_put(call: &mut Call) -> Result<Tensor> {
    let (x, values) =
        (call.operand("self", call.arithmetic()?)?, call.operand("values", call.arithmetic()?)?);
    let (indices, adds) = (call.tensors("indices")?, call.flag("accumulate"));
    let given =
        Vec::from_iter(indices.iter().enumerate().filter_map(|(axis, it)| Some((axis, it.as_ref()?))));
    if let [(first, mask)] = given[..]
        && call.graph.dtype(mask.value) == DType::Bool
        && let Some(after) = x.rank().checked_sub(first + mask.rank())
        && values.len() == count(&values.shape[values.rank().saturating_sub(after)..])
    {
        let mask = mask.reshape(call.graph, &[mask.shape.clone(), vec![1; after]].concat())?;
        return map(call.graph, [&x, &mask, &values], |[x, mask, new]| {
            x.unless(mask, if adds { x + new } else { new })
        });
    }
    let Indexing { axes, table, rows, order } = Indexing::of(call, &x)?;
    let (row, picked) = (&table.shape[1..], pick(&[&rows.shape, &table.shape[1..]].concat(), &order));
    let flat = [&[rows.len()], row].concat();
    let kept = &values.shape[values.rank().saturating_sub(picked.len())..];
    let values = values.reshape(call.graph, kept)?.expand(call.graph, &picked)?.permute(&inverse(&order));
    let (values, lone) =
        (values.reshape(call.graph, &flat)?, [&[rows.len()], &vec![1; row.len()][..]].concat());
    let rows = rows.reshape(call.graph, &lone)?.expand(call.graph, &flat)?;
    let written = write(call.graph, [&table, &rows, &values], 0, if adds { "sum" } else { "" }, true)?;
    written.reshape(call.graph, &pick(&x.shape, &axes)).map(|written| written.permute(&inverse(&axes)))
}

/// `x` without what lies beyond `shape` on any axis but `except`.
fn cut(graph: &mut Graph, x: &Tensor, shape: &[usize], except: Option<usize>) -> Result<Tensor> {
    graph.require(x.rank() == shape.len(), || {
        format!("indices of shape {shape:?} do not fit {:?}", x.shape)
    })?;
    let mut axes = (0..x.rank()).filter(|&axis| Some(axis) != except);
    axes.try_fold(x.clone(), |x, axis| x.slice(graph, axis, 0..shape[axis], 1))
}

fn gather(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), indices) = (call.input_and_axis()?, call.tensor("index")?.with_rank(1));
    let x = cut(call.graph, &x, &indices.shape, Some(axis))?.to_value(call.graph)?;
    let indices = indices.to_value(call.graph)?;
    call.graph.gather(x, axis, indices).map(|found| call.wrap(found))
}

fn scatter(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), indices) = (call.input_and_axis()?, call.tensor("index")?.with_rank(1));
    if indices.len() == 0 {
        return Ok(x);
    }
    let mut values = match call.operand(if call.has("src") { "src" } else { "value" }, call.dtype()?)? {
        number if number.rank() == 0 => number.expand(call.graph, &indices.shape)?,
        source => cut(call.graph, &source, &indices.shape, None)?,
    };
    // Where the indices end before the input does, they are continued by some that lead nowhere.
    let mut indices = indices;
    for other in (0..x.rank().min(indices.rank())).filter(|&other| other != axis) {
        let added = [0, x.shape[other].saturating_sub(indices.shape[other])];
        (indices, values) =
            (indices.pad(call.graph, other, added, -1.0)?, values.pad(call.graph, other, added, 0.0)?);
    }
    let how = if call.node.op == "scatter_add" { "sum" } else { call.text("reduce").unwrap_or_default() };
    if !["", "sum", "add", "mean", "amax", "amin"].contains(&how) {
        return call.unsupported(&format!("with `{how}`"));
    }
    write(
        call.graph,
        [&x, &indices, &values],
        axis,
        how,
        call.flag("include_self") || !call.has("include_self"),
    )
}

/// Puts `values` at `indices` along `axis`, reduced as `how` says. Without that, several at one place give their mean.
fn write(
    graph: &mut Graph,
    [x, indices, values]: [&Tensor; 3],
    axis: usize,
    how: &str,
    keeps_old: bool,
) -> Result<Tensor> {
    let dtype = if graph.dtype(x.value) == DType::F32 { DType::F32 } else { DType::I32 };
    let (x, values, len) = (x.cast(graph, dtype)?, values.cast(graph, dtype)?, x.shape[axis]);
    let places = indices.to_value(graph)?;
    let mut add = |terms: Tensor| {
        let sums = terms.to_value(graph).and_then(|terms| graph.scatter_add(terms, axis, places, len))?;
        Ok(Tensor::new(graph, sums))
    };
    let sums = add(values.clone())?;
    let ones = Tensor::full(graph, dtype, &indices.shape, 1.0).to_value(graph)?;
    let counts = graph.scatter_add(ones, axis, places, len).map(|counts| Tensor::new(graph, counts))?;
    let new = match how {
        "sum" | "add" if keeps_old => return map(graph, [&x, &sums], |[x, sum]| x + sum),
        "sum" => sums,
        "mean" if keeps_old => map(graph, [&x, &sums, &counts], |[x, sum, count]| (x + sum) / (count + 1.0))?,
        "amax" | "amin" => extremes(graph, [&x, indices, &values], axis, how == "amax", keeps_old)?,
        // As in PyTorch, each of several gets the whole gradient.
        "" if dtype == DType::F32 => map(graph, [&sums, &counts], |[sum, count]| {
            sum.unless(count.above(1.0), (sum / count.max(1.0)).detach() + (sum - sum.detach()))
        })?,
        _ => map(graph, [&sums, &counts], |[sum, count]| sum / count.max(1.0))?,
    };
    map(graph, [&x, &new, &counts], |[x, new, count]| new.unless(count.equals(0.0), x))
}

/// Compares each index with each place, so it takes memory for all pairs.
fn extremes(
    graph: &mut Graph,
    [x, indices, values]: [&Tensor; 3],
    axis: usize,
    are_largest: bool,
    keeps_old: bool,
) -> Result<Tensor> {
    let (rank, places) = (x.rank(), graph.iota(x.shape[axis]));
    let by_term = |it: &Tensor| it.with_rank(rank + 1).moved(axis + 1, 0).moved(1, axis + 1);
    let places = Tensor::new(graph, places).with_rank(rank + 1).moved(rank, axis + 1);
    let (reduction, neutral) =
        if are_largest { (Reduction::Max, f64::NEG_INFINITY) } else { (Reduction::Min, f64::INFINITY) };
    let mut terms = map(graph, [&by_term(values), &by_term(indices), &places], |[value, index, place]| {
        value.unless(!index.equals(place), neutral)
    })?;
    if keeps_old {
        terms = Tensor::concatenate(graph, &[terms, x.with_rank(rank + 1)], 0)?;
    }
    reduce(graph, &terms, reduction, &[0])?.reshape(graph, &x.shape)
}

/// `first` plus a multiple of each stride, in this shape.
fn strided(graph: &mut Graph, first: f64, shape: &[usize], strides: &[f64]) -> Result<Tensor> {
    let mut places = Tensor::full(graph, DType::I32, shape, first);
    for (axis, &stride) in strides.iter().enumerate().take(shape.len()) {
        let steps = graph.iota(shape[axis]);
        let steps = Tensor::new(graph, steps).with_rank(shape.len()).moved(shape.len() - 1, axis);
        places = map(graph, [&places, &steps], |[place, step]| place + step * stride)?;
    }
    Ok(places)
}

/// The tracer has seen to it that the input is all of its storage, in order.
fn as_strided(call: &mut Call) -> Result<Tensor> {
    let (x, shape, strides) = (call.input()?, call.shape()?, call.numbers("stride")?);
    let (first, flat) = (call.number_or("storage_offset", 0.0)?, x.reshape(call.graph, &[x.len()])?);
    strided(call.graph, first, &shape, &strides).and_then(|places| rows_of(call.graph, &flat, &places))
}

fn diagonal(call: &mut Call) -> Result<Tensor> {
    let (x, shape, offset) = (call.input_of_rank(2)?, call.shape()?, call.number("offset")?);
    let sides =
        [call.axis_among(call.number("dim1")?, x.rank())?, call.axis_among(call.number("dim2")?, x.rank())?];
    call.graph.require(sides[0] != sides[1], || "a diagonal needs two axes".into())?;
    let x = x.permute(&Vec::from_iter((0..x.rank()).filter(|axis| !sides.contains(axis)).chain(sides)));
    let (others, &[height, width]) = x.shape.split_last_chunk().expect("it has two axes");
    let (first, len) =
        (if offset < 0.0 { -offset * width as f64 } else { offset } as usize, shape[shape.len() - 1]);
    let flat = x.reshape(call.graph, &[others, &[height * width]].concat())?;
    flat.slice(call.graph, others.len(), first..first + (len - 1) * (width + 1) + 1, width + 1)
}

fn unfold(call: &mut Call) -> Result<Tensor> {
    let (x, [size, step]) = (call.input()?.with_rank(1), [call.number("size")?, call.number("step")?]);
    let axis = call.axis_among(call.number("dimension")?, x.rank())?;
    let windows = [((x.shape[axis] as f64 - size) / step) as usize + 1, size as usize];
    let places = strided(call.graph, 0.0, &windows, &[step, 1.0])?;
    let shape = [&x.shape[..axis], &windows, &x.shape[axis + 1..]].concat();
    Ok(take(call.graph, &x, axis, &places)?.reshape(call.graph, &shape)?.moved(axis + 1, x.rank()))
}
