//! The passes that a program goes through before it is lowered.

use std::sync::Arc;

use engine_backend::{Error, Result};
use engine_ir::{DType, Graph, Node, Op, Pointwise, Precision, Value};
use engine_passes::{InputSlot, Parameters, Program, decompose, differentiate};

use super::Target;
use crate::hlo::Shape;

/// A program with its backward pass, of only the nodes that are needed and that can be lowered.
pub struct Differentiated {
    pub graph: Graph,
    pub parameters: Arc<Parameters>,
    pub inputs: Vec<InputSlot>,
    pub outputs: Vec<Value>,
    pub inputs_len: usize,
    /// Its multiply-adds.
    pub work: usize,
    /// The positions of the parameters that it declares, ascending, and their values.
    pub(super) read: (Vec<usize>, Vec<Value>),
    /// The positions of those that get a gradient or a statistic, ascending.
    pub updated: Vec<usize>,
    pub(super) gradients: Vec<Value>,
    pub(super) states: Vec<Value>,
    pub(super) target: Target,
}

impl Differentiated {
    pub fn new(program: &Program, parameters: Arc<Parameters>, target: Target) -> Result<Self> {
        let mut precisions = program.graph.nodes().iter().filter_map(|node| node.op.precision());
        let precision = precisions.find(|it| matches!(it, Precision::Bf16 | Precision::Fp16));
        let graph = decompose(program.graph.clone(), has_own_gradient)?;
        let graph = decompose(decompose_attention(graph, precision.unwrap_or_default())?, has_own_gradient)?;
        let (graph, gradients) = differentiate(graph, &program.objectives)?;
        let graph = decompose(graph, |graph, node| {
            has_own_gradient(graph, node) && !matches!(node.op, Op::Softmax(_))
        })?;

        let (mut read, mut updated) = (Vec::new(), Vec::new());
        for (declaration, value) in graph.declarations() {
            let position = parameters.position_of(declaration)?;
            let gradient =
                gradients.get(value.index()).copied().flatten().filter(|_| !program.objectives.is_empty());
            read.push((position, value));
            updated.extend(gradient.map(|gradient| (position, gradient)));
        }
        read.sort_unstable();
        updated.sort_unstable();
        let (updated, gradients): (Vec<_>, Vec<_>) = updated.into_iter().unzip();
        let states = graph.nodes().iter().filter(|node| matches!(node.op, Op::State(_)));
        let states = Vec::from_iter(states.map(|node| node.outputs[0]));
        if !states.is_empty() && !program.objectives.is_empty() {
            return Err(
                Error::new("XLA cannot train a model that keeps a state between runs").hint("use the CPU")
            );
        }
        let graph = prune(graph, program.outputs.iter().chain(&gradients));
        Ok(Self {
            inputs_len: program.inputs_len(),
            work: graph.nodes().iter().fold(0, |work, node| graph.work(node).saturating_add(work)),
            graph,
            parameters,
            inputs: program.inputs.clone(),
            outputs: program.outputs.clone(),
            read: read.into_iter().unzip(),
            updated,
            gradients,
            states,
            target,
        })
    }

    /// The positions of the parameters that it may read.
    pub fn read(&self) -> &[usize] {
        &self.read.0
    }

    /// The nodes in whose output a number that is not finite is a fault. Masks select an infinity on purpose.
    pub fn probed(&self) -> impl Iterator<Item = &Node> {
        self.graph.nodes().iter().filter(|node| {
            let only_moves =
                matches!(node.op, Op::Pointwise(Pointwise::Select) | Op::Broadcast(_) | Op::Pad(_));
            let computes = !node.inputs.is_empty() && !only_moves && !node.op.is_alias();
            computes && self.graph.dtype(node.outputs[0]) == DType::F32
        })
    }

    pub fn output_words(&self) -> usize {
        self.output_lens().sum()
    }

    pub fn shape_of(&self, value: Value) -> Shape {
        self.graph.type_of(value).into()
    }

    pub fn state_shapes(&self) -> Vec<Shape> {
        self.states.iter().map(|&state| self.shape_of(state)).collect()
    }

    /// The numbers in each output.
    pub fn output_lens(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().map(|&output| self.graph.len(output))
    }
}

/// Whether a node is differentiated as it stands. The other composites are left to XLA to fuse again.
fn has_own_gradient(_: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Convolution(_) | Op::MaxPool(_) | Op::Embedding(_) | Op::Dropout(_) | Op::Softmax(_) => true,
        Op::Attention(_) | Op::Pointwise(Pointwise::Activation(_)) => true,
        Op::CrossEntropy(ref loss) => loss.smoothing == 0.0 && loss.class_weights.is_empty(),
        ref other => !other.is_composite(),
    }
}

/// Its products get the `precision` of the layers around it.
fn decompose_attention(mut graph: Graph, precision: Precision) -> Result<Graph> {
    graph.rewrite(0, |graph, node| {
        let Op::Attention(_) = &node.op else { return Ok(None) };
        let (first, parts) = (graph.nodes().len(), node.op.decompose(graph, &node.inputs)?);
        graph.rewrite(first, |_, part| {
            part.op.precision_mut().into_iter().for_each(|own| *own = precision);
            Ok(None)
        })?;
        Ok(parts)
    })?;
    Ok(graph)
}

/// Drops what neither the `wanted` values nor a state need.
fn prune<'a>(mut graph: Graph, wanted: impl Iterator<Item = &'a Value>) -> Graph {
    let (mut is_needed, mut stays) = (vec![false; graph.value_count()], vec![false; graph.nodes().len()]);
    wanted.for_each(|value| is_needed[value.index()] = true);
    for (node, stays) in graph.nodes().iter().zip(&mut stays).rev() {
        *stays =
            matches!(node.op, Op::Assign(_)) || node.outputs.iter().any(|output| is_needed[output.index()]);
        node.inputs.iter().for_each(|input| is_needed[input.index()] |= *stays);
    }
    graph.retain(&stays);
    graph
}
