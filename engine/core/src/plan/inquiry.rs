//! What planning has to ask a program, such as the parameters of a Python function.

use std::path::Path;

use engine_workspace::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Engine;
use crate::dependencies::{Observer, Surroundings, Tracker};
use crate::{Context, Result, identity};

impl Engine {
    /// The answer that `ask` gives, or gave earlier to the same `question` if nothing has changed that a
    /// [`Recorder`](crate::dependencies::Recorder) saw it use. `label` stands before what it prints.
    pub fn inquire<T: Serialize + DeserializeOwned>(
        &self,
        (label, question): (&str, &impl Serialize),
        (project, surroundings): (&Path, Surroundings),
        ask: impl FnOnce(&Context) -> Result<T>,
    ) -> Result<T> {
        let name = identity::digest(&serde_json::to_value(question)?);
        let earlier = self.workspace.note(name).and_then(|json| serde_json::from_slice(&json).ok());
        if let Some::<(String, Digest, T)>((depfile, key, answer)) = earlier
            && Observer::new(&self.workspace, project).key(name, &surroundings, depfile) == Some(key)
        {
            return Ok(answer);
        }
        let folder = self.workspace.scratch()?;
        let context = Context {
            project: project.to_owned(),
            tracker: Some(Tracker::new(self.workspace.clone(), project.to_owned(), surroundings)),
            ..Context::of_no_step(label.to_owned(), self.clone(), folder.path(), Default::default())
        };
        let answer = ask(&context)?;
        if let Some(Ok(used)) = context.tracker.as_ref().map(|tracker| tracker.conclude(name)) {
            self.workspace.keep_note(name, &serde_json::to_vec(&(&used.depfile, used.key(), &answer))?);
        }
        Ok(answer)
    }
}
