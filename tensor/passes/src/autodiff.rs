//! Reverse-mode differentiation: the backward pass as more nodes of the same graph.

use engine_ir::{Backward, DType, Graph, Op, Result, Role, Value};

use crate::Objective;
use crate::gradients::Gradients;

/// Appends the backward pass for the sum of `objectives`, and returns each value's gradient, by its index. Only what
/// depends on a learned parameter gets one. A statistic gets what was observed of it.
pub fn differentiate(mut graph: Graph, objectives: &[Objective]) -> Result<(Graph, Vec<Option<Value>>)> {
    let (forward, learns) = (graph.nodes().to_vec(), learning(&graph));
    let mut gradients = Gradients::new(&graph);
    graph.move_to(&"".into(), true);
    for &Objective { terms, factor } in objectives.iter().filter(|objective| learns[objective.terms.index()])
    {
        let seed = graph.broadcast(factor, &graph.shape(terms))?;
        gradients.add(&mut graph, terms, seed)?;
    }
    for node in forward.iter().rev().filter(|node| !node.inputs.is_empty()) {
        let Some(upstream) = node.outputs.first().and_then(|output| gradients.sums[output.index()]) else {
            continue;
        };
        let needs = Vec::from_iter(node.inputs.iter().map(|input| learns[input.index()]));
        graph.move_to(&node.layer, true);
        let backward = Backward { inputs: &node.inputs, outputs: &node.outputs, upstream, needs: &needs };
        for (&input, term) in node.inputs.iter().zip(node.op.gradient(&mut graph, &backward)?) {
            let Some(term) = term.filter(|_| learns[input.index()]) else { continue };
            gradients.note(&graph, node, [upstream, term]);
            gradients.add(&mut graph, input, term)?;
        }
    }
    for node in forward.iter().filter(|node| matches!(node.op, Op::Observe(_))) {
        gradients.add(&mut graph, node.inputs[0], node.inputs[1])?;
    }
    graph.check().map(|()| (graph, gradients.sums))
}

/// For each value, whether it depends on a learned parameter.
pub(crate) fn learning(graph: &Graph) -> Vec<bool> {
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
