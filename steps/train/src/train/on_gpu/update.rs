//! The second half of an update on GPUs. The first replica has the optimizer, and the others get its weights.

use engine_core::{Error, Result};
use engine_nn::{Expression, Role};

use crate::gpu::{Array, Gauge, Gpus, Receipt, Replica, Sweep};
use crate::optimizer::trace::{Setting, is_traceable};
use crate::optimizer::{MoveTowards, Piece, Rule, Tracer};
use crate::train::gradient::Differentiator;
use crate::train::state::Ledger;
use crate::train::update::Updater;

impl Updater<'_> {
    /// Fails unless a GPU can run each optimizer.
    pub fn check_traceable(&self) -> Result<()> {
        let optimizers = &self.groups.optimizers;
        let Some(position) = optimizers.iter().position(|optimizer| !is_traceable(*optimizer)) else {
            return Ok(());
        };
        let group = if position + 1 < optimizers.len() {
            format!("parameter_groups.{position}.")
        } else {
            String::new()
        };
        let hint = "leave a piece's numbers to `Piece::apply` or `Piece::prepare`, or use the CPU";
        Err(Error::new("this optimizer has no form for a GPU").hint(hint).at(group + "optimizer"))
    }

    /// Asks for `gradient` to be applied, unless its norm is not finite. The receipt is for [`finish`](Self::finish).
    pub fn start(
        &mut self,
        gpus: &mut Gpus,
        (source, gradient): (&Differentiator, Array),
        ledger: &mut Ledger,
        (factor, may_overflow): (f64, bool),
    ) -> Result<Receipt> {
        let arrays = [&[gradient, gpus.replicas[0].weights], &gpus.moments[..]].concat();
        let (first, learned) = (gpus.first(), self.learned(source));
        let (unscale, most_norm) =
            ((1.0 / ledger.scaling.scale) as f32, self.clip_norm.map(|norm| norm as f32));
        // Weights that stay as they were let the update be repeated, to find what went wrong.
        let (ranges, gauge) = (first.ranges(&learned)?, Gauge { unscale, most_norm, halts: !may_overflow });
        let squares = first.card.gpu.measure(ranges, gradient, Some(gauge))?;

        self.count(source, &mut ledger.counts, factor);
        let (rules, chosen) = self.rules(source)?;
        let ranges = first.ranges(&source.updated)?;
        first
            .card
            .gpu
            .sweep(ranges, &Sweep { arrays: &arrays, rules: &rules, chosen: &chosen, is_gauged: true })?;
        let receipt = first.card.gpu.fetch(&[squares])?;
        self.move_by_norms(first, learned, &arrays)?;
        first.card.gpu.submit()?;

        let others =
            Vec::from_iter(gpus.replicas[1..].iter().map(|replica| (replica.number, replica.weights)));
        gpus.transfer(&source.updated, (0, arrays[1]), &others)?;
        gpus.is_downloaded = false;
        Ok(receipt)
    }

    /// The distinct rules of an update, and the position of each parameter's.
    fn rules(&self, source: &Differentiator) -> Result<(Vec<Expression>, Vec<usize>)> {
        let (mut kinds, mut rules, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
        for &index in &source.updated {
            let kind @ (role, _, setting) =
                (self.groups.parameters[index].role, self.groups.members[index], self.setting(index));
            let known = kinds.iter().position(|other| *other == kind);
            chosen.push(known.unwrap_or(kinds.len()));
            if known.is_none() {
                kinds.push(kind);
                rules.push(match role {
                    Role::Statistic { momentum: share } => Expression::trace(|[_, observed, value]| {
                        [observed, MoveTowards { share }.update([value], observed)[0]]
                    }),
                    _ => traced(Tracer::scaling(self.clip_value), setting, |piece| {
                        self.groups.optimizer(index).update(piece);
                    })?,
                });
            }
        }
        Ok((rules, chosen))
    }

    /// Finishes the parameters whose optimizers need norms, for which the host has to wait.
    fn move_by_norms(&self, replica: &mut Replica, mut learned: Vec<usize>, arrays: &[Array]) -> Result<()> {
        learned.retain(|&index| self.groups.optimizer(index).needs_norms());
        if learned.is_empty() {
            return Ok(());
        }
        let (ranges, gpu) = (replica.ranges(&learned)?, &mut replica.card.gpu);
        let mut measure = |array| gpu.measure(ranges, array, None).and_then(|squares| gpu.fetch(&[squares]));
        let receipts = (measure(arrays[1])?, measure(arrays[0])?);
        let totals = gpu.collect(receipts.0)?.into_iter().zip(gpu.collect(receipts.1)?);
        let rule = |(&index, (weights, direction)): (&usize, (f32, f32))| {
            traced(Tracer::default(), self.setting(index), |piece| {
                self.groups.optimizer(index).finish(piece, [weights.into(), direction.into()]);
            })
        };
        let rules = learned.iter().zip(totals).map(rule).collect::<Result<Vec<_>>>()?;
        gpu.sweep(
            ranges,
            &Sweep { arrays, rules: &rules, chosen: &Vec::from_iter(0..rules.len()), is_gauged: true },
        )
    }

    /// Waits for an update's gradient norm, before clipping. If that is not finite, the update is not counted.
    pub fn finish(
        &mut self,
        gpus: &mut Gpus,
        (source, receipt): (&Differentiator, Receipt),
        counts: &mut [u64],
        loss_scale: f64,
    ) -> Result<f64> {
        let (learned, squares) = (self.learned(source), gpus.first().card.gpu.collect(receipt)?);
        learned.iter().zip(&squares).for_each(|(&index, &sum)| self.squares[index] = sum.into());
        self.loss_scale = loss_scale;
        if squares.iter().sum::<f32>().is_finite() {
            return Ok(self.norm(source));
        }
        learned.iter().for_each(|&index| counts[index] -= 1);
        Ok(f64::NAN)
    }

    fn learned(&self, source: &Differentiator) -> Vec<usize> {
        source
            .updated
            .iter()
            .copied()
            .filter(|&index| self.groups.parameters[index].role == Role::Learned)
            .collect()
    }

    fn setting(&self, parameter: usize) -> Setting {
        let (rate, corrections) = self.steps[parameter];
        Setting { rate, corrections, is_vector: self.groups.parameters[parameter].shape.len() <= 1 }
    }
}

fn traced(tracer: Tracer, setting: Setting, update: impl FnOnce(Piece)) -> Result<Expression> {
    let missing = || Error::new("on a GPU, an optimizer must apply one rule to each piece").at("optimizer");
    tracer.trace(setting, 1.0, update).ok_or_else(missing)
}
