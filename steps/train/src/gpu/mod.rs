//! Computing on GPUs. A binary reaches them through the [`Driver`] that it [installs](install).

mod card;
mod interface;
mod replica;
mod store;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::card::{Card, adapters, chosen, install};
pub use self::interface::*;
pub(crate) use self::replica::{Gpus, Replica};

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
    pub fn open(self, context: &engine_core::Context) -> engine_core::Result<Option<Card>> {
        Ok(if self.is_cpu() { None } else { Card::for_step(context, 1)?.pop() })
    }
}
