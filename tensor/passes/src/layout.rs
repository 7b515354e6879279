//! Deciding how weights lie in memory, and converting them for the nodes that want them otherwise.

use engine_ir::primitives::rearrange::Reshape;
use engine_ir::{Graph, Layout, Node, Op, Result, Value};
use engine_kernels::LANES;

use crate::Parameters;

/// The layout in which a node's kernels read its input at `position`.
pub(crate) fn wanted(graph: &Graph, node: &Node, position: usize) -> Layout {
    match (&node.op, position) {
        (Op::Linear(linear), 1) => linear.weight_layout(),
        (Op::OutputLoss(joined), 1) => joined.layer.weight_layout(),
        (Op::Convolution(convolution), 1) => convolution.weight_layout(&graph.types_of(&node.inputs)),
        (Op::Embedding(_), 0) if graph.type_of(node.inputs[0]).layout == Layout::MATRIX => Layout::MATRIX,
        _ => Layout::Dense,
    }
}

/// Gives each parameter the layout that it has in `parameters`.
pub(crate) fn lay_out(mut graph: Graph, parameters: &Parameters) -> Result<Graph> {
    graph.rewrite(0, |graph, node| {
        if let Op::Parameter(declaration) = &mut node.op {
            declaration.layout = parameters[parameters.position_of(declaration)?].layout;
        }
        for position in 0..node.inputs.len() {
            let (layout, input) = (wanted(graph, node, position), node.inputs[position]);
            if graph.type_of(input).layout != layout {
                node.inputs[position] =
                    to_dense(graph, input).and_then(|dense| from_dense(graph, dense, layout))?;
            }
        }
        Ok(None)
    })?;
    Ok(graph)
}

/// Between `[groups, panels, lanes, channels, taps]` and the order in memory; it is its own inverse.
const PANEL_ORDER: [usize; 5] = [0, 1, 4, 3, 2];

/// The groups, the outputs of each, the channels and the taps of a weight, and its shape with the outputs first.
fn sizes(shape: &[usize], layout: Layout) -> ([usize; 4], Vec<usize>) {
    let (groups, taps, shape) = match layout {
        Layout::Panels { groups, taps } => (groups, taps, shape.to_vec()),
        _ => (1, 1, vec![shape[1], shape[0]]),
    };
    ([groups, shape[0] / groups, engine_ir::count(&shape[1..]) / taps, taps], shape)
}

fn from_dense(graph: &mut Graph, mut x: Value, layout: Layout) -> Result<Value> {
    if layout == Layout::Dense {
        return Ok(x);
    }
    let shape = graph.shape(x);
    let (grouped @ [groups, outputs, channels, taps], _) = sizes(&shape, layout);
    if layout == Layout::TransposedMatrix {
        x = graph.permute(x, &[1, 0])?;
    }
    let x = graph
        .reshape(x, &grouped)
        .and_then(|x| graph.pad(x, 1, [0, outputs.next_multiple_of(LANES) - outputs]))?;
    let x = graph.reshape(x, &[groups, outputs.div_ceil(LANES), LANES, channels, taps])?;
    graph.permute(x, &PANEL_ORDER).and_then(|x| graph.push(Reshape { shape, layout }, &[x]))
}

fn to_dense(graph: &mut Graph, x: Value) -> Result<Value> {
    let layout = graph.type_of(x).layout;
    if layout == Layout::Dense {
        return Ok(x);
    }
    let ([groups, outputs, channels, taps], shape) = sizes(&graph.shape(x), layout);
    let x = graph.reshape(x, &[groups, outputs.div_ceil(LANES), taps, channels, LANES])?;
    let x = graph.permute(x, &PANEL_ORDER)?;
    let x = graph.reshape(x, &[groups, outputs.next_multiple_of(LANES), channels * taps])?;
    let x = graph.slice(x, 1, 0..outputs).and_then(|x| graph.reshape(x, &shape))?;
    if layout == Layout::TransposedMatrix { graph.permute(x, &[1, 0]) } else { Ok(x) }
}
