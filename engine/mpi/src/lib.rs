//! MPI as a [`Transport`]. This is the only crate that needs an MPI library.
//!
//! It uses point-to-point messages alone, because MPI's reductions fix no order of summation. The few calls
//! go through `calls.c` and not the `mpi` crate, which needs libclang to build; clusters seldom have that.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use engine_ranks::{Transport, Wait};

/// MPI counts a message's length in an `int`.
const LONGEST_MESSAGE: usize = 1 << 30;
/// A patient rank sleeps for this share of the time that it has waited, which bounds how late it wakes.
const NAP_SHARE: u32 = 32;
const FIRST_NAP_AFTER: Duration = Duration::from_millis(5);
const LONGEST_NAP: Duration = Duration::from_millis(10);

#[repr(C)]
struct Message {
    bytes: *const u8,
    length: c_int,
    rank: c_int,
    is_outgoing: c_int,
}

unsafe extern "C" {
    fn engine_mpi_init(rank: &mut c_int, count: &mut c_int) -> c_int;
    fn engine_mpi_finalize();
    fn engine_mpi_abort();
    fn engine_mpi_start(messages: *const Message, count: c_int);
    fn engine_mpi_advance() -> c_int;
}

struct Mpi {
    rank: usize,
    count: usize,
    /// Whether MPI may still be called. Whoever calls it holds this lock.
    is_open: Mutex<bool>,
}

/// Starts MPI, calls `work`, and ends MPI together with the other ranks. A process can do so once.
///
/// It is `None` if the library lets only one thread call it.
pub fn with_transport<T>(work: impl FnOnce(Arc<dyn Transport>) -> T) -> Option<T> {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    assert!(!HAS_STARTED.swap(true, Relaxed), "MPI cannot be started twice");
    let (mut rank, mut count) = (0, 0);
    // SAFETY: this is the process's first call of MPI.
    let allows_threads = unsafe { engine_mpi_init(&mut rank, &mut count) } != 0;
    let mpi = Arc::new(Mpi { rank: rank as usize, count: count as usize, is_open: Mutex::new(true) });
    let outcome = allows_threads.then(|| work(mpi.clone()));
    *mpi.is_open.lock().expect("no exchange has panicked") = false;
    // SAFETY: this thread started MPI, no exchange is under way, and none can begin.
    unsafe { engine_mpi_finalize() };
    outcome
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    fn exchange(&self, outgoing: &[(usize, &[u8])], incoming: &mut [(usize, &mut [u8])], wait: Wait) {
        let message = |rank: usize, bytes: *const u8, length: usize, is_outgoing: bool| Message {
            bytes,
            length: length as c_int,
            rank: rank as c_int,
            is_outgoing: is_outgoing.into(),
        };
        // Receives go first, so that what arrives lands in place.
        let mut messages = Vec::new();
        for (rank, bytes) in incoming {
            let pieces = bytes.chunks_mut(LONGEST_MESSAGE);
            messages.extend(pieces.map(|piece| message(*rank, piece.as_mut_ptr(), piece.len(), false)));
        }
        for (rank, bytes) in outgoing {
            let pieces = bytes.chunks(LONGEST_MESSAGE);
            messages.extend(pieces.map(|piece| message(*rank, piece.as_ptr(), piece.len(), true)));
        }

        let (is_open, started) = (self.is_open.lock().expect("no exchange has panicked"), Instant::now());
        assert!(*is_open, "MPI has ended");
        // SAFETY: the lock keeps other threads out, and the bytes stay borrowed until all transfers are complete.
        unsafe {
            engine_mpi_start(messages.as_ptr(), messages.len() as c_int);
            // `MPI_Waitall` would spin, and take a core from the rank that is waited for.
            while engine_mpi_advance() == 0 {
                match started.elapsed() {
                    waited if wait == Wait::Patient && waited > FIRST_NAP_AFTER => {
                        thread::sleep((waited / NAP_SHARE).min(LONGEST_NAP));
                    }
                    _ => thread::yield_now(),
                }
            }
        }
    }

    fn abort(&self) {
        if let Ok(is_open) = self.is_open.lock()
            && *is_open
        {
            // SAFETY: MPI has not ended, and the lock keeps other threads out.
            unsafe { engine_mpi_abort() };
        }
    }
}
