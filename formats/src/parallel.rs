//! Work on all cores, with results in order and in bounded memory.

use rayon::Scope;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs `work` on all cores and hands its results to `consume` in the order of `items`.
///
/// Only `per_thread` items for each thread are in flight at a time, so the input can be larger than
/// memory. An item usually stays on one core from `items` to `consume`, and so in that core's cache.
pub fn map_in_order<I, O: Send, E: Send>(
    items: impl Iterator<Item = I> + Send,
    per_thread: usize,
    work: impl Fn(I) -> O + Sync,
    consume: impl FnMut(O) -> Result<(), E> + Send,
) -> Result<(), E> {
    let state =
        State { parked: None, consume: Some(consume), done: BTreeMap::new(), consumed: 0, error: None };
    let line = Line { state: Mutex::new(state), work, window: per_thread * rayon::current_num_threads() };
    rayon::scope(|scope| line.advance(scope, 0, items));
    line.state().error.take().map_or(Ok(()), Err)
}

/// The iterator and the consumer pass from task to task, so no thread ever waits for them, and all three
/// stages may use rayon themselves.
struct Line<Items, W, C, O, E> {
    state: Mutex<State<Items, C, O, E>>,
    work: W,
    window: usize,
}

struct State<Items, C, O, E> {
    /// The iterator and the number of its next item, while the window is full.
    parked: Option<(usize, Items)>,
    /// Absent while a task consumes, and after an error.
    consume: Option<C>,
    done: BTreeMap<usize, O>,
    consumed: usize,
    error: Option<E>,
}

impl<Items, W, C, O: Send, E: Send> Line<Items, W, C, O, E>
where
    Items: Iterator + Send,
    W: Fn(Items::Item) -> O + Sync,
    C: FnMut(O) -> Result<(), E> + Send,
{
    fn state(&self) -> MutexGuard<'_, State<Items, C, O, E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes one item through `work`, and then consumes whatever is next in order.
    fn advance<'a>(&'a self, scope: &Scope<'a>, index: usize, mut items: Items) {
        let Some(item) = items.next() else { return };
        self.state().parked = Some((index + 1, items));
        self.unpark(scope);
        let output = (self.work)(item);

        let mut state = self.state();
        state.done.insert(index, output);
        let Some(mut consume) = state.consume.take() else { return };
        loop {
            let next = state.consumed;
            let Some(output) = state.done.remove(&next) else { break };
            drop(state);
            if let Err(error) = consume(output) {
                self.state().error = Some(error);
                return;
            }
            self.state().consumed += 1;
            self.unpark(scope);
            state = self.state();
        }
        state.consume = Some(consume);
    }

    fn unpark<'a>(&'a self, scope: &Scope<'a>) {
        let mut state = self.state();
        let end = if state.error.is_some() { 0 } else { state.consumed + self.window };
        if let Some((index, items)) = state.parked.take_if(|(index, _)| *index < end) {
            scope.spawn(move |scope| self.advance(scope, index, items));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rayon::prelude::*;
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[test]
    fn results_come_in_order_within_the_window_and_an_error_ends_an_endless_input() {
        for (threads, per_thread) in [(1, 1), (3, 1), (4, 3)] {
            let (taken, mut seen) = (AtomicUsize::new(0), 0);
            let uneven = |item: usize| (0..item % 7 * 20).into_par_iter().map(|_| item).max().unwrap_or(item);
            let items = (0..).map(uneven).inspect(|_| _ = taken.fetch_add(1, Ordering::SeqCst));
            let consume = |item| {
                assert!(item == seen && taken.load(Ordering::SeqCst) <= seen + threads * per_thread);
                seen += 1;
                if item == 300 { Err(item) } else { Ok(()) }
            };
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert_eq!(pool.install(|| map_in_order(items, per_thread, uneven, consume)), Err(300));
        }
    }
}
