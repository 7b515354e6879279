//! Trains a [dfdx](https://docs.rs/dfdx) module through `train`, as one operation of the graph.
//!
//! It gets the same loop, optimizers, replicas, checkpoints and cache as any model. On one machine its
//! weights repeat to the byte for any number of replicas. Across CPUs they do not, because dfdx's matrix
//! products and the system's maths library differ, so the step counts as nondeterministic.

mod operation;
mod tensors;

use std::marker::PhantomData;

use ::dfdx::nn::tensor_collection::TensorCollection;
use ::dfdx::nn::{Module, ModuleMut};
use ::dfdx::shapes::Shape;
use ::dfdx::tensor::{Cpu, OwnedTape, Tensor};
use engine_core::{Config, Error, Registry, Result};
use engine_nn::{Graph, Value};
use engine_train::model::{Model, Ports};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use ::dfdx::prelude;

/// A tensor whose gradient is being recorded.
pub type Traced<S> = Tensor<S, f32, Cpu, OwnedTape<f32, Cpu>>;

/// Names a dfdx module, and the shapes that it works on. The first axis of both is the examples.
pub trait Dfdx: 'static {
    /// The model's `type` in pipelines.
    const NAME: &'static str;
    /// Raise it whenever the module changes. Without one, each new binary is a new version.
    const VERSION: Option<u32> = None;

    /// Such as `(usize, Const<64>)`. Images are channels-last, or flat if there are two axes.
    type Input: Shape;
    /// Such as `(usize, Const<10>)`.
    type Output: Shape;
    /// The built module: `<Architecture as BuildOnDevice<Cpu, f32>>::Built`.
    type Module: TensorCollection<f32, Cpu, To<f32, Cpu> = Self::Module>
        + Module<Tensor<Self::Input, f32, Cpu>, Output = Tensor<Self::Output, f32, Cpu>>
        + ModuleMut<Traced<Self::Input>, Output = Traced<Self::Output>>;
}

/// Adds the model [`D::NAME`](Dfdx::NAME).
pub fn register<D: Dfdx>(registry: &mut Registry) {
    registry.part::<dyn Model, DfdxModel<D>>(|part| part);
}

/// A dfdx module. Its sizes are in its type, so it has no settings.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "", rename = "dfdx module")]
struct DfdxModel<D> {
    #[serde(skip)]
    module: PhantomData<fn() -> D>,
}

impl<D: Dfdx> Config for DfdxModel<D> {
    const NAME: &str = D::NAME;
    const VERSION: Option<u32> = D::VERSION;
}

impl<D: Dfdx> Model for DfdxModel<D> {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        match ports.inputs[..] {
            [input] if input.lengths.is_none() => Ok(operation::apply::<D>(graph, input.values)?),
            _ => Err(Error::new("a dfdx module takes one input of numbers or images")),
        }
    }

    fn deterministic(&self) -> bool {
        false
    }
}
