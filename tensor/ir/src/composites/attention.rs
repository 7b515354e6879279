//! Fused multi-head attention.

use engine_kernels::attention::{self, Columns};
use serde::{Deserialize, Serialize};

use super::dropout::Dropout;
use crate::op::Inferred;
use crate::primitives::random::Seeding;
use crate::{Backward, DType, Definition, GradientKernel, Gradients, Graph, Result, Rows, Type, Value};

/// Queries, keys and values, each of shape `[examples, tokens, heads * head width]`.
#[derive(Clone, Copy, Debug)]
pub enum Qkv {
    /// Side by side along the last axis of one value.
    Joined(Value),
    /// Three values.
    Apart([Value; 3]),
}

/// The settings of an attention layer.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads; fewer than `heads` for grouped queries.
    pub key_heads: usize,
    /// Whether a token sees only itself and those before it.
    pub causal: bool,
    /// Each example's length without padding, as integers. Padding is not seen, and its output is zero.
    pub lengths: Option<Value>,
    /// Dropout on the probabilities.
    pub dropout: f32,
    /// For generation: keeps keys and values from run to run. There is then no gradient.
    pub cache: Option<Cache>,
}

impl Attention {
    /// Every token sees every other.
    pub fn new(heads: usize) -> Self {
        Self { heads, key_heads: heads, causal: false, lengths: None, dropout: 0.0, cache: None }
    }
}

/// A cache of keys and values, kept as a [state](Graph::state).
#[derive(Clone, Copy, Debug)]
pub struct Cache {
    /// One integer: the position of this run's first token. Earlier runs gave the tokens before it.
    pub start: Value,
    /// The most tokens that it holds. A run must not go past them.
    pub room: usize,
}

/// `[arrays, lengths?] -> [mixed, log-sum-exps]`, or with a cache `[arrays, lengths?, start, cache] -> [mixed, cache]`.
///
/// The cache has the shape `[2, examples, room, width of the keys]`, and a layout that is the back end's own.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AttentionOp {
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads.
    pub key_heads: usize,
    /// Whether a token sees only itself and those before it.
    pub causal: bool,
    /// Whether queries, keys and values lie side by side in one array.
    pub is_joined: bool,
    /// Whether examples have lengths.
    pub is_padded: bool,
    /// Whether it has a cache.
    pub is_cached: bool,
    /// Dropout on the probabilities.
    pub dropout: Option<Dropout>,
    /// Whether its large products are in [`int16`](crate::Precision::Int16). No other precision gains here.
    pub is_int16: bool,
}

impl AttentionOp {
    /// The number of inputs that hold queries, keys and values.
    pub fn arrays(&self) -> usize {
        if self.is_joined { 1 } else { 3 }
    }

    fn heads_in_first(&self) -> usize {
        self.heads.saturating_add(if self.is_joined { self.key_heads.saturating_mul(2) } else { 0 })
    }

    /// Its sizes, and where the queries, keys and values lie.
    pub fn sizes(&self, inputs: &[&Type]) -> (attention::Attention<'static>, [Columns; 3]) {
        let (Self { heads, key_heads, causal, .. }, first) = (*self, &inputs[0].shape);
        let (examples, tokens, head_width) = (first[0], first[1], first[2] / self.heads_in_first());
        let columns = match self.is_joined {
            true => [0, heads, heads + key_heads].map(|head| Columns {
                array: 0,
                first: head * head_width,
                stride: first[2],
            }),
            false => [0, 1, 2].map(|array| Columns { array, first: 0, stride: inputs[array].width() }),
        };
        let (lengths, first_rows, dropout) = (None, None, None);
        let sizes = attention::Attention {
            examples,
            tokens,
            heads,
            key_heads,
            head_width,
            causal,
            lengths,
            first_rows,
            dropout,
            is_int16: self.is_int16,
        };
        (sizes, columns)
    }

    /// `[examples, 1 or heads, queries, keys]`: which keys each query sees. `places` are the queries' positions.
    fn visible(
        &self,
        graph: &mut Graph,
        places: Value,
        keys: usize,
        ends: Option<Value>,
    ) -> Result<Option<Value>> {
        let positions = graph.iota(keys);
        let earlier = graph.unsqueeze(places, 1).and_then(|places| graph.less_or_equal(positions, places))?;
        let mut visible = self.causal.then_some(earlier);
        if let Some(ends) = ends {
            let ends = graph.reshape(ends, &[graph.len(ends), 1, 1, 1])?;
            let real = graph.less(positions, ends)?;
            visible = Some(visible.map_or(Ok(real), |earlier| graph.and(earlier, real))?);
        }
        Ok(visible)
    }
}

/// Writes the new keys and values at `places` in the cache. Returns the cache, and all that it holds with zeros after.
fn extend_cache(
    graph: &mut Graph,
    new: [Value; 2],
    [start, cache]: [Value; 2],
) -> Result<(Value, [Value; 2])> {
    let shape = graph.shape(cache);
    let [keys, values] = [graph.unsqueeze(new[0], 0)?, graph.unsqueeze(new[1], 0)?];
    let (both, positions) = (graph.concatenate(&[keys, values], 0)?, graph.iota(shape[2]));
    let sources = graph.subtract(positions, start).and_then(|it| graph.reshape(it, &[1, 1, shape[2], 1]))?;
    let (placed, zero) = (graph.gather(both, 2, sources)?, graph.integer(0));
    let extended = graph.less(sources, zero).and_then(|is_old| graph.select(is_old, cache, placed))?;
    let mut half =
        |at: usize| graph.slice(extended, 0, at..at + 1).and_then(|it| graph.reshape(it, &shape[1..]));
    let halves = [half(0)?, half(1)?];
    Ok((graph.assign(cache, extended)?, halves))
}

impl Definition for AttentionOp {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let Self { heads, key_heads, .. } = *self;
        require!(
            heads > 0 && key_heads > 0 && heads % key_heads == 0,
            "{key_heads} key heads do not divide {heads} heads"
        );
        let count = self.arrays() + usize::from(self.is_padded) + 2 * usize::from(self.is_cached);
        require!(inputs.len() == count, "expected {count} input(s), found {}", inputs.len());
        let [examples, tokens, stride] = inputs[0].axes("[examples, tokens, width]")?;
        let first = &inputs[0].shape;
        require!(
            stride % self.heads_in_first() == 0,
            "an input of shape {first:?} does not divide into {heads} heads"
        );
        let head_width = stride / self.heads_in_first();
        let wanted = [examples, tokens, key_heads * head_width];
        for other in &inputs[1..self.arrays()] {
            let found = &other.require(DType::F32)?.shape;
            require!(*found == wanted, "keys and values must have the shape {wanted:?}, not {found:?}");
        }
        if self.is_padded {
            super::packing::require_lengths(inputs[self.arrays()], examples)?;
        }
        if let Some(dropout) = self.dropout {
            dropout.check(&[examples, heads, tokens, tokens], &[])?;
            require!(dropout.stream.per == Seeding::Query, "attention's dropout has a seed per query");
        }
        let mixed = Type::floats(&[examples, tokens, heads * head_width]);
        let [.., start, cache] = inputs[..count * usize::from(self.is_cached)] else {
            return Ok(vec![mixed, Type::floats(&[examples, tokens, heads])]);
        };
        require!(
            !self.is_padded && self.dropout.is_none(),
            "attention with a cache takes no lengths and no dropout"
        );
        require!(start.require(DType::I32)?.stored_len() == 1, "the start of a cache is one integer");
        let [_, _, room, _] = cache.axes("[2, examples, room, width]")?;
        require!(tokens <= room, "{tokens} tokens do not fit in a cache of {room}");
        require!(
            cache.shape == [2, examples, room, wanted[2]],
            "{wanted:?} does not fit a cache of {:?}",
            cache.shape
        );
        Ok(vec![mixed, cache.clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        graph.require(!self.is_cached, || "attention with a cache has no gradient".into())?;
        let inputs = [node.inputs, &[node.upstream], node.outputs].concat();
        let gradients =
            graph.gradients(GradientKernel::Attention(*self), &inputs, &node.inputs[..self.arrays()])?;
        Ok(gradients.into_iter().map(Some).collect())
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (sizes, columns) = self.sizes(&graph.types_of(inputs));
        let attention::Attention { examples, tokens, heads, key_heads, head_width, .. } = sizes;
        let mut part = |at: usize, heads: usize| {
            let Columns { array, first, .. } = columns[at];
            graph.slice(inputs[array], 2, first..first + heads * head_width)
        };
        let (queries, mut memory) = (part(0, heads)?, [part(1, key_heads)?, part(2, key_heads)?]);
        let (mut places, mut ends, mut cache) = (graph.iota(tokens), None, None);
        if self.is_padded {
            ends = Some(graph.real_lengths(inputs[self.arrays()], tokens)?);
        } else if let [.., start, state] = inputs[..inputs.len() * usize::from(self.is_cached)] {
            let (start, count) = (graph.reshape(start, &[])?, graph.integer(tokens));
            let (extended, all) = extend_cache(graph, memory, [start, state])?;
            (places, ends) = (graph.add(places, start)?, Some(graph.add(start, count)?));
            (cache, memory) = (Some(extended), all);
        }

        let keys = graph.shape(memory[0])[1];
        let mut by_head = |x: Value, shared: usize| {
            let len = graph.shape(x)[1];
            let x = graph.reshape(x, &[examples, len, heads / shared, 1, head_width])?;
            let x = graph.permute(x, &[0, 2, 3, 1, 4])?;
            let x = graph.broadcast(x, &[examples, heads / shared, shared, len, head_width])?;
            graph.reshape(x, &[examples, heads, len, head_width])
        };
        let (queries, memory) = (
            by_head(queries, 1)?,
            [by_head(memory[0], heads / key_heads)?, by_head(memory[1], heads / key_heads)?],
        );
        let scores = graph.matmul_transposed(queries, memory[0])?;
        let mut scores = graph.scale(scores, 1.0 / (head_width as f32).sqrt());
        if let Some(visible) = self.visible(graph, places, keys, ends)? {
            let hidden = graph.scalar(f32::NEG_INFINITY);
            scores = graph.select(visible, scores, hidden)?;
        }
        let weights = graph.softmax(scores);
        let weights = self.dropout.map_or(Ok(weights), |dropout| graph.push(dropout, &[weights]))?;
        let mixed = graph.matmul(weights, memory[1]).and_then(|mixed| graph.permute(mixed, &[0, 2, 1, 3]))?;
        let mixed = graph.reshape(mixed, &[examples, tokens, heads * head_width])?;
        let mixed = if self.is_padded { graph.clear_padding(mixed, inputs[self.arrays()])? } else { mixed };
        Ok(Some([mixed].into_iter().chain(cache).collect()))
    }

    fn work(&self, inputs: &[&Type]) -> usize {
        self.sizes(inputs).0.work()
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        if self.is_padded { Rows::Kept } else { Rows::Placed }
    }

    fn treats_examples_apart(&self) -> bool {
        !self.is_cached && self.dropout.is_none()
    }
}

impl Graph {
    /// Scaled dot-product attention. The result has the shape of the queries.
    pub fn attention(&mut self, qkv: Qkv, layer: Attention) -> Result<Value> {
        let Attention { heads, key_heads, causal, cache, .. } = layer;
        let mut inputs = match qkv {
            Qkv::Joined(all) => vec![all],
            Qkv::Apart(each) => each.to_vec(),
        };
        let [examples, _, width] = self.token_axes(inputs[0])?;
        let lengths = self.lengths(inputs[0]).or(layer.lengths);
        let dropout = self.dropout_of(layer.dropout, Seeding::Query)?;
        let (is_joined, is_padded, is_cached) = (inputs.len() == 1, lengths.is_some(), cache.is_some());
        let op = AttentionOp {
            heads,
            key_heads,
            causal,
            is_joined,
            is_padded,
            is_cached,
            dropout,
            is_int16: false,
        };
        inputs.extend(lengths);
        if let Some(Cache { start, room }) = cache {
            let width = width / op.heads_in_first().max(1) * key_heads;
            inputs.extend([start, self.state(DType::F32, &[2, examples, room, width])]);
        }
        self.push(op, &inputs)
    }
}
