//! Operations that make tensors, or only move their elements.

use engine_ir::primitives::rearrange::Pad;
use engine_ir::{DType, Result, Scalar, count};

use super::Lowering::One;
use super::Table;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::pick;

pub(super) const OPS: Table = &[
    // The result gets its type, and its axes of length 1, afterwards.
    ("alias clone _to_copy lift_fresh_copy squeeze unsqueeze", One(|call| call.input())),
    ("stop_gradient", One(stop_gradient)),
    ("view _unsafe_view", One(view)),
    ("expand", One(|call| call.input()?.expand(call.graph, &call.shape()?))),
    ("copy", One(|call| call.tensor("src")?.expand(call.graph, &call.shape()?))),
    ("permute", One(permute)),
    ("slice", One(slice)),
    ("select", One(select)),
    ("split_with_sizes", super::Lowering::Many(split)),
    ("slice_scatter", One(slice_scatter)),
    ("select_scatter", One(select_scatter)),
    ("cat", One(concatenate)),
    ("flip", One(flip)),
    ("repeat", One(repeat)),
    ("constant_pad_nd", One(pad)),
    ("empty empty_like empty_strided empty_permuted new_empty", One(|call| fill(call, ""))),
    ("full full_like", One(|call| fill(call, "fill_value"))),
    ("fill", One(|call| fill(call, "value"))),
    ("scalar_tensor", One(|call| fill(call, "s"))),
    ("arange", One(arange)),
];

fn stop_gradient(call: &mut Call) -> Result<Tensor> {
    let x = call.input()?;
    call.graph.stop_gradient(x.value).map(|value| x.with(value))
}

fn view(call: &mut Call) -> Result<Tensor> {
    if !call.has("size") {
        return call.unsupported("as another type");
    }
    let (x, shape) = (call.input()?, call.shape()?);
    x.reshape(call.graph, &shape)
}

fn permute(call: &mut Call) -> Result<Tensor> {
    let x = call.input()?;
    let axes = call.axes("dims", x.rank())?;
    let is_order = axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis));
    call.graph.require(is_order, || format!("{axes:?} is no order of the axes of {:?}", x.shape))?;
    Ok(x.permute(&axes))
}

/// A position as Python takes it in a slice.
fn bound(call: &Call, name: &str, default: f64, len: usize) -> Result<usize> {
    let given = call.number_or(name, default)?;
    Ok((if given < 0.0 { given + len as f64 } else { given } as usize).min(len))
}

fn slice(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), step) = (call.input_and_axis()?, call.number_or("step", 1.0)? as usize);
    let kept = bound(call, "start", 0.0, x.shape[axis])?..bound(call, "end", f64::INFINITY, x.shape[axis])?;
    if step == 1 { columns(call, &x, axis, kept) } else { x.slice(call.graph, axis, kept, step) }
}

fn select(call: &mut Call) -> Result<Tensor> {
    let (x, axis) = call.input_and_axis()?;
    let index = bound(call, "index", 0.0, x.shape[axis])?;
    columns(call, &x, axis, index..index + 1)
}

fn split(call: &mut Call) -> Result<Vec<Option<Tensor>>> {
    let ((x, axis), mut end, mut parts) = (call.input_and_axis()?, 0, Vec::new());
    for (position, len) in call.numbers("split_sizes")?.into_iter().map(|len| len as usize).enumerate() {
        end += len;
        let is_needed = call.wants(position) && len > 0 && x.len() > 0;
        parts.push(is_needed.then(|| columns(call, &x, axis, end - len..end)).transpose()?);
    }
    Ok(parts)
}

/// A slice, noted so that attention can read queries, keys and values where they lie.
fn columns(call: &mut Call, x: &Tensor, axis: usize, kept: std::ops::Range<usize>) -> Result<Tensor> {
    let part = x.slice(call.graph, axis, kept.clone(), 1)?;
    if part.value != x.value {
        let inner = count(&pick(x.held(), &x.order()[x.position(axis) + 1..]));
        call.origins
            .columns
            .insert(part.value, (x.value, kept.start * inner..kept.end * inner, x.shape[axis] * inner));
    }
    Ok(part)
}

fn slice_scatter(call: &mut Call) -> Result<Tensor> {
    let ((x, axis), step) = (call.input_and_axis()?, call.number_or("step", 1.0)? as usize);
    let start = bound(call, "start", 0.0, x.shape[axis])?;
    let part = call.operand("src", call.dtype()?)?.with_rank(x.rank());
    overwrite(call, &x, &part, axis, [start, step.max(1)])
}

fn select_scatter(call: &mut Call) -> Result<Tensor> {
    let (x, axis) = call.input_and_axis()?;
    let index = bound(call, "index", 0.0, x.shape[axis])?;
    let part = call.operand("src", call.dtype()?)?.with_rank(x.rank()).moved(0, axis);
    overwrite(call, &x, &part, axis, [index, 1])
}

fn overwrite(
    call: &mut Call,
    x: &Tensor,
    part: &Tensor,
    axis: usize,
    [start, step]: [usize; 2],
) -> Result<Tensor> {
    let (len, count) = (x.shape[axis], part.shape[axis]);
    if count == 0 {
        return Ok(x.clone());
    }
    let end = start + (count - 1) * step + 1;
    call.graph.require(end <= len, || format!("{:?} does not fit into {:?}", part.shape, x.shape))?;
    if step == 1 {
        let mut around =
            |kept: std::ops::Range<usize>| (!kept.is_empty()).then(|| x.slice(call.graph, axis, kept, 1));
        let parts = [around(0..start), Some(Ok(part.clone())), around(end..len)];
        let parts = parts.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        return Tensor::concatenate(call.graph, &parts, axis);
    }
    let places = Tensor::full(call.graph, DType::Bool, &part.shape, 1.0);
    let [part, places] = [part, &places].map(|it| {
        it.along(call.graph, axis, |graph, x, axis| {
            graph.push(
                Pad { axis, before: start, after: len - end, interior: step - 1, value: Scalar(0.0) },
                &[x],
            )
        })
    });
    map(call.graph, [x, &part?, &places?], |[x, part, places]| x.unless(places, part))
}

fn concatenate(call: &mut Call) -> Result<Tensor> {
    let (dtype, axis) = (call.dtype()?, call.axis_among(call.number("dim")?, call.shape()?.len())?);
    let parts = call.tensors("tensors")?.into_iter().flatten().filter(|part| part.len() > 0);
    let parts = parts.map(|part| part.cast(call.graph, dtype)).collect::<Result<Vec<_>>>()?;
    if let [only] = &parts[..] { Ok(only.clone()) } else { Tensor::concatenate(call.graph, &parts, axis) }
}

fn flip(call: &mut Call) -> Result<Tensor> {
    let x = call.input()?.with_rank(1);
    let axes = call.axes("dims", x.rank())?;
    axes.into_iter().try_fold(x, |x, axis| x.along(call.graph, axis, |graph, x, axis| graph.flip(x, axis)))
}

fn repeat(call: &mut Call) -> Result<Tensor> {
    let shape = call.shape()?;
    let x = call.input()?.with_rank(shape.len());
    let apart = Vec::from_iter(x.shape.iter().flat_map(|&len| [1, len]));
    let tiled = Vec::from_iter(x.shape.iter().zip(&shape).flat_map(|(&len, all)| [all / len.max(1), len]));
    x.reshape(call.graph, &apart)?.expand(call.graph, &tiled)?.reshape(call.graph, &shape)
}

/// A negative amount cuts.
fn pad(call: &mut Call) -> Result<Tensor> {
    let (mut x, number) = (call.input()?, call.number_or("value", 0.0)?);
    if x.len() == 0 {
        return fill(call, "value");
    }
    for (axis, amounts) in (0..x.rank()).rev().zip(call.numbers("pad")?.as_chunks::<2>().0) {
        let [before, after] = amounts.map(|amount| -amount as usize);
        x = x.pad(call.graph, axis, amounts.map(|amount| amount as usize), number)?;
        x = x.slice(call.graph, axis, before..x.shape[axis].saturating_sub(after), 1)?;
    }
    Ok(x)
}

fn fill(call: &mut Call, name: &str) -> Result<Tensor> {
    let (dtype, shape) = (call.dtype()?, call.shape()?);
    match call.has(name) {
        true => call.operand(name, dtype)?.expand(call.graph, &shape),
        false => Ok(Tensor::full(call.graph, dtype, &shape, 0.0)),
    }
}

fn arange(call: &mut Call) -> Result<Tensor> {
    let (dtype, [start, step]) =
        (call.dtype()?, [call.number_or("start", 0.0)?, call.number_or("step", 1.0)?]);
    let positions = call.graph.iota(count(&call.shape()?));
    let positions = call.wrap(positions).cast(call.graph, dtype)?;
    map(call.graph, [&positions], |[x]| if start == 0.0 { x.scale(step) } else { x.scale(step) + start })
}
