//! Dropping the nodes that nothing needs, and folding cheap ones into the kernel before them.

use crate::graph::{Node, Source};
use crate::{Fusion, Graph, Value};

/// A node with the steps of its epilogue.
pub(super) struct Fused {
    pub node: Node,
    pub bias: Option<Value>,
    pub addend: Option<Value>,
    pub relu: bool,
    pub gate: Option<Value>,
}

impl Fused {
    pub fn reads(&self) -> impl Iterator<Item = Value> {
        self.node.inputs.iter().copied().chain([self.bias, self.addend, self.gate].into_iter().flatten())
    }

    /// Takes `guest`, which reads this node's output and `other`, into the epilogue if the order allows.
    fn absorb(&mut self, graph: &Graph, guest: &Node, other: Option<Value>) -> bool {
        let Fusion::Host { bias_width } = self.node.operation.fusion() else { return false };
        let (len, other_len) = (graph.len(self.node.outputs[0]), other.map(|other| graph.len(other)));
        let linear_so_far = !self.relu && self.gate.is_none();
        let nothing_added = linear_so_far && self.addend.is_none();
        match guest.operation.fusion() {
            _ if graph.len(guest.outputs[0]) != len => return false,
            Fusion::Add if nothing_added && self.bias.is_none() && other_len == bias_width => {
                self.bias = other
            }
            Fusion::Add if nothing_added && other_len == Some(len) => self.addend = other,
            Fusion::Relu if linear_so_far => self.relu = true,
            Fusion::Gate if self.gate.is_none() => self.gate = other,
            _ => return false,
        }
        self.node.outputs[0] = guest.outputs[0];
        true
    }
}

/// The nodes that compute `kept` or update a state, last first, and how often each slot is read.
pub(super) fn needed<'a>(graph: &'a Graph, kept: &[Value]) -> (Vec<&'a Node>, Vec<usize>) {
    let mut readers = vec![0usize; graph.slots.len()];
    kept.iter().for_each(|value| readers[value.slot] += 1);
    let mut needed = Vec::new();
    for node in graph.nodes.iter().rev() {
        if node
            .outputs
            .iter()
            .any(|output| readers[output.slot] > 0 || graph.slots[output.slot].source == Source::State)
        {
            node.inputs.iter().for_each(|input| readers[input.slot] += 1);
            needed.push(node);
        }
    }
    (needed, readers)
}

/// The nodes that compute `kept` or update a state, in order, fused.
pub(super) fn schedule(graph: &Graph, kept: &[Value]) -> Vec<Fused> {
    let (needed, readers) = needed(graph, kept);
    // A host moves to its guest's place, where the guest's other input is ready. It can until any of its
    // outputs has been read.
    let mut schedule: Vec<Option<Fused>> = Vec::new();
    let mut movable_writer: Vec<Option<usize>> = vec![None; graph.slots.len()];
    for node in needed.into_iter().rev() {
        let hosts = if node.operation.fusion() == Fusion::Add { 2 } else { node.inputs.len().min(1) };
        let host = (0..hosts).find_map(|position| {
            let (input, other) = (node.inputs[position], node.inputs.get(1 - position).copied());
            let host = &mut schedule[movable_writer[input.slot].filter(|_| readers[input.slot] == 1)?];
            let reads_own_output = |host: &Fused| {
                other.is_some_and(|other| host.node.outputs.iter().any(|output| output.slot == other.slot))
            };
            host.take_if(|host| {
                host.node.outputs[0].slot == input.slot
                    && !reads_own_output(host)
                    && host.absorb(graph, node, other)
            })
        });
        for input in &node.inputs {
            if let Some(writer) = movable_writer[input.slot].and_then(|writer| schedule[writer].as_ref()) {
                writer.node.outputs.iter().for_each(|output| movable_writer[output.slot] = None);
            }
        }
        let fused = host.unwrap_or_else(|| Fused {
            node: node.clone(),
            bias: None,
            addend: None,
            relu: false,
            gate: None,
        });
        fused.node.outputs.iter().for_each(|output| movable_writer[output.slot] = Some(schedule.len()));
        schedule.push(Some(fused));
    }
    schedule.into_iter().flatten().collect()
}
