//! A long sum, cut into runs that threads share out and that are then added in order.

use std::ops::Range;

use crate::buffer::Scratch;
use crate::map::WORK_PER_ELEMENT;
use crate::rule::add_into;
use crate::{LANES, Team};

const MOST_RUNS: usize = 64;

/// As many runs as are `worthwhile`, or fewer: a power of two, so that they share out evenly.
pub(crate) fn run_count(worthwhile: usize) -> usize {
    1 << worthwhile.clamp(1, MOST_RUNS).ilog2()
}

/// Has `fill` write the sums of all runs, each starting on a whole vector, and writes their totals.
pub(crate) fn add_runs(team: &Team, runs: usize, totals: &mut [f32], fill: impl FnOnce(&mut [f32])) {
    if runs == 1 {
        return fill(totals);
    }
    let (set, len) = (team.instruction_set(), totals.len());
    let stride = len.next_multiple_of(LANES);
    let mut scratch = Scratch::holding([runs * stride]);
    let [sums] = scratch.pieces([runs * stride]);
    fill(sums);
    let (first, later) = sums.split_at(stride);
    team.split(len, later.len() * WORK_PER_ELEMENT, [totals], |range, [totals]| {
        totals.copy_from_slice(&first[range.clone()]);
        later.chunks_exact(stride).for_each(|run| add_into(set, totals, &run[range.clone()]));
    });
}

/// Calls `task(team, run, its sums)` for each run, and writes the totals. One run has work for
/// `together` threads; if there are more runs than that, threads take whole runs.
pub(crate) fn sum_in_runs(
    team: &Team,
    [runs, together]: [usize; 2],
    totals: &mut [f32],
    task: &(dyn Fn(&Team, usize, &mut [f32]) + Sync),
) {
    let (set, len) = (team.instruction_set(), totals.len());
    let compute = |team: &Team, runs: Range<usize>, sums: &mut [f32]| {
        let each = sums.chunks_mut(len.next_multiple_of(LANES));
        runs.zip(each).for_each(|(run, sums)| task(team, run, &mut sums[..len]));
    };
    add_runs(team, runs, totals, |sums| {
        if runs >= together.max(2) {
            team.split(runs, usize::MAX, [sums], |runs, [sums]| compute(&Team::solo(set), runs, sums));
        } else {
            compute(team, 0..runs, sums);
        }
    });
}
