//! The memory that a run needs, and the replicas that there is room for.

use bytesize::ByteSize;
use engine_core::{Context, Error, Ranks, Result};
use engine_nn::kernels::replicas::{Chunks, Replicas, Slices};
use engine_nn::{Arena, sharding};

use super::groups::Groups;
use super::hooks::Attached;
use super::preparation::{Phase, Preparation};
use super::recipe::{Recipe, Select};
use crate::machine::Machine;

const NUMBER: usize = size_of::<f32>();
/// Room for what a frozen backbone makes of some 100,000 images.
const MOST_REMEMBERED_BYTES: u64 = 256 << 20;

/// As many replicas as the cores and the memory allow. Some of what is left goes to the executors.
pub fn first_machine(context: &Context, ranks: &Ranks, run: &mut Preparation) -> Result<Machine> {
    if !run.setup.recipe.device.is_cpu() {
        return super::on_gpu::machine(context, run);
    }
    let trained = run.updated().into_iter().map(|at| (at, run.setup.network.parameters[at].range.clone()));
    let slices = Slices::new(ranks.clone(), Chunks::new(trained));
    let Preparation { budget, phases, length, .. } = run;
    budget.ranks = ranks.count();
    // One replica may take more than the step's share, as long as the machine has it.
    let memory = context.memory().max(budget.total(1)).min(context.memory_limit());
    let cores = context.cores();
    let Some(replicas) = budget.replicas(cores, memory) else { return Err(budget.refusal(phases, memory)?) };
    if replicas < budget.wanted_replicas(cores) {
        context.notice(format!("there is memory for only {replicas} shard(s) at once, with the same result"));
    }
    if length.per_epoch.is_some_and(|per_epoch| length.updates > per_epoch) {
        let spare = ((memory - budget.total(replicas)) / 2).min(MOST_REMEMBERED_BYTES) as usize;
        let all: Vec<_> = phases.iter_mut().flat_map(|phase| &mut phase.differentiators).collect();
        let each = spare / all.len();
        all.into_iter().for_each(|differentiator| differentiator.executor.remember_up_to(each));
    }
    Ok(Machine::new(replicas, cores)?.among(slices))
}

/// Sizes in bytes.
#[derive(Clone, Copy)]
pub struct Budget {
    /// The state, and the copy of it that a checkpoint is written from.
    pub state: usize,
    /// One gradient.
    gradient: usize,
    /// One replica's values in training.
    training: usize,
    /// One replica's values in validation.
    validation: usize,
    /// The most shards of any batch.
    pub shards: usize,
    /// The processes that share them. The sizes are those of one.
    ranks: usize,
    grad_accum: usize,
    wanted_replicas: Option<usize>,
}

impl Budget {
    pub fn new(
        recipe: &Recipe,
        groups: &Groups,
        callbacks: &[Attached],
        phases: &mut [Phase],
        validation: usize,
    ) -> Result<Self> {
        let all = || phases.iter().flat_map(|phase| &phase.differentiators);
        let trained = groups
            .parameters
            .iter()
            .enumerate()
            .filter(|(index, _)| all().any(|source| source.updated.binary_search(index).is_ok()));
        let gradient = trained.map(|(_, parameter)| parameter.range.len() * NUMBER).sum::<usize>();
        let copies = callbacks
            .iter()
            .map(|callback| callback.hooks.arrays())
            .fold(1 + usize::from(recipe.select == Some(Select::Best)), usize::saturating_add);
        let state = copies
            .saturating_mul(groups.parameters.flat_len() * NUMBER)
            .saturating_add(groups.moment_count() * gradient);
        Ok(Self {
            state: state.saturating_mul(2),
            gradient,
            shards: all().map(|source| source.shards).max().unwrap_or(1),
            training: arena(phases, 1)?,
            validation,
            ranks: 1,
            grad_accum: recipe.grad_accum.get().into(),
            wanted_replicas: recipe.device_count.given().map(|count| count.get()),
        })
    }

    /// The bytes in all, for this many replicas.
    pub fn total(&self, replicas: usize) -> u64 {
        let gradients = Replicas::<Arena>::gradient_buffers(replicas, self.own_shards(), self.grad_accum);
        // One slice of each subtree that another rank has summed.
        let gradients = gradients + (self.ranks - 1).min(2);
        let arenas = self.training.max(self.validation).saturating_mul(replicas);
        self.state.saturating_add(gradients * self.gradient).saturating_add(arenas) as u64
    }

    /// The machine for a step that has been given more cores.
    pub fn larger_machine(&self, context: &Context, current: &Machine) -> Result<Machine> {
        let (cores, held) = (context.cores(), current.replica_count());
        // What is free leaves out what this run holds already.
        let memory = context.memory().saturating_add(self.total(held)).min(context.memory_limit());
        let larger = Machine::new(self.replicas(cores, memory).unwrap_or(held), cores)?;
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

    /// Says how much a run that does not fit would need, and what would make it fit.
    fn refusal(&self, phases: &mut [Phase], memory: u64) -> Result<Error> {
        let error = Error::new(format!(
            "training needs {} of memory, and there is {}",
            ByteSize(self.total(1)),
            ByteSize(memory)
        ));
        let rows = phases
            .iter()
            .flat_map(|phase| &phase.differentiators)
            .map(|source| source.largest.rows)
            .max()
            .unwrap_or(1);
        let fits = |budget: Self| budget.total(1) <= memory;
        for parts in (1..=rows).filter(|parts| rows.is_multiple_of(*parts)) {
            let smaller =
                Self { training: arena(phases, parts)?, grad_accum: self.grad_accum * parts, ..*self };
            if fits(Self { validation: 0, ..smaller }) {
                let training = format!(
                    "`grad_accum` {} with a `batch_size` of {} and `shards` {}",
                    smaller.grad_accum,
                    rows / parts,
                    self.shards
                );
                let validation = "a smaller `batch_size` in `validation_dataloader`";
                return Ok(error.hint(match (parts, fits(smaller)) {
                    (1, _) => format!("it would fit with {validation}"),
                    (_, true) => format!("it would fit with {training}"),
                    (_, false) => format!("it would fit with {training}, and {validation}"),
                }));
            }
        }
        let fixed = ByteSize(Self { training: 0, validation: 0, ..*self }.total(1));
        let cause = format!("the weights and what is kept with them take {fixed}");
        Ok(error
            .hint(format!("no `grad_accum` would do, as {cause}: use a smaller model, or freeze some of it")))
    }
}

/// The largest arena of any phase and dataset, if batches were cut into `parts`.
fn arena(phases: &mut [Phase], parts: usize) -> Result<usize> {
    let mut all = phases.iter_mut().flat_map(|phase| &mut phase.differentiators);
    all.try_fold(0, |most, source| Ok(source.memory(source.largest.rows.div_ceil(parts))?.max(most)))
}
