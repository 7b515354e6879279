//! Joining pointwise nodes to the kernel before them, so that their operands need not pass through memory.

use engine_ir::{Node, Value};

use crate::{Home, Schedule};

/// The nodes that one kernel computes. All after the first treat each element alone.
pub struct Group<'a>(pub Vec<&'a Node>);

impl Schedule {
    /// Sorts the nodes for which `needs_kernel` holds into groups, in an order in which those can run.
    ///
    /// A node may join a group that it reads from, if all that it takes from there has its own size. `can_join` says
    /// whether the back end has a kernel for the two together.
    pub fn fuse(
        &self,
        needs_kernel: impl Fn(&Node) -> bool,
        can_join: impl Fn(&Group, &Node) -> bool,
    ) -> Vec<Group<'_>> {
        let (mut groups, mut writers) = (Vec::<Group>::new(), vec![None; self.buffers.len()]);
        let mut is_read = Vec::<bool>::new();
        for node in self.graph.nodes().iter().filter(|node| needs_kernel(node)) {
            let sources = Vec::from_iter(node.inputs.iter().map(|&input| writers[self.buffer_of(input)]));
            let suits = |&group: &usize| {
                let mut own = node.inputs.iter().zip(&sources).filter(|(_, source)| **source == Some(group));
                own.all(|(&input, _)| self.len_of(input) == self.len_of(node.outputs[0]))
                    && can_join(&groups[group], node)
            };
            // The last group that it waits for takes it in. An earlier one has to move here, which it can until read.
            let has_state =
                |group: &Group| group.values().any(|it| self.buffers[self.buffer_of(it)].home == Home::State);
            let can_move = |&group: &usize| !is_read[group] && suits(&group) && !has_state(&groups[group]);
            let (last, movable) = (
                sources.iter().flatten().copied().max().filter(suits),
                sources.iter().flatten().copied().find(can_move),
            );
            let position = last.unwrap_or_else(|| {
                let moved = movable.map_or_else(Vec::new, |group| std::mem::take(&mut groups[group].0));
                groups.push(Group(moved));
                is_read.push(false);
                groups.len() - 1
            });
            groups[position].0.push(node);
            sources
                .into_iter()
                .flatten()
                .filter(|&source| source != position)
                .for_each(|source| is_read[source] = true);
            let outputs = groups[position].0.iter().flat_map(|node| &node.outputs);
            outputs.for_each(|&output| writers[self.buffer_of(output)] = Some(position));
        }
        groups.retain(|group| !group.0.is_empty());
        groups
    }

    /// The numbers in a value's buffer.
    pub fn len_of(&self, value: Value) -> usize {
        self.buffers[self.buffer_of(value)].len
    }

    /// For each buffer, the position of the last of `groups` that needs it, or `usize::MAX` if it outlasts the run.
    pub fn last_uses(&self, groups: &[Group]) -> Vec<usize> {
        let lasting =
            self.buffers.iter().map(|buffer| if buffer.home == Home::Temporary { 0 } else { usize::MAX });
        let mut last_uses = Vec::from_iter(lasting);
        for (time, group) in groups.iter().enumerate() {
            for buffer in group.values().map(|value| self.buffer_of(value)) {
                last_uses[buffer] = last_uses[buffer].max(time);
            }
        }
        last_uses
    }
}

impl<'a> Group<'a> {
    /// The first node, by which the group is known.
    pub fn head(&self) -> &'a Node {
        self.0[0]
    }

    /// The first output of the last node.
    pub fn result(&self) -> Value {
        self.0[self.0.len() - 1].outputs[0]
    }

    /// All that its nodes read and write.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.0.iter().flat_map(|node| node.inputs.iter().chain(&node.outputs)).copied()
    }
}
