//! Sums, extremes, norms, orders and running totals.

use engine_ir::{DType, Graph, Reduction, Result, count};

use super::Lowering::{Many, One};
use super::Table;
use super::pointwise::binary;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::{in_order, pick};

pub(super) const OPS: Table = &[
    ("sum", One(|call| reduce_as(call, Reduction::Sum, call.arithmetic()?))),
    ("amax", One(|call| reduce_as(call, Reduction::Max, call.dtype()?))),
    ("amin", One(|call| reduce_as(call, Reduction::Min, call.dtype()?))),
    ("any", One(|call| reduce_as(call, Reduction::Max, DType::Bool))),
    ("mean", One(|call| input_and_axes(call, DType::F32).and_then(|(x, axes)| mean(call.graph, &x, &axes)))),
    ("var", One(|call| Ok(variance(call)?[0].clone()))),
    ("var_mean", Many(|call| Ok(variance(call)?.map(Some).into()))),
    ("std", One(|call| Ok(deviation(call)?[0].clone()))),
    ("std_mean", Many(|call| Ok(deviation(call)?.map(Some).into()))),
    ("linalg_vector_norm", One(vector_norm)),
    ("_cdist_forward", One(distances)),
    ("prod", One(product)),
    ("cumsum", One(cumulative_sum)),
    ("cumprod", One(cumulative_product)),
    ("cummax", Many(|call| cumulative_extreme(call, true))),
    ("cummin", Many(|call| cumulative_extreme(call, false))),
    ("histc", One(histogram)),
    ("searchsorted bucketize", One(search_sorted)),
    ("max", Many(|call| extreme(call, Reduction::Max))),
    ("min", Many(|call| extreme(call, Reduction::Min))),
    ("argmax", One(|call| Ok(top(call, 1, true)?[1].clone()))),
    ("argmin", One(|call| Ok(top(call, 1, false)?[1].clone()))),
    ("topk", Many(|call| Ok(top(call, call.number("k")? as usize, call.flag("largest"))?.map(Some).into()))),
    ("sort", Many(|call| Ok(top(call, usize::MAX, call.flag("descending"))?.map(Some).into()))),
];

/// No `dim`, or an empty one, is all axes.
fn input_and_axes(call: &mut Call, dtype: DType) -> Result<(Tensor, Vec<usize>)> {
    let x = call.input()?.with_rank(1).cast(call.graph, dtype)?;
    let given = if call.has("dim") { call.axes("dim", x.rank())? } else { Vec::new() };
    let is_all = given.is_empty() && !(call.node.op == "any" && call.has("dim"));
    Ok((x.clone(), if is_all { in_order(x.rank()) } else { given }))
}

/// The axes keep a length of 1.
pub(super) fn reduce(graph: &mut Graph, x: &Tensor, reduction: Reduction, axes: &[usize]) -> Result<Tensor> {
    let x = x.spread(graph, axes)?;
    let positions = Vec::from_iter(axes.iter().map(|&axis| x.position(axis)));
    let value = x.stored(graph).and_then(|stored| graph.reduce(stored, reduction, &positions))?;
    Ok(axes.iter().fold(x, |x, &axis| x.resized(value, axis, 1)))
}

fn reduce_as(call: &mut Call, reduction: Reduction, dtype: DType) -> Result<Tensor> {
    let (x, axes) = input_and_axes(call, dtype)?;
    if x.len() == 0 {
        return call.shape().map(|shape| Tensor::full(call.graph, dtype, &shape, 0.0));
    }
    reduce(call.graph, &x, reduction, &axes)
}

pub(super) fn mean(graph: &mut Graph, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let sums = reduce(graph, x, Reduction::Sum, axes)?;
    map(graph, [&sums], |[sum]| sum / count(&pick(&x.shape, axes)) as f64)
}

/// The variance, whose sum is divided by `correction` less than its terms, and the mean.
pub(super) fn moments(graph: &mut Graph, x: &Tensor, axes: &[usize], correction: f64) -> Result<[Tensor; 2]> {
    let centre = mean(graph, x, axes)?;
    let squares = map(graph, [x, &centre], |[x, centre]| {
        let centred = x - centre;
        centred * centred
    })?;
    let (sums, terms) = (reduce(graph, &squares, Reduction::Sum, axes)?, count(&pick(&x.shape, axes)) as f64);
    Ok([map(graph, [&sums], |[sum]| sum / (terms - correction).max(0.0))?, centre])
}

fn variance(call: &mut Call) -> Result<[Tensor; 2]> {
    let (x, axes) = input_and_axes(call, DType::F32)?;
    let correction = call.number_or("correction", call.number_or("unbiased", 1.0)?)?;
    moments(call.graph, &x, &axes, correction)
}

fn deviation(call: &mut Call) -> Result<[Tensor; 2]> {
    let [variance, mean] = variance(call)?;
    Ok([root(call.graph, &variance, 2.0)?, mean])
}

/// At zero its gradient is zero, and not NaN.
fn root(graph: &mut Graph, x: &Tensor, degree: f64) -> Result<Tensor> {
    map(graph, [x], |[x]| {
        let safe = x.unless(x.equals(0.0), 1.0);
        (if degree == 2.0 { safe.sqrt() } else { safe.pow(1.0 / degree) }).unless(x.equals(0.0), 0.0)
    })
}

fn norm(graph: &mut Graph, x: &Tensor, axes: &[usize], degree: f64) -> Result<Tensor> {
    let terms = map(graph, [x], |[x]| match degree {
        0.0 => (!x.equals(0.0)).cast(DType::F32),
        2.0 => x * x,
        _ if degree == 1.0 || degree.is_infinite() => x.abs(),
        _ if degree < 0.0 => x.abs().pow(degree),
        _ => x.abs().unless(x.equals(0.0), 1.0).pow(degree).unless(x.equals(0.0), 0.0),
    })?;
    match degree {
        f64::INFINITY => reduce(graph, &terms, Reduction::Max, axes),
        f64::NEG_INFINITY => reduce(graph, &terms, Reduction::Min, axes),
        0.0 | 1.0 => reduce(graph, &terms, Reduction::Sum, axes),
        _ => reduce(graph, &terms, Reduction::Sum, axes).and_then(|sums| root(graph, &sums, degree)),
    }
}

fn vector_norm(call: &mut Call) -> Result<Tensor> {
    let ((x, axes), degree) = (input_and_axes(call, DType::F32)?, call.number("ord")?);
    norm(call.graph, &x, &axes, degree)
}

fn distances(call: &mut Call) -> Result<Tensor> {
    let (rank, degree) = (call.shape()?.len().max(2), call.number("p")?);
    let a = call.tensor("x1")?.with_rank(rank + 1).moved(0, rank - 1);
    let b = call.tensor("x2")?.with_rank(rank + 1).moved(0, rank - 2);
    let differences = map(call.graph, [&a, &b], |[a, b]| a - b)?;
    norm(call.graph, &differences, &[rank], degree)
}

/// By halves, which has the right gradient also at zeros.
fn product(call: &mut Call) -> Result<Tensor> {
    let (mut x, axes) = input_and_axes(call, call.arithmetic()?)?;
    if x.len() == 0 {
        return call.shape().map(|shape| Tensor::full(call.graph, DType::F32, &shape, 1.0));
    }
    for axis in axes {
        while x.shape[axis] > 1 {
            let half = x.shape[axis].div_ceil(2);
            x = x.pad(call.graph, axis, [0, x.shape[axis] % 2], 1.0)?;
            let halves =
                [x.slice(call.graph, axis, 0..half, 1)?, x.slice(call.graph, axis, half..2 * half, 1)?];
            x = map(call.graph, halves.each_ref(), |[a, b]| a * b)?;
        }
    }
    Ok(x)
}

fn cumulative_sum(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), dtype) = (call.input_and_axis()?, call.arithmetic()?);
    x.cast(call.graph, dtype)?.along(call.graph, axis, Graph::cumulative_sum)
}

/// Each round doubles the number of factors that a position has.
fn cumulative_product(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), dtype) = (call.input_and_axis()?, call.arithmetic()?);
    let (mut x, len, mut reach) = (x.cast(call.graph, dtype)?, x.shape[axis], 1);
    while reach < len {
        let earlier = x.slice(call.graph, axis, 0..len - reach, 1)?.pad(call.graph, axis, [reach, 0], 1.0)?;
        (x, reach) = (map(call.graph, [&x, &earlier], |[a, b]| a * b)?, reach * 2);
    }
    Ok(x)
}

/// The same, with the position of the last of equals.
fn cumulative_extreme(call: &mut Call, is_largest: bool) -> Result<Vec<Option<Tensor>>> {
    let (mut x, axis) = call.input_and_axis()?;
    let (len, mut reach, places) = (x.shape[axis], 1, call.graph.iota(x.shape[axis]));
    let mut places =
        call.wrap(places).with_rank(x.rank()).moved(x.rank() - 1, axis).expand(call.graph, &x.shape)?;
    while reach < len {
        let [earlier, earlier_places] = [&x, &places].map(|it| {
            let parts =
                [it.slice(call.graph, axis, 0..reach, 1)?, it.slice(call.graph, axis, 0..len - reach, 1)?];
            Tensor::concatenate(call.graph, &parts, axis)
        });
        let (earlier, earlier_places) = (earlier?, earlier_places?);
        let wins =
            map(call.graph, [&earlier, &x], |[a, b]| if is_largest { a.above(b) } else { a.below(b) })?;
        x = map(call.graph, [&x, &wins, &earlier], |[own, wins, earlier]| own.unless(wins, earlier))?;
        places = map(call.graph, [&places, &wins, &earlier_places], |[own, wins, earlier]| {
            own.unless(wins, earlier)
        })?;
        reach *= 2;
    }
    Ok(vec![Some(x), Some(places)])
}

fn histogram(call: &mut Call) -> Result<Tensor> {
    let (x, [bins, least, most]) =
        (call.input()?, [call.number("bins")?, call.number("min")?, call.number("max")?]);
    if least == most {
        return call.unsupported("without bounds");
    }
    let x = x.reshape(call.graph, &[x.len()])?.cast(call.graph, DType::F32)?;
    let places = map(call.graph, [&x], |[x]| {
        let bin = ((x - least) * bins / (most - least)).floor().min(bins - 1.0);
        bin.unless(!(x.at_least(least) & x.at_most(most)), -1.0).cast(DType::I32)
    })?;
    let (ones, places) = (call.graph.constant(&[x.len()], 1.0), places.to_value(call.graph)?);
    call.graph.scatter_add(ones, 0, places, bins as usize).map(|counts| call.wrap(counts))
}

/// Counts the bounds before each number.
fn search_sorted(call: &mut Call) -> Result<Tensor> {
    let bounds =
        call.operand(if call.has("boundaries") { "boundaries" } else { "sorted_sequence" }, DType::F32)?;
    let (x, is_right) =
        (call.operand("self", DType::F32)?, call.flag("right") || call.text("side") == Some("right"));
    let (rank, shape) = (x.rank().max(bounds.rank()).max(1), call.shape()?);
    if bounds.len() == 0 {
        return Ok(Tensor::full(call.graph, DType::I32, &shape, 0.0));
    }
    let [x, bounds] =
        [(x, rank), (bounds, rank - 1)].map(|(it, added)| it.with_rank(rank + 1).moved(0, added));
    let before = map(call.graph, [&bounds, &x], |[bound, x]| {
        (if is_right { !bound.above(x) } else { !bound.at_least(x) }).cast(DType::I32)
    })?;
    reduce(call.graph, &before, Reduction::Sum, &[rank])
}

fn extreme(call: &mut Call, reduction: Reduction) -> Result<Vec<Option<Tensor>>> {
    let is_max = reduction == Reduction::Max;
    Ok(match (call.has("other"), call.has("dim")) {
        (true, _) => vec![Some(binary(call, |a, b| if is_max { a.max(b) } else { a.min(b) })?)],
        (_, true) => top(call, 1, is_max)?.map(Some).into(),
        _ => vec![Some(reduce_as(call, reduction, call.dtype()?)?)],
    })
}

fn top(call: &mut Call, k: usize, are_largest: bool) -> Result<[Tensor; 2]> {
    let x = call.input()?;
    let (x, axis) =
        if call.has("dim") { call.input_and_axis()? } else { (x.reshape(call.graph, &[x.len()])?, 0) };
    let is_truth = call.graph.dtype(x.value) == DType::Bool;
    let x = if is_truth { x.cast(call.graph, DType::I32)? } else { x };
    let signed = |graph: &mut Graph, x: &Tensor| map(graph, [x], |[x]| if are_largest { x } else { -x });
    let [values, indices] =
        signed(call.graph, &x).and_then(|x| top_k(call.graph, &x, axis, k.min(x.shape[axis])))?;
    Ok([signed(call.graph, &values)?, indices])
}

/// The largest along an axis, and their positions. Of equals the first comes first.
pub(super) fn top_k(graph: &mut Graph, x: &Tensor, axis: usize, k: usize) -> Result<[Tensor; 2]> {
    let mut indices = x.value;
    let values = x.along(graph, axis, |graph, x, axis| {
        let values;
        [values, indices] = graph.top_k(x, axis, k)?;
        Ok(values)
    })?;
    Ok([values.clone(), values.with(indices)])
}
