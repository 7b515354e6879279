//! Losses and metrics of which each rank has computed a part.
//!
//! Ranks pass on the sums of each shard or batch as they are. All then add them in the order of one process.

use engine_backend::{ArrayRef, Backend};
use engine_core::{Error, Ranks, Result};
use engine_data::Loader;
use engine_nn::kernels::share;

use crate::inference::{Event, Runner, batch_count};
use crate::scorer::Sums;

/// In validation, ranks meet once in this many batches each.
const BATCHES_PER_MEETING: usize = 32;

/// Fills in the sums that the other ranks have computed. All must have been reset for the same task.
pub fn gather(ranks: &Ranks, topic: &str, all: &mut [&mut Sums]) -> Result<()> {
    let len = all.len();
    if ranks.count() == 1 {
        return Ok(());
    }
    let mut numbers = Vec::new();
    all[share(len, ranks.count(), ranks.rank())].iter().for_each(|sums| write(sums, &mut numbers));
    let given = ranks.all_gather(topic, bytemuck::cast_slice(&numbers))?;
    for rank in ranks.others() {
        let mut numbers = given[rank].as_chunks().0.iter().map(|bytes| f64::from_ne_bytes(*bytes));
        let mut next = || numbers.next().expect("all ranks have the same task");
        all[share(len, ranks.count(), rank)].iter_mut().for_each(|sums| read(sums, &mut next));
    }
    Ok(())
}

/// [`Runner::score`], with the batches spread over the ranks. All stop together once any is `interrupted`.
pub fn score(
    runner: &mut Runner,
    (backend, ranks): (&mut dyn Backend, &Ranks),
    weights: ArrayRef,
    loader: &dyn Loader,
    interrupted: &dyn Fn() -> bool,
    mut tell: impl FnMut(Event) -> Result<()>,
) -> Result<Sums> {
    let go_on = || if ranks.any("interrupt", interrupted())? { Err(Error::interrupted()) } else { Ok(()) };
    if ranks.count() == 1 {
        return runner.score(backend, weights, loader, |event| go_on().and_then(|()| tell(event)));
    }
    let (batches, stretch) = (batch_count(loader)?, ranks.count() * BATCHES_PER_MEETING);
    let mut empty = Sums::default();
    runner.scorer.reset(&mut empty);
    let mut total = empty.clone();
    for first in (0..batches).step_by(stretch) {
        go_on()?;
        let mut all = vec![empty.clone(); stretch.min((batches - first) as usize)];
        (first..).take(all.len()).try_for_each(|batch| tell(Event::Started(batch)))?;
        let own = share(all.len(), ranks.count(), ranks.rank());
        let keep = |event: Event| {
            if let Event::Finished(batch, sums, ()) = event {
                all[(batch - first) as usize].clone_from(sums);
            }
            Ok(())
        };
        runner.run(
            backend,
            weights,
            (loader, first + own.start as u64..first + own.end as u64),
            |_, _| (),
            keep,
        )?;
        gather(ranks, "validation", &mut Vec::from_iter(&mut all))?;
        for (batch, sums) in (first..).zip(&all) {
            total.absorb(sums);
            tell(Event::Finished(batch, sums, ()))?;
        }
    }
    Ok(total)
}

fn write(sums: &Sums, numbers: &mut Vec<f64>) {
    numbers.extend([sums.examples as f64, sums.targets as f64]);
    numbers.extend(sums.losses.iter().chain(&sums.denominators));
    for tally in &sums.tallies {
        numbers.extend(&tally.sums);
        numbers.push(tally.kept.len() as f64);
        numbers.extend(tally.kept.iter().map(|&number| f64::from(number)));
        numbers.push(tally.kept_exactly.len() as f64);
        numbers.extend(&tally.kept_exactly);
    }
}

fn read(sums: &mut Sums, next: &mut impl FnMut() -> f64) {
    (sums.examples, sums.targets) = (next() as u64, next() as u64);
    sums.losses.fill_with(&mut *next);
    sums.denominators.fill_with(&mut *next);
    for tally in &mut sums.tallies {
        tally.sums.fill_with(&mut *next);
        tally.kept = (0..next() as usize).map(|_| next() as f32).collect();
        tally.kept_exactly = (0..next() as usize).map(|_| next()).collect();
    }
}
