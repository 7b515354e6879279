//! What an operation provides, and what it is given.

use std::any::Any;

use engine_kernels::{Epilogue, Team};

use crate::{Description, Graph, GraphError, Key, Result, Value};

/// A node of the graph. Its builder checks the shapes and stores the sizes that it needs.
///
/// To keep the promise of the same bytes everywhere, `run` must depend on nothing but its [`Call`], and
/// not on the size of the team. [`kernels::map`](crate::kernels::map) and [`Team::split`] see to that.
pub trait Operation: Any + Send + Sync {
    /// Its name in profiles and errors.
    fn name(&self) -> &'static str;

    /// Writes all of each output, whose earlier contents are unspecified.
    fn run(&self, call: Call);

    /// What it computes, which lets a GPU run it.
    fn describe(&self) -> Option<Description<'_>> {
        None
    }

    /// Adds the nodes that compute each input's gradient. Those that nothing needs are dropped later.
    fn gradient(&self, graph: &mut Graph, _node: &Backward) -> Result<Gradients> {
        Err(no_gradient(graph, self.name()))
    }

    /// How it can merge with a neighbour.
    fn fusion(&self) -> Fusion {
        Fusion::None
    }

    /// Whether it can work on values [without their padding](Graph::without_padding).
    fn rows(&self) -> Rows {
        Rows::Placed
    }

    /// Whether each example's output depends, bit for bit, on nothing but its own inputs and the
    /// parameters. Among frozen layers it can then be [remembered](crate::Memo).
    fn treats_examples_apart(&self) -> bool {
        false
    }

    /// The bytes of the tables that it builds when it first runs. One that grows with the shapes must wait until
    /// then, so that a graph that is too large can be refused.
    fn table_bytes(&self) -> usize {
        0
    }

    /// Its multiply-adds, if it is dominated by them.
    fn work(&self) -> usize {
        0
    }
}

pub(crate) fn no_gradient(graph: &Graph, name: &str) -> GraphError {
    graph.error(format!("`{name}` has no gradient"))
}

/// The gradient of each input in turn. `None`, or a missing entry, is for inputs such as labels.
pub type Gradients = Vec<Option<Value>>;

/// A node whose gradient is wanted.
pub struct Backward<'a> {
    /// Its inputs.
    pub inputs: &'a [Value],
    /// Its outputs.
    pub outputs: &'a [Value],
    /// The gradient of its first output.
    pub upstream: Value,
}

/// An operation's part in the [`Epilogue`] of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusion {
    /// It runs alone.
    None,
    /// It applies [`Call::epilogue`] to its first output, and takes a bias of this width, if any.
    Host {
        /// The length of its rows.
        bias_width: Option<usize>,
    },
    /// It adds its two inputs; the second may repeat.
    Add,
    /// It is ReLU.
    Relu,
    /// It passes its first input where its second is positive.
    Gate,
}

/// How an operation treats the rows of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// It relies on their number or their places.
    Placed,
    /// It takes their number from its slices, and each output has a row for each.
    Kept,
    /// It takes their number from its slices, and its outputs do not depend on it in size.
    Consumed,
    /// It packs those of its first input, by the lengths in its second.
    Packed,
}

/// Which part of an update a run computes.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// The update's stream of random numbers, the same for all its shards.
    pub noise: Key,
    /// The position of the shard's first example within the update.
    pub first_example: usize,
    /// Its share of the update's examples, by which batch statistics are weighted.
    pub share: f32,
}

impl Shard {
    /// All of an update, or an evaluation.
    pub fn whole(noise: Key) -> Self {
        Self { noise, first_example: 0, share: 1.0 }
    }
}

/// The operands of one run of an operation.
pub struct Call<'a, 'b> {
    /// The threads to use.
    pub team: &'a Team,
    /// The inputs. Read integers through `bytemuck::cast_slice`.
    pub inputs: &'b [&'a [f32]],
    /// The outputs.
    pub outputs: &'b mut [&'a mut [f32]],
    /// Empty unless the operation is a [`Fusion::Host`].
    pub epilogue: Epilogue<'a>,
    /// Which part of the update this is.
    pub shard: Shard,
}

impl<'a> Call<'a, '_> {
    /// The first `I` inputs and `O` outputs.
    pub fn operands<const I: usize, const O: usize>(&mut self) -> ([&'a [f32]; I], [&'a mut [f32]; O]) {
        let inputs = std::array::from_fn(|index| self.inputs[index]);
        (inputs, std::array::from_fn(|index| std::mem::take(&mut self.outputs[index])))
    }
}
