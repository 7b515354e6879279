//! The memory that a run needs, and the replicas that there is room for.

use engine_backend::sharding;
use engine_core::Result;
use engine_core::machine::{MemoryUse, require_memory};

use super::config::Select;
use super::hooks::Attached;
use super::plan::RunPlan;
use super::validation::Validator;

const NUMBER: usize = size_of::<f32>();

/// The memory that a run needs.
pub struct Budget {
    /// What does not depend on the replicas: the state, the copy of it that a checkpoint is written from, and what
    /// metrics gather in validation.
    pub lasting: Vec<MemoryUse>,
    /// The bytes of one gradient.
    gradient: usize,
    /// One replica's values in training.
    training: MemoryUse,
    /// One replica's values in validation.
    validation: MemoryUse,
    /// The most shards of any batch.
    shards: usize,
    /// The processes that share them. The sizes are those of one.
    ranks: usize,
    grad_accum: usize,
    wanted_replicas: Option<usize>,
}

impl Budget {
    pub fn new(plan: &RunPlan, callbacks: &[Attached]) -> Result<Self> {
        let (config, groups, validation) =
            (plan.setup.config, &plan.groups, Validator::new(plan.setup, plan.scorers).footprint()?);
        let gradient = plan
            .updated()
            .into_iter()
            .map(|index| groups.parameters[index].range.len() * NUMBER)
            .sum::<usize>();
        let weights = groups.parameters.flat_len() * NUMBER;
        let state = (1 + usize::from(config.select == Some(Select::Best))) * weights
            + groups.moment_count() * gradient;
        let (what, cure) = (
            "the weights, their gradient and the optimizer's state",
            "use a smaller model, or freeze some of it",
        );
        let mut lasting = vec![MemoryUse::new(what, 2 * state, cure)];
        lasting.extend(callbacks.iter().map(|Attached { hooks, name, .. }| {
            let copies = hooks.arrays();
            let (what, cure) = match copies {
                1 => (format!("the copy of the weights that `{name}` keeps"), format!("leave `{name}` out")),
                _ => (
                    format!("the {copies} copies of the weights that `{name}` keeps"),
                    format!("have `{name}` keep fewer"),
                ),
            };
            MemoryUse::new(what, copies.saturating_mul(2 * weights), cure)
        }));
        lasting.extend(validation.metrics);
        Ok(Self {
            lasting,
            gradient,
            shards: plan.shards(),
            training: largest(plan.stages.iter().map(|stage| stage.memory.clone())),
            validation: validation.replica,
            ranks: 1,
            grad_accum: config.grad_accum.get().into(),
            wanted_replicas: config.device_count.given().map(|count| count.get()),
        })
    }

    /// The bytes in all, for this many replicas.
    pub fn total(&self, replicas: usize) -> u64 {
        let arena = self.training.bytes.max(self.validation.bytes);
        self.total_with(replicas, arena, self.grad_accum)
    }

    fn total_with(&self, replicas: usize, arena: u64, grad_accum: usize) -> u64 {
        let own = self.gradients(replicas, grad_accum).saturating_add(arena.saturating_mul(replicas as u64));
        MemoryUse::total(&self.lasting).saturating_add(own)
    }

    fn gradients(&self, replicas: usize, grad_accum: usize) -> u64 {
        let buffers = engine_cpu::gradient_buffers(replicas, self.own_shards(), grad_accum);
        // One slice of each subtree that another rank has summed.
        ((buffers + (self.ranks - 1).min(2)) * self.gradient) as u64
    }

    /// The same for one of this many ranks.
    pub fn among(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    fn own_shards(&self) -> usize {
        self.shards.div_ceil(self.ranks)
    }

    /// The replicas that `cores` cores would have, given enough memory.
    pub fn wanted_replicas(&self, cores: usize) -> usize {
        self.wanted_replicas
            .unwrap_or_else(|| sharding::default_replicas(self.own_shards(), cores))
            .min(self.own_shards())
    }

    /// As many of the wanted replicas as fit in `memory`. Fewer give the same bytes.
    pub fn replicas(&self, cores: usize, memory: u64) -> Option<usize> {
        (1..=self.wanted_replicas(cores)).rev().find(|&replicas| self.total(replicas) <= memory)
    }

    /// Refuses a run that does not fit in `memory`. The error says what takes it, and what would make it fit.
    pub fn require(&self, plan: &RunPlan, memory: u64) -> Result<()> {
        let mut uses = self.lasting.clone();
        uses[0].bytes += self.gradients(1, self.grad_accum);
        uses.push(std::cmp::max_by_key(&self.validation, &self.training, |it| it.bytes).clone());
        let Err(error) = require_memory("training", &uses, memory) else { return Ok(()) };
        let rows = plan.stages.iter().map(|stage| stage.largest.rows).max().unwrap_or(1);
        for parts in (1..=rows).filter(|parts| rows.is_multiple_of(*parts)) {
            let arenas = plan.stages.iter().map(|stage| stage.memory_for(stage.largest.rows.div_ceil(parts)));
            let (training, grad_accum) =
                (largest(arenas.collect::<Result<Vec<_>>>()?).bytes, self.grad_accum * parts);
            let fits = |arena| self.total_with(1, arena, grad_accum) <= memory;
            if fits(training) {
                let (rows, shards) = (rows / parts, self.shards);
                let training =
                    format!("`grad_accum` {grad_accum} with a `batch_size` of {rows} and `shards` {shards}");
                let validation = "a smaller `batch_size` in `validation_dataloader`";
                return Err(error.hint(match (parts, fits(self.validation.bytes)) {
                    (1, _) => format!("it would fit with {validation}"),
                    (_, true) => format!("it would fit with {training}"),
                    (_, false) => format!("it would fit with {training}, and {validation}"),
                }));
            }
        }
        let cure = uses.iter().max_by_key(|it| it.bytes).map_or("", |it| &it.cure);
        Err(error.hint(format!("no `grad_accum` would do: {cure}")))
    }
}

fn largest(arenas: impl IntoIterator<Item = MemoryUse>) -> MemoryUse {
    arenas.into_iter().max_by_key(|arena| arena.bytes).expect("a run has a stage")
}
