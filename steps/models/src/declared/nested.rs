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

layers!("repeat" => Repeat where Repeat::check, "encoder" => Encoder where Encoder::check);

/// A block of layers several times in a row, each time with weights of its own.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Repeat {
    /// How many times.
    times: NonZeroUsize,
    /// The block. Its layers read each other, and `input`, which is what this repetition is given.
    layers: Block,
}

impl Repeat {
    fn check(&self) -> Result<()> {
        self.layers.validate()
    }
}

impl Layer for Repeat {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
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

/// A whole model, such as a `resnet` or a `pretrained` one, which turns its input into one row an example.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Encoder {
    /// The model.
    pub model: Part<dyn Model>,
    /// The length of a row. By default it is the target's.
    pub width: Option<NonZeroUsize>,
}

impl Encoder {
    fn check(&self) -> Result<()> {
        let Some(width) = self.width.filter(|width| width.get() > MOST_OUTPUTS) else { return Ok(()) };
        Err(Error::new(format!("must be at most {MOST_OUTPUTS}, not {width}")).at("width"))
    }

    /// Rows of this many numbers, none of which is a label.
    pub fn target(outputs: usize) -> TargetKind {
        TargetKind::Values { names: vec![String::new(); outputs] }
    }
}

impl Layer for Encoder {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        let (input, outputs) = (site.only()?, site.width_or_target(self.width));
        let kind = match (input.tokens, &graph.shape(input.values)[..]) {
            (Some(tokens), _) => tokens,
            (_, &[_, width]) => InputKind::Features { width },
            (_, &[_, height, width, channels]) => InputKind::Image { height, width, channels },
            (_, shape) => {
                return Err(graph.error(format!("no model takes an input of shape {shape:?}")).into());
            }
        };
        let inputs = vec![Port { name: "from", kind, values: input.values, lengths: input.lengths }];
        let ports = Ports {
            inputs,
            target: &Self::target(outputs),
            predicts_next_token: false,
            head: None,
            cache: None,
            targets: None,
        };
        self.model.build(graph, &ports).at("model")
    }

    fn max_length(&self) -> Option<usize> {
        self.model.max_length()
    }

    fn deterministic(&self) -> bool {
        self.model.deterministic()
    }
}
