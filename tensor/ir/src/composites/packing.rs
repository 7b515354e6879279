//! Skipping the padding of a batch of texts, which is often half of it.
//!
//! A packed value keeps its shape, `[examples, tokens, width]`. The CPU holds the real tokens' rows one after another,
//! and shortens the value to those on each run, so row-wise kernels need not know. A back end may as well leave the
//! padding in place and zero it: as its gradient is zeroed too, that changes no result.

use serde::{Deserialize, Serialize};

use super::tokens::TOKENS;
use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Rows, Type, Value};

/// The rows that an example of this length takes. An empty one keeps a row, so that no matmul is empty.
pub fn real_rows(length: f32, tokens: usize) -> usize {
    (length.to_bits() as usize).clamp(1, tokens)
}

/// `[x, lengths]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repack {
    /// Takes the padding out.
    Pack,
    /// Puts it back, as zeros.
    Unpack,
}

impl Definition for Repack {
    fn name(&self) -> &'static str {
        if *self == Self::Pack { "pack" } else { "unpack" }
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x, lengths] = operands(inputs)?;
        let [examples, _, _] = x.axes(TOKENS)?;
        require_lengths(lengths, examples).map(|()| vec![x.clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let opposite = if *self == Self::Pack { Self::Unpack } else { Self::Pack };
        node.each(|_| graph.push(opposite, &[node.upstream, node.inputs[1]]))
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        Ok(Some(vec![graph.clear_padding(inputs[0], inputs[1])?]))
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        if *self == Self::Pack { Rows::Packed } else { Rows::Consumed }
    }
}

pub(super) fn require_lengths(lengths: &Type, examples: usize) -> std::result::Result<(), String> {
    let shape = &lengths.require(DType::I32)?.shape;
    require!(*shape == [examples], "lengths of shape {shape:?} do not fit {examples} examples");
    Ok(())
}

impl Graph {
    /// Builds layers that neither see the padding of `x`, of shape `[examples, tokens, width]`, nor spend time on it.
    /// The result's padding is zero. `lengths` is an input.
    ///
    /// The layers must treat each token alike: dense layers, norms, dropout, attention, functions of each element,
    /// and sums along the last axis.
    pub fn without_padding(
        &mut self,
        x: Value,
        lengths: Value,
        build: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let packed = self.push(Repack::Pack, &[x, lengths])?;
        let y = build(self, packed)?;
        self.require(self.lengths(y) == Some(lengths), || {
            format!("layers without padding turned {:?} into {:?}", self.shape(x), self.shape(y))
        })?;
        self.push(Repack::Unpack, &[y, lengths])
    }

    /// Each length as [`real_rows`] has it.
    pub(super) fn real_lengths(&mut self, lengths: Value, tokens: usize) -> Result<Value> {
        let [least, most] = [1, tokens].map(|bound| self.integer(bound));
        self.maximum(lengths, least).and_then(|lengths| self.minimum(lengths, most))
    }

    pub(super) fn clear_padding(&mut self, x: Value, lengths: Value) -> Result<Value> {
        let [examples, tokens, _] = self.token_axes(x)?;
        let ends =
            self.real_lengths(lengths, tokens).and_then(|ends| self.reshape(ends, &[examples, 1, 1]))?;
        let positions = self.iota(tokens);
        let is_real = self.unsqueeze(positions, 1).and_then(|positions| self.less(positions, ends))?;
        self.mask(x, is_real)
    }
}
