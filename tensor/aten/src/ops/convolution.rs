//! Convolutions in one to three dimensions, by way of the kernel for two.

use engine_ir::composites::convolution::ConvolutionOp;
use engine_ir::primitives::rearrange::Pad;
use engine_ir::{Graph, Precision, Result, Scalar, count};

use super::Lowering::One;
use super::Table;
use super::layers::add;
use crate::Tensor;
use crate::call::Call;
use crate::tensor::channels_last;

pub(super) const OPS: Table = &[("convolution", One(convolution))];

/// How a window moves along one axis.
#[derive(Clone, Copy)]
struct Window {
    stride: usize,
    padding: usize,
    dilation: usize,
}

const STILL: Window = Window { stride: 1, padding: 0, dilation: 1 };

fn convolution(call: &mut Call) -> Result<Tensor> {
    call.require_floats()?;
    let (x, weight, shape) = (call.input_of_rank(3)?, call.tensor("weight")?, call.shape()?);
    let (axes, groups) = (x.rank() - 2, call.number("groups")? as usize);
    let [stride, padding, dilation] =
        [call.each("stride", axes)?, call.each("padding", axes)?, call.each("dilation", axes)?];
    let is_sound = axes < 4
        && weight.rank() == x.rank()
        && shape.len() == x.rank()
        && groups > 0
        && !stride.contains(&0);
    call.graph
        .require(is_sound, || format!("{:?} does not fit a weight of shape {:?}", x.shape, weight.shape))?;
    let windows = Vec::from_iter((0..axes).map(|axis| Window {
        stride: stride[axis],
        padding: padding[axis],
        dilation: if weight.shape[2 + axis] == 1 { 1 } else { dilation[axis] },
    }));
    let y = match call.flag("transposed") {
        true => transposed(call.graph, [x, weight], &windows, groups, &shape)?,
        // An export leaves the length of a text free, so there the nodes must not depend on it.
        false if call.sizes.length <= 1 => of_fixed_size(call.graph, [x, weight], windows, groups)?,
        false => plain(call.graph, [x, weight], windows, groups)?,
    };
    let bias = call.optional("bias").map(|bias| bias.with_rank(y.rank()).moved(y.rank() - 1, 1));
    add(call.graph, y, bias)
}

/// The quicker ways, whose nodes depend on the size of the image.
fn of_fixed_size(
    graph: &mut Graph,
    [x, mut weight]: [Tensor; 2],
    mut windows: Vec<Window>,
    groups: usize,
) -> Result<Tensor> {
    for axis in 2..x.rank() {
        // A plain weight would lose more by being copied.
        if groups > 1 || windows[axis - 2].dilation > 1 {
            weight = without_idle_taps(graph, &weight, (axis, x.shape[axis]), &mut windows[axis - 2])?;
        }
    }
    let is_regular =
        |it: &Window| it.dilation > 1 && it.stride == 1 && it.padding.is_multiple_of(it.dilation);
    if let Some(axis) = windows.iter().position(is_regular) {
        return by_phases(graph, [x, weight], (windows, 2 + axis), groups);
    }
    plain(graph, [x, weight], windows, groups)
}

/// Depth, and an axis with dilation, become more channels.
fn plain(
    graph: &mut Graph,
    [mut x, mut weight]: [Tensor; 2],
    mut windows: Vec<Window>,
    groups: usize,
) -> Result<Tensor> {
    for axis in 2..x.rank() {
        let Window { stride, padding, dilation } = windows[axis - 2];
        if dilation == 1 && (x.rank(), axis) != (5, 2) {
            continue;
        }
        let (padded, taps) = (x.pad(graph, axis, [padding; 2], 0.0)?, weight.shape[axis]);
        let span = padded.shape[axis].saturating_sub((taps - 1) * dilation);
        let shifted = (0..taps).map(|tap| {
            let part = padded.slice(graph, axis, tap * dilation..tap * dilation + span, stride)?;
            part.to_channels_last(graph).and_then(|part| graph.unsqueeze(part, x.rank()))
        });
        let shifted = shifted.collect::<Result<Vec<_>>>()?;
        let (joined, mut lens) = (graph.concatenate(&shifted, x.rank())?, graph.shape(shifted[0]));
        lens.pop();
        lens[x.rank() - 1] *= taps;
        x = Tensor::lying(joined, &lens, &channels_last(x.rank()));
        let mut shape = weight.shape.clone();
        (shape[1], shape[axis], windows[axis - 2]) = (shape[1] * taps, 1, STILL);
        weight = weight.moved(axis, 2).reshape(graph, &shape)?;
    }
    by_kernel(graph, [x, weight], &windows, groups, false)
}

/// On a small image, the outer taps along an axis of `len` positions may meet nothing but padding.
fn without_idle_taps(
    graph: &mut Graph,
    weight: &Tensor,
    (axis, len): (usize, usize),
    window: &mut Window,
) -> Result<Tensor> {
    let (Window { padding, dilation, .. }, taps) = (*window, weight.shape[axis]);
    // The first tap goes no further than this into the padded image, and the last as far from its other end.
    let travel = (len + 2 * padding).saturating_sub((taps - 1) * dilation + 1);
    let idle = padding.saturating_sub(travel).div_ceil(dilation).min(padding / dilation).min((taps - 1) / 2);
    window.padding -= idle * dilation;
    if taps - 2 * idle == 1 {
        window.dilation = 1;
    }
    weight.slice(graph, axis, idle..taps - idle, 1)
}

/// Every `dilation`-th position along `axis` makes an image of its own, on which the window is a plain one.
fn by_phases(
    graph: &mut Graph,
    [x, weight]: [Tensor; 2],
    (mut windows, axis): (Vec<Window>, usize),
    groups: usize,
) -> Result<Tensor> {
    let (Window { padding, dilation, .. }, rank) = (windows[axis - 2], x.rank());
    let (examples, len) = (x.shape[0], x.shape[axis]);
    let kept = (len + 2 * padding).saturating_sub((weight.shape[axis] - 1) * dilation);
    let mut shape = x.shape.clone();
    shape.splice(axis..=axis, [len.div_ceil(dilation), dilation]);
    let x = x
        .pad(graph, axis, [0, len.next_multiple_of(dilation) - len], 0.0)?
        .reshape(graph, &shape)?
        .moved(axis + 1, 1);
    let order = Vec::from_iter([0, 1].into_iter().chain(3..=rank).chain([2]));
    let phases = x.dense(graph, &order)?.reshape(graph, &[&[examples * dilation], &x.shape[2..]].concat())?;

    windows[axis - 2] = Window { padding: padding / dilation, ..STILL };
    let y = of_fixed_size(graph, [phases, weight], windows, groups)?;
    let mut shape = [&[examples], &y.shape[1..]].concat();
    shape[axis] *= dilation;
    let y = y.reshape(graph, &[&[examples, dilation], &y.shape[1..]].concat())?.moved(1, axis + 1);
    y.dense(graph, &channels_last(rank + 1))?.reshape(graph, &shape)?.slice(graph, axis, 0..kept, 1)
}

/// In one dimension the height is 1. In three, depth must need no window, and joins the examples.
fn by_kernel(
    graph: &mut Graph,
    [x, weight]: [Tensor; 2],
    windows: &[Window],
    groups: usize,
    transposed: bool,
) -> Result<Tensor> {
    let sides =
        |shape: &[usize]| [if shape.len() > 3 { shape[shape.len() - 2] } else { 1 }, shape[shape.len() - 1]];
    let ([height, width], rank) = (sides(&x.shape), x.rank());
    let examples = x.len() / count(&[x.shape[1], height, width]).max(1);
    let images = x.dense(graph, &channels_last(rank))?.value;
    let images = crate::tensor::shaped(graph, images, &[examples, height, width, x.shape[1]])?;
    let weight =
        weight.reshape(graph, &[&weight.shape[..2], &sides(&weight.shape)].concat())?.to_value(graph)?;
    let both = [if rank > 3 { windows[rank - 4] } else { STILL }, windows[rank - 3]];
    let (stride, padding) = (both.map(|it| it.stride), both.map(|it| it.padding));
    let y = graph.push(
        ConvolutionOp { stride, padding, groups, transposed, precision: Precision::F32 },
        &[images, weight],
    )?;
    let found = graph.shape(y);
    let leading = if rank == 5 { vec![x.shape[0], x.shape[2]] } else { vec![x.shape[0]] };
    Ok(Tensor::lying(y, &[&leading, &found[1 + usize::from(rank == 3)..]].concat(), &channels_last(rank)))
}

/// It is computed without padding, and then cut or padded to its `shape`.
fn transposed(
    graph: &mut Graph,
    [mut x, weight]: [Tensor; 2],
    windows: &[Window],
    groups: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let mut y = if x.rank() < 5 && windows.iter().all(|it| it.dilation == 1) {
        let unpadded = Vec::from_iter(windows.iter().map(|&it| Window { padding: 0, ..it }));
        by_kernel(graph, [x, weight], &unpadded, groups, true)?
    } else {
        // A plain convolution of the spread-out input with the mirrored weight.
        let (taps, [inputs, outputs]) =
            (weight.shape[2..].to_vec(), [weight.shape[0] / groups, weight.shape[1]]);
        let swapped = weight.reshape(graph, &[&[groups, inputs, outputs], &taps[..]].concat())?.moved(2, 1);
        let mut weight = swapped.reshape(graph, &[&[groups * outputs, inputs], &taps[..]].concat())?;
        for (axis, window) in (2..).zip(windows) {
            let (border, interior) = ((taps[axis - 2] - 1) * window.dilation, window.stride - 1);
            x = x.along(graph, axis, |graph, x, axis| {
                graph.push(Pad { axis, before: border, after: border, interior, value: Scalar(0.0) }, &[x])
            })?;
            weight = weight.along(graph, axis, Graph::flip)?;
        }
        plain(
            graph,
            [x, weight],
            windows.iter().map(|it| Window { dilation: it.dilation, ..STILL }).collect(),
            groups,
        )?
    };
    for (axis, window) in (2..).zip(windows) {
        let end = window.padding + shape[axis];
        y = y.pad(graph, axis, [0, end.saturating_sub(y.shape[axis])], 0.0)?.slice(
            graph,
            axis,
            window.padding..end,
            1,
        )?;
    }
    Ok(y)
}
