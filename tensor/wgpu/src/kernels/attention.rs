//! Attention: one kernel forwards, and backwards one over the queries and one over the keys.

use engine_ir::composites::attention::AttentionOp;
use engine_kernels::attention::{self, Columns};

use super::Site;
use crate::formula::dropout_arguments;
use crate::kernel::{Kernel, Operand, Place};

/// An attention layer with its sizes.
struct Attention {
    op: AttentionOp,
    sizes: attention::Attention<'static>,
    columns: [Columns; 3],
}

/// The keys and values that the queries meet.
#[derive(Clone, Copy)]
struct Memory {
    operands: [Operand; 2],
    /// The rows of each example, and their length.
    rows: usize,
    stride: usize,
    /// The position of the first query.
    start: Operand,
}

impl Site<'_> {
    /// With dropout, the last input is the seeds.
    pub(super) fn attention(&mut self, op: AttentionOp, is_backward: bool) {
        let (sizes, columns) = op.sizes(&self.types);
        let layer = Attention { op, sizes, columns };
        let rest = self.inputs[op.arrays() + usize::from(op.is_padded)..].to_vec();
        let [_, keys, values] = parts(&layer, &self.inputs);
        let given = Memory {
            operands: [keys, values],
            rows: sizes.tokens,
            stride: layer.columns[1].stride,
            start: integer(0),
        };
        let workgroups = |heads: usize| sizes.examples * heads * sizes.tokens.div_ceil(32);
        let (memory, log_sums) = match (is_backward, op.is_cached) {
            (false, false) => (given, self.outputs[1]),
            (false, true) => {
                let room = self.types[self.types.len() - 1].shape[2];
                (self.extend_cache(&layer, given, room, rest[0]), Operand { len: 0, place: Place::Nowhere })
            }
            (true, _) => {
                let ([by_queries, by_keys, by_values], shifts) =
                    (parts(&layer, &self.outputs), self.scratch(rest[2].len));
                let [mut queries, mut keys] = [(); 2].map(|()| self.attending(&layer, given, rest[0]));
                queries.read("mixed", rest[1]).read("log_sums", rest[2]).write("put_shift", shifts);
                queries.write("put_queries", by_queries).code(include_str!("attention_queries.wgsl"));
                keys.read("log_sums", rest[2]).read("shifts", shifts).write("put_keys", by_keys);
                keys.write("put_values", by_values).code(include_str!("attention_keys.wgsl"));
                return self
                    .kernels
                    .extend([(queries, workgroups(sizes.heads)), (keys, workgroups(sizes.key_heads))]);
            }
        };
        let mut kernel = self.attending(&layer, memory, integer(0));
        kernel.write("put_mixed", self.outputs[0]).write("put_log_sum", log_sums);
        kernel.code(include_str!("attention_forward.wgsl"));
        self.kernels.push((kernel, workgroups(sizes.heads)));
    }

    /// A kernel with all that the passes share.
    fn attending(&self, layer: &Attention, memory: Memory, upstream: Operand) -> Kernel {
        let (mut kernel, sizes) = (self.kernel(&[]), layer.sizes);
        let seeds = layer.op.dropout.and(self.inputs.last().copied()).unwrap_or(integer(0));
        let dropout = dropout_arguments(layer.op.dropout.map_or(0.0, |dropout| dropout.rate));
        kernel
            .read("queries", parts(layer, &self.inputs)[0])
            .read("keys", memory.operands[0])
            .read("values", memory.operands[1])
            .read("upstream", upstream)
            .integers(
                "lengths",
                if layer.op.is_padded { self.inputs[layer.op.arrays()] } else { integer(u32::MAX) },
            )
            .integers("start", memory.start)
            .integers("seeds", seeds)
            .size("tokens", sizes.tokens)
            .size("key_rows", memory.rows)
            .constants([("HEADS", sizes.heads), ("KEY_HEADS", sizes.key_heads), ("HEAD", sizes.head_width)])
            .constants([("QUERY_STRIDE", layer.columns[0].stride), ("KEY_STRIDE", memory.stride)])
            .number("SCALE", 1.0 / (sizes.head_width as f32).sqrt())
            .define("CAUSAL", sizes.causal)
            .define("DROPS", layer.op.dropout.is_some())
            .code(format!(
                "fn kept(seed: vec2u, key: u32) -> f32 {{ return dropout(seed, key, {dropout}); }}"
            ))
            .code(include_str!("attention.wgsl"));
        kernel
    }

    /// Copies the new keys and values into the cache, which has all keys and then all values.
    fn extend_cache(&mut self, layer: &Attention, new: Memory, room: usize, start: Operand) -> Memory {
        let (sizes, cache) = (layer.sizes, self.outputs[1]);
        let width = sizes.key_heads * sizes.head_width;
        let operands = [cache, cache.after(sizes.examples * room * width)];
        let mut kernel = self.kernel(&[]);
        kernel.read("keys", new.operands[0]).read("values", new.operands[1]).integers("start", start);
        kernel.write("put_key", operands[0]).write("put_value", operands[1]);
        kernel
            .constants([("WIDTH", width), ("STRIDE", new.stride)])
            .size("tokens", sizes.tokens)
            .size("room", room);
        let body = "let row = index / WIDTH;
            let position = start(0u) + row % tokens();
            let cached = (row / tokens() * room() + position) * WIDTH + index % WIDTH;
            if position < room() {
                put_key(cached, keys(row * STRIDE + index % WIDTH));
                put_value(cached, values(row * STRIDE + index % WIDTH));
            }";
        self.plain_elements(kernel, sizes.examples * sizes.tokens * width, body);
        Memory { operands, rows: room, stride: width, start }
    }
}

/// The queries, keys and values in `arrays`, each from its first column on.
fn parts(layer: &Attention, arrays: &[Operand]) -> [Operand; 3] {
    layer.columns.map(|columns| arrays[columns.array].after(columns.first))
}

fn integer(value: u32) -> Operand {
    Operand { len: 1, place: Place::Uniform(f32::from_bits(value)) }
}
