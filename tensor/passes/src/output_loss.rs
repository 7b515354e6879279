//! Joining an output layer with many classes to its loss, so that the logits are never held whole.

use engine_ir::composites::output_loss::OutputLoss;
use engine_ir::composites::packing::Repack;
use engine_ir::{Node, Op, Pointwise, Precision, Result, Value};

use crate::Program;
use crate::autodiff::learning;

/// With fewer, the logits are no larger than a model's other values.
const LEAST_CLASSES: usize = 4096;

/// The program with an [`OutputLoss`], if its first output is the cross-entropy of a wide dense layer, and
/// nothing else reads the logits or the losses.
pub fn join_output_loss<'a>(program: &Program<'a>) -> Result<Option<Program<'a>>> {
    let Some((op, mut inputs, layer)) = find(program) else { return Ok(None) };
    let (mut graph, losses) = (program.graph.clone(), program.outputs[0]);
    graph.move_to(&layer.layer, false);
    // The labels have their padding, which the loss ignores.
    if let Some(lengths) = graph.lengths(inputs[0]) {
        inputs[0] = graph.push(Repack::Unpack, &[inputs[0], lengths])?;
    }
    inputs.push(program.objectives.first().map_or_else(|| graph.scalar(1.0), |objective| objective.factor));
    let joined = graph.push(op, &inputs)?;
    let swap = |value: Value| if value == losses { joined } else { value };
    let outputs = Vec::from_iter(program.outputs.iter().copied().map(swap));
    let objectives =
        Vec::from_iter(program.objectives.iter().map(|&it| crate::Objective { terms: swap(it.terms), ..it }));
    Program::new(graph, program.parameters, &outputs, &objectives).map(Some)
}

/// The operation, its inputs but for the factor, and the dense layer's node.
fn find<'a>(program: &'a Program) -> Option<(OutputLoss, Vec<Value>, &'a Node)> {
    let (graph, &losses) = (&program.graph, program.outputs.first()?);
    let readers = |value: Value| {
        let inputs = graph.nodes().iter().flat_map(|node| &node.inputs);
        inputs.chain(&program.outputs).filter(|&&read| read == value).count()
    };
    let source = |value: Value| {
        graph.nodes().iter().rfind(|node| node.outputs.first() == Some(&value) && readers(value) == 1)
    };
    let loss = source(losses)?;
    let (Op::CrossEntropy(settings), classes) = (&loss.op, graph.width(*loss.inputs.first()?)) else {
        return None;
    };
    let is_sole = program.objectives.len() < 2 && program.objectives.iter().all(|it| it.terms == losses);
    if classes < LEAST_CLASSES || !is_sole {
        return None;
    }
    let (mut node, mut bias) = (source(loss.inputs[0])?, None);
    let layer = loop {
        match node.op {
            _ if graph.width(node.outputs[0]) != classes => return None,
            Op::Linear(layer) if layer.precision != Precision::Fp16 => break layer,
            Op::Reshape(_) | Op::Repack(Repack::Unpack) => {}
            Op::Pointwise(Pointwise::Add) if bias.is_none() && graph.shape(node.inputs[1]) == [classes] => {
                bias = Some(node.inputs[1])
            }
            _ => return None,
        }
        node = source(node.inputs[0])?;
    };
    let (operands, learns) = (node.inputs.iter().copied().chain(bias), learning(graph));
    let learns = operands.clone().map(|it| learns[it.index()] && !program.objectives.is_empty()).collect();
    Some((
        OutputLoss { layer, loss: settings.clone(), learns },
        operands.chain([loss.inputs[1]]).collect(),
        node,
    ))
}
