//! Layers that join branches.

use engine_core::{Error, Result};
use engine_nn::{Graph, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Layer, Site};

layers!("add" => Add, "multiply" => Multiply, "concat" => Concat);

/// The sum of its inputs, which have one shape.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Add {}

impl Layer for Add {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        fold(graph, site, "add", Graph::add)
    }
}

/// The product of its inputs, which have one shape.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Multiply {}

impl Layer for Multiply {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        fold(graph, site, "multiply", Graph::multiply)
    }
}

/// Its inputs side by side, along the features or the channels.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Concat {}

impl Layer for Concat {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let parts = branches(site)?;
        Ok(graph.concatenate(&parts, graph.shape(parts[0]).len() - 1)?)
    }
}

type Join = fn(&mut Graph, Value, Value) -> engine_nn::Result<Value>;

fn fold(graph: &mut Graph, site: &Site, verb: &str, join: Join) -> Result<Value> {
    let parts = branches(site)?;
    parts[1..].iter().try_fold(parts[0], |whole, &part| {
        // The graph would repeat a smaller shape, whose first axis would then not be the examples.
        let shapes = [graph.shape(whole), graph.shape(part)];
        graph.require(shapes[0] == shapes[1], || {
            format!("cannot {verb} {:?} and {:?}", shapes[0], shapes[1])
        })?;
        Ok(join(graph, whole, part)?)
    })
}

fn branches(site: &Site) -> Result<Vec<Value>> {
    if site.inputs.len() < 2 {
        return Err(Error::new("this layer joins several inputs").hint("list them in `from`"));
    }
    if site.inputs.iter().any(|input| input.lengths.is_some() && input.lengths != site.lengths()) {
        return Err(
            Error::new("the tokens of different texts do not line up").hint("take the `mean` of each first")
        );
    }
    site.inputs()
}
