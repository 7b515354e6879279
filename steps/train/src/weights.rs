//! Flat arrays to and from safetensors files, in PyTorch's layouts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use engine_core::machine::{MemoryUse, available_memory, require_memory};
use engine_core::{Error, Result};
use engine_formats::safetensors::{self, Reader, Values};
use engine_nn::kernels::Buffer;
use engine_nn::{Parameter, Parameters};
use rayon::prelude::*;

use crate::Network;
use crate::model::Model;

/// A tensor of a model's `state_dict` that is not simply a parameter.
pub struct FurtherTensor {
    /// Its name in the file.
    pub name: String,
    /// Whether it is written as integers.
    pub is_integer: bool,
    /// What it holds.
    pub source: Source,
}

/// Where the elements of a [`FurtherTensor`] come from.
pub enum Source {
    /// The parameter of this name.
    Parameter(String),
    /// This shape and these elements.
    Constant(Vec<usize>, Vec<f64>),
}

/// Each tensor's shape and values in PyTorch's layout, by name.
pub type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// The parameters of a network, without those of a teacher.
pub fn tensors(network: &Network, flat: &[f32]) -> Tensors {
    let own = network.parameters.par_iter().filter(|it| !it.name.starts_with(Network::TEACHER_PREFIX));
    own.map(|it| (it.name.clone(), (it.shape.clone(), it.export(flat)))).collect()
}

/// Writes the `state_dict` of a model with these parameters.
pub fn write(path: &Path, model: &dyn Model, parameters: &Tensors) -> Result<()> {
    let further = model.further_tensors()?;
    let converted = further.iter().filter_map(|FurtherTensor { name, is_integer, source }| {
        let (shape, floats, exact) = match source {
            Source::Parameter(name) => {
                parameters.get(name).map(|(shape, values)| (shape, Cow::from(values), None))?
            }
            Source::Constant(shape, values) => {
                (shape, values.iter().map(|&it| it as f32).collect(), Some(values))
            }
        };
        let whole = |at: usize| exact.map_or(floats[at].into(), |exact| exact[at]).round() as i64;
        let integers = is_integer.then(|| Vec::from_iter((0..floats.len()).map(whole)));
        Some((name, shape, floats, integers))
    });
    let converted = Vec::from_iter(converted);
    let mut all = BTreeMap::from_iter(
        parameters.iter().map(|(name, (shape, values))| (name, (shape, Values::Floats(values)))),
    );
    for (name, shape, floats, integers) in &converted {
        all.insert(name, (shape, integers.as_deref().map_or(Values::Floats(floats), Values::Integers)));
    }
    Ok(safetensors::write_mixed(
        path,
        all.into_iter().map(|(name, (shape, values))| (name, &shape[..], values)),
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
