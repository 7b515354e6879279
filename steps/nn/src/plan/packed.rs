//! Which values are [packed](Graph::without_padding), and how much of them a run uses.

use crate::graph::Source;
use crate::ops::real_rows;
use crate::{Graph, GraphError, Result, Rows, Value};

/// The input that says how many of a value's rows are real.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Packing {
    pub lengths: Value,
    tokens: usize,
}

impl Packing {
    /// The numbers in use, of a value that has room for `len`.
    pub fn in_use(self, lengths: &[f32], len: usize) -> usize {
        let rows: usize = lengths.iter().map(|&length| real_rows(length, self.tokens)).sum();
        len / (lengths.len() * self.tokens) * rows
    }
}

/// Each slot's packing, if it has one.
pub(super) fn trace(graph: &Graph) -> Result<Vec<Option<Packing>>> {
    let mut packings = vec![None; graph.slots.len()];
    for node in &graph.nodes {
        let incoming = node.inputs.iter().find_map(|input| packings[input.slot]);
        // Another operand either is packed alike or is the same for every row, as a bias or a weight is.
        let agrees = |input: &Value| match packings[input.slot] {
            None => graph.len(*input) == graph.width(*input) || node.operation.work() > 0,
            packing => packing == incoming,
        };
        let outgoing = match (node.operation.rows(), incoming) {
            (Rows::Packed, None) if graph.slots[node.inputs[1].slot].source == Source::Input => {
                Some(Packing { lengths: node.inputs[1], tokens: graph.shape(node.inputs[0])[1] })
            }
            (Rows::Kept, Some(_)) if node.inputs.iter().all(agrees) => incoming,
            (Rows::Consumed, _) | (Rows::Kept | Rows::Placed, None) => None,
            _ => {
                let problem =
                    format!("`{}` cannot work on these values without their padding", node.operation.name());
                return Err(GraphError { layer: node.layer.clone(), problem });
            }
        };
        node.outputs.iter().for_each(|output| packings[output.slot] = outgoing);
    }
    Ok(packings)
}
