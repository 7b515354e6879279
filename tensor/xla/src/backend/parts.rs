//! An update as several programs: one for each run, an all-reduce, and the step.
//!
//! That is for runs of unlike shapes, where a program for each mix would be too many, and for updates that need the
//! host on their way: between ranks, or for an optimizer that needs norms.

use std::sync::Arc;

use engine_backend::{Handle, Result, Scaling, State, Step};

use super::Xla;
use super::results::Place;
use super::runs::Asked;
use crate::lower::Differentiated;
use crate::programs::{Blend, Form, Purpose, Rules, Sweep, shapes_of};

/// A step's rules for these parameters, and its words.
pub fn rules_of(step: &Step, updated: &[usize]) -> Result<(Rules, Vec<f32>)> {
    let (expressions, chosen) = step.rules(updated)?;
    let chosen =
        chosen.into_iter().zip(updated).map(|(rule, &parameter)| (Some(rule), step.is_learned(parameter)));
    Ok(Rules::new(expressions, chosen.collect(), step.scaling))
}

impl Xla {
    /// Starts the runs of a gradient. Each replica is left with the sum of its own.
    pub(super) fn accumulate(&mut self, asked: Asked, purpose: Purpose) -> Result<()> {
        let Asked { ticket, weights, program, runs } = asked;
        let zeros = Form::Zeros(shapes_of(&program.parameters, &program.updated));
        self.gradients.clear();
        for (replica, runs) in runs.iter().enumerate() {
            let mut sums = if program.updated.is_empty() {
                Vec::new()
            } else {
                self.devices.run(&zeros, replica, Vec::new())?
            };
            runs.iter()
                .try_for_each(|run| self.start(replica, (run, purpose), weights, &mut sums, ticket))?;
            self.gradients.push(sums);
        }
        Ok(())
    }

    /// Adds up the gradients that were accumulated, and applies their sum.
    pub(super) fn step(
        &mut self,
        program: &Differentiated,
        state: &State,
        step: &Step,
        ticket: u64,
    ) -> Result<()> {
        let (updated, shapes) = (&program.updated, shapes_of(&program.parameters, &program.updated));
        if self.devices.count() > 1 {
            let own = Vec::from_iter(self.gradients.iter().map(Vec::from_iter));
            self.gradients = self.devices.run_together(&Form::AllReduce(shapes.clone(), own.len()), &own)?;
        }
        self.add_other_ranks(&shapes)?;

        let unfinished = Vec::from_iter((0..updated.len()).filter(|&at| step.needs_norms(updated[at])));
        let ((rules, words), moments) = (rules_of(step, updated)?, state.moments.len());
        let (measured, sweep) = (rules.measured(), Sweep { shapes, moments, rules, unfinished });
        let sums = self.sweep(&sweep, &words, state, updated)?;
        let totals = if sweep.unfinished.is_empty() { None } else { sums.wait()?[measured..].split_first() };
        if let Some((_, totals)) = totals.filter(|(has_moved, _)| **has_moved != 0.0) {
            let (mut expressions, mut chosen) = (Vec::new(), vec![(None, false); updated.len()]);
            for (&at, totals) in sweep.unfinished.iter().zip(totals.as_chunks().0) {
                chosen[at].0 = Some(expressions.len());
                expressions.push(step.finishing_rule(updated[at], totals.map(f64::from))?);
            }
            let (rules, words) =
                Rules::new(expressions, chosen, Scaling { loss_scale: None, clip_norm: None });
            self.sweep(&Sweep { rules, unfinished: Vec::new(), ..sweep }, &words, state, updated)?;
        }
        self.gradients.clear();
        self.results.expect_norms(ticket, step.learned(updated), sums);
        Ok(())
    }

    /// Runs it on each replica, and returns the first one's sums.
    fn sweep(&mut self, sweep: &Sweep, words: &[f32], state: &State, updated: &[usize]) -> Result<Place> {
        let arrays = state.handles();
        let (form, mut sums) = (Form::Sweep(sweep.clone()), Vec::new());
        for (replica, gradient) in self.gradients.iter_mut().enumerate() {
            let words = self.devices.send_words(replica, words, &[words.len()])?;
            let state = arrays.iter().flat_map(|&array| self.arrays.get(array, replica, updated));
            let arguments = gradient.iter().chain(state).chain([&self.halts[replica], &words]).collect();
            let mut results = self.devices.run(&form, replica, arguments)?;
            sums.extend(results.pop());
            self.halts[replica] = results.pop().expect("a sweep has a halt");
            let results = &mut results.into_iter();
            *gradient = results.take(updated.len()).collect();
            arrays.iter().for_each(|&array| self.arrays.replace(array, replica, updated, &mut *results));
        }
        let len = sweep.rules.measured() + 1 + 2 * sweep.unfinished.len();
        Ok(Place { download: Arc::new(self.devices.fetch(&sums[0], &[len])?), start: 0 })
    }

    /// Blends `all` parameters, outside any update.
    pub(super) fn blend_alone(&mut self, handles: [Handle; 2], all: &[usize], share: f32) -> Result<()> {
        self.launch_queue()?;
        let (form, constants) = (Form::Blend(shapes_of(&self.parameters, all)), Blend::constants(share));
        for replica in 0..self.devices.count() {
            let words = self.devices.send_words(replica, &constants, &[constants.len()])?;
            let arrays = handles.iter().flat_map(|&array| self.arrays.get(array, replica, all));
            let results = self.devices.run(&form, replica, arrays.chain([&words]).collect())?;
            self.arrays.replace(handles[0], replica, all, results.into_iter());
        }
        Ok(())
    }
}
