//! Giving each of a process's devices to one step at a time.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The numbers of the devices that are in use.
#[derive(Default)]
pub struct Pool(Mutex<BTreeSet<usize>>);

/// Devices that no other step has, until this is dropped.
pub struct Lease {
    /// Their numbers.
    pub slots: Vec<usize>,
    pool: &'static Pool,
}

impl Pool {
    /// With all devices free.
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeSet::new()))
    }

    fn taken(&self) -> MutexGuard<'_, BTreeSet<usize>> {
        self.0.lock().expect("nothing panics under this lock")
    }

    /// Takes the devices that `pick` chooses, given which are free. While it chooses none, it calls `waiting`.
    pub fn wait<E>(
        &'static self,
        pick: impl Fn(&dyn Fn(usize) -> bool) -> Vec<usize>,
        mut waiting: impl FnMut() -> Result<(), E>,
    ) -> Result<Lease, E> {
        loop {
            let mut taken = self.taken();
            let slots = pick(&|slot| !taken.contains(&slot));
            taken.extend(&slots);
            drop(taken);
            if !slots.is_empty() {
                return Ok(Lease { slots, pool: self });
            }
            waiting()?;
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.taken().retain(|slot| !self.slots.contains(slot));
    }
}
