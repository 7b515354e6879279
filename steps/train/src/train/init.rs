//! The first weights: new, from the model's checkpoint, or from `init`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use engine_core::{Context, Error, Input, Registry, Result};
use engine_data::{Dataloader, DefaultDataloader, Preprocessing, Purpose, Split};
use engine_formats::safetensors::Reader;
use engine_nn::{Key, Parameter, Role};

use super::groups::Groups;
use super::setup::Setup;
use super::state::TrainState;
use crate::{ModelKind, Network, TrainedModel, weights};

/// What `init` names.
pub struct Init<'a> {
    input: &'a Input<ModelKind>,
    file: Reader,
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
    /// targets of `split`, and else the target is fitted anew.
    pub fn preprocessing(&mut self, name: Option<&str>, split: &Split) -> Result<Option<Preprocessing>> {
        let Some(network) = &self.network else { return Ok(None) };
        let fits = |position: &usize| {
            DefaultDataloader::default()
                .build(split, &network.heads[*position].preprocessing, Purpose::Score)
                .is_ok()
        };
        let namesake = network.heads.iter().position(|head| head.name.as_deref() == name);
        let continued = namesake.into_iter().chain(0..network.heads.len()).find(fits);
        let mut preprocessing = network.heads[continued.unwrap_or(0)].preprocessing.clone();
        match continued {
            Some(position) => drop(self.continued.insert(name.map(str::to_owned), position)),
            None => preprocessing.refit_target(split).map_err(|error| error.at("dataset"))?,
        }
        Ok(Some(preprocessing))
    }

    /// The tensor that each parameter starts from. A new head has none, nor has what `has_other_start`.
    fn tensors(&self, network: &Network, has_other_start: bool) -> Result<BTreeMap<String, String>> {
        let mut tensors = BTreeMap::new();
        for parameter in network.parameters.iter() {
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
        Ok(tensors)
    }

    /// Whether a bare file lacks this parameter of a head, or has it for another number of outputs.
    fn has_other_outputs(&self, parameter: &Parameter) -> bool {
        self.file
            .shape(&parameter.name)
            .is_none_or(|shape| shape != parameter.shape && shape.get(1..) == parameter.shape.get(1..))
    }
}

/// Fills in the weights, and the optimizer's state if it is inherited.
pub fn initialise(context: &Context, setup: &Setup, groups: &Groups, state: &mut TrainState) -> Result<()> {
    let Setup { recipe, network, init, pretrained, .. } = setup;
    let has_adapters = network.parameters.iter().any(|parameter| parameter.role == Role::Fixed);
    let tensors = match init {
        Some(init) => {
            let tensors = init
                .tensors(network, pretrained.is_some() || has_adapters)
                .map_err(|error| init.input.blame(error))?;
            if tensors.is_empty() {
                return Err(init.input.blame(Error::new("`init` has none of the model's parameters")));
            }
            tensors
        }
        None => BTreeMap::new(),
    };

    let key = Key::new(recipe.seed).named("init");
    let not_in_checkpoint = Mutex::new(BTreeSet::new());
    weights::fill(&network.parameters, &mut state.weights, |parameter, place| {
        if let Some((init, tensor)) = init.as_ref().zip(tensors.get(&parameter.name)) {
            return weights::import(&init.file, tensor, parameter, place)
                .map_err(|error| init.input.blame(error));
        }
        // A checkpoint knows a head's parameter by the name that the model gives it.
        let (head, name) = network.head_of(&parameter.name).unwrap_or((&network.heads[0], &parameter.name));
        let values = pretrained
            .as_ref()
            .map(|read| read(&head.signature, &Parameter { name: name.clone(), ..parameter.clone() }));
        match values.transpose().map_err(|error| recipe.model.blame(error))?.flatten() {
            Some(values) if values.len() == parameter.count() => parameter.import(place, &values),
            Some(_) => {
                return Err(recipe
                    .model
                    .blame(Error::new(format!("`{name}` has another size in the checkpoint"))));
            }
            None => {
                parameter.initialise(place, key);
                not_in_checkpoint
                    .lock()
                    .expect("nothing panics under this lock")
                    .insert(parameter.name.clone());
            }
        }
        Ok(())
    })?;

    if pretrained.is_some() || init.is_some() {
        list(
            context,
            "newly initialised",
            not_in_checkpoint.into_inner().expect("nothing panics under this lock"),
        );
    }

    let Some(init) = init else { return Ok(()) };
    let is_unused =
        |name: &String| network.parameters.find(name).is_none() && !tensors.values().any(|used| used == name);
    list(
        context,
        "in `init` and not in the model",
        init.file.names().into_iter().filter(is_unused).collect(),
    );
    if recipe.init_optimizer { groups.read_state(init.input.path()?, &tensors, state) } else { Ok(()) }
}

/// Tells the user the first few of `names`, if there are any.
fn list(context: &Context, what: &str, names: BTreeSet<String>) {
    const LISTED: usize = 4;
    let listed: Vec<String> = names.iter().take(LISTED).map(|name| format!("`{name}`")).collect();
    let more =
        if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
    if !names.is_empty() {
        context.notice(format!("{what}: {}{more}", listed.join(", ")));
    }
}
