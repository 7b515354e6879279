//! The `graph` model, which a pipeline declares layer by layer.

#[macro_use]
mod site;

mod block;
mod dense;
mod images;
mod joins;
mod nested;
mod origin;
mod pointwise;
mod text;

use std::cell::Cell;

use engine_core::{Config, Error, Family, OneOrMany, OneOrMap, Registry, Result, ResultExt};
use engine_nn::{Graph, Parameters, Value};
use engine_train::model::{Model, Origin, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::block::Block;
use self::site::Signal;
pub use self::site::Site;

/// A type of layer in a `graph` model.
pub trait Layer: Send + Sync {
    /// Adds the layer. The graph's scope is already the layer's name, so `""` names its main parameters.
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value>;

    /// The most tokens that it takes at once, if it has a limit.
    fn max_length(&self) -> Option<usize> {
        None
    }

    /// Whether it computes the same bytes on every CPU.
    fn deterministic(&self) -> bool {
        true
    }
}

impl Family for dyn Layer {
    const NAME: &str = "layer";

    fn shared_fields(generator: &mut schemars::SchemaGenerator) -> Option<schemars::Schema> {
        Some(<block::Wiring as schemars::JsonSchema>::json_schema(generator))
    }
}

/// A model of named layers. Each reads the one before it, or the layers and inputs that its `from` names.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Declared {
    /// The layers, each after those that it reads.
    layers: Block,
    /// The layer that predicts the target; by default the last. Those of a list are joined in the order of
    /// the target's columns. An object gives each task its own.
    outputs: Option<OneOrMap<OneOrMany<String>>>,
}

impl Config for Declared {
    const NAME: &str = "graph";
    const VERSION: Option<u32> = Some(1);

    fn validate(&self) -> Result<()> {
        self.layers.validate()?;
        self.all_outputs().map(drop)
    }
}

impl Declared {
    fn positions_of(&self, names: &[String]) -> Result<Vec<usize>> {
        if names.is_empty() {
            return Err(Error::new("names no layer").at("outputs"));
        }
        names.iter().map(|name| self.layers.position(name).at("outputs")).collect()
    }

    fn all_outputs(&self) -> Result<Vec<usize>> {
        let Some(OneOrMap::Map(tasks)) = &self.outputs else { return self.outputs_for(None) };
        Ok(tasks.values().map(|names| self.positions_of(names)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn outputs_for(&self, task: Option<&str>) -> Result<Vec<usize>> {
        match (&self.outputs, task) {
            (None, _) => Ok(vec![self.layers.last()]),
            (Some(OneOrMap::One(names)), _) => self.positions_of(names),
            (Some(OneOrMap::Map(tasks)), Some(task)) => {
                let missing = || Error::new(format!("there is none for the task `{task}`")).at("outputs");
                self.positions_of(tasks.get(task).ok_or_else(missing)?)
            }
            (Some(OneOrMap::Map(_)), None) => Err(Error::new("the model has only one task")
                .hint("name a layer, or list several")
                .at("outputs")),
        }
    }
}

impl Model for Declared {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let inputs: Vec<_> = ports.inputs.iter().map(|port| (port.name, Signal::of(*port))).collect();
        let site = Site {
            target: ports.target,
            predicts_next_token: ports.predicts_next_token,
            inputs: Vec::new(),
            layers_built: &Cell::new(0),
        };
        let outputs = self.layers.build(graph, &site, &inputs, &self.outputs_for(ports.head)?)?;
        // Only now, as a misspelt `from` is the better thing to report.
        self.layers.require_all_read(&self.all_outputs()?)?;
        // A task may well use only some of the inputs.
        let is_unread = |name: &&str| ports.head.is_none() && inputs.len() > 1 && !self.layers.reads(name);
        if let Some(unread) = inputs.iter().map(|(name, _)| *name).find(is_unread) {
            let error = Error::new(format!("no layer reads the input `{unread}`")).at("layers");
            return Err(error.hint("name it in a `from`, or `drop` its columns in the dataset"));
        }
        match outputs[..] {
            [only] => Ok(only.values),
            _ => joins::Concat {}.build(graph, &Site { inputs: outputs, ..site }).at("outputs"),
        }
    }

    fn origin(&self, registry: &Registry) -> Result<Option<Origin>> {
        origin::of_encoders(self.clone(), registry)
    }

    fn head(&self, parameters: &Parameters) -> Vec<String> {
        let outputs = self.all_outputs().unwrap_or_default().into_iter();
        let mut layers: Vec<_> =
            outputs.filter_map(|output| self.layers.last_learned(output, parameters)).collect();
        if let Some(OneOrMap::Map(_)) = self.outputs {
            // The outputs of other tasks were not built, so the way to them ends in the backbone.
            layers.retain(|layer| {
                parameters.last().is_some_and(|last| last.name.starts_with(&format!("{layer}.")))
            });
        } else {
            // An encoder's own last layer is new too, and must not be frozen with its backbone.
            let own_heads = parameters.iter().filter_map(|parameter| parameter.name.strip_suffix(".weight"));
            let is_own_head =
                |layer: &&str| matches!(layer.split_once('.'), Some((_, "fc" | "classifier" | "score")));
            layers.extend(own_heads.filter(is_own_head).map(str::to_owned));
        }
        layers
    }

    fn max_length(&self) -> Option<usize> {
        self.layers.max_length()
    }

    fn deterministic(&self) -> bool {
        self.layers.deterministic()
    }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.part::<dyn Model, Declared>(|part| part);
    dense::register(registry);
    images::register(registry);
    joins::register(registry);
    nested::register(registry);
    pointwise::register(registry);
    text::register(registry);
}
