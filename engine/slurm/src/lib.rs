//! Runs the steps of a pipeline as Slurm jobs, through Slurm's own commands.
//!
//! [`Jobs::submit`] hands Slurm everything at once, with its dependencies, so nothing waits for the process
//! that submitted it. Each [`Job`] runs one step and leaves a receipt in the workspace. Nothing remembers job
//! numbers: a job's comment names its folder there, so the queue itself tells what is under way.

mod batches;
mod commands;
mod folder;
mod job;
mod options;
mod queue;
mod submit;
mod watch;

pub use job::Job;
pub use submit::Jobs;
