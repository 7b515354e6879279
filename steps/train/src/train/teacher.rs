//! A trained model that runs beside the one that learns.

use engine_core::{Error, Input, Registry, Result};
use engine_data::Preprocessing;
use engine_formats::safetensors::Reader;

use crate::{ModelKind, Network, TrainedModel};

/// What `teacher` names.
pub struct Teacher {
    pub network: Network,
    pub weights: Reader,
}

impl Teacher {
    pub fn open(input: &Input<ModelKind>, registry: &Registry) -> Result<Self> {
        let open = |folder: &std::path::Path| {
            let (network, _) = TrainedModel::describe(folder, registry)?;
            if network.heads.len() > 1 {
                return Err(Error::new("a teacher must have one head"));
            }
            Ok(Self { network, weights: Reader::open(&folder.join(TrainedModel::WEIGHTS))? })
        };
        open(input.path()?).map_err(|error| input.blame(error))
    }

    pub fn preprocessing(&self) -> &Preprocessing {
        &self.network.heads[0].preprocessing
    }
}
