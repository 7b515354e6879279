//! A program as a back end runs it: only the nodes that are needed, and a home for each value.

use engine_ir::{Graph, Layout, Node, Op, Pointwise, Result, Value};

use crate::autodiff::differentiate;
use crate::layout::lay_out;
use crate::{Program, decompose};

/// The memory of a value, which its reshaped views share.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// Its numbers.
    pub len: usize,
    /// Where it has to be.
    pub home: Home,
    /// How often a node reads it.
    pub readers: usize,
}

/// Where a buffer has to be. A number says where it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In the flat weights.
    Weights(usize),
    /// In the flat gradient.
    Gradient(usize),
    /// Among the program's inputs.
    Inputs(usize),
    /// Among the [constants](Schedule::constants).
    Constants(usize),
    /// Where it outlasts the run. States lie in the order of their buffers.
    State,
    /// Anywhere, until the run is over.
    Output,
    /// Anywhere, or nowhere.
    Temporary,
}

/// What is left of a program for a back end to do. Buffers are named by their position.
pub struct Schedule {
    /// The forward and the backward pass.
    pub graph: Graph,
    /// One for each value. Those of views and of dropped nodes are not used.
    pub buffers: Vec<Buffer>,
    /// The buffer of each of the program's outputs.
    pub outputs: Vec<usize>,
    /// The constants whose every element is given.
    pub constants: Vec<f32>,
    /// The positions of the parameters that get a gradient or a statistic, in ascending order. A run leaves the
    /// rest of the flat gradient alone.
    pub updated: Vec<usize>,
    buffer_of: Vec<usize>,
}

impl Schedule {
    /// For a back end with kernels for the composites that `has_kernel` accepts. `finish` is its own last pass.
    pub fn new(
        program: &Program,
        has_kernel: impl Fn(&Graph, &Node) -> bool,
        finish: impl FnOnce(Graph) -> Result<Graph>,
    ) -> Result<Self> {
        let graph = lay_out(decompose(program.graph.clone(), has_kernel)?, program.parameters)?;
        let (graph, gradients) = if program.objectives.is_empty() {
            (graph, Vec::new())
        } else {
            differentiate(graph, &program.objectives)?
        };
        let (buffers, outputs, constants, updated, buffer_of) = Default::default();
        let mut schedule = Self { graph: finish(graph)?, buffers, outputs, constants, updated, buffer_of };
        let mut homes = Vec::new();
        for (declaration, value) in schedule.graph.declarations() {
            let position = program.parameters.position_of(declaration)?;
            let gradient = gradients.get(value.index()).copied().flatten();
            homes.extend(gradient.map(|it| (it, Home::Gradient(program.parameters[position].range.start))));
            schedule.updated.extend(gradient.map(|_| position));
        }
        schedule.updated.sort_unstable();
        schedule.find_buffers(program)?;
        for &output in &program.outputs {
            let dense = schedule.graph.type_of(output).layout == Layout::Dense;
            schedule.graph.require(dense, || "a layer's weight cannot be an output".into())?;
            let buffer = schedule.claim(output, Home::Output)?;
            schedule.outputs.push(buffer);
        }
        homes.into_iter().try_for_each(|(gradient, home)| schedule.claim(gradient, home).map(drop))?;
        schedule.prune();
        Ok(schedule)
    }

    fn find_buffers(&mut self, program: &Program) -> Result<()> {
        let unused = Buffer { len: 0, home: Home::Temporary, readers: 0 };
        self.buffers = vec![unused; self.graph.value_count()];
        self.buffer_of = (0..self.buffers.len()).collect();
        for node in self.graph.nodes() {
            for &output in &node.outputs {
                self.buffers[output.index()].len = self.graph.type_of(output).stored_len();
            }
            let Some(&first) = node.outputs.first() else { continue };
            let shared =
                if node.op.is_alias() { Some([0, 0]) } else { node.op.overwritten_state(node.inputs.len()) };
            if let Some([input, output]) = shared {
                self.buffer_of[node.outputs[output].index()] = self.buffer_of[node.inputs[input].index()];
            }
            self.buffers[first.index()].home = match &node.op {
                Op::Input(_) => Home::Inputs(program.input_range(first).start),
                Op::Parameter(it) => {
                    Home::Weights(program.parameters[program.parameters.position_of(it)?].range.start)
                }
                Op::State(_) => Home::State,
                Op::Constant(constant) if constant.values.len() == self.graph.len(first) => {
                    let (start, dtype) = (self.constants.len(), self.graph.dtype(first));
                    self.constants.extend(constant.values.iter().map(|value| value.stored(dtype)));
                    Home::Constants(start)
                }
                _ => Home::Temporary,
            };
        }
        Ok(())
    }

    /// Has kernels write `value` straight into `home`, or copies it there if it has another.
    fn claim(&mut self, value: Value, home: Home) -> Result<usize> {
        let buffer = self.buffer_of(value);
        if self.buffers[buffer].home == Home::Temporary {
            self.buffers[buffer].home = home;
            return Ok(buffer);
        }
        let copy = self.graph.push(Pointwise::Cast(self.graph.dtype(value)), &[value])?;
        self.buffer_of.push(copy.index());
        self.buffers.push(Buffer { len: self.buffers[buffer].len, home, readers: 0 });
        Ok(copy.index())
    }

    /// Keeps the nodes that compute something which is needed, and counts each buffer's readers.
    fn prune(&mut self) {
        let mut stays = vec![false; self.graph.nodes().len()];
        for (node, stays) in
            self.graph.nodes().iter().zip(&mut stays).rev().filter(|(node, _)| !node.op.is_alias())
        {
            let is_needed = |output: &Value| match self.buffers[self.buffer_of[output.index()]] {
                Buffer { home: Home::Temporary, readers, .. } => readers > 0,
                Buffer { home: Home::State, .. } => !node.inputs.is_empty(),
                Buffer { home, .. } => matches!(home, Home::Output | Home::Gradient(_)),
            };
            *stays = node.outputs.iter().any(is_needed);
            for input in node.inputs.iter().filter(|_| *stays) {
                self.buffers[self.buffer_of[input.index()]].readers += 1;
            }
        }
        self.graph.retain(&stays);
    }

    /// The position of a value's buffer.
    pub fn buffer_of(&self, value: Value) -> usize {
        self.buffer_of[value.index()]
    }

    /// The inputs that a node's kernel reads. A state that it overwrites counts only among its outputs.
    pub fn read_by<'a>(&self, node: &'a Node) -> &'a [Value] {
        &node.inputs
            [..node.op.overwritten_state(node.inputs.len()).map_or(node.inputs.len(), |[state, _]| state)]
    }
}
