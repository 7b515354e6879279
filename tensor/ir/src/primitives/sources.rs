//! Where values come from: inputs, parameters, constants and states.

use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{DType, Definition, Graph, Layout, Op, Result, Scalar, Type, Value, count};

/// A tensor that the caller fills before each run. Its first axis is usually the examples.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// Its name in a batch.
    pub name: String,
    #[serde(rename = "type")]
    output: Type,
}

impl Definition for Input {
    fn name(&self) -> &'static str {
        "input"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        operands(inputs).map(|[]| vec![self.output.clone()])
    }
}

/// A parameter's first values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Init {
    /// All the same.
    Constant(f32),
    /// Uniform within plus and minus this bound.
    Uniform(f32),
    /// Normal around zero with this standard deviation.
    Normal(f32),
}

impl Init {
    /// PyTorch's default for the weights and biases of a layer whose outputs each see `fan_in` inputs.
    pub fn for_fan_in(fan_in: usize) -> Self {
        Self::Uniform(1.0 / (fan_in as f32).sqrt())
    }
}

/// What changes a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The optimizer does.
    Learned,
    /// It is a running average. In the gradient's place stands the update's own statistic, towards which
    /// it moves: `value += momentum * (statistic - value)`.
    Statistic {
        /// The weight of the newest update.
        momentum: f32,
    },
    /// Nothing does, as with the weights under a low-rank adapter.
    Fixed,
}

/// A named tensor of the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    /// Its dotted name, as in checkpoints.
    pub name: String,
    /// Its shape in PyTorch's layout.
    pub shape: Vec<usize>,
    /// Its first values.
    pub init: Init,
    /// What changes it.
    pub role: Role,
    /// Whether it learns in full also when the rest of the model has adapters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_new: bool,
    /// Whether it is a [`Matrix`](crate::Matrix) with a row for each token. That gets no adapter, as in PEFT.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_vocabulary: bool,
    /// The layout pass sets it.
    #[serde(skip)]
    pub layout: Layout,
}

impl Definition for Declaration {
    fn name(&self) -> &'static str {
        "parameter"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let Self { name, shape, layout, .. } = self;
        require!(!shape.contains(&0), "`{name}` would have the empty shape {shape:?}");
        operands(inputs).map(|[]| vec![Type { layout: *layout, ..Type::floats(shape) }])
    }
}

/// Fixed values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constant {
    /// Each element, or one for all.
    pub values: Vec<Scalar>,
    #[serde(rename = "type")]
    output: Type,
}

impl Definition for Constant {
    fn name(&self) -> &'static str {
        "constant"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let (len, shape) = (self.values.len(), &self.output.shape);
        require!(len == 1 || len == count(shape), "{len} values do not fill the shape {shape:?}");
        operands(inputs).map(|[]| vec![self.output.clone()])
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

/// This many integers, from zero up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Iota(usize);

impl Definition for Iota {
    fn name(&self) -> &'static str {
        "iota"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        operands(inputs).map(|[]| vec![Type::new(DType::I32, &[self.0])])
    }
}

/// A tensor that lasts from run to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State(Type);

impl Definition for State {
    fn name(&self) -> &'static str {
        "state"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        operands(inputs).map(|[]| vec![self.0.clone()])
    }
}

/// `[value, state]`: overwrites the state, for later nodes and later runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assign;

impl Definition for Assign {
    fn name(&self) -> &'static str {
        "assign"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [value, state] = operands(inputs)?;
        let (from, to) = (&value.require(state.dtype)?.shape, &state.shape);
        require!(from == to, "a value of shape {from:?} does not fit a state of shape {to:?}");
        Ok(vec![state.clone()])
    }
}

/// `[statistic, term]`: this shard's term of the batch statistic that a parameter moves towards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observe;

impl Definition for Observe {
    fn name(&self) -> &'static str {
        "observe"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [statistic, term] = operands(inputs)?;
        let (from, to) = (&term.require(DType::F32)?.shape, &statistic.shape);
        require!(from == to, "a term of shape {from:?} does not fit a statistic of shape {to:?}");
        Ok(Vec::new())
    }
}

impl Graph {
    fn source(&mut self, op: impl Into<Op>) -> Value {
        self.push(op, &[]).expect("a source fits any graph")
    }

    /// A tensor that the caller fills before each run. Its first axis is usually the examples.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Value {
        self.source(Input { name: name.to_owned(), output: Type::new(dtype, shape) })
    }

    /// A learned tensor, named within the current scope. The same name gives the same tensor.
    pub fn parameter(&mut self, name: &str, shape: &[usize], init: Init) -> Result<Value> {
        self.declare(name, shape, init, Role::Learned)
    }

    /// A parameter in any role.
    pub fn declare(&mut self, name: &str, shape: &[usize], init: Init, role: Role) -> Result<Value> {
        let name = self.full_name(name);
        let Some(&position) = self.parameters.get(&name) else {
            let (shape, layout) = (shape.to_vec(), Layout::Dense);
            return self.push(
                Declaration { name, shape, init, role, is_new: false, is_vocabulary: false, layout },
                &[],
            );
        };
        let value = self.nodes()[position].outputs[0];
        let earlier = self.shape(value);
        self.require(earlier == shape, || {
            format!("`{name}` is used with the shapes {earlier:?} and {shape:?}")
        })?;
        Ok(value)
    }

    /// Each parameter with its value, in the order of their first use.
    pub fn declarations(&self) -> impl Iterator<Item = (&Declaration, Value)> {
        self.nodes().iter().filter_map(|node| match &node.op {
            Op::Parameter(declaration) => Some((declaration, node.outputs[0])),
            _ => None,
        })
    }

    /// Builds layers that no checkpoint has, such as a head. They learn in full also where the rest has adapters.
    pub fn new_layers<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let first = self.nodes().len();
        let built = build(self)?;
        self.amend(first, |declaration| declaration.is_new = true);
        Ok(built)
    }

    /// Makes `term` this shard's term of the batch statistic that `statistic` moves towards.
    pub fn observe(&mut self, statistic: Value, term: Value) -> Result<()> {
        self.push_many(Observe, &[statistic, term]).map(drop)
    }

    /// A tensor of one value.
    pub fn full(&mut self, dtype: DType, shape: &[usize], value: f64) -> Value {
        self.source(Constant { values: vec![Scalar(value)], output: Type::new(dtype, shape) })
    }

    /// A tensor of one `f32`.
    pub fn constant(&mut self, shape: &[usize], value: f32) -> Value {
        self.full(DType::F32, shape, value.into())
    }

    /// One `f32`, which broadcasts to any shape.
    pub fn scalar(&mut self, value: f32) -> Value {
        self.constant(&[], value)
    }

    /// One integer, which broadcasts to any shape.
    pub fn integer(&mut self, value: usize) -> Value {
        self.full(DType::I32, &[], value as f64)
    }

    /// A vector of fixed values.
    pub fn vector(&mut self, values: &[f32]) -> Value {
        let output = Type::floats(&[values.len()]);
        self.source(Constant { values: values.iter().map(|&value| Scalar(value.into())).collect(), output })
    }

    /// A tensor of fixed values, in row-major order.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> Result<Value> {
        self.push(
            Constant {
                values: values.iter().copied().map(Scalar).collect(),
                output: Type::new(dtype, shape),
            },
            &[],
        )
    }

    /// The integers below `len`.
    pub fn iota(&mut self, len: usize) -> Value {
        self.source(Iota(len))
    }

    /// A tensor that lasts from run to run, such as a cache of keys. Programs that declare the same states in the
    /// same order share them. Its contents are unspecified until it is assigned.
    pub fn state(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.source(State(Type::new(dtype, shape)))
    }

    /// Overwrites a state, and returns it.
    pub fn assign(&mut self, state: Value, value: Value) -> Result<Value> {
        self.require_state(state)?;
        self.push(Assign, &[value, state])
    }

    pub(crate) fn require_state(&self, value: Value) -> Result<()> {
        let is_state =
            self.nodes().iter().rev().any(|it| matches!(it.op, Op::State(_)) && it.outputs[0] == value);
        self.require(is_state, || "only a state can be overwritten".into())
    }
}
