//! The mean over each example's tokens, without its padding.

use crate::{Call, Description, Graph, Operation, Result, Value};

/// A weight per token: one over the example's length, and zero for padding.
struct Shares;

impl Operation for Shares {
    fn name(&self) -> &'static str {
        "token shares"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Table)
    }

    fn run(&self, mut call: Call) {
        let ([lengths], [shares]) = call.operands();
        let tokens = shares.len() / lengths.len();
        for (length, shares) in lengths.iter().zip(shares.chunks_exact_mut(tokens)) {
            let (real, padding) = shares.split_at_mut(tokens.min(length.to_bits() as usize));
            real.fill(1.0 / real.len() as f32);
            padding.fill(0.0);
        }
    }
}

impl Graph {
    /// Maps `[examples, tokens, width]` to `[examples, width]`. Without `lengths`, all tokens count.
    pub fn mean_over_tokens(&mut self, x: Value, lengths: Option<Value>) -> Result<Value> {
        let [examples, tokens, width] = self.token_axes(x)?;
        self.require_lengths(lengths, examples)?;
        let shares = match lengths {
            Some(lengths) => self.apply(Shares, &[lengths], &[examples, tokens]),
            None => self.constant(&[examples, tokens], 1.0 / tokens as f32),
        };
        let weighted = self.scale_rows(x, shares)?;
        let sums =
            self.mix(weighted, 1, [1, tokens], move |_| (0..tokens).map(|token| (token, 1.0)).collect());
        self.reshape(sums, &[examples, width])
    }
}
