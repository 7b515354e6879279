//! The graph: nodes in order, and the type of each value.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::primitives::sources::Declaration;
use crate::{DType, MOST_NUMBERS, Op, Rows, Type, count};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Dropout drops, and batch norm uses the batch's statistics.
    Training,
    /// Neither does.
    Evaluation,
}

/// A tensor in a graph. It stays valid through every pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(usize);

impl Value {
    /// Its position among the graph's values.
    pub fn index(self) -> usize {
        self.0
    }
}

/// An operation with its operands.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<Value>,
    /// What it defines.
    pub outputs: Vec<Value>,
    /// The dotted name of its layer.
    pub layer: Arc<str>,
    /// Whether it belongs to the backward pass.
    pub is_backward: bool,
}

impl Node {
    /// An error in its layer.
    pub fn error(&self, problem: impl Into<String>) -> GraphError {
        GraphError { layer: self.layer.to_string(), problem: problem.into() }
    }
}

/// Operations in the order in which they were added, which is an order in which they can run.
#[derive(Clone)]
pub struct Graph {
    mode: Mode,
    nodes: Vec<Node>,
    types: Vec<Type>,
    /// For each value that has no padding, the examples' lengths.
    lengths: Vec<Option<Value>>,
    outputs: BTreeMap<String, Value>,
    /// The layer and the pass of the next node.
    layer: Arc<str>,
    is_backward: bool,
    /// By name, with the position of the node.
    pub(crate) parameters: BTreeMap<String, usize>,
    pub(crate) random_streams: u64,
    /// The first error of a method that returns none.
    failure: Option<GraphError>,
}

impl Graph {
    /// An empty graph.
    pub fn new(mode: Mode) -> Self {
        let (nodes, types, lengths, outputs, layer, parameters) = Default::default();
        Self {
            mode,
            nodes,
            types,
            lengths,
            outputs,
            layer,
            is_backward: false,
            parameters,
            random_streams: 0,
            failure: None,
        }
    }

    /// Whether layers should behave as in training.
    pub fn training(&self) -> bool {
        self.mode == Mode::Training
    }

    /// All nodes.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Makes `value` the output of this name. That is how a model gives a loss or a task more than its main output.
    pub fn set_output(&mut self, name: &str, value: Value) {
        self.outputs.insert(name.to_owned(), value);
    }

    /// The output of this name.
    pub fn output(&self, name: &str) -> Result<Value> {
        self.outputs.get(name).copied().ok_or_else(|| {
            let names = Vec::from_iter(self.outputs.keys().map(|name| format!("`{name}`")));
            let only = if names.is_empty() { String::new() } else { format!(", only {}", names.join(", ")) };
            self.error(format!("there is no output `{name}`{only}"))
        })
    }

    /// All named outputs.
    pub fn outputs(&self) -> &BTreeMap<String, Value> {
        &self.outputs
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// Adds an operation with one output that matters.
    pub fn push(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        Ok(self.push_many(op, inputs)?[0])
    }

    /// Adds an operation, and returns all its outputs.
    pub fn push_many(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Vec<Value>> {
        let (layer, is_backward) = (self.layer.clone(), self.is_backward);
        self.define(Node {
            op: op.into(),
            inputs: inputs.to_vec(),
            outputs: Vec::new(),
            layer,
            is_backward,
        })?;
        Ok(self.nodes[self.nodes.len() - 1].outputs.clone())
    }

    /// Checks a node and appends it. Outputs that it lacks are new values.
    fn define(&mut self, mut node: Node) -> Result<()> {
        if node.inputs.iter().any(|input| input.0 >= self.types.len()) {
            return Err(node.error(format!("an input of `{}` belongs to another graph", node.op.name())));
        }
        let inputs = self.types_of(&node.inputs);
        let outputs = node.op.infer(&inputs).map_err(|problem| node.error(problem))?;
        let lengths = self.lengths_after(&node, &inputs)?;
        for (position, output) in outputs.into_iter().enumerate() {
            if let Some(value) = node.outputs.get(position) {
                (self.types[value.0], self.lengths[value.0]) = (output, lengths);
            } else {
                node.outputs.push(Value(self.types.len()));
                self.types.push(output);
                self.lengths.push(lengths);
            }
        }
        self.append(node);
        Ok(())
    }

    fn append(&mut self, node: Node) {
        if let Op::Parameter(declaration) = &node.op {
            self.parameters.insert(declaration.name.clone(), self.nodes.len());
        }
        self.nodes.push(node);
    }

    fn lengths_after(&self, node: &Node, inputs: &[&Type]) -> Result<Option<Value>> {
        let incoming = node.inputs.iter().find_map(|input| self.lengths(*input));
        // Another operand either is packed alike or is the same for every row, as a bias or a weight is.
        let agrees = |input: &Value| match self.lengths(*input) {
            None => self.len(*input) == self.width(*input) || node.op.work(inputs) > 0,
            lengths => lengths == incoming,
        };
        match (node.op.rows(inputs), incoming) {
            (Rows::Packed, None) => Ok(Some(node.inputs[1])),
            (Rows::Kept, Some(_)) if node.inputs.iter().all(agrees) => Ok(incoming),
            (Rows::Consumed, _) | (Rows::Kept | Rows::Placed, None) => Ok(None),
            _ => {
                Err(node
                    .error(format!("`{}` cannot work on these values without their padding", node.op.name())))
            }
        }
    }

    /// For methods that return no error: [`check`](Self::check) reports it, and until then `stand_in` is the value.
    pub(crate) fn or_later(&mut self, built: Result<Value>, stand_in: Value) -> Value {
        built.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            stand_in
        })
    }

    /// Fails if a node could not be added, or a value is empty or too large.
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.nodes.iter().try_for_each(|node| self.check_sizes(node))
    }

    pub(crate) fn check_sizes(&self, node: &Node) -> Result<()> {
        let is_odd = |value: &&Value| !(1..=MOST_NUMBERS).contains(&self.type_of(**value).stored_len());
        let Some(&odd) = node.outputs.iter().find(is_odd) else { return Ok(()) };
        Err(node.error(format!(
            "a value of shape {:?} must have from 1 to {MOST_NUMBERS} numbers",
            self.shape(odd)
        )))
    }

    /// Builds the nodes from position `first` on anew. `replace` may change a node, or add others and return
    /// the values that are to stand for its outputs. An empty list drops the node.
    pub fn rewrite(
        &mut self,
        first: usize,
        mut replace: impl FnMut(&mut Self, &mut Node) -> Result<Option<Vec<Value>>>,
    ) -> Result<()> {
        let cursor = (self.layer.clone(), self.is_backward);
        self.parameters.retain(|_, position| *position < first);
        for mut node in self.nodes.split_off(first) {
            self.move_to(&node.layer, node.is_backward);
            let Some(replacements) = replace(self, &mut node)? else {
                self.define(node)?;
                continue;
            };
            for (&output, replacement) in node.outputs.iter().zip(replacements) {
                let (op, layer) = (self.reshape_to(replacement).into(), node.layer.clone());
                self.define(Node { op, inputs: vec![replacement], outputs: vec![output], layer, ..node })?;
            }
        }
        (self.layer, self.is_backward) = cursor;
        Ok(())
    }

    /// Changes how the parameters from the node at `first` on are trained. Their names and shapes must stay.
    pub fn amend(&mut self, first: usize, mut change: impl FnMut(&mut Declaration)) {
        for node in &mut self.nodes[first..] {
            if let Op::Parameter(declaration) = &mut node.op {
                change(declaration);
            }
        }
    }

    /// Drops the nodes whose entry is false. Nothing that stays may read their outputs.
    pub fn retain(&mut self, stays: &[bool]) {
        self.parameters.clear();
        let nodes = std::mem::take(&mut self.nodes).into_iter().zip(stays);
        nodes.filter(|(_, stays)| **stays).for_each(|(node, _)| self.append(node));
    }

    /// Sets the layer and the pass of the nodes to come.
    pub fn move_to(&mut self, layer: &Arc<str>, is_backward: bool) {
        (self.layer, self.is_backward) = (layer.clone(), is_backward);
    }

    /// Builds a part of the graph with `name` and a dot before its parameters' and layers' names.
    pub fn scope<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let inner = self.full_name(name).into();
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

    /// A value's type.
    pub fn type_of(&self, value: Value) -> &Type {
        &self.types[value.0]
    }

    /// The type of each of `values`.
    pub fn types_of(&self, values: &[Value]) -> Vec<&Type> {
        values.iter().map(|&value| self.type_of(value)).collect()
    }

    /// The type of a value's elements.
    pub fn dtype(&self, value: Value) -> DType {
        self.type_of(value).dtype
    }

    /// The length of each axis.
    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.type_of(value).shape.clone()
    }

    /// The lengths of exactly `N` axes; `expected` names them for the error.
    pub fn axes<const N: usize>(&self, value: Value, expected: &str) -> Result<[usize; N]> {
        let error = |shape| self.error(format!("expected an input of shape {expected}, found {shape:?}"));
        self.shape(value).try_into().map_err(error)
    }

    /// The number of elements.
    pub fn len(&self, value: Value) -> usize {
        count(&self.type_of(value).shape)
    }

    /// The length of the last axis.
    pub fn width(&self, value: Value) -> usize {
        self.type_of(value).width()
    }

    /// The examples' lengths, if a value is [without padding](Self::without_padding).
    pub fn lengths(&self, value: Value) -> Option<Value> {
        self.lengths[value.0]
    }

    /// A node's multiply-adds, if it is dominated by them.
    pub fn work(&self, node: &Node) -> usize {
        node.op.work(&self.types_of(&node.inputs))
    }

    /// Each layer's name with the shape of its last output, in order.
    pub fn layers(&self) -> Vec<(&str, &[usize])> {
        let computes = |node: &&Node| {
            !matches!(node.op, Op::Parameter(_) | Op::Input(_) | Op::State(_) | Op::Observe(_))
                && !node.op.is_alias()
        };
        let nodes = Vec::from_iter(self.nodes.iter().filter(computes));
        let last_nodes = nodes.chunk_by(|a, b| a.layer == b.layer).map(|layer| layer[layer.len() - 1]);
        let named = last_nodes.filter(|node| !node.layer.is_empty());
        named.map(|node| (&*node.layer, &self.type_of(node.outputs[0]).shape[..])).collect()
    }

    /// An error in the current layer.
    pub fn error(&self, problem: impl Into<String>) -> GraphError {
        GraphError { layer: self.layer.to_string(), problem: problem.into() }
    }

    /// An error in the current layer unless `condition` holds.
    pub fn require(&self, condition: bool, problem: impl FnOnce() -> String) -> Result<()> {
        if condition { Ok(()) } else { Err(self.error(problem())) }
    }
}
