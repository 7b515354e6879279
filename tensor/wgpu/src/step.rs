//! An optimizer's step as sweeps on the first replica, whose weights the others then get.

use std::ops::Range;

use engine_backend::{Result, State, Step};

use crate::Gpus;
use crate::backend::{Lowered, allocation};
use crate::memory::Allocation;
use crate::queue::Receipt;
use crate::replica::Replica;
use crate::sweep::Sweep;

impl Gpus {
    /// Asks for the last gradient to be applied, unless its norm is not finite. The receipt is for the sums of its
    /// squares in the parameters that are returned.
    pub(crate) fn step(
        &mut self,
        state: &State,
        program: &Lowered,
        step: &Step,
    ) -> Result<(Vec<usize>, Receipt)> {
        let gradient = self.gradient.take().expect("a gradient is applied once");
        let arrays = state.handles().into_iter().map(allocation);
        let (arrays, updated) =
            (Vec::from_iter([gradient].into_iter().chain(arrays)), &program.schedule.updated);
        let learned = step.learned(updated);
        let first = &mut self.replicas[0];
        let squares = first.measure(&ranges(step, &learned), gradient, Some(step.scaling))?;

        let (rules, chosen) = step.rules(updated)?;
        first.sweep(
            &program.ranges,
            &Sweep { arrays: &arrays, rules: &rules, chosen: &chosen, is_scaled: true },
        )?;
        let receipt = first.queue.fetch(&[squares])?;
        let unfinished =
            Vec::from_iter(learned.iter().copied().filter(|&parameter| step.needs_norms(parameter)));
        if !unfinished.is_empty() {
            finish(first, step, &unfinished, &arrays)?;
        }
        first.queue.submit()?;
        self.publish(&program.ranges).map(|()| (learned, receipt))
    }
}

/// Moves the parameters whose optimizers need norms, for which the host has to wait.
fn finish(replica: &mut Replica, step: &Step, parameters: &[usize], arrays: &[Allocation]) -> Result<()> {
    let ranges = ranges(step, parameters);
    let mut measure =
        |array| replica.measure(&ranges, array, None).and_then(|squares| replica.queue.fetch(&[squares]));
    let receipts = (measure(arrays[1])?, measure(arrays[0])?);
    let totals = replica.queue.collect(receipts.0)?.into_iter().zip(replica.queue.collect(receipts.1)?);
    let rule = |(&parameter, (weights, direction)): (&usize, (f32, f32))| {
        step.finishing_rule(parameter, [weights.into(), direction.into()])
    };
    let rules = parameters.iter().zip(totals).map(rule).collect::<Result<Vec<_>>>()?;
    replica.sweep(
        &ranges,
        &Sweep { arrays, rules: &rules, chosen: &Vec::from_iter(0..rules.len()), is_scaled: true },
    )
}

fn ranges(step: &Step, parameters: &[usize]) -> Vec<Range<usize>> {
    parameters.iter().map(|&parameter| step.parameters[parameter].range.clone()).collect()
}
