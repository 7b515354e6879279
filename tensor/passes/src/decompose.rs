//! Replacing composites by what they are made of.

use engine_ir::{Graph, Node, Result};

/// Decomposes each composite for which `has_kernel` is false, and then what those are made of.
pub fn decompose(mut graph: Graph, has_kernel: impl Fn(&Graph, &Node) -> bool) -> Result<Graph> {
    while let Some(first) = graph.nodes().iter().position(|node| !has_kernel(&graph, node)) {
        let mut has_changed = false;
        graph.rewrite(first, |graph, node| {
            let replacement =
                if has_kernel(graph, node) { None } else { node.op.decompose(graph, &node.inputs)? };
            has_changed |= replacement.is_some();
            Ok(replacement)
        })?;
        if !has_changed {
            break;
        }
    }
    graph.check().map(|()| graph)
}
