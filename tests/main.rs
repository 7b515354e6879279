//! The `engine` binary, end to end. It is one test binary, so that it links once.

mod mistakes;
mod sandbox;

mod datasets;
#[cfg(unix)]
mod caching;
#[cfg(unix)]
mod downloads;
#[cfg(unix)]
mod inspecting;
#[cfg(unix)]
mod running;
#[cfg(unix)]
mod scripts;
#[cfg(unix)]
mod shell;
#[cfg(unix)]
mod sweeps;
#[cfg(unix)]
mod upkeep;
