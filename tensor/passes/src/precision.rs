//! Mixed precision: matmuls take 16-bit values, and add them up in `f32`.

use std::collections::BTreeMap;

use engine_ir::{Graph, Op, Pointwise, Precision, Result};

/// Has every matmul, dense layer and convolution round its operands to `precision`. Their gradients follow.
pub fn set_precision(mut graph: Graph, precision: Precision) -> Result<Graph> {
    if precision != Precision::F32 {
        graph.rewrite(0, |_, node| {
            node.op.precision_mut().into_iter().for_each(|own| *own = precision);
            if let Op::Attention(attention) = &mut node.op {
                attention.is_int16 = precision == Precision::Int16;
            }
            Ok(None)
        })?;
    }
    Ok(graph)
}

/// For a back end without kernels in `fp16`: such matmuls get rounded operands, and have their results rounded.
pub fn round_around_matmuls(mut graph: Graph) -> Result<Graph> {
    let is_half = |op: &Op| op.precision() == Some(Precision::Fp16);
    let Some(first) = graph.nodes().iter().position(|node| is_half(&node.op)) else {
        return Ok(graph);
    };
    let mut rounded = BTreeMap::new();
    graph.rewrite(first, |graph, node| {
        if node.op.precision_mut() != Some(&mut Precision::Fp16) {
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
