//! Layers that hold others.

use std::num::NonZeroUsize;

use engine_core::{Error, Part, Result, ResultExt};
use engine_data::{InputKind, TargetKind};
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Port, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::{Layer, Site};

const MOST_OUTPUTS: usize = 1 << 16;

layers!("repeat" => Repeat, "encoder" => Encoder);

/// A block of layers several times in a row, each time with weights of its own.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Repeat {
    /// How many times.
    times: NonZeroUsize,
    /// The block. Its layers read each other, and `input`, which is what this repetition is given.
    layers: Block,
}

impl Layer for Repeat {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        self.layers.validate()?;
        let (mut signal, output) = (site.only()?, [self.layers.last()]);
        for time in 0..self.times.get() {
            let once = |graph: &mut Graph| Ok(self.layers.build(graph, site, &[("input", signal)], &output));
            signal = graph.scope(&time.to_string(), once)??[0];
        }
        self.layers.require_all_read(&output)?;
        Ok(signal.values)
    }

    fn deterministic(&self) -> bool {
        self.layers.deterministic()
    }
}

/// A whole model, such as a `resnet` or a `bert`, which turns its input into one row an example.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Encoder {
    /// The model.
    model: Part<dyn Model>,
    /// The length of a row. By default it is the target's.
    width: Option<NonZeroUsize>,
}

impl Layer for Encoder {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let (input, outputs) = (site.only()?, site.width_or_target(self.width));
        if outputs > MOST_OUTPUTS {
            return Err(Error::new(format!("must be at most {MOST_OUTPUTS}, not {outputs}")).at("width"));
        }
        let kind = match (input.tokens, &graph.shape(input.values)[..]) {
            (Some(tokens), _) => tokens,
            (_, &[_, width]) => InputKind::Features { width },
            (_, &[_, height, width, channels]) => InputKind::Image { height, width, channels },
            (_, shape) => {
                return Err(graph.error(format!("no model takes an input of shape {shape:?}")).into());
            }
        };
        let inputs = vec![Port { name: "from", kind, values: input.values, lengths: input.lengths }];
        let target = TargetKind::Values { names: vec![String::new(); outputs] };
        self.model.build(graph, &Ports { inputs, target: &target, head: None }).at("model")
    }

    fn deterministic(&self) -> bool {
        self.model.deterministic()
    }
}
