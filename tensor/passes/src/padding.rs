//! Skipping the padding in a graph that was not written to.

use std::collections::BTreeMap;

use engine_ir::composites::packing::Repack;
use engine_ir::primitives::random::Seeding;
use engine_ir::{DType, Graph, Node, Op, Pointwise, Result, Value};

/// From the node at `first` on, packs the output of each attention that has lengths, and what is computed from that
/// token by token. Returns what stands for `outputs`. Nothing may depend on what such attention gives for the padding.
pub fn skip_padding(graph: &mut Graph, first: usize, outputs: &[Value]) -> Result<Vec<Value>> {
    let mut repacked = BTreeMap::new();
    let mut repack = |graph: &mut Graph, value: Value, wanted: Option<Value>| {
        let Some(lengths) = graph.lengths(value).xor(wanted) else { return Ok(value) };
        if let std::collections::btree_map::Entry::Vacant(place) = repacked.entry((value, lengths)) {
            place.insert(
                graph
                    .push(if wanted.is_some() { Repack::Pack } else { Repack::Unpack }, &[value, lengths])?,
            );
        }
        Ok(repacked[&(value, lengths)])
    };
    graph.rewrite(first, |graph, node| {
        let lengths = packing_of(graph, node);
        for input in &mut node.inputs {
            *input = repack(graph, *input, lengths.filter(|_| graph.shape(*input).len() == 3))?;
        }
        if let (Op::Dropout(dropout), Some(lengths)) = (&mut node.op, lengths) {
            dropout.stream.per = Seeding::Token;
            node.inputs.push(lengths);
        }
        Ok(None)
    })?;
    outputs.iter().map(|&output| repack(graph, output, None)).collect()
}

/// The lengths by which a node's operands can be packed, if they can.
fn packing_of(graph: &Graph, node: &Node) -> Option<Value> {
    let lengths = match &node.op {
        Op::Attention(attention) if attention.is_padded => node.inputs[attention.arrays()],
        _ => node.inputs.iter().find_map(|&input| graph.lengths(input))?,
    };
    let output = graph.type_of(*node.outputs.first()?);
    let is_packed = |input: &Value| graph.lengths(*input) == Some(lengths);
    let is_row = |input: &Value| graph.shape(*input).len() < 2;
    let suits = match &node.op {
        Op::Attention(attention) => attention.is_padded,
        Op::Linear(_)
        | Op::LayerNorm(_)
        | Op::Dropout(_)
        | Op::Pointwise(Pointwise::Activation(_) | Pointwise::Scale(_)) => is_packed(&node.inputs[0]),
        // A product with a mask, unlike a sum, could give the padding values that matter.
        Op::Pointwise(Pointwise::Multiply) => {
            node.inputs.iter().all(|input| is_packed(input) || is_row(input))
        }
        Op::Pointwise(Pointwise::Add) => {
            node.inputs.iter().all(|input| graph.type_of(*input) == output || is_row(input))
        }
        _ => false,
    };
    let is_one_text = node.inputs.iter().all(|input| graph.lengths(*input).is_none() || is_packed(input));
    (suits && is_one_text && output.shape.len() == 3 && output.dtype == DType::F32).then_some(lengths)
}
