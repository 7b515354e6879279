//! Overlapping work that waits for a disk or a network. It takes more threads than there are cores, and
//! would stall a pool that computes.

use std::sync::Mutex;
use std::thread;

/// Does `work` for each item, up to `at_once` at a time. After an error it starts no more.
pub fn overlap<T, E: Send>(
    items: impl Iterator<Item = T> + Send,
    at_once: usize,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let threads = items.size_hint().1.map_or(at_once, |count| count.min(at_once));
    let pending = Mutex::new(Ok(items));
    let next = || pending.lock().unwrap().as_mut().ok()?.next();
    let take_turns = || {
        if let Err(error) = std::iter::from_fn(next).try_for_each(&work) {
            let mut pending = pending.lock().unwrap();
            if pending.is_ok() {
                *pending = Err(error);
            }
        }
    };
    thread::scope(|scope| {
        // With fewer threads than were asked for, it only takes longer.
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, take_turns)));
        take_turns();
    });
    pending.into_inner().unwrap().map(drop)
}
