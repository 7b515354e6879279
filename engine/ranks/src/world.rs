//! All ranks: one that gives orders, and the rest, which wait for them.

use std::sync::{Arc, Mutex, PoisonError};

use crate::{Ranks, Transport, Wait};

/// One process's place among all that were started together. Clones share it.
#[derive(Clone)]
pub struct World {
    transport: Arc<dyn Transport>,
    /// Held while the ranks are at one piece of work.
    turn: Arc<Mutex<()>>,
}

impl World {
    /// The ranks that `transport` connects.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, turn: Arc::default() }
    }

    /// Whether this is rank 0.
    pub fn is_leader(&self) -> bool {
        self.transport.rank() == 0
    }

    /// The number of ranks.
    pub fn count(&self) -> usize {
        self.transport.count()
    }

    /// On the leader: once the ranks are free, gives `order` to the first `count`, and does its own part.
    ///
    /// `work` must [leave](Ranks::leave) the ranks that it is given.
    pub fn lead<T>(&self, count: usize, order: &[u8], work: impl FnOnce(Ranks) -> T) -> T {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        self.send(count, count, order);
        self.take_part(count, work)
    }

    /// On the leader: tells the others that no more orders will come.
    pub fn dismiss(&self) {
        self.send(self.count(), 0, &[]);
    }

    /// On the others: calls `work` with each order, until they are dismissed. It must [leave](Ranks::leave) too.
    pub fn follow(&self, mut work: impl FnMut(&[u8], Ranks)) {
        loop {
            let mut header = [[0; 8]; 2];
            self.transport.exchange(&[], &mut [(0, header.as_flattened_mut())], Wait::Patient);
            let [count, length] = header.map(|number| u64::from_le_bytes(number) as usize);
            if count == 0 {
                return;
            }
            let mut order = vec![0; length];
            self.transport.exchange(&[], &mut [(0, &mut order)], Wait::Busy);
            self.take_part(count, |ranks| work(&order, ranks));
        }
    }

    fn send(&self, receivers: usize, count: usize, order: &[u8]) {
        let header = [count, order.len()].map(|number| (number as u64).to_le_bytes());
        let messages = (1..receivers).flat_map(|rank| [(rank, header.as_flattened()), (rank, order)]);
        self.transport.exchange(&Vec::from_iter(messages), &mut [], Wait::Patient);
    }

    fn take_part<T>(&self, count: usize, work: impl FnOnce(Ranks) -> T) -> T {
        /// A panic can come where the others expect numbers, and there is no way to tell them of it.
        struct AbortOnPanic<'a>(&'a dyn Transport);
        impl Drop for AbortOnPanic<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.abort();
                }
            }
        }
        let _guard = AbortOnPanic(&*self.transport);
        work(Ranks::first(count, self.transport.clone()))
    }
}
