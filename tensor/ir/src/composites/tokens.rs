//! Positions in a batch of texts, and ways to read one row from each text.

use super::packing::require_lengths;
use super::resample::{Method, Resample};
use crate::{DType, Graph, Result, Value};

pub(super) const TOKENS: &str = "[examples, tokens, width]";

impl Graph {
    /// The examples, tokens and width of `x`.
    pub fn token_axes(&self, x: Value) -> Result<[usize; 3]> {
        self.axes(x, TOKENS)
    }

    /// The positions of `tokens` tokens, counted from the integer `start` or from zero.
    pub fn positions(&mut self, tokens: usize, start: Option<Value>) -> Result<Value> {
        let counts = self.iota(tokens);
        start.map_or(Ok(counts), |start| self.add(counts, start))
    }

    /// Maps `[examples, tokens, width]` to `[examples, width]`. Without `lengths`, all tokens count.
    pub fn mean_over_tokens(&mut self, x: Value, lengths: Option<Value>) -> Result<Value> {
        let [examples, tokens, width] = self.token_axes(x)?;
        let [all, one] = [tokens as f32, 1.0].map(|value| self.scalar(value));
        let shares = if let Some(lengths) = lengths {
            require_lengths(self.type_of(lengths), examples).map_err(|problem| self.error(problem))?;
            let counts = self.cast(lengths, DType::F32).and_then(|counts| self.minimum(counts, all))?;
            let (counts, positions) = (self.unsqueeze(counts, 1)?, self.iota(tokens));
            let (shares, positions) = (self.divide(one, counts)?, self.cast(positions, DType::F32)?);
            self.less(positions, counts).and_then(|is_real| self.mask(shares, is_real))?
        } else {
            self.divide(one, all)?
        };
        let weighted = self.scale_rows(x, shares)?;
        let sums = self.push(Resample { axis: 1, method: Method::Sum }, &[weighted])?;
        self.reshape(sums, &[examples, width])
    }

    /// Maps `[examples, tokens, width]` to `[examples, width]`, taking the first token.
    pub fn first_token(&mut self, x: Value) -> Result<Value> {
        let [examples, _, width] = self.token_axes(x)?;
        self.slice(x, 1, 0..1).and_then(|first| self.reshape(first, &[examples, width]))
    }

    /// Maps `[examples, tokens, width]` to `[examples, width]`, taking the last token before any padding.
    pub fn last_token(&mut self, x: Value, lengths: Option<Value>) -> Result<Value> {
        let [examples, tokens, width] = self.token_axes(x)?;
        let Some(lengths) = lengths else {
            return self
                .slice(x, 1, tokens - 1..tokens)
                .and_then(|last| self.reshape(last, &[examples, width]));
        };
        let (ends, one) = (self.real_lengths(lengths, tokens)?, self.integer(1));
        let places = self.subtract(ends, one).and_then(|places| self.reshape(places, &[examples, 1, 1]))?;
        self.gather(x, 1, places).and_then(|last| self.reshape(last, &[examples, width]))
    }
}
