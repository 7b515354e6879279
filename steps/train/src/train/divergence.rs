//! Failing a run whose numbers are no longer finite, and saying where that began.
//!
//! The same config would fail the same way, so the error is remembered, with the history and no weights.

use std::collections::BTreeMap;
use std::sync::Mutex;

use engine_core::{Context, Error, Result};
use engine_nn::{Executed, Parameters};

use super::gradient::{Differentiator, Request};
use super::state::TrainState;
use super::update::Updater;
use crate::machine::Machine;

/// The error of an update whose loss or gradient is not finite.
pub fn of_update(
    context: &Context,
    state: &TrainState,
    (differentiator, updater): (&mut Differentiator, &Updater),
    machine: &mut Machine,
    request: &Request,
) -> Result<Error> {
    let (update, loss) = (state.ledger.updates, differentiator.loss() as f32);
    let mut problem = match loss.is_finite() {
        true => format!("the gradient of update {update} is not finite"),
        false => format!("the loss of update {update} is {}", name(loss)),
    };
    // The update can be repeated only if the weights have not moved. The backward pass runs from last to first.
    if !loss.is_finite() || updater.measures_first {
        problem.extend(first_culprit(differentiator, machine, &state.weights, request)?);
    } else if let Some(&index) =
        differentiator.updated.iter().rfind(|&&index| !updater.gradient_norm(index).is_finite())
    {
        problem += &format!(", first at `{}`", updater.groups.parameters[index].name);
    }
    remember(context, state, &problem)
}

/// Fails if the last update has left weights that are not finite, which no later loss could show.
pub fn check_weights(
    context: &Context,
    state: &TrainState,
    parameters: &Parameters,
    weights: &[f32],
) -> Result<()> {
    let is_finite = |numbers: &[f32]| numbers.iter().fold(true, |finite, number| finite & number.is_finite());
    let Some(parameter) = parameters.iter().find(|parameter| !is_finite(&weights[parameter.range.clone()]))
    else {
        return Ok(());
    };
    Err(remember(
        context,
        state,
        &format!("`{}` is not finite after update {}", parameter.name, state.ledger.updates),
    )?)
}

fn remember(context: &Context, state: &TrainState, problem: &str) -> Result<Error> {
    state.history.write(context.output())?;
    let hint = match state.ledger.updates {
        0 | 1 => "look for extreme values in the data or the first weights",
        _ => "try a lower `learning_rate`, a warm-up or `clip_grad_norm`",
    };
    Ok(Error::new(format!("training diverged: {problem}")).hint(hint).remembered())
}

/// Repeats the update, and names the first operation whose output is not finite, in the first
/// shard that has one.
fn first_culprit(
    differentiator: &mut Differentiator,
    machine: &mut Machine,
    weights: &[f32],
    request: &Request,
) -> Result<Option<String>> {
    let culprits = Mutex::new(BTreeMap::new());
    let watch = |shard: usize, Executed { operation, layer, backward, output, .. }: Executed| {
        let Some(&number) = output.iter().find(|number| !number.is_finite()) else { return };
        let place = if layer.is_empty() { String::new() } else { format!(" of `{layer}`") };
        let pass = if backward { "backward" } else { "forward" };
        let culprit = format!(
            "; `{operation}` in the {pass} pass{place} was the first operation whose output was {}",
            name(number)
        );
        culprits.lock().expect("nothing panics under this lock").entry(shard).or_insert(culprit);
    };
    differentiator.run(machine, weights, request, Some(&watch))?;
    Ok(culprits.into_inner().expect("nothing panics under this lock").into_values().next())
}

fn name(number: f32) -> &'static str {
    if number.is_nan() { "NaN" } else { "infinite" }
}
