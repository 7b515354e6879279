//! What the optimizers are told in each update.

use engine_backend::{Optimizers, Piece, Scaling, Setting, Step, Tracer};
use engine_core::{Error, Result};
use engine_nn::Role;

use super::config::TrainConfig;
use super::groups::Groups;
use super::update::Request;
use crate::optimizer::Optimizer;

impl Optimizers for Groups<'_> {
    fn needs_norms(&self, group: usize) -> bool {
        self.optimizers[group].needs_norms()
    }

    fn update(&self, group: usize, piece: Piece) -> [f32; 2] {
        self.optimizers[group].update(piece)
    }

    fn finish(&self, group: usize, piece: Piece, totals: [f64; 2]) {
        self.optimizers[group].finish(piece, totals);
    }
}

impl Groups<'_> {
    /// Those of `updated` that have a gradient.
    pub fn learned(&self, updated: &[usize]) -> impl Iterator<Item = usize> {
        updated.iter().copied().filter(|&index| self.parameters[index].role == Role::Learned)
    }

    /// Counts an update for each parameter that it reaches, and describes it. One that thaws late starts from its own first.
    pub fn step<'b>(
        &'b self,
        (config, request): (&TrainConfig, &Request),
        updated: &[usize],
        counts: &mut [u64],
        settings: &'b mut [Setting],
    ) -> Step<'b> {
        let mut last: Option<(u64, Setting)> = None;
        for index in self.learned(updated) {
            counts[index] += 1;
            let (group, optimizer) = (self.members[index], self.optimizer(index));
            settings[index] = match last {
                Some((count, setting)) if (count, setting.group) == (counts[index], group) => setting,
                _ => {
                    let rate = (optimizer.learning_rate() * request.rate_factor) as f32;
                    Setting { group, rate, corrections: optimizer.corrections(counts[index]) }
                }
            };
            last = Some((counts[index], settings[index]));
        }
        let loss_scale = config.loss_scale.as_ref().map(|_| request.loss_scale);
        Step {
            parameters: self.parameters,
            optimizers: self,
            settings,
            scaling: Scaling { loss_scale, clip_norm: config.clip_grad_norm },
            clip_value: config.clip_grad_value.map(|limit| limit as f32),
            // Under a loss scale, an update is waited for before any callback is called.
            is_averaged: loss_scale.is_none()
                && config.callbacks.iter().any(|it| it.traits().averages_weights),
        }
    }

    /// Fails unless a device that compiles their rules can run each optimizer.
    pub fn check_traceable(&self) -> Result<()> {
        let is_traceable = |optimizer: &dyn Optimizer| {
            optimizer.moments().len() <= Tracer::MOST_MOMENTS
                && Tracer::can_trace(|piece| _ = optimizer.update(piece))
                && (!optimizer.needs_norms() || Tracer::can_trace(|piece| optimizer.finish(piece, [1.0; 2])))
        };
        let Some(position) = self.optimizers.iter().position(|optimizer| !is_traceable(*optimizer)) else {
            return Ok(());
        };
        let group = if position + 1 < self.optimizers.len() {
            format!("parameter_groups.{position}.")
        } else {
            String::new()
        };
        let hint = "leave a piece's numbers to `Piece::apply` or `Piece::prepare`, or use the CPU";
        Err(Error::new("this optimizer has no form for a GPU").hint(hint).at(group + "optimizer"))
    }
}
