//! Choosing where a step computes.

use engine_backend::Backend;
use engine_backend::gpus::{Claimed, Resources};
use engine_core::{Context, Result, ResultExt};
use engine_cpu::Cpu;
use engine_nn::kernels::InstructionSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    /// On the processor's cores.
    #[default]
    Cpu,
    /// On a GPU, whose results differ from the CPU's in their last digits.
    Gpu,
}

impl Device {
    /// Whether it is the CPU, on which a step gives the same bytes everywhere.
    pub fn is_cpu(&self) -> bool {
        *self == Self::Cpu
    }

    /// A GPU for a step, if it is to have one.
    pub fn open(self, context: &Context) -> Result<Option<Box<dyn Backend>>> {
        if self.is_cpu() { Ok(None) } else { gpus_for_step(context, 1).map(|(gpu, _)| Some(gpu)) }
    }
}

/// `replicas` replicas that share `cores` cores.
pub fn cpu(replicas: usize, cores: usize) -> Result<Cpu> {
    Ok(Cpu::new(InstructionSet::from_environment()?, replicas, cores))
}

/// From one to `count` GPUs, and how many they are. While none is free it waits, and calls `waiting`.
pub fn gpus(
    count: usize,
    cores: usize,
    waiting: impl FnMut() -> Result<()>,
) -> Result<(Box<dyn Backend>, usize)> {
    let memory = engine_core::machine::size_in_variable("ENGINE_GPU_MEMORY")?;
    let claimed = Claimed::wait(count, waiting)?;
    let count = claimed.adapters.len();
    Ok((claimed.open(Resources { cores, memory })?, count))
}

/// The same for a step, whose user is told.
pub(crate) fn gpus_for_step(context: &Context, count: usize) -> Result<(Box<dyn Backend>, usize)> {
    let mut notice = Some("waiting for a GPU that another step has");
    let waiting = || {
        notice.take().into_iter().for_each(|notice| context.notice(notice));
        context.stop_if_interrupted()
    };
    let (backend, count) = gpus(count, context.cores(), waiting).at("device")?;
    context.notice(format!("using {count} GPU(s): {}", backend.hardware().unwrap_or_default()));
    Ok((backend, count))
}
