//! The order among steps that [share work](SharedWork).

use std::collections::{BTreeMap, BTreeSet};

use engine_workspace::Digest;

use crate::{Plan, SharedWork};

pub(super) struct Turns {
    work: BTreeMap<usize, SharedWork>,
    /// The nodes that share each piece of work and have not ended, in their order.
    lines: BTreeMap<Digest, BTreeSet<(u64, usize)>>,
}

impl Turns {
    pub fn new(plan: &Plan) -> Self {
        // The order only saves time, so a step that cannot name its work simply shares none.
        let work = |&index: &usize| Some((index, plan.nodes[index].instance.step.shared_work().ok()??));
        let mut turns = Turns { work: plan.wanted.iter().filter_map(work).collect(), lines: BTreeMap::new() };
        plan.wanted.iter().for_each(|&index| turns.join(index));
        turns
    }

    pub fn join(&mut self, index: usize) {
        if let Some(shared) = self.work.get(&index) {
            self.lines.entry(shared.work).or_default().insert((shared.order, index));
        }
    }

    /// Returns the node whose turn it is then.
    pub fn leave(&mut self, index: usize) -> Option<usize> {
        let shared = self.work.get(&index)?;
        let line = self.lines.get_mut(&shared.work)?;
        line.remove(&(shared.order, index));
        line.first().map(|(_, next)| *next)
    }

    /// Whether no other node is before this one.
    pub fn is_next(&self, index: usize) -> bool {
        self.work
            .get(&index)
            .is_none_or(|shared| self.lines[&shared.work].first() == Some(&(shared.order, index)))
    }
}
