//! Matching an earlier model, or a file of weights, to the one that is to be trained.

use std::collections::BTreeMap;
use std::path::Path;

use engine_core::{Error, Input, Registry, Result};
use engine_data::{Dataloader, DefaultDataloader, Preprocessing, PreprocessingSettings, Purpose, Split};
use engine_formats::safetensors::Reader;
use engine_nn::Parameter;

use crate::{ModelKind, Network, TrainedModel};

/// What `init` names.
pub struct Init<'a> {
    pub input: &'a Input<ModelKind>,
    pub file: Reader,
    /// `None` for a bare file of weights.
    network: Option<Network>,
    /// For each new head that goes on from an old one, the old one's position.
    continued: BTreeMap<Option<String>, usize>,
}

pub fn no_optimizer_state() -> Error {
    Error::new("`init` has no optimizer state")
        .hint("set `save_optimizer` in the step that trains it")
        .at("init_optimizer")
}

impl<'a> Init<'a> {
    pub fn open(input: &'a Input<ModelKind>, registry: &Registry) -> Result<Self> {
        let open = |path: &Path| -> Result<_> {
            if !path.is_dir() {
                return Ok((Reader::open(path)?, None));
            }
            let is_ours = path.join(TrainedModel::DESCRIPTION).exists();
            let network = is_ours.then(|| TrainedModel::describe(path, registry)).transpose()?;
            Ok((Reader::open(&path.join(TrainedModel::WEIGHTS))?, network.map(|(network, _)| network)))
        };
        let (file, network) = open(input.path()?).map_err(|error| input.blame(error))?;
        Ok(Self { input, file, network, continued: BTreeMap::new() })
    }

    /// The old model's preprocessing for the new head `name`. An old head goes on if it can predict the
    /// targets of `splits` in the way that `settings` ask, and else the target is fitted anew.
    pub fn preprocessing(
        &mut self,
        name: Option<&str>,
        splits: &[Split],
        settings: &PreprocessingSettings,
    ) -> Result<Option<Preprocessing>> {
        let Some(network) = &self.network else { return Ok(None) };
        let fits = |position: &usize| {
            let old = &network.heads[*position].preprocessing;
            let reads = |split| DefaultDataloader::default().build(split, old, Purpose::Score).is_ok();
            old.has_target_transform_of(settings) && splits.iter().all(reads)
        };
        let namesake = network.heads.iter().position(|head| head.name.as_deref() == name);
        let continued = namesake.into_iter().chain(0..network.heads.len()).find(fits);
        let mut preprocessing = network.heads[continued.unwrap_or(0)].preprocessing.clone();
        match continued {
            Some(position) => drop(self.continued.insert(name.map(str::to_owned), position)),
            None => preprocessing.refit_target(splits, settings).map_err(|error| error.at("dataset"))?,
        }
        Ok(Some(preprocessing))
    }

    /// The tensor that each parameter starts from. A new head has none, nor has what `has_other_start`.
    pub fn tensors(&self, network: &Network, has_other_start: bool) -> Result<BTreeMap<String, String>> {
        let mut tensors = BTreeMap::new();
        for parameter in network.own_parameters() {
            let tensor = match (network.head_of(&parameter.name), &self.network) {
                (None, _) => &parameter.name,
                (Some((head, own_name)), Some(old)) => match self.continued.get(&head.name) {
                    Some(&position) => old.heads[position].parameters.get(own_name).unwrap_or(own_name),
                    None => continue,
                },
                (Some(_), None) if self.has_other_outputs(parameter) => continue,
                (Some(_), None) => &parameter.name,
            };
            match self.file.shape(tensor) {
                Some(_) => drop(tensors.insert(parameter.name.clone(), tensor.clone())),
                None if has_other_start => {}
                None => {
                    return Err(Error::unknown("tensor", tensor, self.file.names())
                        .context("`init` does not fit the model"));
                }
            }
        }
        if tensors.is_empty() {
            Err(Error::new("`init` has none of the model's parameters"))
        } else {
            Ok(tensors)
        }
    }

    /// Whether a bare file lacks this parameter of a head, or has it for another number of outputs.
    fn has_other_outputs(&self, parameter: &Parameter) -> bool {
        self.file
            .shape(&parameter.name)
            .is_none_or(|shape| shape != parameter.shape && shape.get(1..) == parameter.shape.get(1..))
    }
}
