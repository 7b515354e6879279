use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;

use engine_core::{Engine, Error};
use engine_workspace::{Area, Offer};

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::pipeline::PipelineArguments;
use crate::remote;

/// Upload to the shared cache what it lacks of a pipeline's results
#[derive(clap::Args)]
pub(crate) struct Push {
    #[command(flatten)]
    pipeline: PipelineArguments,
    /// Upload every result and saved state in the workspace instead
    #[arg(long, conflicts_with = "PipelineArguments")]
    all: bool,
    /// Upload everything again, in place of what is there
    #[arg(long)]
    overwrite: bool,
}

impl Push {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        let (workspace, cache) = (&engine.workspace, remote::required(&engine.workspace)?);
        if cache.is_read_only() {
            return Err(Error::new("the shared cache is set to be read-only").into());
        }
        let offer = if self.overwrite { Offer::Overwrite } else { Offer::Complete };
        if !self.all {
            let steps = self.pipeline.plan(engine)?.1.forecast(&[], false).map_err(Failure::of_work)?;
            for step in steps.iter().filter(|forecast| forecast.is_cacheable).map(|forecast| &forecast.step) {
                step.key.inspect(|key| cache.offer(&step.name, *key, offer));
            }
        } else {
            let mut states: BTreeSet<_> = workspace.entries(Area::States)?.into_iter().collect();
            for key in workspace.entries(Area::Keys)? {
                cache.offer(&format!("{key:.12}"), key, offer);
                let outcome = workspace.outcome(key).ok().flatten();
                outcome.iter().flat_map(|outcome| &outcome.states).for_each(|hash| _ = states.remove(hash));
            }
            // These go with no result, as those of a step that was interrupted.
            states.into_iter().for_each(|hash| cache.offer_states(hash, offer));
        }
        cache.flush(&AtomicBool::new(false));
        let tally = cache.tally();
        let failure = format!("the push failed: {}", tally.troubles.join("; "));
        output.print(
            || &tally,
            || if tally.troubles.is_empty() { "the shared cache is up to date" } else { &failure },
        );
        Ok(remote::status(&**cache))
    }
}
