//! Running one step under its lock, and filing what it made.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use engine_workspace::{Area, Depth, Digest, Health, Outcome, Run, Shelf, Staging, Status};

use super::RunOptions;
use super::ending::Ending;
use super::resolve::Resolved;
use crate::error::Nature;
use crate::plan::{Binding, Node};
use crate::spread::Crew;
use crate::{Context, Error, Plan, Result};

pub(super) struct Attempt<'a> {
    pub plan: &'a Plan,
    pub run: &'a Run,
    pub options: &'a RunOptions,
    pub node: &'a Node,
    pub resolved: Resolved,
    pub cores: Arc<AtomicUsize>,
    pub is_forced: bool,
}

impl Attempt<'_> {
    /// It always returns, because the scheduler waits for it.
    pub fn run(self) -> Ending {
        without_panic(|| Ok(self.run_and_log()))
            .unwrap_or_else(|error| Ending::failed(Some(self.resolved.key), error))
    }

    fn run_and_log(&self) -> Ending {
        let (key, started) = (self.resolved.key, Instant::now());
        self.plan.engine.console.line(format_args!("{}: running", self.node.name));
        self.journal(&Ending::new(Status::Pending, Some(key)));
        let prepared =
            self.run.stage().map_err(Error::from).and_then(|staging| Ok((self.context(&staging)?, staging)));
        let (context, staging) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Ending::failed(Some(key), error),
        };
        let ending = self
            .compute(&context, &staging, started)
            .unwrap_or_else(|error| Ending::failed(Some(key), error));
        ending.error.iter().for_each(|error| context.log(format_args!("error: {error}")));
        let counters = std::mem::take(&mut *context.counters.lock().unwrap());
        let ending = Ending { seconds: started.elapsed().as_secs_f64(), counters, ..ending };
        self.journal(&ending);
        ending
    }

    fn journal(&self, ending: &Ending) {
        self.run.journal(&ending.record(self.node, &self.plan.nodes));
    }

    /// Whether it runs only to be compared with its stored result.
    fn is_check(&self) -> bool {
        self.is_forced && self.options.compare_only
    }

    /// Whether later runs may build on its outcome and its states.
    fn is_kept(&self) -> bool {
        self.resolved.instance(self.node).cacheable() && !self.is_check()
    }

    fn context(&self, staging: &Staging) -> Result<Context> {
        let (engine, key, instance) =
            (&self.plan.engine, self.resolved.key, self.resolved.instance(self.node));
        let (name, interrupt) = (&self.node.name, self.options.interrupt.clone());
        let mut context = Context {
            output: staging.output(),
            profile: self.options.profile.then(|| self.run.file_for(name, "trace.json")),
            cores: self.cores.clone(),
            crew: Crew::led_from(self.options.world.as_ref(), self.node, instance, key),
            ..Context::apart(name.clone(), instance, engine.clone(), staging.path(), interrupt)
        };
        if self.is_check() {
            return Ok(context);
        }
        context.log_path = engine.workspace.path(Area::Logs, key);
        context.checkpoints = Shelf::new(engine.workspace.path(Area::Checkpoints, key));
        if self.is_forced {
            context.checkpoints.clear()?;
        }
        // A step that resumes goes on with its log.
        if context.checkpoints.names()?.is_empty() {
            engine.workspace.retire_log(key)?;
        }
        if self.is_kept() {
            let (states, is_forced) = (self.run.states(key), self.is_forced);
            context.open_states =
                Box::new(move |hash| if is_forced { states.open_afresh(hash) } else { states.open(hash) });
        } else {
            // They outlast an interruption, and go with the checkpoints.
            let checkpoints = context.checkpoints.clone();
            context.open_states = Box::new(move |hash| Shelf::new(checkpoints.side_file(&hash.to_string())));
        }
        Ok(context)
    }

    fn compute(&self, context: &Context, staging: &Staging, started: Instant) -> Result<Ending> {
        let (key, instance) = (self.resolved.key, self.resolved.instance(self.node));
        let stamps = self.check_inputs(None)?;
        let ran = without_panic(|| instance.step.run(context));
        if let Err(error) = self.check_inputs(Some(&stamps)) {
            // What it saved may come from the other content.
            context.checkpoints.retract()?;
            context.states.lock().unwrap().values().try_for_each(Shelf::retract)?;
            return Err(error);
        }
        let failure = match ran {
            Err(error) if error.0.nature != Nature::Remembered => return Err(error),
            ran => ran.err(),
        };
        let stored = self.run.commit(staging)?;
        let message = failure.as_ref().map(|error| error.message().to_owned());
        let (seconds, states) = (started.elapsed().as_secs_f64(), context.states.lock().unwrap());
        let outcome = Outcome {
            result: stored.digest,
            failure: message,
            is_local: failure.is_some() && !instance.step.deterministic(),
            seconds,
            states: states.keys().copied().collect(),
        };
        if self.is_kept() {
            self.run.file(key, &outcome)?;
        }
        states.values().try_for_each(|shelf| shelf.end_loans(&context.checkpoints))?;
        context.checkpoints.clear()?;
        Ok(Ending { error: failure, ..Ending::stored(Status::Ran, key, outcome, stored) })
    }

    /// Checks that the inputs have the content that the key counts, and returns their stamps.
    ///
    /// Afterwards they must also have the stamps from `before`, or an edit might have been undone.
    fn check_inputs(&self, before: Option<&[Digest]>) -> Result<Vec<Digest>> {
        let workspace = self.run.workspace();
        let when = if before.is_some() { "while the step ran" } else { "since the run began" };
        let mut stamps = Vec::new();
        for (link, binding) in self.node.links() {
            let Binding::Path { path, snapshot: Some(planned), is_download } = binding else { continue };
            let now = workspace.snapshot(path).map_err(|error| Error::from(error).under(&link.field))?;
            // A new link to a download changes its stamp, and nobody edits one.
            let was_written = !is_download && before.is_some_and(|before| before[stamps.len()] != now.stamp);
            if was_written || now.content != planned.content {
                let error = Error::new(format!("`{}` changed {when}, so nothing was stored", path.display()));
                return Err(error.hint("run the pipeline again").under(&link.field));
            }
            stamps.push(now.stamp);
        }
        for result in &self.resolved.reads {
            if let Health::Damaged(why) = workspace.check(*result, Depth::Stamps)? {
                let error = Error::new(format!("a result that it reads was damaged {when}: {why}"));
                return Err(error.hint("run the pipeline again to restore it"));
            }
        }
        Ok(stamps)
    }
}

fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(format!("it panicked, which is a bug: {}", message.unwrap_or("no message"))))
    })
}
