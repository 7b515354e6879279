//! Reverse-mode differentiation: the backward pass as more nodes of the same graph.

use engine_ir::{Backward, DType, Graph, Op, Result, Role, Value};

use crate::Objective;

/// Appends the backward pass for the sum of `objectives`, and returns each value's gradient, by its index. Only what
/// depends on a learned parameter gets one. A statistic gets what was observed of it.
pub(crate) fn differentiate(
    mut graph: Graph,
    objectives: &[Objective],
) -> Result<(Graph, Vec<Option<Value>>)> {
    let (forward, learns) = (graph.nodes().to_vec(), learning(&graph));
    let mut gradients = vec![None; graph.value_count()];
    graph.move_to(&"".into(), true);
    for &Objective { terms, factor } in objectives.iter().filter(|objective| learns[objective.terms.index()])
    {
        let seed = graph.broadcast(factor, &graph.shape(terms))?;
        accumulate(&mut graph, &mut gradients, terms, seed)?;
    }
    for node in forward.iter().rev().filter(|node| !node.inputs.is_empty()) {
        let Some(upstream) = node.outputs.first().and_then(|output| gradients[output.index()]) else {
            continue;
        };
        let needs = Vec::from_iter(node.inputs.iter().map(|input| learns[input.index()]));
        graph.move_to(&node.layer, true);
        let backward = Backward { inputs: &node.inputs, outputs: &node.outputs, upstream, needs: &needs };
        for (&input, term) in node.inputs.iter().zip(node.op.gradient(&mut graph, &backward)?) {
            let Some(term) = term.filter(|_| learns[input.index()]) else { continue };
            accumulate(&mut graph, &mut gradients, input, term)?;
        }
    }
    for node in forward.iter().filter(|node| matches!(node.op, Op::Observe(_))) {
        accumulate(&mut graph, &mut gradients, node.inputs[0], node.inputs[1])?;
    }
    graph.check().map(|()| (graph, gradients))
}

/// For each value, whether it depends on a learned parameter.
fn learning(graph: &Graph) -> Vec<bool> {
    let mut learns = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let Some(&output) = node.outputs.first() else { continue };
        learns[output.index()] = match &node.op {
            Op::Parameter(declaration) => declaration.role == Role::Learned,
            Op::StopGradient(_) => false,
            _ => graph.dtype(output) == DType::F32 && node.inputs.iter().any(|input| learns[input.index()]),
        };
    }
    learns
}

fn accumulate(graph: &mut Graph, gradients: &mut [Option<Value>], of: Value, term: Value) -> Result<()> {
    graph.require(graph.lengths(term) == graph.lengths(of), || {
        "these values have no gradient without their padding".into()
    })?;
    let term = graph.reshape_like(term, of)?;
    gradients[of.index()] = Some(gradients[of.index()].map_or(Ok(term), |sum| graph.add(term, sum))?);
    Ok(())
}
