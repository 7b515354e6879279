//! Which optimizer each parameter has, and the file of their state.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use engine_core::{Context, Error, OneOrMany, Part, Result, ResultExt};
use engine_formats::safetensors::{self, Reader};
use engine_nn::Parameters;
use engine_nn::kernels::Buffer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::TrainConfig;
use super::state::TrainState;
use crate::optimizer::Optimizer;
use crate::{Network, weights};

/// A tensor `PARAMETER.MOMENT` for each moment of each parameter that has been updated.
const MOMENTS_FILE: &str = "optimizer.safetensors";
/// For each of those parameters, its kind of optimizer and how often it has been updated.
const COUNTS_FILE: &str = "optimizer.json";

/// Some parameters and their optimizer.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParameterGroup {
    /// Names of parameters or layers, in which `*` stands for any text, or `backbone` or `head`.
    parameters: OneOrMany<String>,
    /// Their optimizer. Without a `type`, it is the step's with these settings changed.
    #[schemars(extend("inherits" = true))]
    optimizer: Part<dyn Optimizer>,
}

/// Completes each group's optimizer that has no `type` from the step's own, in a step as it is written.
pub fn inherit(mut step: Value) -> Value {
    let inherited = match step.get("optimizer") {
        Some(Value::Object(fields)) => fields.clone(),
        Some(name) => [("type".to_owned(), name.clone())].into_iter().collect(),
        None => return step,
    };
    let groups = step.get_mut("parameter_groups").and_then(Value::as_array_mut).into_iter().flatten();
    for own in groups
        .filter_map(|group| group.get_mut("optimizer")?.as_object_mut())
        .filter(|own| !own.contains_key("type"))
    {
        inherited.iter().for_each(|(field, value)| _ = own.entry(field).or_insert_with(|| value.clone()));
    }
    step
}

/// Each parameter's optimizer.
pub struct Groups<'a> {
    pub parameters: &'a Parameters,
    /// The groups' optimizers, and last the step's.
    pub optimizers: Vec<&'a dyn Optimizer>,
    /// For each parameter, a position in `optimizers`.
    pub members: Vec<usize>,
    /// The type of each of `optimizers`. Adam and AdamW count as one, as their moments mean the same.
    kinds: Vec<&'a str>,
}

impl<'a> Groups<'a> {
    pub fn new(config: &'a TrainConfig, network: &'a Network) -> Result<Self> {
        let (groups, parameters) = (&config.parameter_groups, &network.parameters);
        let mut members = vec![groups.len(); parameters.len()];
        for (index, group) in groups.iter().enumerate() {
            let field = format!("parameter_groups.{index}.parameters");
            for parameter in network.select(&group.parameters).at(&field)? {
                members[parameter] = members[parameter].min(index);
            }
            if !members.contains(&index) {
                return Err(
                    Error::new("this group has no parameter that an earlier one has not taken").at(field)
                );
            }
        }
        let optimizers = groups.iter().map(|group| &*group.optimizer).chain([&*config.optimizer]).collect();
        let types =
            groups.iter().map(|group| &group.optimizer).chain([&config.optimizer]).map(Part::type_name);
        let kinds = types.map(|name| if name == "adamw" { "adam" } else { name }).collect();
        Ok(Self { parameters, optimizers, members, kinds })
    }

    pub fn optimizer(&self, parameter: usize) -> &'a dyn Optimizer {
        self.optimizers[self.members[parameter]]
    }

    /// The most moments that any optimizer keeps.
    pub fn moment_count(&self) -> usize {
        self.optimizers.iter().map(|optimizer| optimizer.moments().len()).max().unwrap_or(0)
    }

    /// The moments before any update.
    pub fn initial_moments(&self) -> Vec<Buffer> {
        let mut arrays: Vec<_> =
            (0..self.moment_count()).map(|_| Buffer::zeros(self.parameters.flat_len())).collect();
        for (index, parameter) in self.parameters.iter().enumerate() {
            // Zeros that are never written take no memory.
            for (moment, array) in self
                .optimizer(index)
                .moments()
                .iter()
                .zip(&mut arrays)
                .filter(|(moment, _)| moment.initial != 0.0)
            {
                array[parameter.range.clone()].fill(moment.initial);
            }
        }
        arrays
    }

    /// Writes the optimizers' state into the result.
    pub fn write_state(&self, context: &Context, state: &TrainState) -> Result<()> {
        let (mut counts, mut tensors) = (BTreeMap::new(), Vec::new());
        for ((index, parameter), &count) in
            self.parameters.iter().enumerate().zip(&state.progress.counts).filter(|(_, count)| **count > 0)
        {
            counts.insert(&parameter.name, (self.kinds[self.members[index]], count));
            for (moment, array) in self.optimizer(index).moments().iter().zip(&state.model.moments) {
                tensors.push((
                    format!("{}.{}", parameter.name, moment.name),
                    &parameter.shape[..],
                    parameter.export(&array.host),
                ));
            }
        }
        let views = tensors.iter().map(|(name, shape, values)| (name, *shape, &values[..]));
        safetensors::write(&context.output().join(MOMENTS_FILE), views)?;
        context.write_json(COUNTS_FILE, &counts)
    }

    /// Reads the state of the parameters in `old_names` from the result in `folder`.
    pub fn read_state(
        &self,
        folder: &Path,
        old_names: &BTreeMap<String, String>,
        state: &mut TrainState,
    ) -> Result<()> {
        let Ok(counts) = fs::read(folder.join(COUNTS_FILE)) else {
            return Err(super::init::no_optimizer_state());
        };
        let counts: BTreeMap<String, (String, u64)> = serde_json::from_slice(&counts).at("init")?;
        let file = Reader::open(&folder.join(MOMENTS_FILE)).at("init")?;
        for (index, parameter) in self.parameters.iter().enumerate() {
            let Some((name, (kind, count))) =
                old_names.get(&parameter.name).and_then(|name| counts.get_key_value(name))
            else {
                continue;
            };
            if kind != self.kinds[self.members[index]] {
                let error = Error::new(format!("`init` trained `{name}` with `{kind}`"));
                return Err(error.hint("use the same kind of optimizer in both steps").at("init_optimizer"));
            }
            state.progress.counts[index] = *count;
            for (moment, array) in self.optimizer(index).moments().iter().zip(&mut state.model.moments) {
                let tensor = format!("{name}.{}", moment.name);
                if file.shape(&tensor).is_none() {
                    let error =
                        Error::new(format!("the optimizer of `init` kept no {} for `{name}`", moment.name));
                    return Err(error
                        .hint("use the same kind of optimizer in both steps")
                        .at("init_optimizer"));
                }
                weights::import(&file, &tensor, parameter, &mut array.host).at("init")?;
            }
        }
        Ok(())
    }
}
