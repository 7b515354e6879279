//! Messages between the processes, or ranks, that share a step. It knows nothing of steps or tensors.
//!
//! Rank 0 leads the [`World`]: it hands out work, and the others wait for it. Those that take part in one
//! piece of work are its [`Ranks`]. Both speak through a [`Transport`]: MPI, or [`in_process`] channels.

mod channels;
mod group;
mod launch;
mod world;

pub use channels::in_process;
pub use group::{Parting, Ranks};
pub use launch::Launch;
pub use world::World;

/// Carries bytes between ranks. A rank that dies must take the others with it, so nothing here can fail.
pub trait Transport: Send + Sync {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// The number of processes.
    fn count(&self) -> usize;

    /// Sends to and receives from other ranks, all at once, and returns when that is complete.
    ///
    /// Messages from one rank to another arrive in order, and both know their lengths. Empty ones do not count.
    fn exchange(&self, outgoing: &[(usize, &[u8])], incoming: &mut [(usize, &mut [u8])], wait: Wait);

    /// Ends all ranks.
    fn abort(&self);
}

/// How to wait for an exchange.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// The other ranks are at it too, and a transfer may move only while it is attended to.
    Busy,
    /// The other ranks may be at work for long.
    Patient,
}
