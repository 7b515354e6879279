//! Writing the folder of a finished run.

use engine_core::{Context, Result};
use serde_json::{Map, Value};

use super::divergence;
use super::loss_scale::LossScale;
use super::preparation::Preparation;
use super::state::TrainState;
use crate::TrainedModel;
use crate::callback::{Goal, Report};
use crate::trained::{Criteria, Provenance};

/// The updates over which the closing training loss is averaged, if there are no epochs.
const CLOSING_UPDATES: u64 = 100;

pub fn write(context: &Context, run: &Preparation, state: &TrainState) -> Result<()> {
    let network = &run.setup.network;
    let weights = state.best_weights.as_deref().unwrap_or(state.kept_weights());
    divergence::check_weights(context, state, &network.parameters, weights)?;

    if let Some(problem) =
        LossScale::stall(&state.ledger.scaling, state.ledger.updates, true).or_else(|| unscored(state))
    {
        return Err(divergence::remember(context, state, &problem)?);
    }

    let criteria = (0..network.heads.len()).map(|head| {
        let task = run
            .tasks
            .iter()
            .map(|tasks| &tasks.validation)
            .find(|task| task.position == head)
            .expect("each head has a task");
        Ok(Criteria {
            loss: serde_json::to_value(Vec::from_iter(task.losses().iter().map(|term| &term.loss)))?,
            metrics: serde_json::to_value(Vec::from_iter(
                task.metrics.iter().map(|measure| &measure.metric),
            ))?,
        })
    });
    let provenance = Provenance { criteria: criteria.collect::<Result<_>>()?, shards: run.budget.shards };
    TrainedModel::write(context.output(), network, weights, &provenance)?;
    run.setup.seen.write(context.output())?;
    if run.setup.recipe.save_optimizer {
        run.updater.groups.write_state(context, state)?;
    }
    state.history.write(context.output())?;
    context.write_json("metrics.json", &metrics(context, run, state))
}

/// The validation of the weights that are kept, with the updates before it.
fn kept_validation(state: &TrainState) -> Option<&(u64, Report)> {
    let kept = state.ledger.best.map_or(state.ledger.updates, |best| best.update);
    state.history.validations().iter().rfind(|(update, _)| *update == kept)
}

/// Why the weights that are kept are of no use, if their validation loss is not finite.
fn unscored(state: &TrainState) -> Option<String> {
    let (kept, report) = kept_validation(state)?;
    report.get("loss")?.is_null().then(|| format!("the validation loss after update {kept} is not finite"))
}

/// The last epoch's mean loss, and the validation of the weights that are kept.
fn metrics(context: &Context, run: &Preparation, state: &TrainState) -> Map<String, Value> {
    let ledger = &state.ledger;
    let mut metrics = Map::from_iter([("updates".to_owned(), ledger.updates.into())]);
    if ledger.updates > 0 {
        metrics.insert(
            "train_loss".into(),
            state.history.mean("loss", run.length.per_epoch.unwrap_or(CLOSING_UPDATES)).into(),
        );
    }
    if run.setup.recipe.loss_scale.is_some() {
        metrics.insert("overflows".into(), ledger.scaling.overflows.into());
        if ledger.scaling.overflows * 4 > ledger.updates {
            context.notice(format!(
                "{} of {} updates overflowed and were skipped: lower `loss_scale`",
                ledger.scaling.overflows, ledger.updates
            ));
        }
    }
    if let Some(best) = ledger.best {
        metrics.insert("best_step".into(), best.update.into());
    } else if let Some(Goal { metric, .. }) = &run.goal {
        context.notice(format!("`{metric}` was undefined in every validation, so the last weights are kept"));
    }
    let scores = kept_validation(state).into_iter().flat_map(|(_, report)| report);
    // The whole numbers are sizes.
    let scores = scores.filter(|(_, value)| !value.is_u64());
    metrics.extend(scores.map(|(name, value)| (format!("val_{name}"), value.clone())));
    metrics
}
