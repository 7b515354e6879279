//! Writing the folder of a finished run.

use engine_core::{Context, Result};
use engine_data::Dataset;
use serde_json::{Map, Value};

use super::divergence;
use super::loss_scale::LossScale;
use super::plan::RunPlan;
use super::state::TrainState;
use crate::Attachment;
use crate::TrainedModel;
use crate::callback::{Goal, Report};
use crate::trained::{Criteria, Provenance};

/// The updates over which the closing training loss is averaged, if there are no epochs.
const CLOSING_UPDATES: u64 = 100;

pub fn write(context: &Context, run: &RunPlan, state: &TrainState) -> Result<()> {
    let network = &run.setup.network;
    let weights = state.best_weights.as_deref().unwrap_or(state.kept_weights().host);
    divergence::check_weights(context, state, &network.parameters, weights)?;

    if let Some(problem) =
        LossScale::stall(&state.progress.scaling, state.progress.updates, true).or_else(|| unscored(state))
    {
        return Err(divergence::remember(context, state, &problem)?);
    }

    let mut attachments = Vec::from_iter(network.architecture.attachment().cloned());
    let criteria = (0..network.heads.len()).map(|head| {
        let task = run
            .scorers
            .iter()
            .map(|tasks| &tasks.validation)
            .find(|task| task.position == head)
            .expect("each head has a task");
        let kept = task.losses().iter().map(|term| &term.loss).filter(|loss| !loss.needs_teacher());
        let mut losses =
            kept.map(|loss| Ok(loss.stored()?.unwrap_or(loss.clone()))).collect::<Result<Vec<_>>>()?;
        losses.extend(losses.is_empty().then(|| task.head.task.loss()));
        attachments.extend(losses.iter().filter_map(|loss| loss.attachment().cloned()));
        Ok(Criteria {
            loss: serde_json::to_value(losses)?,
            metrics: serde_json::to_value(Vec::from_iter(
                task.metrics.iter().map(|measure| &measure.metric),
            ))?,
        })
    });
    let criteria = criteria.collect::<Result<_>>()?;
    let preparation = run.setup.sources[0].entry.dataset.path()?.join(Dataset::PREPARATION);
    if network.heads.len() == 1 && preparation.is_dir() {
        attachments.push(Attachment::new(Attachment::PREPARATION.into(), preparation));
    }
    let provenance = Provenance { criteria, shards: run.shards(), attachments };
    TrainedModel::write(context.output(), network, weights, &provenance)?;
    run.setup.seen.write(context.output())?;
    if run.setup.config.save_optimizer {
        run.groups.write_state(context, state)?;
    }
    state.history.write(context.output())?;
    context.write_json("metrics.json", &metrics(context, run, state))
}

/// The validation of the weights that are kept, with the updates before it.
fn kept_validation(state: &TrainState) -> Option<&(u64, Report)> {
    let kept = state.progress.best.map_or(state.progress.updates, |best| best.update);
    state.history.validations().iter().rfind(|(update, _)| *update == kept)
}

/// Why the weights that are kept are of no use, if their validation loss is not finite.
fn unscored(state: &TrainState) -> Option<String> {
    let (kept, report) = kept_validation(state)?;
    report.get("loss")?.is_null().then(|| format!("the validation loss after update {kept} is not finite"))
}

/// The last epoch's mean loss, and the validation of the weights that are kept.
fn metrics(context: &Context, run: &RunPlan, state: &TrainState) -> Map<String, Value> {
    let progress = &state.progress;
    let mut metrics = Map::from_iter([("updates".to_owned(), progress.updates.into())]);
    if progress.updates > 0 {
        metrics.insert(
            "train_loss".into(),
            state.history.mean("loss", run.length.per_epoch.unwrap_or(CLOSING_UPDATES)).into(),
        );
    }
    if run.setup.config.loss_scale.is_some() {
        metrics.insert("overflows".into(), progress.scaling.overflows.into());
        if progress.scaling.overflows * 4 > progress.updates {
            context.notice(format!(
                "{} of {} updates overflowed and were skipped: lower `loss_scale`",
                progress.scaling.overflows, progress.updates
            ));
        }
    }
    if let Some(best) = progress.best {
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
