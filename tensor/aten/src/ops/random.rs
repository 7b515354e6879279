//! Random numbers, which are a function of the step's seed, the update and the example.

use std::f64::consts::TAU;

use engine_ir::{DType, Result, count};

use super::Lowering::{Many, One};
use super::Table;
use super::reduce::top_k;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::{in_order, shaped};

pub(super) const OPS: Table = &[
    ("native_dropout", Many(native_dropout)),
    ("rand rand_like uniform", One(uniform)),
    ("randn randn_like normal normal_functional", One(normal)),
    ("randint randint_like", One(integers)),
    ("bernoulli", One(bernoulli)),
    ("exponential", One(exponential)),
    ("randperm", One(permutation)),
];

/// The shape in which `len` numbers are drawn. Each row has the seed of an example, which no other shard uses.
fn by_example(call: &Call, len: usize) -> [usize; 2] {
    let rows = if len.is_multiple_of(call.sizes.batch) { call.sizes.batch } else { 1 };
    [rows, len / rows]
}

/// From 0 to below 1, in the shape of the result.
fn draw(call: &mut Call) -> Result<Tensor> {
    let shape = call.shape()?;
    let numbers = call.graph.uniform(&by_example(call, count(&shape)))?;
    Ok(Tensor::lying(numbers, &shape, &in_order(shape.len())))
}

pub(super) fn dropout(call: &mut Call, x: &Tensor, rate: f64) -> Result<Tensor> {
    if rate == 0.0 {
        return Ok(x.clone());
    }
    let x = x.dense(call.graph, x.order())?;
    let (own, drawn) = (call.graph.shape(x.value), by_example(call, x.len()));
    let rows = shaped(call.graph, x.value, if own.first() == Some(&drawn[0]) { &own } else { &drawn })?;
    if call.graph.training() && rate < 1.0 {
        return call.graph.dropout(rows, rate as f32).map(|value| x.with(value));
    }
    // A module may ask for it in evaluation too.
    let (draws, factor) = (call.graph.uniform(&drawn)?, if rate < 1.0 { 1.0 / (1.0 - rate) } else { 0.0 });
    map(call.graph, [&x, &x.with(draws)], |[x, draw]| x.scale(factor).unless(draw.below(rate), 0.0))
}

fn native_dropout(call: &mut Call) -> Result<Vec<Option<Tensor>>> {
    let rate = call.number("p")? * call.number_or("train", 1.0)?;
    Ok(vec![Some(dropout(call, &call.input()?, rate)?)])
}

fn uniform(call: &mut Call) -> Result<Tensor> {
    let ([from, to], draws) = ([call.number_or("from", 0.0)?, call.number_or("to", 1.0)?], draw(call)?);
    map(
        call.graph,
        [&draws],
        |[draw]| if from == 0.0 { draw.scale(to) } else { draw.scale(to - from) + from },
    )
}

/// By Box and Muller's method.
fn normal(call: &mut Call) -> Result<Tensor> {
    let mut setting = |name, default| match call.has(name) {
        true => call.operand(name, DType::F32),
        false => Ok(Tensor::full(call.graph, DType::F32, &[], default)),
    };
    let operands = [setting("mean", 0.0)?, setting("std", 1.0)?, draw(call)?, draw(call)?];
    map(call.graph, operands.each_ref(), |[mean, deviation, radius, turn]| {
        ((1.0 - radius).log().scale(-2.0).sqrt() * turn.scale(TAU).cos() * deviation + mean).detach()
    })
}

fn integers(call: &mut Call) -> Result<Tensor> {
    let ([low, high], draws) = ([call.number_or("low", 0.0)?, call.number("high")?], draw(call)?);
    map(call.graph, [&draws], |[draw]| (draw.scale(high - low).floor() + low).min(high - 1.0))
}

fn bernoulli(call: &mut Call) -> Result<Tensor> {
    let operands = [draw(call)?, call.operand(if call.has("p") { "p" } else { "self" }, DType::F32)?];
    map(call.graph, operands.each_ref(), |[draw, chance]| draw.below(chance))
}

/// It is never zero, whose logarithm Gumbel noise would take.
fn exponential(call: &mut Call) -> Result<Tensor> {
    let (rate, draws) = (call.number("lambd")?, draw(call)?);
    map(call.graph, [&draws], |[draw]| draw.max(f64::from(f32::EPSILON) / 4.0).log().scale(-1.0 / rate))
}

fn permutation(call: &mut Call) -> Result<Tensor> {
    let draws = draw(call)?.with_rank(1);
    top_k(call.graph, &draws, 0, draws.shape[0]).map(|[_, order]| order)
}
