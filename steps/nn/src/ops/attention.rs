//! Fused multi-head attention.

use engine_kernels::attention::{self, Columns, Operands};
use smallvec::SmallVec;

use super::real_rows;
use crate::description::{self, AttentionPass as Pass};
use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Rows, Value};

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

#[derive(Clone, Copy)]
struct Attend {
    layer: description::Attention,
    packed: bool,
}

impl Attend {
    fn in_pass(self, pass: Pass) -> Self {
        Self { layer: description::Attention { pass, ..self.layer }, ..self }
    }
}

impl Operation for Attend {
    fn name(&self) -> &'static str {
        if matches!(self.layer.pass, Pass::Backward) { "attention gradient" } else { "attention" }
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Attention(self.layer))
    }

    fn run(&self, mut call: Call) {
        let (arrays, rest) = call.inputs.split_at(self.layer.arrays);
        let (lengths, rest) = rest.split_at(self.layer.padded.into());
        let mut first_rows = SmallVec::<[usize; 256]>::new();
        if self.packed {
            let rows = lengths[0].iter().map(|&length| real_rows(length, self.layer.sizes.tokens));
            first_rows.extend(rows.scan(0, |next, rows| Some(std::mem::replace(next, *next + rows))));
        }
        let first_rows = self.packed.then_some(&first_rows[..]);
        let lengths = lengths.first().map(|lengths| bytemuck::cast_slice(lengths));
        let kernel = attention::Attention {
            lengths,
            first_rows,
            dropout: self.layer.noise.map(|noise| noise.mask(call.shard)),
            ..self.layer.sizes
        };
        let (team, operands) = (call.team, Operands { arrays, columns: self.layer.columns });
        match self.layer.pass {
            Pass::Forward => kernel.forward(team, operands, call.operands::<0, 2>().1),
            Pass::Cached { room } => kernel.forward_cached(
                team,
                operands,
                [rest[0][0].to_bits() as usize, room],
                call.operands::<0, 2>().1,
            ),
            Pass::Backward => kernel.backward(team, operands, [rest[0], rest[1], rest[2]], call.outputs),
        }
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        graph.require(matches!(self.layer.pass, Pass::Forward), || {
            "attention with a cache has no gradient".into()
        })?;
        let gradients: Vec<_> =
            node.inputs[..self.layer.arrays].iter().map(|&array| graph.output(&graph.shape(array))).collect();
        graph.apply_into(
            self.in_pass(Pass::Backward),
            &[node.inputs, &[node.upstream], node.outputs].concat(),
            &gradients,
        );
        Ok(gradients.into_iter().map(Some).collect())
    }

    fn work(&self) -> usize {
        self.layer.sizes.work()
    }

    fn rows(&self) -> Rows {
        if self.packed { Rows::Kept } else { Rows::Placed }
    }

    fn treats_examples_apart(&self) -> bool {
        matches!(self.layer.pass, Pass::Forward) && self.layer.noise.is_none()
    }
}

impl Graph {
    /// Scaled dot-product attention. The result has the shape of the queries.
    pub fn attention(&mut self, qkv: Qkv, layer: Attention) -> Result<Value> {
        let Attention { heads, key_heads, causal, .. } = layer;
        let lengths = self.packed_lengths.or(layer.lengths);
        self.require(heads > 0 && key_heads > 0 && heads % key_heads == 0, || {
            format!("{key_heads} key heads do not divide {heads} heads")
        })?;
        let (mut inputs, heads_in_first) = match qkv {
            Qkv::Joined(all) => (vec![all], heads.saturating_add(key_heads.saturating_mul(2))),
            Qkv::Apart(each) => (each.to_vec(), heads),
        };
        let [examples, tokens, stride] = self.token_axes(inputs[0])?;
        self.require(stride % heads_in_first == 0, || {
            format!("an input of shape {:?} does not divide into {heads} heads", self.shape(inputs[0]))
        })?;
        let head_width = stride / heads_in_first;
        let (width, key_width) = (heads * head_width, key_heads * head_width);
        for &other in &inputs[1..] {
            let (found, wanted) = (self.shape(other), [examples, tokens, key_width]);
            self.require(found == wanted, || {
                format!("keys and values must have the shape {wanted:?}, not {found:?}")
            })?;
        }
        let columns = match qkv {
            Qkv::Joined(_) => [0, width, width + key_width].map(|first| Columns { array: 0, first, stride }),
            Qkv::Apart(_) => {
                [0, 1, 2].map(|array| Columns { array, first: 0, stride: self.width(inputs[array]) })
            }
        };
        self.require_lengths(lengths, examples)?;

        let sizes = attention::Attention {
            examples,
            tokens,
            heads,
            key_heads,
            head_width,
            causal,
            lengths: None,
            first_rows: None,
            dropout: None,
        };
        let noise = self.noise(layer.dropout)?;
        let (arrays, padded) = (inputs.len(), lengths.is_some());
        let attend = Attend {
            layer: description::Attention { pass: Pass::Forward, sizes, columns, arrays, padded, noise },
            packed: self.packed_lengths.is_some(),
        };
        inputs.extend(lengths);
        let shape = [examples, tokens, width];
        let Some(Cache { start, room }) = layer.cache else {
            return Ok(self.apply_many(attend, &inputs, [&shape, &[examples, tokens, heads]])[0]);
        };
        self.require(tokens <= room, || format!("{tokens} tokens do not fit in a cache of {room}"))?;
        inputs.push(start);
        let outputs = [self.output(&shape), self.state(&[sizes.cache_len(room)])];
        self.apply_into(attend.in_pass(Pass::Cached { room }), &inputs, &outputs);
        Ok(outputs[0])
    }

    /// The examples, tokens and width of `x`.
    pub fn token_axes(&self, x: Value) -> Result<[usize; 3]> {
        self.axes(x, "[examples, tokens, width]")
    }

    pub(super) fn require_lengths(&self, lengths: Option<Value>, examples: usize) -> Result<()> {
        let count = lengths.map_or(examples, |lengths| self.len(lengths));
        self.require(count == examples, || format!("there are {count} lengths for {examples} examples"))
    }
}
