//! The `engine` binary, end to end. It is one test binary, so that it links once.

mod sandbox;

#[cfg(unix)]
mod running;
