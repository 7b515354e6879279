//! Steps that a pipeline does not name, and that a part needs before its own step can run.

use std::sync::Arc;

use serde_json::Value;

use super::link::{Link, Reference, Target, Use};
use super::{Input, scope};
use crate::{Any, Kind};

/// The step that a link implies.
pub(crate) struct Implied {
    pub written: Value,
    /// Where its fields stand in the step that the user wrote.
    pub field: Vec<String>,
}

/// The whole step that is being parsed, and the field in it that is being read.
pub fn enclosing_step() -> Option<(Arc<Value>, Vec<String>)> {
    scope::with(|scope| (scope.root.clone(), scope.field.clone()))
}

impl Input {
    /// The result of the step with this config, which joins the pipeline as `STEP.label`. Call it while parsing.
    ///
    /// Its errors and relative paths are taken as those of `field` in the step that the user wrote.
    pub fn implied(label: &str, written: Value, field: Vec<String>) -> Self {
        let reference = Reference::to(label, Implied { written, field });
        Self::of(Link::declare(Target::Step(reference), &label.into(), Any::NAME, Use::Path))
    }
}
