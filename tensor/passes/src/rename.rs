//! Giving parameters other names, as each task's copy of a head has.

use std::collections::BTreeMap;

use engine_ir::{Graph, Op, Result};

/// Renames the parameters that are keys of `names`.
pub fn rename(mut graph: Graph, names: &BTreeMap<String, String>) -> Result<Graph> {
    if names.iter().any(|(old, new)| old != new) {
        graph.rewrite(0, |_, node| {
            if let Op::Parameter(declaration) = &mut node.op
                && let Some(name) = names.get(&declaration.name)
            {
                declaration.name.clone_from(name);
            }
            Ok(None)
        })?;
    }
    Ok(graph)
}
