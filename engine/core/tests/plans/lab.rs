//! A folder with a pipeline and a workspace.

use engine_core::*;
use engine_workspace::{Invocation, StepRecord, Workspace};
use serde_json::{Value, json};

use crate::toys::{self, BEHAVIOURS, Task};

pub struct Lab {
    pub folder: tempfile::TempDir,
    pub overrides: Vec<String>,
}

impl Lab {
    pub fn new() -> Self {
        Lab { folder: tempfile::tempdir().unwrap(), overrides: Vec::new() }
    }

    /// A lab whose steps are all tasks that do this.
    pub fn with_tasks(behaviour: impl Fn(&Task, &Context) -> Result<()> + Send + Sync + 'static) -> Self {
        let lab = Lab::new();
        BEHAVIOURS.lock().unwrap().insert(lab.name(), Box::leak(Box::new(Box::new(behaviour) as Box<_>)));
        lab
    }

    fn name(&self) -> String {
        self.folder.path().display().to_string()
    }

    pub fn write(&self, name: &str, content: &str) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn workspace(&self) -> Workspace {
        Workspace::open(&self.folder.path().join("workspace")).unwrap()
    }

    /// Plans an object of steps, written as JSON text.
    pub fn plan(&self, steps: impl ToString) -> Result<Plan> {
        self.write("project/pipeline.json", &format!(r#"{{"steps": {}}}"#, steps.to_string()));
        let (pipeline, folder) = ("project/pipeline.json".into(), self.folder.path().into());
        let invocation =
            Invocation { pipeline, folder, overrides: self.overrides.clone(), ..Invocation::default() };
        let engine =
            Engine { registry: toys::registry(), workspace: self.workspace(), console: Console::default() };
        engine.plan(&mut Source::open(&invocation)?, &[])
    }

    pub fn run(&self, mut steps: Value, options: &RunOptions) -> Vec<StepRecord> {
        for step in steps.as_object_mut().unwrap().values_mut().filter(|step| step.get("type").is_none()) {
            (step["type"], step["test"]) = (json!("task"), json!(self.name()));
        }
        self.plan(steps).unwrap().run(options, &mut |_| ()).unwrap().steps
    }
}

pub fn statuses(steps: &[StepRecord]) -> String {
    steps.iter().map(|step| step.status.to_string()).collect::<Vec<_>>().join(" ")
}
