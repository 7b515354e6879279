//! Dropout.

use serde::{Deserialize, Serialize};

use crate::op::Inferred;
use crate::primitives::random::{Random, Seeding, Stream};
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Rows, Type, Value};

/// `[x]`, or `[x, lengths]` with a seed per token.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dropout {
    /// The share that is dropped.
    pub rate: f32,
    /// Its random numbers.
    pub stream: Stream,
}

impl Dropout {
    pub(super) fn check(self, shape: &[usize], others: &[&Type]) -> std::result::Result<(), String> {
        check_rate(self.rate).and_then(|()| self.stream.check(shape, others))
    }
}

fn check_rate(rate: f32) -> std::result::Result<(), String> {
    require!((0.0..1.0).contains(&rate), "dropout must be at least 0 and below 1, not {rate:?}");
    Ok(())
}

impl Definition for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let (x, others) = inputs.split_first().ok_or("dropout has no input")?;
        self.check(&x.require(DType::F32)?.shape, others).map(|()| vec![(*x).clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| graph.push(*self, &[&[node.upstream], &node.inputs[1..]].concat()))
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let draws =
            graph.push(Random { stream: self.stream, shape: graph.shape(inputs[0]) }, &inputs[1..])?;
        let [rate, zero, scale] = [self.rate, 0.0, 1.0 / (1.0 - self.rate)].map(|value| graph.scalar(value));
        let factors = graph.less(draws, rate).and_then(|is_dropped| graph.select(is_dropped, zero, scale))?;
        Ok(Some(vec![graph.multiply(inputs[0], factors)?]))
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        if self.stream.per == Seeding::Token { Rows::Kept } else { Rows::Placed }
    }
}

impl Graph {
    /// In training, zeroes each element with probability `rate` and scales the rest to keep the mean.
    /// The first axis of `x` is the examples.
    pub fn dropout(&mut self, x: Value, rate: f32) -> Result<Value> {
        let lengths = self.lengths(x);
        let dropout =
            self.dropout_of(rate, if lengths.is_some() { Seeding::Token } else { Seeding::Example })?;
        dropout.map_or(Ok(x), |dropout| self.push(dropout, &[&[x], lengths.as_slice()].concat()))
    }

    /// With a new stream, unless nothing is to be dropped. One layer's rate does not change another's stream.
    pub(super) fn dropout_of(&mut self, rate: f32, per: Seeding) -> Result<Option<Dropout>> {
        check_rate(rate).map_err(|problem| self.error(problem))?;
        let stream = self.stream(per);
        Ok((rate > 0.0 && self.training()).then_some(Dropout { rate, stream }))
    }
}
