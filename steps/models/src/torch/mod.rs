//! Models and losses that are written in PyTorch.
//!
//! Such a part implies a step that runs the tracer in the user's Python. Its result is a list of ATen operations and
//! the first weights, and the step that trains is keyed by those bytes alone. Nothing after it needs Python.

mod loss;
mod model;
mod module;
mod python;
mod sample;
mod source;
mod step;
mod traced;

use engine_core::Registry;
use engine_train::loss::Loss;
use engine_train::model::Model;

pub(crate) use self::step::implied_trace;
pub(crate) use self::traced::TracedModel;

pub(crate) fn register(registry: &mut Registry) {
    registry.step::<step::TraceStep>();
    registry.part::<dyn Model, model::TorchModel>(|part| part).part::<dyn Model, TracedModel>(|part| part);
    registry.part::<dyn Loss, loss::TorchLoss>(|part| part).part::<dyn Loss, loss::TracedLoss>(|part| part);
}
