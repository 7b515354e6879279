//! Pooling and interpolation, an axis at a time.

use engine_ir::composites::resample::{Method, Resample, Terms};
use engine_ir::{DType, Graph, Pooling, Result, count};

use super::Lowering::{Many, One};
use super::Table;
use super::index::take;
use super::reduce::top_k;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::in_order;

pub(super) const OPS: Table = &[
    (
        "max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d",
        Many(max_pool),
    ),
    ("avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d", One(average_pool)),
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", One(|call| interpolate(call, nearest::<0>))),
    (
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
        One(|call| interpolate(call, nearest::<1>)),
    ),
    ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", One(|call| interpolate(call, linear))),
    ("upsample_bicubic2d", One(|call| interpolate(call, cubic))),
    (
        "_upsample_bilinear2d_aa",
        One(|call| interpolate(call, |at| antialiased(at, 1.0, |x| (1.0 - x.abs()).max(0.0)))),
    ),
    ("_upsample_bicubic2d_aa", One(|call| interpolate(call, |at| antialiased(at, 2.0, |x| keys(x, -0.5))))),
];

/// The input, the shape of the result, and the first of the axes that it works on. Its name has their number.
fn operands(call: &Call) -> Result<(Tensor, Vec<usize>, usize)> {
    let axes = call.node.op.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(1) as usize;
    let (x, shape) = (call.input_of_rank(axes)?, call.shape()?);
    call.graph.require(shape.len() == x.rank(), || format!("{:?} cannot become {shape:?}", x.shape))?;
    Ok((x, shape.clone(), shape.len() - axes))
}

/// The size, stride, padding and dilation on one of several axes, unless the pooling is adaptive.
fn window(call: &Call, axis: usize, axes: usize) -> Result<Option<[usize; 4]>> {
    let setting = |name: &str| call.each(name, axes).map(|each| each[axis]);
    if !call.has("kernel_size") {
        return Ok(None);
    }
    let size = setting("kernel_size")?;
    Ok(Some([size, setting("stride").unwrap_or(size), setting("padding")?, setting("dilation").unwrap_or(1)]))
}

/// The old positions that each new one covers.
fn covered(window: Option<[usize; 4]>, from: usize, to: usize) -> Vec<Vec<usize>> {
    let positions = |new: usize| match window {
        Some([size, stride, padding, dilation]) => {
            let taps = (0..size).filter_map(|tap| (new * stride + tap * dilation).checked_sub(padding));
            taps.filter(|&old| old < from).collect()
        }
        None => (new * from / to..((new + 1) * from).div_ceil(to)).collect(),
    };
    (0..to).map(positions).collect()
}

fn max_pool(call: &mut Call) -> Result<Vec<Option<Tensor>>> {
    let (mut x, shape, first) = operands(call)?;
    let axes = x.rank() - first;
    let windows = (0..axes).map(|axis| window(call, axis, axes)).collect::<Result<Vec<_>>>()?;
    if let [Some(both @ [size @ ..=256, stride, padding, 1]), other] = windows[..]
        && (other, first, call.wants(1)) == (Some(both), 2, false)
    {
        // In `ceil_mode`, the last window may reach further than the padding.
        for axis in [2, 3] {
            let needed = ((shape[axis] - 1) * stride + size).saturating_sub(2 * padding);
            x = x.pad(call.graph, axis, [0, needed.saturating_sub(x.shape[axis])], f64::NEG_INFINITY)?;
        }
        let y = x
            .to_channels_last(call.graph)
            .and_then(|x| call.graph.max_pool(x, Pooling { size, stride, padding }))?;
        return Ok(vec![Some(Tensor::from_channels_last(call.graph, y))]);
    }
    let places = call.graph.iota(count(&x.shape[first..]));
    let places = call.wrap(places).reshape(call.graph, &x.shape[first..])?.expand(call.graph, &x.shape)?;
    let mut places = call.wants(1).then_some(places);
    // The last axis first, so that of equals the first in row-major order wins.
    for axis in (first..x.rank()).rev() {
        let covered = covered(windows[axis - first], x.shape[axis], shape[axis]);
        let ([largest, winners], mut pooled) = (
            side_by_side(call.graph, &x, axis, &covered)
                .and_then(|it| top_k(call.graph, &it, axis + 1, 1))?,
            x.shape.clone(),
        );
        pooled[axis] = shape[axis];
        if let Some(places) = &mut places {
            let all = side_by_side(call.graph, places, axis, &covered)?.to_value(call.graph)?;
            let chosen =
                winners.to_value(call.graph).and_then(|winners| call.graph.gather(all, axis + 1, winners))?;
            *places = Tensor::lying(chosen, &pooled, &in_order(pooled.len()));
        }
        x = largest.reshape(call.graph, &pooled)?;
    }
    Ok(vec![Some(x), places])
}

/// With an axis for the windows and one for their positions in place of `axis`. A short window repeats its last.
fn side_by_side(graph: &mut Graph, x: &Tensor, axis: usize, windows: &[Vec<usize>]) -> Result<Tensor> {
    let widest = windows.iter().map(Vec::len).max().unwrap_or(0);
    let filled =
        windows.iter().flat_map(|own| (0..widest).map(|at| own.get(at).or(own.last()).copied().unwrap_or(0)));
    let shape = [&x.shape[..axis], &[windows.len(), widest], &x.shape[axis + 1..]].concat();
    if filled.clone().eq(0..x.shape[axis]) {
        return x.reshape(graph, &shape);
    }
    let positions =
        graph.tensor(DType::I32, &[windows.len() * widest], &Vec::from_iter(filled.map(|it| it as f64)))?;
    let positions = Tensor::new(graph, positions);
    take(graph, x, axis, &positions)?.reshape(graph, &shape)
}

fn resample(graph: &mut Graph, x: &Tensor, axis: usize, mixture: Vec<Terms>) -> Result<Tensor> {
    let keeps =
        |(new, terms): (usize, &Terms)| terms.iter().all(|&(old, weight)| weight == f32::from(old == new));
    if mixture.len() == x.shape[axis] && mixture.iter().enumerate().all(keeps) {
        return Ok(x.clone());
    }
    x.along(graph, axis, |graph, x, axis| graph.push(Resample { axis, method: Method::Given(mixture) }, &[x]))
}

fn average_pool(call: &mut Call) -> Result<Tensor> {
    call.require_floats()?;
    let ((mut x, shape, first), divisor) = (operands(call)?, call.scalar("divisor_override"));
    for (axis, &to) in shape.iter().enumerate().skip(first) {
        let (window, from) = (window(call, axis - first, x.rank() - first)?, x.shape[axis]);
        let terms = |(new, covered): (usize, Vec<usize>)| {
            let count = match window {
                _ if divisor.is_some() => 1,
                Some([size, stride, padding, _]) if call.flag("count_include_pad") => {
                    size.min((from + 2 * padding).saturating_sub(new * stride))
                }
                _ => covered.len(),
            };
            covered.into_iter().map(|old| (old, 1.0 / count as f32)).collect()
        };
        let mixture = covered(window, from, to).into_iter().enumerate().map(terms).collect();
        x = resample(call.graph, &x, axis, mixture)?;
    }
    map(call.graph, [&x], |[x]| divisor.map_or(x, |divisor| x / divisor))
}

/// One new position of an interpolated axis. PyTorch computes with these in single precision.
#[derive(Clone, Copy)]
struct Position {
    new: usize,
    lens: [usize; 2],
    /// The old positions for each new one.
    ratio: f32,
    aligns_corners: bool,
}

impl Position {
    fn source(self) -> f32 {
        if self.aligns_corners {
            self.ratio * self.new as f32
        } else {
            self.ratio * (self.new as f32 + 0.5) - 0.5
        }
    }

    fn clamped(self, old: f32) -> usize {
        (old as usize).min(self.lens[0] - 1)
    }
}

fn interpolate(call: &mut Call, terms: fn(Position) -> Terms) -> Result<Tensor> {
    let ((x, shape, first), aligns_corners) = (operands(call)?, call.flag("align_corners"));
    let (mut x, factors) =
        (x.cast(call.graph, DType::F32)?, call.numbers("scale_factors").unwrap_or_default());
    for axis in first..x.rank() {
        let names = [["scales_w", "scales"], ["scales_h"; 2], ["scales_d"; 2]][x.rank() - 1 - axis];
        let factor =
            factors.get(axis - first).copied().or(names.into_iter().find_map(|name| call.scalar(name)));
        let lens @ [from, to] = [x.shape[axis], shape[axis]];
        let ratio = match factor.filter(|&factor| factor > 0.0) {
            _ if aligns_corners => (from - 1) as f32 / (to - 1).max(1) as f32 * f32::from(to > 1),
            Some(factor) => (1.0 / factor) as f32,
            None => from as f32 / to as f32,
        };
        x = resample(
            call.graph,
            &x,
            axis,
            (0..to).map(|new| terms(Position { new, lens, ratio, aligns_corners })).collect(),
        )?;
    }
    Ok(x)
}

/// `HALVES` is 1 to go by the centres of pixels.
fn nearest<const HALVES: u8>(at: Position) -> Terms {
    vec![(at.clamped((at.new as f32 + f32::from(HALVES) / 2.0) * at.ratio), 1.0)]
}

fn linear(at: Position) -> Terms {
    let source = if at.lens[0] == at.lens[1] { at.new as f32 } else { at.source().max(0.0) };
    let beyond = (source - at.clamped(source) as f32).min(1.0);
    vec![(at.clamped(source), 1.0 - beyond), (at.clamped(source.floor() + 1.0), beyond)]
}

fn cubic(at: Position) -> Terms {
    let taps = [-1.0, 0.0, 1.0, 2.0].map(|tap| at.source().floor() + tap);
    taps.map(|old| (at.clamped(old), keys(at.source() - old, -0.75))).into()
}

/// Keys' cubic kernel, with its slope at 1.
fn keys(distance: f32, slope: f32) -> f32 {
    match distance.abs() {
        x @ ..1.0 => ((slope + 2.0) * x - (slope + 3.0)) * x * x + 1.0,
        x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * slope,
        _ => 0.0,
    }
}

/// The filter, which reaches `radius` to each side, is widened to the new pixels, as in Pillow.
fn antialiased(at: Position, radius: f32, filter: fn(f32) -> f32) -> Terms {
    let (centre, stretch) = (at.ratio * (at.new as f32 + 0.5), at.ratio.max(1.0));
    let reach = (centre - radius * stretch + 0.5) as usize
        ..((centre + radius * stretch + 0.5) as usize).min(at.lens[0]);
    let weight = |old: usize| filter((old as f32 - centre + 0.5) / stretch);
    let total: f32 = reach.clone().map(weight).sum();
    reach.map(|old| (old, weight(old) / total)).collect()
}
