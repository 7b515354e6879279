//! The back end that a run trains on. Nothing after this knows which it is.

use engine_backend::Backend;
use engine_core::machine::{Reservation, require_memory};
use engine_core::{Context, Ranks, Result, ResultExt};

use super::budget::Budget;
use super::plan::RunPlan;
use crate::accelerators::Accelerators;
use crate::device;

/// Room for what a frozen backbone makes of some 100,000 images.
const MOST_REMEMBERED_BYTES: u64 = 256 << 20;

/// What a run has of the host.
pub struct Grant {
    budget: Budget,
    cores: usize,
    replicas: usize,
    reserved: Option<Reservation>,
}

pub fn open(
    context: &Context,
    ranks: &Ranks,
    plan: &RunPlan,
    budget: Budget,
) -> Result<(Box<dyn Backend>, Grant)> {
    let mut grant =
        Grant { budget: budget.among(ranks.count()), cores: context.cores(), replicas: 1, reserved: None };
    let backend = match plan.setup.config.device.accelerators(|text| context.notice(text)).at("device")? {
        None => cpu(context, ranks, plan, &mut grant)?,
        Some(found) => accelerators(context, (found, ranks), plan, &grant.budget)?,
    };
    Ok((backend, grant))
}

/// As many replicas as the cores and the memory allow. Some of what is left goes to remembering frozen layers.
fn cpu(context: &Context, ranks: &Ranks, plan: &RunPlan, grant: &mut Grant) -> Result<Box<dyn Backend>> {
    let (budget, cores) = (&grant.budget, grant.cores);
    let to_remember = if plan.repeats() { 2 * MOST_REMEMBERED_BYTES } else { 0 };
    let most = budget.total(budget.wanted_replicas(cores)).saturating_add(to_remember);
    let reserved = context.reserve_memory(budget.total(1), most)?;
    budget.require(plan, reserved.limit())?;
    let replicas = budget.replicas(cores, reserved.bytes()).unwrap_or(1);
    if replicas < budget.wanted_replicas(cores) {
        context.notice(format!("there is memory for only {replicas} shard(s) at once, with the same result"));
    }
    let spare = reserved.bytes().saturating_sub(budget.total(replicas)).min(to_remember) / 2;
    (grant.replicas, grant.reserved) = (replicas, Some(reserved));
    let cpu = device::cpu(replicas, cores)?.remembering(spare as usize / plan.stages.len());
    Ok(Box::new(cpu.among(ranks.clone(), plan.groups.parameters, plan.updated())))
}

/// As many devices as the run asks for, has shards for and can get.
fn accelerators(
    context: &Context,
    (found, ranks): (Accelerators, &Ranks),
    plan: &RunPlan,
    budget: &Budget,
) -> Result<Box<dyn Backend>> {
    plan.groups.check_traceable()?;
    require_memory("the host of the GPUs", &budget.lasting, context.memory_limit())?;
    let (wanted, shards) =
        (plan.setup.config.device_count.given().map_or(1, |count| count.get()), plan.shards());
    let usable = wanted.min(shards.div_ceil(ranks.count()));
    let (backend, count) = found.open_for(context, usable, ranks)?;
    if wanted > shards {
        let cure = match plan.stages.iter().map(|stage| stage.least_examples).max().filter(|least| *least > 1)
        {
            Some(least) => format!(
                "`shards` to {wanted} and `batch_size` to {} or more, as batch norm needs {least} examples in each",
                least * wanted
            ),
            None => "`shards` and `batch_size` at least as high".to_owned(),
        };
        context.notice(format!(
            "a batch is cut into {shards} shard(s), so no more devices can share it; to use {wanted}, set {cure}"
        ));
    } else if usable > count {
        context.notice(match found {
            Accelerators::Wgpu => {
                format!("only {count} GPU(s) of one kind are free, which gives the same result")
            }
            Accelerators::Xla(_) => {
                format!("there are only {count} device(s), which take the shards in turns")
            }
        });
    }
    Ok(backend)
}

impl Grant {
    /// Hands the back end the cores that the step has been given since, if any.
    pub fn follow(&mut self, context: &Context, backend: &mut dyn Backend) {
        let (Self { budget, cores: held, replicas, reserved }, cores) = (self, context.cores());
        if cores != *held {
            let more = budget.total(budget.wanted_replicas(cores)).saturating_sub(budget.total(*replicas));
            let granted = reserved.as_mut().map_or(0, |reserved| reserved.grow(context, more));
            *replicas = budget.replicas(cores, budget.total(*replicas) + granted).unwrap_or(*replicas);
            backend.grow(*replicas, cores);
            *held = cores;
        }
    }
}
