//! An error and an exit status in place of an abort, which cannot be caught.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use signal_hook::SigId;
use signal_hook::consts::SIGABRT;
use signal_hook::low_level::{exit, register, unregister};

/// The exit status when the system refused something.
const FAILED: i32 = 1;
/// The exit status for a pipeline that is refused.
const REFUSED: i32 = 2;

/// While this lives, an abort ends the process with an error.
pub struct AbortAsError(SigId);

impl AbortAsError {
    /// For an abort while a pipeline is read.
    pub(crate) fn of_pipeline(message: &str) -> io::Result<Self> {
        Self::new(message, REFUSED, || true)
    }

    /// For the abort that follows when the system refuses memory, such as some that a plugin has not planned.
    pub fn of_refused_memory() -> io::Result<Self> {
        let limit = super::ulimit::room().map_or(String::new(), |(_, name)| format!(" within {name}"));
        let message = format!("there is no more memory{limit}; finished steps and checkpoints are kept");
        Self::new(&message, FAILED, || io::Error::last_os_error().kind() == io::ErrorKind::OutOfMemory)
    }

    #[allow(unsafe_code)]
    fn new(message: &str, status: i32, applies: fn() -> bool) -> io::Result<Self> {
        let (stderr, line) =
            (File::from(io::stderr().as_fd().try_clone_to_owned()?), format!("error: {message}\n"));
        let explain = move || {
            if applies() {
                _ = (&stderr).write_all(line.as_bytes());
                exit(status)
            }
        };
        // SAFETY: the action reads `errno` and calls `write` and `_exit`, which a signal handler may. It does not lock,
        // allocate or panic.
        unsafe { register(SIGABRT, explain) }.map(Self)
    }
}

impl Drop for AbortAsError {
    fn drop(&mut self) {
        unregister(self.0);
    }
}
