//! The first weights: from `init`, else from the model's checkpoint, else new.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use engine_core::{Context, Error, Result, ResultExt};
use engine_nn::{Key, Parameter, Role};

use super::groups::Groups;
use super::init::Init;
use super::setup::Setup;
use super::state::TrainState;
use crate::{Network, weights};

/// Fills in the weights, and the optimizer's state if it is inherited.
pub fn fill(context: &Context, setup: &Setup, groups: &Groups, state: &mut TrainState) -> Result<()> {
    let Setup { config, network, init, pretrained, teacher_weights, .. } = setup;
    let has_adapters = network.own_parameters().any(|parameter| parameter.role == Role::Fixed);
    let matched = |init: &Init| {
        init.tensors(network, pretrained.is_some() || has_adapters).map_err(|error| init.input.blame(error))
    };
    let tensors = init.as_ref().map_or(Ok(BTreeMap::new()), matched)?;

    let (key, new) = (Key::new(config.seed).named("init"), Mutex::new(BTreeSet::new()));
    weights::fill(&network.parameters, &mut state.model.weights.host, |parameter, place| {
        if let Some((file, name)) =
            teacher_weights.as_ref().zip(parameter.name.strip_prefix(Network::TEACHER_PREFIX))
        {
            weights::import(file, name, parameter, place).at("teacher")?;
        } else if let Some((Init { file, input, .. }, tensor)) =
            init.as_ref().zip(tensors.get(&parameter.name))
        {
            weights::import(file, tensor, parameter, place).map_err(|error| input.blame(error))?;
        } else if let Some(values) =
            of_checkpoint(setup, parameter).map_err(|error| config.model.blame(error))?
        {
            parameter.import(place, &values);
        } else {
            parameter.initialise(place, key);
            new.lock().expect("nothing panics under this lock").insert(parameter.name.clone());
        }
        Ok(())
    })?;
    if pretrained.is_some() || init.is_some() {
        list(context, "newly initialised", new.into_inner().expect("nothing panics under this lock"));
    }

    let Some(init) = init else { return Ok(()) };
    let used: BTreeSet<&String> =
        tensors.values().chain(network.parameters.iter().map(|own| &own.name)).collect();
    let unused = init.file.names().into_iter().filter(|name| !used.contains(name));
    list(context, "in `init` and not in the model", unused.collect());
    if config.init_optimizer { groups.read_state(init.input.path()?, &tensors, state) } else { Ok(()) }
}

/// A parameter's values in the checkpoint that the model names, if there is one and it has them.
fn of_checkpoint(
    Setup { network, pretrained, .. }: &Setup,
    parameter: &Parameter,
) -> Result<Option<Vec<f32>>> {
    let Some(read) = pretrained else { return Ok(None) };
    // A checkpoint knows a head's parameter by the name that the model gives it.
    let (head, name) = network.head_of(&parameter.name).unwrap_or((&network.heads[0], &parameter.name));
    match read(&head.signature, &Parameter { name: name.clone(), ..parameter.clone() })? {
        Some(values) if values.len() != parameter.count() => {
            Err(Error::new(format!("`{name}` has another size in the checkpoint")))
        }
        values => Ok(values),
    }
}

/// Tells the user the first few of `names`, if there are any.
fn list(context: &Context, what: &str, names: BTreeSet<String>) {
    if !names.is_empty() {
        context.notice(format!("{what}: {}", engine_core::first_names(names, 4)));
    }
}
