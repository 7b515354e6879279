//! An error and an exit status in place of an abort, which cannot be caught.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use signal_hook::SigId;
use signal_hook::consts::SIGABRT;
use signal_hook::low_level::{exit, register, unregister};

/// The exit status for a pipeline that is refused.
const REFUSED: i32 = 2;

/// While this lives, an abort ends the process with an error.
pub(super) struct Explained(SigId);

impl Explained {
    #[allow(unsafe_code)]
    pub fn new(message: &str) -> io::Result<Self> {
        let (stderr, line) =
            (File::from(io::stderr().as_fd().try_clone_to_owned()?), format!("error: {message}\n"));
        let explain = move || {
            _ = (&stderr).write_all(line.as_bytes());
            exit(REFUSED)
        };
        // SAFETY: the action calls only `write` and `_exit`, which a signal handler may. It does not lock,
        // allocate or panic.
        unsafe { register(SIGABRT, explain) }.map(Self)
    }
}

impl Drop for Explained {
    fn drop(&mut self) {
        unregister(self.0);
    }
}
