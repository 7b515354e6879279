//! Low-rank adapters (Hu et al., 2021).

use std::collections::BTreeSet;

use engine_ir::composites::linear::WeightAxes;
use engine_ir::{Graph, Init, Linear, Node, Op, Pointwise, Result, Role, Value};

/// Which dense layers get adapters, and of what size.
#[derive(Clone, Debug)]
pub struct Lora {
    /// The width between an adapter's two matrices.
    pub rank: usize,
    /// An adapter's output is scaled by `alpha / rank`.
    pub alpha: f32,
    /// Dropout on an adapter's input.
    pub dropout: f32,
    /// The last dotted parts of the layers' names, such as `attn.c_attn`. Empty for all dense layers.
    pub targets: Vec<String>,
}

impl Lora {
    /// Whether the dense layer of this dotted name gets an adapter.
    pub fn adapts(&self, layer: &str) -> bool {
        let names = |target: &String| {
            layer.strip_suffix(target).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.targets.is_empty() || self.targets.iter().any(names)
    }

    /// Adds the adapter of the current layer, which has mapped `x` to `y`.
    fn add(&self, graph: &mut Graph, x: Value, y: Value) -> Result<Value> {
        graph.new_layers(|graph| {
            let x = graph.dropout(x, self.dropout)?;
            let narrow = graph.linear("lora_A", x, Linear::new(self.rank).bias(false))?;
            let narrow = graph.scale(narrow, self.alpha / self.rank as f32);
            let back = Linear::new(graph.width(y)).bias(false).init(Init::Constant(0.0));
            graph.linear("lora_B", narrow, back).and_then(|change| graph.add(change, y))
        })
    }
}

/// Fixes the parameters of the nodes from position `first` on, but for [new layers](Graph::new_layers). The targeted
/// dense layers among them learn `lora_A.weight` and `lora_B.weight` instead, and at first compute what they did.
pub fn adapt(graph: &mut Graph, first: usize, lora: &Lora) -> Result<()> {
    let adapted = layers_to_adapt(graph, first, lora);
    let mut fixed = BTreeSet::new();
    graph.rewrite(first, |graph, node| {
        match &mut node.op {
            Op::Parameter(declaration) if !declaration.is_new => {
                declaration.role = Role::Fixed;
                fixed.insert(node.outputs[0]);
            }
            Op::BatchNorm(norm) => norm.training &= !fixed.contains(&node.inputs[1]),
            Op::Observe(_) if fixed.contains(&node.inputs[0]) => return Ok(Some(Vec::new())),
            _ => {}
        }
        let Some(&[x, _]) = adapted.iter().find(|[_, y]| node.outputs.first() == Some(y)) else {
            return Ok(None);
        };
        let y = graph.push(node.op.clone(), &node.inputs)?;
        Ok(Some(vec![lora.add(graph, x, y)?]))
    })
}

/// The input and the output, after any bias, of each dense layer that is to have an adapter.
fn layers_to_adapt(graph: &Graph, first: usize, lora: &Lora) -> Vec<[Value; 2]> {
    let nodes = &graph.nodes()[first..];
    // A matrix that another layer declares, as tied embeddings are, is not this layer's to adapt.
    let owns = |node: &Node, input: usize, name: &str| {
        let name = format!("{}.{name}", node.layer);
        graph.declarations().any(|(it, value)| {
            value == node.inputs[input]
                && it.name == name.trim_start_matches('.')
                && it.role == Role::Learned
                && !it.is_new
                && !it.is_vocabulary
        })
    };
    let is_target = |node: &&Node| {
        matches!(node.op, Op::Linear(linear) if !matches!(linear.weight, WeightAxes::OutputsChannelsPixels(_)))
            && lora.adapts(&node.layer)
            && owns(node, 1, "weight")
    };
    let ends = |node: &Node| {
        let is_bias = |it: &&Node| {
            matches!(it.op, Op::Pointwise(Pointwise::Add))
                && it.inputs[0] == node.outputs[0]
                && owns(it, 1, "bias")
        };
        [node.inputs[0], nodes.iter().find(is_bias).unwrap_or(node).outputs[0]]
    };
    nodes.iter().filter(is_target).map(ends).collect()
}
