//! Memory that running steps have planned with.
//!
//! A step takes its memory bit by bit, so what is free does not show what is spoken for. Steps that run side by
//! side would each plan with the same bytes.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::{Context, Result};

/// How often a step that waits for memory looks whether it was interrupted.
const POLL: Duration = Duration::from_millis(50);

static POOL: Mutex<Pool> = Mutex::new(Pool { capacity: 0, reserved: 0 });
static RELEASED: Condvar = Condvar::new();

struct Pool {
    /// What was free when nothing was reserved.
    capacity: u64,
    reserved: u64,
}

/// Bytes that no other step of this process plans with, until this is dropped.
pub struct Reservation {
    bytes: u64,
    limit: u64,
}

impl Context {
    /// Reserves at least `least` bytes, and up to `most` within the step's [share](Self::memory).
    ///
    /// It waits while other steps have what it needs. If `least` would not fit even without them, the reservation is
    /// empty, and the caller should refuse with its [`limit`](Reservation::limit).
    pub fn reserve_memory(&self, least: u64, most: u64) -> Result<Reservation> {
        let (mut pool, mut has_waited) = (POOL.lock().unwrap(), false);
        loop {
            let free = self.memory_limit();
            if pool.reserved == 0 {
                pool.capacity = free;
            }
            let limit = free.min(pool.capacity - pool.reserved);
            if least <= limit {
                let bytes = most.min(self.memory()).clamp(least, limit);
                pool.reserved += bytes;
                return Ok(Reservation { bytes, limit });
            } else if least > pool.capacity.max(free) {
                return Ok(Reservation { bytes: 0, limit: pool.capacity.max(free) });
            }
            self.stop_if_interrupted()?;
            if !std::mem::replace(&mut has_waited, true) {
                self.notice("waiting for the memory that other steps are using");
            }
            pool = RELEASED.wait_timeout(pool, POLL).unwrap().0;
        }
    }
}

impl Reservation {
    /// How many bytes it has.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The most that it could have had when it was made.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Adds up to `more` bytes, within the share of a step that has been given more cores. Returns how many.
    pub fn grow(&mut self, context: &Context, more: u64) -> u64 {
        let mut pool = POOL.lock().unwrap();
        let more = more.min(context.memory()).min(pool.capacity - pool.reserved);
        pool.reserved += more;
        self.bytes += more;
        more
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        POOL.lock().unwrap().reserved -= self.bytes;
        RELEASED.notify_all();
    }
}
