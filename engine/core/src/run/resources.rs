//! Sharing the machine's cores and memory among running steps.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::plan::Instance;

/// What a step needs in order to start, and what it could use.
#[derive(Clone, Copy)]
struct Demand {
    least_cores: usize,
    most_cores: usize,
    memory: u64,
}

struct Grant {
    demand: Demand,
    cores: Arc<AtomicUsize>,
}

pub(super) struct Machine {
    cores: usize,
    jobs: usize,
    grants: BTreeMap<usize, Grant>,
}

impl Machine {
    pub fn new(jobs: Option<NonZeroUsize>) -> Self {
        let cores = crate::machine::cores();
        Machine { cores, jobs: jobs.map_or(cores, usize::from), grants: BTreeMap::new() }
    }

    fn demand(&self, instance: &Instance) -> Demand {
        let resources = &instance.options.step_resources;
        let asked = resources.cores().map(|cores| cores.get().min(self.cores));
        Demand {
            least_cores: asked.unwrap_or(1),
            most_cores: asked.unwrap_or(instance.step.max_cores()),
            memory: resources.memory.map_or(0, |bytes| bytes.0),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.grants.is_empty()
    }

    /// Whether the step can start now. Alone, any step can.
    pub fn fits(&self, step: &Instance) -> bool {
        let demand = self.demand(step);
        // More jobs than cores is for steps that mostly wait, so each then holds only what it needs.
        let has_cores = if self.jobs > self.cores {
            self.grants.values().map(|grant| grant.demand.least_cores).sum::<usize>() + demand.least_cores
                <= self.jobs
        } else {
            self.used_cores() + demand.least_cores <= self.cores
        };
        let memory =
            self.grants.values().fold(demand.memory, |sum, grant| sum.saturating_add(grant.demand.memory));
        static AVAILABLE: OnceLock<u64> = OnceLock::new();
        let has_memory = || memory == 0 || memory <= *AVAILABLE.get_or_init(crate::machine::available_memory);
        has_memory() && has_cores && self.grants.len() < self.jobs || self.is_idle()
    }

    /// Gives a step the least that it needs, and returns its count of cores.
    pub fn admit(&mut self, node: usize, step: &Instance) -> Arc<AtomicUsize> {
        let demand = self.demand(step);
        let cores = Arc::new(AtomicUsize::new(demand.least_cores));
        self.grants.insert(node, Grant { demand, cores: cores.clone() });
        cores
    }

    pub fn release(&mut self, node: usize) {
        self.grants.remove(&node);
    }

    /// Hands the idle cores out evenly: first to the steps that are `starting`, which are sure to notice.
    pub fn share_out(&self, starting: &[usize]) {
        for _ in self.used_cores()..self.cores {
            let hungry =
                self.grants.iter().filter(|(_, grant)| grant.cores.load(Relaxed) < grant.demand.most_cores);
            match hungry.min_by_key(|(node, grant)| (!starting.contains(node), grant.cores.load(Relaxed))) {
                Some((_, grant)) => grant.cores.fetch_add(1, Relaxed),
                None => break,
            };
        }
    }

    fn used_cores(&self) -> usize {
        self.grants.values().map(|grant| grant.cores.load(Relaxed)).sum()
    }
}
