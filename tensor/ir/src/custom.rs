//! Operations that users write in Rust.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use engine_kernels::Team;
use engine_kernels::map::{Formula, map};

use crate::op::Inferred;
use crate::{Backward, Definition, Expression, Gradients, Graph, Result, Rows, Shard, Type, Value};

/// An operation of one's own, with its own CPU kernel and gradient.
///
/// To keep the promise of the same bytes everywhere, `run` must depend on nothing but its [`Call`], and
/// not on the size of the team. [`Call::map`] and [`Team::split`] see to that.
pub trait Operation: Send + Sync + 'static {
    /// Its name in profiles and errors.
    fn name(&self) -> &'static str;

    /// Writes all of each output, whose earlier contents are unspecified.
    fn run(&self, call: Call);

    /// Its formula, if it has one. That lets a GPU run it.
    fn describe(&self) -> Option<Description<'_>> {
        None
    }

    /// Adds the nodes that compute each input's gradient. Those that nothing needs are dropped later.
    fn gradient(&self, graph: &mut Graph, _node: &Backward) -> Result<Gradients> {
        Err(graph.error(format!("`{}` has no gradient", self.name())))
    }

    /// What takes its place among frozen layers, if it behaves otherwise in training. That has only the first output.
    fn in_evaluation(&self) -> Option<Arc<dyn Operation>> {
        None
    }

    /// Whether it can work on values [without their padding](Graph::without_padding).
    fn rows(&self) -> Rows {
        Rows::Placed
    }

    /// Whether each example's output depends, bit for bit, on nothing but its own inputs and the
    /// parameters. Among frozen layers it can then be remembered.
    fn treats_examples_apart(&self) -> bool {
        false
    }

    /// Its multiply-adds, if it is dominated by them.
    fn work(&self) -> usize {
        0
    }
}

/// The formula of an [`Operation`], in terms that know no device.
pub struct Description<'a>(pub Expression, PhantomData<&'a ()>);

impl Description<'_> {
    /// The description of an operation that [maps](Call::map) `formula`.
    pub fn map<const INPUTS: usize>(formula: &impl Formula<INPUTS>) -> Self {
        Self(Expression::of(formula), PhantomData)
    }
}

/// The operands of one run of an operation on the CPU.
pub struct Call<'a, 'b> {
    /// The threads to use.
    pub team: &'a Team,
    /// The inputs. Read integers through `bytemuck::cast_slice`.
    pub inputs: &'b [&'a [f32]],
    /// The outputs.
    pub outputs: &'b mut [&'a mut [f32]],
    /// Which part of the update this is.
    pub shard: Shard,
}

impl<'a> Call<'a, '_> {
    /// The first `I` inputs and `O` outputs.
    pub fn operands<const I: usize, const O: usize>(&mut self) -> ([&'a [f32]; I], [&'a mut [f32]; O]) {
        let inputs = std::array::from_fn(|index| self.inputs[index]);
        (inputs, std::array::from_fn(|index| std::mem::take(&mut self.outputs[index])))
    }

    /// Writes `formula` of the inputs' elements to the output. A shorter input repeats.
    pub fn map<const INPUTS: usize>(mut self, formula: &impl Formula<INPUTS>) {
        let (inputs, [output]) = self.operands();
        map(self.team, formula, inputs, output);
    }
}

/// An [`Operation`] as a node.
#[derive(Clone)]
pub struct Custom {
    /// The operation.
    pub operation: Arc<dyn Operation>,
    /// The types that its builder gave its outputs.
    pub outputs: Vec<Type>,
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Definition for Custom {
    fn name(&self) -> &'static str {
        self.operation.name()
    }

    fn infer(&self, _: &[&Type]) -> Inferred {
        require!(!self.outputs.is_empty(), "`{}` has no output", self.name());
        Ok(self.outputs.clone())
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        self.operation.gradient(graph, node)
    }

    fn rows(&self, _: &[&Type]) -> Rows {
        self.operation.rows()
    }

    fn treats_examples_apart(&self) -> bool {
        self.operation.treats_examples_apart()
    }

    fn work(&self, _: &[&Type]) -> usize {
        self.operation.work()
    }
}

impl Graph {
    /// Adds an operation with one output of `f32`.
    pub fn apply(&mut self, operation: impl Operation, inputs: &[Value], shape: &[usize]) -> Value {
        let built = self.apply_many(operation, inputs, vec![Type::floats(shape)]).map(|outputs| outputs[0]);
        let stand_in = if let Ok(output) = built { output } else { self.constant(shape, 0.0) };
        self.or_later(built, stand_in)
    }

    /// Adds an operation whose output has the shape of its first input.
    pub fn apply_alike(&mut self, operation: impl Operation, inputs: &[Value]) -> Value {
        self.apply(operation, inputs, &self.shape(inputs[0]))
    }

    /// Adds an operation with outputs of these types. Gradients flow back through the first alone; the others
    /// are for what the backward pass needs.
    pub fn apply_many(
        &mut self,
        operation: impl Operation,
        inputs: &[Value],
        outputs: Vec<Type>,
    ) -> Result<Vec<Value>> {
        self.push_many(Custom { operation: Arc::new(operation), outputs }, inputs)
    }
}

/// A formula as an operation. It needs no gradient if it is a node of the backward pass.
pub struct Elementwise<F, const INPUTS: usize> {
    name: &'static str,
    formula: F,
    gradient: Option<Rule<F>>,
}

type Rule<F> = fn(&F, &mut Graph, &Backward) -> Result<Gradients>;

impl<F: Formula<INPUTS>, const INPUTS: usize> Elementwise<F, INPUTS> {
    /// The operation `name`, which applies `formula`.
    pub fn new(name: &'static str, formula: F) -> Self {
        Self { name, formula, gradient: None }
    }

    /// With a function that does what [`Operation::gradient`] does.
    pub fn with_gradient(self, gradient: Rule<F>) -> Self {
        Self { gradient: Some(gradient), ..self }
    }
}

impl<F: Formula<INPUTS> + Send + 'static, const INPUTS: usize> Operation for Elementwise<F, INPUTS> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::map(&self.formula))
    }

    fn run(&self, call: Call) {
        call.map(&self.formula);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let gradient =
            self.gradient.ok_or_else(|| graph.error(format!("`{}` has no gradient", self.name)))?;
        gradient(&self.formula, graph, node)
    }

    fn rows(&self) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}
