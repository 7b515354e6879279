//! The `engine` binary, end to end. It is one test binary, so that it links once.

mod acceptance;
mod experiments;
mod fuzzing;
mod identity;
mod limits;
mod mistakes;
mod onnx;
mod planner;
mod sandbox;
mod starting;
mod torch;
mod training;
mod web;

#[cfg(unix)]
mod bucket;
#[cfg(unix)]
mod caching;
#[allow(dead_code, reason = "the graph's tests use the rest")]
#[path = "../tensor/nn/tests/nn/case.rs"]
mod case;
mod datasets;
#[cfg(unix)]
mod downloads;
#[cfg(unix)]
mod faults;
#[cfg(unix)]
mod inspecting;
mod models;
#[cfg(all(unix, feature = "mpi"))]
mod mpi;
#[cfg(unix)]
mod running;
#[cfg(unix)]
mod scripts;
#[cfg(unix)]
mod sharing;
#[cfg(unix)]
mod shell;
#[cfg(unix)]
mod slurm;
#[cfg(unix)]
mod sweeps;
#[cfg(unix)]
mod upkeep;
