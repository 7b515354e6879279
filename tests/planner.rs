//! Planning in this process, for tests that need thousands of pipelines.

use engine_core::{Console, Engine, Plan, Source};
use engine_workspace::{Invocation, Workspace};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// An engine whose folder holds `table.csv` and `other.csv`.
pub struct Planner {
    pub sandbox: Sandbox,
    pub engine: Engine,
}

impl Planner {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox
            .write("table.csv", "x,kind,y\n1,a,yes\n2,b,no\n3,a,yes\n4,,no\n")
            .write("other.csv", "x,y\n1,no\n");
        let workspace = Workspace::open(&sandbox.path(".engine")).unwrap();
        Planner {
            sandbox,
            engine: Engine { registry: engine_cli::registry(), workspace, console: Console::default() },
        }
    }

    pub fn workspace(&self) -> &Workspace {
        &self.engine.workspace
    }

    /// The plan, or the error as a user would see it.
    pub fn plan(&self, pipeline: &[u8], overrides: &[String], targets: &[String]) -> Result<Plan, String> {
        let (pipeline, folder) = (self.sandbox.overwrite("pipeline.json", pipeline), self.sandbox.path(""));
        let invocation =
            Invocation { pipeline, folder, overrides: overrides.into(), ..Invocation::default() };
        let mut source = Source::open(&invocation).map_err(|error| error.render())?;
        self.engine.plan(&mut source, targets).map_err(|error| source.render(&error))
    }
}

/// A pipeline with parts, a sweep and each form of reference.
pub fn varied_pipeline() -> Value {
    json!({"steps": {
        "data": {"type": "data::table", "path": "table.csv", "target": ["y"], "splits": {"train": 0.75, "test": 0.25}},
        "mixed": {"type": "dataset_remix", "input": {"ref": "data"}, "new_splits": {"validation": "test[:50%]"}},
        "model": {
            "type": "train", "dataset": {"ref": "mixed"}, "model": {"type": "mlp", "hidden": [8, 4]}, "seed": 7,
            "optimizer": {"type": "adamw", "weight_decay": 0.25}, "lr_scheduler": {"type": "cosine"},
            "train_dataloader": {"batch_size": 2}, "train_steps": 1000, "clip_grad_norm": 2,
            "sweep": {"optimizer.learning_rate": [0.5, 0.125]},
        },
        "score": {"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "split": "test"},
        "best": {"type": "select_best", "from": {"ref": "score"}, "metric": "accuracy", "keep": {"ref": "model"}},
        "say": {"type": "print", "input": {"ref": "best", "key": "accuracy"}},
    }})
}
