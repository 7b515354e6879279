//! The second half of an update: sweeps over the parameters that measure the gradient and apply it.

use engine_nn::Role;
use engine_nn::kernels::reduce::sum_of_squares;
use engine_nn::kernels::replicas::{Chunk, Chunks};
use engine_nn::kernels::rule;
use smallvec::SmallVec;

use super::gradient::Differentiator;
use super::groups::Groups;
use super::recipe::Recipe;
use super::state::TrainState;
use crate::machine::Machine;
use crate::optimizer::{MoveTowards, Piece};

pub struct Updater<'a> {
    pub groups: Groups<'a>,
    pub(super) clip_norm: Option<f64>,
    pub(super) clip_value: Option<f32>,
    /// Whether the gradient's norm must be known before any weight moves, which takes a sweep of its own.
    measures_first: bool,
    needs_norms: bool,
    /// For each parameter, this update's learning rate and corrections.
    pub(super) steps: Vec<(f32, [f32; 2])>,
    /// For each parameter, the sum of the squares of its scaled gradient.
    pub(super) squares: Vec<f64>,
    /// For each parameter, the sums that its optimizer asked for.
    totals: Vec<[f64; 2]>,
    pub(super) loss_scale: f64,
}

impl<'a> Updater<'a> {
    pub fn new(recipe: &Recipe, groups: Groups<'a>) -> Self {
        let (count, needs_norms) =
            (groups.parameters.len(), groups.optimizers.iter().any(|optimizer| optimizer.needs_norms()));
        Self {
            groups,
            clip_norm: recipe.clip_grad_norm,
            clip_value: recipe.clip_grad_value.map(|limit| limit as f32),
            measures_first: needs_norms || recipe.clip_grad_norm.is_some() || recipe.loss_scale.is_some(),
            needs_norms,
            steps: vec![(0.0, [1.0; 2]); count],
            squares: vec![0.0; count],
            totals: vec![[0.0; 2]; count],
            loss_scale: 1.0,
        }
    }

    /// Notes the square of the last gradient's norm, before clipping, for each parameter that it reached.
    pub fn note_squares(&self, source: &Differentiator, noted: &mut [f64]) {
        let unscale = 1.0 / (self.loss_scale * self.loss_scale);
        source.updated.iter().for_each(|&index| noted[index] = self.squares[index] * unscale);
    }

    /// Applies the gradient that `source` has just computed, with the learning rates times `factor`.
    ///
    /// Returns its norm before clipping. If that is not finite, the weights still are, and under a loss
    /// scale nothing has moved.
    pub fn apply(
        &mut self,
        machine: &mut Machine,
        source: &Differentiator,
        state: &mut TrainState,
        factor: f64,
    ) -> f64 {
        self.loss_scale = state.ledger.scaling.scale;
        source.updated.iter().for_each(|&index| (self.squares[index], self.totals[index]) = (0.0, [0.0; 2]));
        let mut scale = 1.0 / self.loss_scale;
        if self.measures_first {
            let Self { groups, squares, .. } = self;
            let add = |index: usize, [sum, _]: [f32; 2]| squares[index] += f64::from(sum);
            machine.replicas.sweep(&source.chunks, &mut [], |chunk| [measure(groups, &chunk), 0.0], add);
            let norm = self.norm(source);
            if !norm.is_finite() {
                return norm;
            }
            scale *= self.clip_norm.map_or(1.0, |limit| (limit / (norm + 1e-6)).min(1.0));
        }
        self.count(source, &mut state.ledger.counts, factor);
        let arrays = [&mut state.weights].into_iter().chain(&mut state.moments);
        let mut arrays: SmallVec<[&mut [f32]; 4]> = arrays.map(|array| &mut array[..]).collect();
        self.move_weights(machine, &source.chunks, &mut arrays, scale as f32);
        machine.replicas.slices.publish(&source.chunks, arrays[0]);
        self.norm(source)
    }

    fn move_weights(
        &mut self,
        machine: &mut Machine,
        chunks: &Chunks,
        arrays: &mut [&mut [f32]],
        scale: f32,
    ) {
        let Self { groups, steps, squares, totals, .. } = self;
        let (is_measured, clip_value) = (self.measures_first, self.clip_value);
        let update = |chunk: Chunk| {
            if let Role::Statistic { momentum: share } = groups.parameters[chunk.parameter].role {
                let Chunk { instruction_set, arrays, gradient, .. } = chunk;
                rule::apply(instruction_set, &MoveTowards { share }, [&mut *arrays[0]], gradient);
                return [0.0; 2];
            }
            let optimizer = groups.optimizer(chunk.parameter);
            let update = |chunk| optimizer.update(clip(piece(groups, steps, chunk, scale), clip_value));
            if is_measured {
                return update(chunk);
            }
            let sum = measure(groups, &chunk);
            // Weights that stay finite let the update be repeated, to find what went wrong.
            if sum.is_finite() {
                update(chunk);
            }
            [sum, 0.0]
        };
        machine.replicas.sweep(chunks, arrays, update, |index, sums| match is_measured {
            true => totals[index] = [0, 1].map(|which| totals[index][which] + f64::from(sums[which])),
            false => squares[index] += f64::from(sums[0]),
        });

        if self.needs_norms {
            let finish = |chunk: Chunk| {
                let (index, optimizer) = (chunk.parameter, groups.optimizer(chunk.parameter));
                if optimizer.needs_norms() && groups.parameters[index].role == Role::Learned {
                    optimizer.finish(piece(groups, steps, chunk, scale), totals[index]);
                }
                [0.0; 2]
            };
            machine.replicas.sweep(chunks, arrays, finish, |_, _| ());
        }
    }

    pub(super) fn norm(&self, source: &Differentiator) -> f64 {
        source.updated.iter().map(|&index| self.squares[index]).sum::<f64>().sqrt() / self.loss_scale
    }

    /// Counts the update for each parameter that it reaches. One that thaws late starts from its own first.
    pub(super) fn count(&mut self, source: &Differentiator, counts: &mut [u64], factor: f64) {
        let mut last = None;
        for &index in
            source.updated.iter().filter(|&&index| self.groups.parameters[index].role == Role::Learned)
        {
            counts[index] += 1;
            let (alike, optimizer) =
                ((self.groups.members[index], counts[index]), self.groups.optimizer(index));
            self.steps[index] = match last {
                Some((earlier, step)) if earlier == alike => step,
                _ => ((optimizer.learning_rate() * factor) as f32, optimizer.corrections(counts[index])),
            };
            last = Some((alike, self.steps[index]));
        }
    }
}

/// The sum of the squares of a chunk's gradient. A batch statistic is no gradient.
fn measure(groups: &Groups, chunk: &Chunk) -> f32 {
    let is_learned = groups.parameters[chunk.parameter].role == Role::Learned;
    if is_learned { sum_of_squares(chunk.instruction_set, chunk.gradient) } else { 0.0 }
}

fn piece<'a, 'b>(
    groups: &Groups,
    steps: &[(f32, [f32; 2])],
    chunk: Chunk<'a, 'b>,
    gradient_scale: f32,
) -> Piece<'a, 'b> {
    let Chunk { parameter, gradient, arrays, instruction_set, .. } = chunk;
    let ((rate, corrections), is_vector) = (steps[parameter], groups.parameters[parameter].shape.len() <= 1);
    Piece { arrays, gradient, gradient_scale, rate, corrections, is_vector, instruction_set, tracer: None }
}

fn clip<'a, 'b>(piece: Piece<'a, 'b>, limit: Option<f32>) -> Piece<'a, 'b> {
    let Some(limit) = limit else { return piece };
    let scale = piece.gradient_scale;
    piece.gradient.iter_mut().for_each(|number| *number = (*number * scale).clamp(-limit, limit));
    Piece { gradient_scale: 1.0, ..piece }
}
