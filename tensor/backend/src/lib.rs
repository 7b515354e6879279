//! What training and inference ask of a device.
//!
//! An update is [`Backend::differentiate`], which takes the weights and a batch and gives a gradient, and then
//! [`Backend::apply`], which takes that and the [`State`] and gives the next. What happens to a gradient on the way
//! is written once, in [`Step`]. Results come back by [`Ticket`], so that a device can run ahead of the host.

mod array;
mod error;
pub mod gpus;
mod piece;
pub mod pool;
pub mod sharding;
mod step;
mod tracer;
mod tree;
mod work;

use engine_kernels::Buffer;
use engine_passes::Program;

pub use array::{Array, ArrayRef, Handle, State};
pub use error::{Error, Result};
pub use piece::{MoveTowards, Piece};
pub use step::{Optimizers, Scaling, Setting, Step};
pub use tracer::Tracer;
pub use tree::{Forest, Subtree};
pub use work::{Examples, Executed, Position, Run, Watcher, Work};

/// A program that a back end has compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Executable(pub usize);

/// A claim to results that may not have reached the host yet.
#[must_use]
pub struct Ticket(pub u64);

/// The sum of the shards' gradients, which the back end holds until it is asked for the next.
pub struct Gradient {
    /// One of the programs that computed it. All of them reach the same parameters.
    pub of: Executable,
    /// The number of shards.
    pub shards: usize,
}

/// A device, or several that act as replicas. It does its work in the order in which it is asked.
pub trait Backend: Send {
    /// The hardware that its results depend on, if they depend on any.
    fn hardware(&self) -> Option<&str>;

    /// How many batches it evaluates side by side.
    fn width(&self) -> usize;

    /// How many tickets the caller should leave unredeemed, to keep it busy. At zero, all work is done when asked for.
    fn lookahead(&self) -> usize;

    /// Lets it use more of the host's cores, for this many replicas. No result changes.
    fn grow(&mut self, _replicas: usize, _cores: usize) {}

    /// Whether each new shape of batch costs seconds, so that padding to fewer shapes pays.
    fn compiles_slowly(&self) -> bool {
        false
    }

    /// What it has counted, for a step's record.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// Makes a program ready to run.
    fn compile(&mut self, program: &Program) -> Result<Executable>;

    /// The bytes of the host's memory that a replica needs for a program, beyond what it has.
    fn missing_memory(&self, _executable: Executable) -> usize {
        0
    }

    /// Frees a program that will not run again.
    fn discard(&mut self, executable: Executable);

    /// Gives the device a copy of `numbers`, if it needs one. They may replace an earlier array of that length.
    /// It may wait to take them from the host's copy that comes with the handle.
    fn upload(&mut self, numbers: &[f32], replacing: Option<Handle>) -> Result<Handle>;

    /// Brings the host's copy of an array up to date. With several ranks all must call it, and the leader's is.
    fn download(&mut self, array: &mut Array) -> Result<()>;

    /// Copies an array as it is now into the host's memory.
    fn read(&mut self, array: ArrayRef, copy: &mut [f32]) -> Result<()>;

    /// Copies numbers within the host's memory, on the threads that it has there.
    fn copy(&mut self, from: &[f32], to: &mut [f32]) {
        to.copy_from_slice(from);
    }

    /// Runs each shard of `work`, which has one batch.
    fn evaluate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<Ticket>;

    /// Runs each shard of each batch of `work`, and adds up their gradients: a shard's batches in order, and then the
    /// shards as a [`Forest`] does. So the sum does not depend on the number of replicas.
    fn differentiate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<(Gradient, Ticket)>;

    /// Waits until `work` has been handed all outputs of the runs that a ticket is for.
    fn collect(&mut self, ticket: Ticket, work: &dyn Work) -> Result<()>;

    /// Moves the weights and their moments. The ticket is for [`norms`](Self::norms).
    fn apply(&mut self, state: State, gradient: Gradient, step: &Step) -> Result<(State, Ticket)>;

    /// Sets the sum of the squares of the gradient of each parameter that a step reached, before any scaling.
    /// Returns false if those are not finite. The weights then still are, and under a loss scale nothing has moved.
    fn norms(&mut self, ticket: Ticket, squares: &mut [f64]) -> Result<bool>;

    /// Moves `average` by `share` towards `weights`.
    fn blend(&mut self, average: &mut Array, weights: ArrayRef, share: f32) -> Result<()>;
}

impl dyn Backend + '_ {
    /// Gives the device an array that only the host has had.
    pub fn adopt(&mut self, array: &mut Array) -> Result<()> {
        self.upload(&array.host, None).map(|handle| array.handle = handle)
    }

    /// A copy of an array as it is now.
    pub fn snapshot(&mut self, array: ArrayRef) -> Result<Buffer> {
        let mut copy = Buffer::zeros(array.host.len());
        self.read(array, &mut copy).map(|()| copy)
    }
}
