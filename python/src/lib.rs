//! Python functions as steps and callbacks. They run in worker processes, whose code is in `engine/_worker`.

mod arguments;
mod callback;
mod function;
pub mod preparation;
mod project;
mod step;
mod worker;

use engine_core::Registry;
use engine_train::callback::Callback;

/// Adds the step `python`, those of `--include-package`, and the callbacks `python` and `wandb`.
pub fn register(registry: &mut Registry) {
    registry.step::<step::PythonStep>().extension(project::extend);
    registry.part::<dyn Callback, callback::PythonCallback>(|part| part);
    registry.part::<dyn Callback, callback::Wandb>(|part| part);
}
