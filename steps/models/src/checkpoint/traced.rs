//! Checkpoints that no built-in family fits. PyTorch builds their model, and the engine reads how they take inputs.

use std::path::Path;

use engine_core::{Error, Result, ResultExt};
use engine_data::Pretrained;

use super::tensors::Tensors;
use super::{CONFIG, config_in, timm, transformers};

/// Why a checkpoint has to be traced, if it has. It reads only the config.
pub fn why_traced(folder: &Path) -> Option<Error> {
    let config = config_in(folder).ok().filter(|config| config["quantization_config"].is_null())?;
    let fits =
        if timm::wrote(&config) { timm::architecture(&config) } else { transformers::built_in(&config) };
    fits.err().map(|error| error.context(CONFIG))
}

/// What its inputs must be like.
pub fn inputs(folder: &Path) -> Result<Pretrained> {
    let config = config_in(folder)?;
    if timm::wrote(&config) {
        timm::inputs(&config).context(CONFIG)
    } else {
        transformers::inputs_of_any(&config, folder)
    }
}

/// Refuses weights that are not safetensors, which PyTorch would unpickle.
pub fn require_safetensors(folder: &Path) -> Result<()> {
    Tensors::open(folder).map(drop)
}
