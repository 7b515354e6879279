//! Choosing where a step computes.

use engine_backend::Backend;
use engine_core::{Context, Ranks, Result, ResultExt};
use engine_cpu::Cpu;
use engine_nn::kernels::InstructionSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::accelerators::{self, Accelerators};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    /// On the processor's cores.
    #[default]
    Cpu,
    /// On a GPU, whose results differ from the CPU's in their last digits.
    Gpu,
    /// On the devices of the installed XLA plugin: GPUs, TPUs or, to try it out, the processor.
    Xla,
}

impl Device {
    /// Whether it is the CPU, on which a step gives the same bytes everywhere.
    pub fn is_cpu(&self) -> bool {
        *self == Self::Cpu
    }

    /// The way to it, unless it is the CPU.
    pub fn accelerators(self, notice: impl FnOnce(String)) -> Result<Option<Accelerators>> {
        match self {
            Self::Cpu => Ok(None),
            Self::Gpu => Accelerators::for_gpus(notice).map(Some),
            Self::Xla => Ok(Some(Accelerators::Xla(accelerators::xla()?))),
        }
    }

    /// An accelerator for a step, if it is to have one.
    pub fn open(self, context: &Context) -> Result<Option<Box<dyn Backend>>> {
        let found = self.accelerators(|text| context.notice(text)).at("device")?;
        found.map(|found| Ok(found.open_for(context, 1, &Ranks::default())?.0)).transpose()
    }
}

/// `replicas` replicas that share `cores` cores.
pub fn cpu(replicas: usize, cores: usize) -> Result<Cpu> {
    Ok(Cpu::new(InstructionSet::from_environment()?, replicas, cores))
}
