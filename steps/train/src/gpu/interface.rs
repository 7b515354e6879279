//! What the steps ask of a GPU. The crate `engine-gpu` provides it.

use std::ops::Range;

use engine_core::Result;
use engine_nn::{Executed, Expression, Plan, Precision, Shard, Value};
use serde::Serialize;

/// A way to the machine's GPUs.
pub trait Driver: Send + Sync {
    /// The adapters, best first, in an order that does not change while the process runs.
    fn adapters(&self) -> Vec<Adapter>;

    /// A new logical device on the adapter at this position.
    fn open(&self, adapter: usize) -> Result<Box<dyn Gpu>>;
}

/// A GPU, or a program that acts as one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Adapter {
    /// The model.
    pub name: String,
    /// The graphics API, and the driver with its version.
    pub driver: String,
    /// Whether it is a program on the CPU.
    pub is_software: bool,
    /// Whether it has 16-bit floating-point numbers.
    pub has_f16: bool,
    /// Whether it has instructions that multiply matrices of them.
    pub has_matrices: bool,
    /// The most bytes in one buffer. Larger arrays take several.
    pub buffer_bytes: u64,
}

/// Numbers on a GPU, which last as long as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Array(pub usize);

/// A part of an array.
pub type Span = (Array, Range<usize>);

/// A plan that a GPU has compiled.
#[derive(Clone, Copy)]
pub struct Loaded(pub usize);

/// Some ranges of the flat arrays, which a GPU has shared out among its threads.
#[derive(Clone, Copy)]
pub struct Ranges(pub usize);

/// A claim to numbers that are on their way to the host.
pub struct Receipt(pub u64);

/// One logical device. Its work is done in the order in which it is asked for, and starts when it is
/// submitted or waited for.
pub trait Gpu: Send {
    /// An array of zeros.
    fn allocate(&mut self, len: usize) -> Result<Array>;

    /// A table for [`Kept`], if there is room to spare.
    fn allocate_table(&mut self, len: usize) -> Option<Array>;

    /// Copies numbers into an array, from `start` on.
    fn write(&mut self, array: Array, start: usize, numbers: &[f32]) -> Result<()>;

    /// Waits for numbers of an array, from `start` on.
    fn read(&mut self, array: Array, start: usize, numbers: &mut [f32]) -> Result<()>;

    /// Has these spans sent to the host, without waiting.
    fn fetch(&mut self, spans: &[Span]) -> Result<Receipt>;

    /// Waits for what was fetched.
    fn collect(&mut self, receipt: Receipt) -> Result<Vec<f32>>;

    /// Starts the work that has been asked for.
    fn submit(&mut self) -> Result<()>;

    /// Compiles a plan that was built in `f32`. The factors of its products are rounded to `precision`.
    fn load(&mut self, plan: &Plan, precision: Precision) -> Result<Loaded>;

    /// Runs a plan.
    fn run(&mut self, plan: Loaded, run: Run) -> Result<()>;

    /// Where one of a plan's outputs lies until the next plan is loaded or run.
    fn output(&self, plan: Loaded, value: Value) -> Span;

    /// Prepares passes over these ranges, which ascend.
    fn divide(&mut self, ranges: &[Range<usize>]) -> Result<Ranges>;

    /// Finds the sum of the squares in each range of `array`. They last until these ranges are measured again.
    fn measure(&mut self, ranges: Ranges, array: Array, gauge: Option<Gauge>) -> Result<Span>;

    /// Applies a rule to each number of the ranges.
    fn sweep(&mut self, ranges: Ranges, sweep: &Sweep) -> Result<()>;
}

/// The operands of one run of a plan.
pub struct Run<'a> {
    /// The flat weights.
    pub weights: Array,
    /// The flat gradient, for a training plan.
    pub gradient: Option<Array>,
    /// Which part of the update this is.
    pub shard: Shard,
    /// [All inputs](Plan::input_range). The GPU may append to them.
    pub inputs: &'a mut Vec<f32>,
    /// The inputs that stay on the GPU.
    pub kept: Option<Kept<'a>>,
    /// Is told of each kernel, which is then waited for.
    pub watch: Option<&'a mut dyn FnMut(Executed)>,
}

/// Inputs whose examples have a row each in a table on the GPU.
pub struct Kept<'a> {
    /// Each one's table, and its range among all inputs.
    pub inputs: &'a [Span],
    /// Each example's row.
    pub positions: &'a [u32],
    /// Whether to take the examples from the tables. Otherwise they are put there.
    pub are_stored: bool,
}

/// How a gradient's norm sets the scale of [gauged](Sweep::is_gauged) sweeps. They do nothing if it is
/// not finite.
#[derive(Clone, Copy)]
pub struct Gauge {
    /// The factor that undoes the loss scale.
    pub unscale: f32,
    /// The norm that the gradient is scaled down to.
    pub most_norm: Option<f32>,
    /// Whether one norm that is not finite stops them for good.
    pub halts: bool,
}

/// A pass over several arrays of one layout.
pub struct Sweep<'a> {
    /// The arrays.
    pub arrays: &'a [Array],
    /// Each maps the scale and a number of each array to a new number for each.
    pub rules: &'a [Expression],
    /// For each range, the position of its rule.
    pub chosen: &'a [usize],
    /// Whether the last [`Gauge`] applies. Otherwise the scale is 1.
    pub is_gauged: bool,
}
