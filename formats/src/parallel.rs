use rayon::prelude::*;

/// Runs `work` on all cores and hands its results to `consume` in the order of `items`.
///
/// Only `per_thread` items for each thread are in flight at a time, so the input can be larger than
/// memory. Reading the next items and consuming the last results overlap with the work.
pub fn map_in_order<I: Send, O: Send, E: Send>(
    mut items: impl Iterator<Item = I> + Send,
    per_thread: usize,
    work: impl Fn(I) -> O + Sync + Send,
    mut consume: impl FnMut(O) -> Result<(), E> + Send,
) -> Result<(), E> {
    let wave = per_thread * rayon::current_num_threads();
    let mut inputs: Vec<I> = items.by_ref().take(wave).collect();
    let mut outputs = Vec::new();
    while !inputs.is_empty() {
        let (next, done) = rayon::join(
            || outputs.into_iter().try_for_each(&mut consume).map(|()| items.by_ref().take(wave).collect()),
            || inputs.into_par_iter().with_max_len(1).map(&work).collect(),
        );
        (inputs, outputs) = (next?, done);
    }
    outputs.into_iter().try_for_each(consume)
}
