//! An `engine` with a model of one's own, and an operation with its own gradient.
//!
//! ```sh
//! cargo run --release --example own_model -- run examples/digits.json \
//!     -o 'steps.model.model={"type": "gated", "width": 128}'
//! ```

use std::num::NonZeroUsize;
use std::process::ExitCode;

use engine_core::{Config, Registry, Result};
use engine_models::{Layer, Site};
use engine_nn::kernels::Number;
use engine_nn::kernels::map::Formula;
use engine_nn::{Backward, Call, Description, Elementwise, Gradients, Graph, Linear, Operation, Value};
use engine_train::model::{Model, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One hidden layer, each unit of which is turned up or down by a gate.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Gated {
    /// The number of hidden units.
    width: NonZeroUsize,
}

impl Config for Gated {
    const NAME: &str = "gated";
    const VERSION: Option<u32> = Some(1);
}

impl Model for Gated {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let (x, hidden) = (ports.inputs[0].values, Linear::new(self.width.get()));
        let gates = graph.linear("gates", x, hidden)?;
        let gates = graph.apply_alike(Squareplus {}, &[gates]);
        let units = graph.linear("units", x, hidden)?;
        let x = graph.multiply(units, gates)?;
        Ok(graph.linear("head", x, Linear::new(ports.target.outputs()))?)
    }
}

/// A smooth ReLU: `(x + sqrt(x^2 + 4)) / 2`.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Squareplus {}

// A formula is written once, and gives the same bits in vectors of any width.
impl Formula<1> for Squareplus {
    #[inline(always)]
    fn at<N: Number>(&self, [x]: [N; 1]) -> N {
        (x + (x * x + 4.0).sqrt()) * 0.5
    }
}

/// The gradient of the input, from that of the output `y`: the slope is `y^2 / (y^2 + 1)`.
struct Slope;

impl Formula<2> for Slope {
    #[inline(always)]
    fn at<N: Number>(&self, [upstream, y]: [N; 2]) -> N {
        upstream * y * y / (y * y + 1.0)
    }
}

impl Operation for Squareplus {
    fn name(&self) -> &'static str {
        "squareplus"
    }

    fn run(&self, call: Call) {
        call.map(self);
    }

    // With this, a GPU can run it too.
    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::map(self))
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> engine_nn::Result<Gradients> {
        let slope = Elementwise::new("squareplus gradient", Slope);
        Ok(vec![Some(graph.apply_alike(slope, &[node.upstream, node.outputs[0]]))])
    }
}

// With these two, the `layers` of a `graph` model can name it too.
impl Config for Squareplus {
    const NAME: &str = "squareplus";
    const VERSION: Option<u32> = Some(1);
}

impl Layer for Squareplus {
    fn build(&self, graph: &mut Graph, site: &Site) -> Result<Value> {
        Ok(graph.apply_alike(Squareplus {}, &[site.input()?]))
    }
}

/// The built-in steps and parts, and those above.
pub fn registry() -> Registry {
    let mut registry = engine_cli::registry();
    registry.part::<dyn Model, Gated>(|part| part).part::<dyn Layer, Squareplus>(|part| part);
    registry
}

fn main() -> ExitCode {
    engine_cli::main(registry())
}
