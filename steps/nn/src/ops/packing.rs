//! Skipping the padding of a batch of texts, which is often half of it.
//!
//! A packed value keeps its shape, `[examples, tokens, width]`, but holds the real tokens' rows one after
//! another. A plan shortens its slice to those on each run, so row-wise operations need not know.

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Rows, Value};

/// The rows that an example of this length takes. An empty one keeps a row, so that no product is empty.
pub fn real_rows(length: f32, tokens: usize) -> usize {
    (length.to_bits() as usize).clamp(1, tokens)
}

#[derive(Clone, Copy)]
struct Repack {
    packs: bool,
    tokens: usize,
    width: usize,
}

impl Operation for Repack {
    fn name(&self) -> &'static str {
        if self.packs { "pack" } else { "unpack" }
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Repack(self.tokens))
    }

    fn run(&self, mut call: Call) {
        let (([input, lengths], [output]), room) = (call.operands(), self.tokens * self.width);
        let mut packed = 0;
        for (example, &length) in lengths.iter().enumerate() {
            let (padded, len) = (example * room, real_rows(length, self.tokens) * self.width);
            let (from, to) = if self.packs { (padded, packed) } else { (packed, padded) };
            output[to..to + len].copy_from_slice(&input[from..from + len]);
            if !self.packs {
                output[to + len..to + room].fill(0.0);
            }
            packed += len;
        }
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(
            graph.apply_alike(Self { packs: !self.packs, ..*self }, &[node.upstream, node.inputs[1]]),
        )])
    }

    fn rows(&self) -> Rows {
        if self.packs { Rows::Packed } else { Rows::Consumed }
    }
}

impl Graph {
    /// Builds layers that spend no time on the padding of `x`, of shape `[examples, tokens, width]`. The
    /// result's padding is zero. `lengths` is an input.
    ///
    /// The layers must treat each token alike: dense layers, norms, activations, dropout, sums, products
    /// and attention.
    pub fn without_padding(
        &mut self,
        x: Value,
        lengths: Value,
        build: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let [examples, tokens, width] = self.token_axes(x)?;
        self.require_lengths(Some(lengths), examples)?;
        let packed = self.apply_alike(Repack { packs: true, tokens, width }, &[x, lengths]);
        let outer = self.packed_lengths.replace(lengths);
        let built = build(self, packed);
        self.packed_lengths = outer;
        let y = built?;
        let same_tokens = self.token_axes(y)?[..2] == [examples, tokens];
        self.require(same_tokens, || {
            format!("layers without padding turned {:?} into {:?}", self.shape(x), self.shape(y))
        })?;
        Ok(self.apply_alike(Repack { packs: false, tokens, width: self.width(y) }, &[y, lengths]))
    }
}
