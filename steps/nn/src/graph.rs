//! The graph under construction. The layers that add to it are in `ops`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Init, Lora, Operation, Parameter, Precision, Role, Storage};

/// Why a graph cannot be built.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{problem}", if layer.is_empty() { String::new() } else { format!("in layer `{layer}`: ") })]
pub struct GraphError {
    /// The dotted name of the layer; empty at the top level.
    pub layer: String,
    /// What is wrong.
    pub problem: String,
}

/// The result of building a part of a graph.
pub type Result<T> = std::result::Result<T, GraphError>;

/// How layers behave.
#[derive(Clone, Debug, Default)]
pub struct Mode {
    /// Whether dropout drops and batch norm uses the batch's statistics.
    pub training: bool,
    /// Parameters that get no gradient. Batch norm and dropout among them behave as in evaluation.
    pub frozen: BTreeSet<String>,
    /// Parameters to declare under another name, such as one task's own head.
    pub aliases: BTreeMap<String, String>,
    /// What the factors and results of matrix products and convolutions are rounded to.
    pub precision: Precision,
}

impl Mode {
    /// Training in `f32` with nothing frozen.
    pub fn training() -> Self {
        Self { training: true, ..Self::default() }
    }

    /// Evaluation in `f32`.
    pub fn evaluation() -> Self {
        Self::default()
    }
}

/// An array in a graph: dense, in row-major order. Integers are `u32`s in the place of `f32`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    /// Reshaped views share a slot.
    pub(crate) slot: usize,
    shape: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Input,
    State,
    Parameter(usize),
    Computed,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub len: usize,
    pub source: Source,
    /// Whether it depends on a parameter that is being trained.
    pub trained: bool,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub operation: Arc<dyn Operation>,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub layer: String,
}

/// Operations in the order in which they were added, which is an order in which they can run.
#[derive(Clone)]
pub struct Graph {
    pub(crate) mode: Mode,
    pub(crate) slots: Vec<Slot>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) parameters: Vec<(Parameter, Value)>,
    /// Statistics, each with this batch's contribution to it.
    pub(crate) observations: Vec<(Value, Value)>,
    pub(crate) layer: String,
    pub(crate) noise_streams: u64,
    /// The adapters in force, under which other parameters are fixed.
    pub(crate) lora: Option<Lora>,
    /// The lengths in force while layers are built without padding.
    pub(crate) packed_lengths: Option<Value>,
    shapes: Vec<Vec<usize>>,
    by_name: BTreeMap<String, usize>,
    among_frozen: bool,
}

impl Graph {
    /// An empty graph.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            slots: Vec::new(),
            nodes: Vec::new(),
            parameters: Vec::new(),
            observations: Vec::new(),
            layer: String::new(),
            noise_streams: 0,
            lora: None,
            packed_lengths: None,
            shapes: Vec::new(),
            by_name: BTreeMap::new(),
            among_frozen: false,
        }
    }

    /// A value that the caller fills before each run. Its first axis is usually the examples.
    pub fn input(&mut self, shape: &[usize]) -> Value {
        self.value(shape, Source::Input, false)
    }

    /// A value that lasts from run to run, such as a cache of keys. Plans that declare the same states
    /// in the same order share them through an arena.
    pub fn state(&mut self, shape: &[usize]) -> Value {
        self.value(shape, Source::State, false)
    }

    /// A learned array, named within the current scope. The same name gives the same array.
    pub fn parameter(&mut self, name: &str, shape: &[usize], init: Init) -> Result<Value> {
        self.declare(name, Parameter::new(shape, init, Storage::Plain, Role::Learned))
    }

    /// A parameter in any storage and role, named within the current scope. Its value has the stored shape.
    pub fn declare(&mut self, name: &str, mut parameter: Parameter) -> Result<Value> {
        let name = self.full_name(name);
        parameter.name = self.mode.aliases.get(&name).cloned().unwrap_or(name);
        let shape = &parameter.shape;
        self.require(!shape.contains(&0), || {
            format!("`{}` would have the empty shape {shape:?}", parameter.name)
        })?;
        self.among_frozen = self.mode.frozen.contains(&parameter.name);
        if let Some(&index) = self.by_name.get(&parameter.name) {
            let (earlier, value) = &self.parameters[index];
            return earlier.agrees_with(&parameter).map(|()| *value);
        }
        if self.lora.is_some() {
            parameter.role = Role::Fixed;
        }
        let trained = parameter.role == Role::Learned && !self.among_frozen;
        let value =
            self.value(&parameter.storage.shape(shape), Source::Parameter(self.parameters.len()), trained);
        self.by_name.insert(parameter.name.clone(), self.parameters.len());
        self.parameters.push((parameter, value));
        Ok(value)
    }

    /// Makes `contribution` this shard's term of the batch statistic that `statistic` moves towards.
    pub fn observe(&mut self, statistic: Value, contribution: Value) {
        self.observations.push((statistic, contribution));
    }

    /// Builds a part of the graph with `name` and a dot before its parameters' and layers' names.
    pub fn scope<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let inner = self.full_name(name);
        let outer = std::mem::replace(&mut self.layer, inner);
        let built = build(self);
        self.layer = outer;
        built
    }

    /// `name` within the current scope.
    pub fn full_name(&self, name: &str) -> String {
        if self.layer.is_empty() || name.is_empty() {
            [&self.layer, name].concat()
        } else {
            format!("{}.{name}", self.layer)
        }
    }

    /// Adds an operation with one output.
    pub fn apply(&mut self, operation: impl Operation, inputs: &[Value], shape: &[usize]) -> Value {
        self.apply_many(operation, inputs, [shape])[0]
    }

    /// Adds an operation whose output has the shape of its first input.
    pub fn apply_alike(&mut self, operation: impl Operation, inputs: &[Value]) -> Value {
        self.apply(operation, inputs, &self.shape(inputs[0]))
    }

    /// Adds an operation with several outputs. Gradients flow back through the first alone; the others
    /// are for what the backward pass needs.
    pub fn apply_many<const N: usize>(
        &mut self,
        operation: impl Operation,
        inputs: &[Value],
        shapes: [&[usize]; N],
    ) -> [Value; N] {
        let outputs = shapes.map(|shape| self.output(shape));
        self.apply_into(operation, inputs, &outputs);
        outputs
    }

    /// A value for [`apply_into`](Self::apply_into) to compute.
    pub fn output(&mut self, shape: &[usize]) -> Value {
        self.value(shape, Source::Computed, false)
    }

    /// Adds an operation that writes new [outputs](Self::output), or updates [states](Self::state) in place.
    pub fn apply_into(&mut self, operation: impl Operation, inputs: &[Value], outputs: &[Value]) {
        self.slots[outputs[0].slot].trained = inputs.iter().any(|input| self.slots[input.slot].trained);
        let (inputs, outputs, layer) = (inputs.to_vec(), outputs.to_vec(), self.layer.clone());
        self.nodes.push(Node { operation: Arc::new(operation), inputs, outputs, layer });
    }

    /// The same numbers in another shape. It costs nothing.
    pub fn reshape(&mut self, value: Value, shape: &[usize]) -> Result<Value> {
        let fits = count(shape) == self.len(value);
        self.require(fits, || format!("cannot reshape {:?} to {shape:?}", self.shape(value)))?;
        self.shapes.push(shape.to_vec());
        Ok(Value { slot: value.slot, shape: self.shapes.len() - 1 })
    }

    /// The length of each axis.
    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.shapes[value.shape].clone()
    }

    /// The lengths of exactly `N` axes; `expected` names them for the error.
    pub fn axes<const N: usize>(&self, value: Value, expected: &str) -> Result<[usize; N]> {
        let error = |shape| self.error(format!("expected an input of shape {expected}, found {shape:?}"));
        self.shape(value).try_into().map_err(error)
    }

    /// The number of elements.
    pub fn len(&self, value: Value) -> usize {
        self.slots[value.slot].len
    }

    /// The length of the last axis.
    pub fn width(&self, value: Value) -> usize {
        self.shapes[value.shape].last().copied().unwrap_or(1)
    }

    /// Whether a layer added now should behave as in training: not if the last parameter was frozen.
    pub fn training(&self) -> bool {
        self.mode.training && !self.among_frozen
    }

    /// Each layer's name with the shape of its last output, in order.
    pub fn layers(&self) -> Vec<(&str, &[usize])> {
        let last_nodes = self.nodes.chunk_by(|a, b| a.layer == b.layer).filter_map(<[Node]>::last);
        let named = last_nodes.filter(|node| !node.layer.is_empty());
        named.map(|node| (node.layer.as_str(), self.shapes[node.outputs[0].shape].as_slice())).collect()
    }

    /// An error in the current layer.
    pub fn error(&self, problem: impl Into<String>) -> GraphError {
        GraphError { layer: self.layer.clone(), problem: problem.into() }
    }

    /// An error in the current layer unless `condition` holds.
    pub fn require(&self, condition: bool, problem: impl FnOnce() -> String) -> Result<()> {
        if condition { Ok(()) } else { Err(self.error(problem())) }
    }

    pub(crate) fn viewed_as(&self, value: Value, like: Value) -> Value {
        assert_eq!(self.len(value), self.len(like), "a gradient has the size of its value");
        Value { slot: value.slot, shape: like.shape }
    }

    fn value(&mut self, shape: &[usize], source: Source, trained: bool) -> Value {
        self.slots.push(Slot { len: count(shape), source, trained });
        self.shapes.push(shape.to_vec());
        Value { slot: self.slots.len() - 1, shape: self.shapes.len() - 1 }
    }
}

/// No array, and no model, has more numbers than this: 256 GiB of them.
pub(crate) const MOST_NUMBERS: usize = 1 << 36;

/// The number of elements of a shape. It saturates, so that absurd sizes reach the check against the limit.
pub(crate) fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &axis| count.saturating_mul(axis))
}
