//! Freezing parameters, and the layers around them.

use std::collections::{BTreeMap, BTreeSet};

use engine_ir::{Graph, Op, Result, Role};

/// Gives the parameters of these names no gradient.
///
/// Batch norm with a frozen gain behaves as in evaluation. So does dropout, up to the next layer that learns.
pub fn freeze(mut graph: Graph, names: &BTreeSet<String>) -> Result<Graph> {
    if names.is_empty() {
        return Ok(graph);
    }
    let weights = graph.declarations().filter(|(it, _)| !matches!(it.role, Role::Statistic { .. }));
    let is_frozen = BTreeMap::from_iter(weights.map(|(it, value)| (value, names.contains(&it.name))));
    let mut among_frozen = false;
    graph.rewrite(0, |_, node| {
        among_frozen =
            node.inputs.iter().rev().find_map(|input| is_frozen.get(input).copied()).unwrap_or(among_frozen);
        match &mut node.op {
            Op::Parameter(it) if it.role == Role::Learned && names.contains(&it.name) => {
                it.role = Role::Fixed
            }
            Op::BatchNorm(norm) => norm.training &= is_frozen.get(&node.inputs[1]) != Some(&true),
            _ if !among_frozen => {}
            Op::Dropout(_) => return Ok(Some(vec![node.inputs[0]])),
            Op::Observe(_) => return Ok(Some(Vec::new())),
            Op::Attention(attention) => attention.dropout = None,
            Op::Custom(custom) => {
                if let Some(operation) = custom.operation.in_evaluation() {
                    custom.operation = operation;
                    custom.outputs.truncate(1);
                    node.outputs.truncate(1);
                }
            }
            _ => {}
        }
        Ok(None)
    })?;
    Ok(graph)
}
