//! Failing a run whose numbers are no longer finite, and saying where that began.
//!
//! The same config would fail the same way, so the error is remembered, with the history and no weights.

use std::collections::BTreeMap;
use std::sync::Mutex;

use engine_backend::{Executed, Watcher};
use engine_core::{Context, Error, Ranks, Result};
use engine_nn::{Parameter, Parameters};

use super::state::TrainState;

/// The error of an update whose loss or gradient is not finite. `culprits` has watched it being repeated.
pub fn of_update(
    context: &Context,
    ranks: &Ranks,
    state: &TrainState,
    loss: f32,
    culprits: Culprits,
) -> Result<Error> {
    let update = state.progress.updates;
    let mut problem = match loss.is_finite() {
        true => format!("the gradient of update {update} is not finite"),
        false => format!("the loss of update {update} is {}", name(loss)),
    };
    let own = culprits.0.into_inner().expect("nothing panics under this lock").into_values().next();
    // Only the leader's words are kept, and its shards come first.
    let others = ranks.all_gather("divergence", own.as_deref().unwrap_or_default().as_bytes())?;
    problem.extend(
        own.or_else(|| others.into_iter().flat_map(String::from_utf8).find(|words| !words.is_empty())),
    );
    remember(context, state, &problem)
}

/// Fails if the last update has left weights that are not finite, which no later loss could show.
pub fn check_weights(
    context: &Context,
    state: &TrainState,
    parameters: &Parameters,
    weights: &[f32],
) -> Result<()> {
    // A fold, unlike `all`, is vectorised.
    let is_finite = |numbers: &[f32]| numbers.iter().fold(true, |finite, number| finite & number.is_finite());
    let ruined = parameters.iter().find(|parameter| !is_finite(&weights[parameter.range.clone()]));
    let Some(Parameter { name, .. }) = ruined else { return Ok(()) };
    Err(remember(context, state, &format!("`{name}` is not finite after update {}", state.progress.updates))?)
}

pub fn remember(context: &Context, state: &TrainState, problem: &str) -> Result<Error> {
    state.history.write(context.output())?;
    let hint = match state.progress.updates {
        0 | 1 => "look for extreme values in the data or the first weights",
        _ => "try a lower `learning_rate`, a warm-up or `clip_grad_norm`",
    };
    Ok(Error::new(format!("training diverged: {problem}")).hint(hint).remembered())
}

/// For each shard, words about the first operation whose output was not finite.
#[derive(Default)]
pub struct Culprits(Mutex<BTreeMap<usize, String>>);

impl Watcher for Culprits {
    fn reads_outputs(&self) -> bool {
        true
    }

    fn see(&self, shard: usize, Executed { operation, layer, backward, output, .. }: Executed) {
        let Some(&number) = output.iter().find(|number| !number.is_finite()) else { return };
        let place = if layer.is_empty() { String::new() } else { format!(" of `{layer}`") };
        let (pass, kind) = (if backward { "backward" } else { "forward" }, name(number));
        let culprit = format!(
            "; `{operation}` in the {pass} pass{place} was the first operation whose output was {kind}"
        );
        self.0.lock().expect("nothing panics under this lock").entry(shard).or_insert(culprit);
    }
}

fn name(number: f32) -> &'static str {
    if number.is_nan() { "NaN" } else { "infinite" }
}
