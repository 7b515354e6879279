//! Flat arrays to and from safetensors files, in PyTorch's layouts.

use std::borrow::Cow;
use std::path::Path;

use engine_core::machine::{MemoryUse, available_memory, require_memory};
use engine_core::{Error, Result};
use engine_formats::safetensors::{self, Reader};
use engine_nn::kernels::Buffer;
use engine_nn::{Parameter, Parameters};
use rayon::prelude::*;

/// Writes each parameter's part of `flat` under its name.
pub fn write(path: &Path, parameters: &Parameters, flat: &[f32]) -> Result<()> {
    let values: Vec<Vec<f32>> = parameters.par_iter().map(|parameter| parameter.export(flat)).collect();
    let tensors = parameters.iter().zip(&values);
    Ok(safetensors::write(
        path,
        tensors.map(|(parameter, values)| (&*parameter.name, &*parameter.shape, &values[..])),
    )?)
}

/// The memory of one flat array.
pub fn memory_use(parameters: &Parameters) -> MemoryUse {
    MemoryUse::new(
        "the model's weights",
        parameters.flat_len() * size_of::<f32>(),
        "use a machine with more memory",
    )
}

/// Refuses `work` unless there is memory for one more copy of the weights.
pub fn require_room(work: &str, parameters: &Parameters) -> Result<()> {
    require_memory(work, &[memory_use(parameters)], available_memory())
}

/// A flat array of zeros, if there is memory for it.
pub fn zeros(parameters: &Parameters) -> Result<Buffer> {
    require_room("loading the model", parameters)?;
    Ok(Buffer::zeros(parameters.flat_len()))
}

/// Reads a file that has all of `parameters`.
pub fn read(path: &Path, parameters: &Parameters) -> Result<Buffer> {
    let (file, mut flat) = (Reader::open(path)?, zeros(parameters)?);
    fill(parameters, &mut flat, |parameter, place| import(&file, &parameter.name, parameter, place))?;
    Ok(flat)
}

/// Calls `set(parameter, place)` for each parameter on all cores, as if it were alone in a flat array.
pub fn fill(
    parameters: &Parameters,
    mut flat: &mut [f32],
    set: impl Fn(&Parameter, &mut [f32]) -> Result<()> + Sync,
) -> Result<()> {
    let mut places = Vec::new();
    for parameter in parameters.iter().rev() {
        let place =
            flat.split_off_mut(parameter.range.start..).expect("the array has the parameters' layout");
        places.push((Parameter { range: 0..parameter.range.len(), ..parameter.clone() }, place));
    }
    let outcomes: Vec<_> =
        places.into_par_iter().rev().map(|(parameter, place)| set(&parameter, place)).collect();
    outcomes.into_iter().collect()
}

/// Sets `parameter`'s part of `flat` from the tensor `name`, which must have its shape.
pub fn import(file: &Reader, name: &str, parameter: &Parameter, flat: &mut [f32]) -> Result<()> {
    let tensor = file.floats(name)?;
    if tensor.shape() != parameter.shape {
        let (found, wanted) = (tensor.shape(), &parameter.shape);
        return Err(Error::new(format!(
            "`{name}` has the shape {found:?} in the file and {wanted:?} in the model"
        )));
    }
    let values =
        tensor.as_slice().map_or_else(|| Cow::Owned(tensor.iter().copied().collect()), Cow::Borrowed);
    parameter.import(flat, &values);
    Ok(())
}
