//! A list of layers, and the wiring between them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use engine_core::config::{by_shape, parse};
use engine_core::{Error, OneOrMany, Part, Result, ResultExt};
use engine_nn::{Graph, Parameters};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::Layer;
use super::site::{Signal, Site};

/// Counting each repetition.
const MOST_LAYERS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Block(Vec<Node>);

/// A layer with its place.
#[derive(Clone, Serialize)]
struct Node {
    #[serde(flatten)]
    wiring: Wiring,
    #[serde(flatten)]
    layer: Part<dyn Layer>,
}

/// A layer's `type` and own fields stand beside these.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct Wiring {
    /// The name by which other layers read it, and which its parameters start with. By default its position.
    name: Option<String>,
    /// The earlier layers or the inputs that it reads. By default the layer before it.
    from: Option<OneOrMany<String>>,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            let mut layer = value.clone();
            let take = |name: &str| layer.as_object_mut()?.shift_remove_entry(name);
            let wiring: Map<String, Value> = ["name", "from"].into_iter().filter_map(take).collect();
            Ok(Node { wiring: parse(&wiring.into())?, layer: parse(&layer)? })
        })
    }
}

impl JsonSchema for Node {
    fn schema_name() -> Cow<'static, str> {
        "layer of a graph".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Part::<dyn Layer>::json_schema(generator)
    }
}

impl Block {
    pub fn validate(&self) -> Result<()> {
        if self.0.is_empty() || self.0.len() > MOST_LAYERS {
            return Err(Error::new(format!("needs from 1 to {MOST_LAYERS} layers")).at("layers"));
        }
        let mut seen = BTreeSet::new();
        for (position, Node { wiring, .. }) in self.0.iter().enumerate() {
            if wiring.from.as_ref().is_some_and(|from| from.is_empty()) {
                return Err(at(position, Error::new("names nothing").at("from")));
            }
            let Some(name) = &wiring.name else { continue };
            let problem = if !name.starts_with(char::is_alphabetic) || name.contains(['.', '*', '?']) {
                "a name starts with a letter, and has no `.`, `*` or `?`".to_owned()
            } else if !seen.insert(name) {
                format!("an earlier layer is named `{name}` too")
            } else {
                continue;
            };
            return Err(at(position, Error::new(problem).at("name")));
        }
        Ok(())
    }

    /// Refuses a layer that none of `outputs` depends on, which is surely a slip in a `from`.
    pub fn require_all_read(&self, outputs: &[usize]) -> Result<()> {
        let Some(position) = self.needed_for(outputs).iter().position(|needed| !needed) else {
            return Ok(());
        };
        let error = Error::new(format!("no later layer reads `{}`", self.name(position)));
        Err(at(position, error.hint("name it in a `from`, or remove it")))
    }

    pub fn last(&self) -> usize {
        self.0.len() - 1
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.earlier(name, self.0.len())
            .ok_or_else(|| Error::unknown("layer", name, self.names_before(self.0.len())))
    }

    /// Whether any layer has `name` in its `from`.
    pub fn reads(&self, name: &str) -> bool {
        self.0.iter().flat_map(Node::sources).any(|source| source == name)
    }

    /// The innermost layer that holds the last of `parameters` on the way to `output`.
    pub fn last_learned(&self, output: usize, parameters: &Parameters) -> Option<String> {
        let needed = self.needed_for(&[output]);
        let names: BTreeSet<_> = (0..=output).filter(|&it| needed[it]).map(|it| self.name(it)).collect();
        let is_on_the_way = |name: &&str| name.split('.').next().is_some_and(|layer| names.contains(layer));
        let last = parameters.iter().map(|parameter| parameter.name.as_str()).rfind(is_on_the_way)?;
        Some(last.rsplit_once('.')?.0.to_owned())
    }

    /// Each layer with its name.
    pub fn layers_mut(&mut self) -> impl Iterator<Item = (String, &mut Part<dyn Layer>)> {
        let names: Vec<_> = (0..self.0.len()).map(|position| self.name(position)).collect();
        names.into_iter().zip(self.0.iter_mut().map(|node| &mut node.layer))
    }

    pub fn max_length(&self) -> Option<usize> {
        self.0.iter().filter_map(|node| node.layer.max_length()).min()
    }

    pub fn deterministic(&self) -> bool {
        self.0.iter().all(|node| node.layer.deterministic())
    }

    /// Builds the layers that `outputs` depend on, and returns what those give.
    pub fn build(
        &self,
        graph: &mut Graph,
        outer: &Site,
        inputs: &[(&str, Signal)],
        outputs: &[usize],
    ) -> Result<Vec<Signal>> {
        let mut built = vec![None; self.0.len()];
        for (position, needed) in self.needed_for(outputs).into_iter().enumerate() {
            if needed {
                let sources =
                    self.sources_of(position, inputs, &built).map_err(|error| at(position, error))?;
                let site = Site { inputs: sources, ..*outer };
                built[position] =
                    Some(self.build_layer(graph, position, &site).map_err(|error| at(position, error))?);
            }
        }
        Ok(outputs.iter().filter_map(|&output| built[output]).collect())
    }

    fn build_layer(&self, graph: &mut Graph, position: usize, site: &Site) -> Result<Signal> {
        if site.layers_built.replace(site.layers_built.get() + 1) == MOST_LAYERS {
            return Err(Error::new(format!("with its repetitions, the model has over {MOST_LAYERS} layers")));
        }
        let values =
            graph.scope(&self.name(position), |graph| Ok(self.0[position].layer.build(graph, site)))??;
        let has_tokens = graph.token_axes(values).is_ok();
        Ok(Signal { values, lengths: site.lengths().filter(|_| has_tokens), tokens: None })
    }

    fn sources_of(
        &self,
        position: usize,
        inputs: &[(&str, Signal)],
        built: &[Option<Signal>],
    ) -> Result<Vec<Signal>> {
        let input_names = || inputs.iter().map(|(name, _)| *name);
        if input_names().any(|name| name == self.name(position)) {
            return Err(Error::new("an input has this name too").at("name"));
        }
        let find = |name: &String| {
            let input = inputs.iter().find(|(input, _)| input == name).map(|&(_, signal)| signal);
            let unknown = || {
                Error::unknown(
                    "input or earlier layer",
                    name,
                    input_names().chain(self.names_before(position)),
                )
            };
            input.or_else(|| built[self.earlier(name, position)?]).ok_or_else(unknown).at("from")
        };
        match (&self.0[position].wiring.from, position, inputs) {
            (Some(names), ..) => names.iter().map(find).collect(),
            (None, 1.., _) => Ok(Vec::from_iter(built[position - 1])),
            (None, _, [(_, only)]) => Ok(vec![*only]),
            (None, ..) => Err(Error::new("the data has several inputs, so the first layer needs `from`")
                .hint(format!("one of `{}`", input_names().collect::<Vec<_>>().join("`, `")))),
        }
    }

    fn needed_for(&self, outputs: &[usize]) -> Vec<bool> {
        let mut needed = vec![false; self.0.len()];
        outputs.iter().for_each(|&output| needed[output] = true);
        for (position, node) in self.0.iter().enumerate().skip(1).rev() {
            if needed[position] {
                let named = node.sources().filter_map(|name| self.earlier(name, position));
                named
                    .chain(node.wiring.from.is_none().then_some(position - 1))
                    .for_each(|source| needed[source] = true);
            }
        }
        needed
    }

    fn name(&self, position: usize) -> String {
        self.0[position].wiring.name.clone().unwrap_or_else(|| position.to_string())
    }

    fn earlier(&self, name: &str, before: usize) -> Option<usize> {
        self.0[..before].iter().position(|node| node.wiring.name.as_deref() == Some(name))
    }

    fn names_before(&self, position: usize) -> impl Iterator<Item = &str> {
        self.0[..position].iter().filter_map(|node| node.wiring.name.as_deref())
    }
}

impl Node {
    fn sources(&self) -> impl Iterator<Item = &String> {
        self.wiring.from.iter().flat_map(|from| from.iter())
    }
}

/// Points an error at the layer in this position.
pub(super) fn at(position: usize, error: Error) -> Error {
    error.at(position).at("layers")
}
