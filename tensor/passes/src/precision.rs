//! Mixed precision: matmuls take 16-bit values, and add them up in `f32`.

use std::collections::BTreeMap;

use engine_ir::{Graph, Op, Pointwise, Precision, Result};

/// Has every matmul, dense layer and convolution round its operands to `precision`. Their gradients follow.
pub fn set_precision(mut graph: Graph, precision: Precision) -> Result<Graph> {
    if precision != Precision::F32 {
        graph.rewrite(0, |_, node| {
            node.op.precision_mut().into_iter().for_each(|own| *own = precision);
            Ok(None)
        })?;
    }
    Ok(graph)
}

/// For a back end without kernels in `fp16`: such matmuls get rounded operands, and have their results rounded.
pub fn round_around_matmuls(mut graph: Graph) -> Result<Graph> {
    let is_half = |op: &mut Op| op.precision_mut().is_some_and(|precision| *precision == Precision::Fp16);
    let may_be = |op: &Op| matches!(op, Op::Linear(_) | Op::Convolution(_) | Op::Matmul(_));
    let Some(first) = graph.nodes().iter().position(|node| may_be(&node.op) && is_half(&mut node.op.clone()))
    else {
        return Ok(graph);
    };
    let mut rounded = BTreeMap::new();
    graph.rewrite(first, |graph, node| {
        if !is_half(&mut node.op) {
            return Ok(None);
        }
        node.op.precision_mut().into_iter().for_each(|precision| *precision = Precision::F32);
        for input in &mut node.inputs {
            if !rounded.contains_key(input) {
                rounded.insert(*input, graph.push(Pointwise::RoundToHalf, &[*input])?);
            }
            *input = rounded[input];
        }
        let exact = graph.push(node.op.clone(), &node.inputs)?;
        Ok(Some(vec![graph.push(Pointwise::RoundToHalf, &[exact])?]))
    })?;
    Ok(graph)
}
