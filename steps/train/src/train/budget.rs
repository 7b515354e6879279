//! The memory that a run needs, and the replicas that there is room for.

use engine_core::machine::{MemoryUse, Reservation, require_memory};
use engine_core::{Context, Ranks, Result};
use engine_nn::kernels::replicas::{Chunks, Replicas, Slices};
use engine_nn::{Arena, sharding};

use super::groups::Groups;
use super::hooks::Attached;
use super::preparation::{Phase, Preparation};
use super::recipe::{Recipe, Select};
use crate::footprint::Footprint;
use crate::machine::Machine;

const NUMBER: usize = size_of::<f32>();
/// Room for what a frozen backbone makes of some 100,000 images.
const MOST_REMEMBERED_BYTES: u64 = 256 << 20;

/// As many replicas as the cores and the memory allow. Some of what is left goes to the executors.
///
/// The memory stays reserved for as long as `run` lives.
pub fn first_machine(context: &Context, ranks: &Ranks, run: &mut Preparation) -> Result<Machine> {
    if !run.setup.recipe.device.is_cpu() {
        return super::on_gpu::machine(context, run);
    }
    let trained = run.updated().into_iter().map(|at| (at, run.setup.network.parameters[at].range.clone()));
    let slices = Slices::new(ranks.clone(), Chunks::new(trained));
    let Preparation { budget, phases, length, .. } = run;
    budget.ranks = ranks.count();
    let cores = context.cores();
    let may_remember = length.per_epoch.is_some_and(|per_epoch| length.updates > per_epoch);
    let to_remember = if may_remember { 2 * MOST_REMEMBERED_BYTES } else { 0 };
    let most = budget.total(budget.wanted_replicas(cores)).saturating_add(to_remember);
    let reserved = context.reserve_memory(budget.total(1), most)?;
    budget.require(phases, reserved.limit())?;
    let memory = reserved.bytes();
    let replicas = budget.replicas(cores, memory).unwrap_or(1);
    budget.reserved = Some(reserved);
    if replicas < budget.wanted_replicas(cores) {
        context.notice(format!("there is memory for only {replicas} shard(s) at once, with the same result"));
    }
    if may_remember {
        let spare = ((memory - budget.total(replicas)) / 2).min(MOST_REMEMBERED_BYTES) as usize;
        let all: Vec<_> = phases.iter_mut().flat_map(|phase| &mut phase.differentiators).collect();
        let each = spare / all.len();
        all.into_iter().for_each(|differentiator| differentiator.executor.remember_up_to(each));
    }
    Ok(Machine::new(replicas, cores)?.among(slices))
}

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
    pub shards: usize,
    /// The processes that share them. The sizes are those of one.
    ranks: usize,
    grad_accum: usize,
    wanted_replicas: Option<usize>,
    reserved: Option<Reservation>,
}

impl Budget {
    pub fn new(
        recipe: &Recipe,
        groups: &Groups,
        callbacks: &[Attached],
        phases: &mut [Phase],
        validation: Footprint,
    ) -> Result<Self> {
        let all = || phases.iter().flat_map(|phase| &phase.differentiators);
        let trained = groups
            .parameters
            .iter()
            .enumerate()
            .filter(|(index, _)| all().any(|source| source.updated.binary_search(index).is_ok()));
        let gradient = trained.map(|(_, parameter)| parameter.range.len() * NUMBER).sum::<usize>();
        let weights = groups.parameters.flat_len() * NUMBER;
        let state = (1 + usize::from(recipe.select == Some(Select::Best))) * weights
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
            shards: all().map(|source| source.shards).max().unwrap_or(1),
            training: arena(phases, 1)?,
            validation: validation.replica,
            reserved: None,
            ranks: 1,
            grad_accum: recipe.grad_accum.get().into(),
            wanted_replicas: recipe.device_count.given().map(|count| count.get()),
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
        let buffers = Replicas::<Arena>::gradient_buffers(replicas, self.own_shards(), grad_accum);
        // One slice of each subtree that another rank has summed.
        ((buffers + (self.ranks - 1).min(2)) * self.gradient) as u64
    }

    /// The machine for a step that has been given more cores.
    pub fn larger_machine(&mut self, context: &Context, current: &Machine) -> Result<Machine> {
        let (cores, held) = (context.cores(), current.replica_count());
        let more = self.total(self.wanted_replicas(cores)).saturating_sub(self.total(held));
        let granted = self.reserved.as_mut().map_or(0, |reserved| reserved.grow(context, more));
        let larger = Machine::new(self.replicas(cores, self.total(held) + granted).unwrap_or(held), cores)?;
        Ok(larger.among(current.replicas.slices.clone()))
    }

    fn own_shards(&self) -> usize {
        self.shards.div_ceil(self.ranks)
    }

    /// The replicas that `cores` cores would have, given enough memory.
    fn wanted_replicas(&self, cores: usize) -> usize {
        self.wanted_replicas
            .unwrap_or_else(|| sharding::default_replicas(self.own_shards(), cores))
            .min(self.own_shards())
    }

    /// As many of the wanted replicas as fit in `memory`. Fewer give the same bytes.
    fn replicas(&self, cores: usize, memory: u64) -> Option<usize> {
        (1..=self.wanted_replicas(cores)).rev().find(|&replicas| self.total(replicas) <= memory)
    }

    /// Refuses a run that does not fit in `memory`. The error says what takes it, and what would make it fit.
    fn require(&self, phases: &mut [Phase], memory: u64) -> Result<()> {
        let mut uses = self.lasting.clone();
        uses[0].bytes += self.gradients(1, self.grad_accum);
        uses.push(std::cmp::max_by_key(&self.validation, &self.training, |it| it.bytes).clone());
        let Err(error) = require_memory("training", &uses, memory) else { return Ok(()) };
        let all = phases.iter().flat_map(|phase| &phase.differentiators);
        let rows = all.map(|source| source.largest.rows).max().unwrap_or(1);
        for parts in (1..=rows).filter(|parts| rows.is_multiple_of(*parts)) {
            let (training, grad_accum) = (arena(phases, parts)?.bytes, self.grad_accum * parts);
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

/// The largest arena of any phase and dataset, if batches were cut into `parts`.
fn arena(phases: &mut [Phase], parts: usize) -> Result<MemoryUse> {
    let all = phases.iter_mut().flat_map(|phase| &mut phase.differentiators);
    let arenas =
        all.map(|source| source.memory(source.largest.rows.div_ceil(parts))).collect::<Result<Vec<_>>>()?;
    Ok(arenas.into_iter().max_by_key(|arena| arena.bytes).expect("a run has a phase and a dataset"))
}
