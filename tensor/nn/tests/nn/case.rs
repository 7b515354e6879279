//! Running a graph on any back end. The GPU's tests use it too.

use std::sync::Mutex;

use engine_backend::{
    Array, ArrayRef, Backend, Executable, Executed, Optimizers, Piece, Position, Run, Scaling, Setting,
    State, Step, Watcher, Work,
};
use engine_cpu::Cpu;
use engine_nn::kernels::rule::Rule;
use engine_nn::kernels::{Buffer, InstructionSet, Number, Team};
use engine_nn::{
    DType, Graph, Init, Key, Mode, Objective, Op, Parameters, Program, Result, Role, Shard, Value,
};

/// A graph under test, with the contents of its inputs.
pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<(Value, Vec<f32>)>,
}

impl Case {
    /// A differentiable operand.
    pub fn operand(&mut self, name: &str, shape: &[usize]) -> Value {
        self.graph.parameter(name, shape, Init::Uniform(1.5)).unwrap()
    }

    pub fn floats(&mut self, shape: &[usize], values: impl Fn(usize) -> f32) -> Value {
        self.input(DType::F32, shape, values)
    }

    pub fn integers(&mut self, shape: &[usize], values: impl Fn(usize) -> u32) -> Value {
        self.input(DType::I32, shape, |index| f32::from_bits(values(index)))
    }

    fn input(&mut self, dtype: DType, shape: &[usize], values: impl Fn(usize) -> f32) -> Value {
        let value = self.graph.input(&self.inputs.len().to_string(), dtype, shape);
        self.inputs.push((value, (0..self.graph.len(value)).map(values).collect()));
        value
    }

    /// Its objective is a fixed random mix of the elements of the outputs of `f32`.
    pub fn prepare(mut self, outputs: &[Value]) -> Prepared {
        let (mut objectives, factor) = (Vec::new(), self.graph.scalar(1.0));
        for &output in outputs {
            if self.graph.dtype(output) == DType::F32 {
                let mixture = self.floats(&self.graph.shape(output), mix);
                objectives.push(Objective { terms: self.graph.multiply(output, mixture).unwrap(), factor });
            }
        }
        let parameters = Parameters::of([&self.graph]).unwrap();
        let (weights, Self { graph, inputs }) = (parameters.initial(Key::new(1)), self);
        Prepared {
            graph,
            inputs,
            outputs: outputs.to_vec(),
            objectives,
            parameters,
            weights,
            shard: Shard::whole(Key::new(3)),
        }
    }
}

pub fn mix(index: usize) -> f32 {
    Key::new(7).uniform(index as u64) * 2.0 - 1.0
}

pub fn prepare(mode: Mode, build: impl FnOnce(&mut Case) -> Result<Value>) -> Prepared {
    let mut case = Case { graph: Graph::new(mode), inputs: Vec::new() };
    let output = build(&mut case).unwrap();
    case.prepare(&[output])
}

pub fn solo() -> Cpu {
    Cpu::new(InstructionSet::best(), 1, 1)
}

/// A case ready to run.
#[derive(Clone)]
pub struct Prepared {
    pub graph: Graph,
    pub inputs: Vec<(Value, Vec<f32>)>,
    pub outputs: Vec<Value>,
    pub objectives: Vec<Objective>,
    pub parameters: Parameters,
    pub weights: Buffer,
    pub shard: Shard,
}

pub struct Outcome {
    pub outputs: Vec<Vec<f32>>,
    /// Laid out like the weights. Where a parameter's is not finite, it is all NaN.
    pub gradient: Vec<f32>,
    /// The name of each kernel that ran, if that was asked for.
    pub kernels: Vec<&'static str>,
}

impl Prepared {
    /// The same after a pass.
    pub fn after(&self, pass: impl FnOnce(Graph) -> Result<Graph>) -> Self {
        Self { graph: pass(self.graph.clone()).unwrap(), ..self.clone() }
    }

    /// The same with nothing but primitives.
    pub fn decomposed(&self) -> Self {
        let decomposed = self.after(|graph| engine_nn::passes::decompose(graph, |_, _| false));
        assert!(decomposed.graph.nodes().iter().all(|node| !node.op.is_composite()));
        decomposed
    }

    /// The first output and the flat gradient.
    pub fn run(&self, backend: &mut dyn Backend, weights: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let Outcome { mut outputs, gradient, .. } = self.outcome(backend, weights, false).unwrap();
        (outputs.remove(0), gradient)
    }

    pub fn outcome(
        &self,
        backend: &mut dyn Backend,
        weights: &[f32],
        is_watched: bool,
    ) -> engine_backend::Result<Outcome> {
        let program = Program::new(self.graph.clone(), &self.parameters, &self.outputs, &self.objectives)?;
        let mut work = Feed::new(backend, &program, &self.inputs, self.shard)?;
        // The second run meets the first one's leftovers, which must not matter.
        let poison = &vec![f32::NAN; weights.len()];
        let handle = backend.upload(poison, None)?;
        let (_, ticket) = backend.differentiate(ArrayRef { host: poison, handle }, &work)?;
        backend.collect(ticket, &work)?;
        work.is_watched = is_watched;
        let handle = backend.upload(weights, Some(handle))?;
        let gradient = self.gradient(backend, ArrayRef { host: weights, handle }, &work)?;
        Ok(Outcome {
            outputs: work.outputs.into_inner().unwrap(),
            gradient,
            kernels: work.kernels.into_inner().unwrap(),
        })
    }

    /// It comes out as the weights after a step that copies it.
    pub fn gradient(
        &self,
        backend: &mut dyn Backend,
        weights: ArrayRef,
        work: &Feed,
    ) -> engine_backend::Result<Vec<f32>> {
        let (gradient, ticket) = backend.differentiate(weights, work)?;
        backend.collect(ticket, work)?;
        let mut all_learned = self.graph.clone();
        all_learned.rewrite(0, |_, node| {
            if let Op::Parameter(declaration) = &mut node.op {
                declaration.role = Role::Learned;
            }
            Ok(None)
        })?;
        let (parameters, mut state) = (&Parameters::of([&all_learned])?, State::default());
        if parameters.is_empty() {
            return Ok(Vec::new());
        }
        state.weights = Array::on_host(Buffer::zeros(self.parameters.flat_len()));
        backend.adopt(&mut state.weights)?;
        let (settings, scaling) =
            (&vec![Setting::default(); parameters.len()], Scaling { loss_scale: Some(1.0), clip_norm: None });
        let (mut state, ticket) = backend.apply(
            state,
            gradient,
            &Step { parameters, optimizers: &Copy, settings, scaling, clip_value: None, is_averaged: false },
        )?;
        let mut squares = vec![0.0; parameters.len()];
        backend.norms(ticket, &mut squares)?;
        backend.download(&mut state.weights)?;
        for (parameter, _) in self.parameters.iter().zip(squares).filter(|(_, sum)| !sum.is_finite()) {
            state.weights.host[parameter.range.clone()].fill(f32::NAN);
        }
        Ok(state.weights.host.to_vec())
    }
}

struct Copy;

impl Rule<1> for Copy {
    fn update<N: Number>(&self, _: [N; 1], gradient: N) -> [N; 1] {
        [gradient]
    }
}

impl Optimizers for Copy {
    fn needs_norms(&self, _: usize) -> bool {
        false
    }

    fn update(&self, _: usize, piece: Piece) -> [f32; 2] {
        piece.apply(Self)
    }

    fn finish(&self, _: usize, _: Piece, _: [f64; 2]) {}
}

/// One run of one program.
pub struct Feed {
    run: Run,
    inputs: Vec<f32>,
    pub is_watched: bool,
    pub repeats: Option<usize>,
    pub outputs: Mutex<Vec<Vec<f32>>>,
    pub kernels: Mutex<Vec<&'static str>>,
}

impl Feed {
    pub fn new(
        backend: &mut dyn Backend,
        program: &Program,
        given: &[(Value, Vec<f32>)],
        shard: Shard,
    ) -> engine_backend::Result<Self> {
        let (executable, mut inputs): (Executable, _) =
            (backend.compile(program)?, vec![0.0; program.inputs_len()]);
        given
            .iter()
            .for_each(|(value, contents)| inputs[program.input_range(*value)].copy_from_slice(contents));
        let (outputs, kernels) = Default::default();
        Ok(Self {
            run: Run { executable, shard },
            inputs,
            is_watched: false,
            repeats: None,
            outputs,
            kernels,
        })
    }

    pub fn evaluate(self, backend: &mut dyn Backend, weights: &[f32]) -> Vec<Vec<f32>> {
        let handle = backend.upload(weights, None).unwrap();
        let ticket = backend.evaluate(ArrayRef { host: weights, handle }, &self).unwrap();
        backend.collect(ticket, &self).unwrap();
        self.outputs.into_inner().unwrap()
    }
}

impl Work for Feed {
    fn shards(&self) -> usize {
        1
    }

    fn run(&self, _: Position) -> Option<Run> {
        Some(self.run)
    }

    fn fill(&self, _: Position, inputs: &mut [f32], _: &Team, _: bool) {
        inputs.copy_from_slice(&self.inputs);
    }

    fn take(&self, _: Position, outputs: &[&[f32]]) {
        *self.outputs.lock().unwrap() = outputs.iter().map(|output| output.to_vec()).collect();
    }

    fn repeats(&self) -> Option<usize> {
        self.repeats
    }

    fn watcher(&self) -> Option<&dyn Watcher> {
        self.is_watched.then_some(self)
    }
}

impl Watcher for Feed {
    fn see(&self, _: usize, executed: Executed) {
        self.kernels.lock().unwrap().push(executed.operation);
    }
}

/// The largest difference, as a share of the largest expected magnitude or of 1, and where it is. Equal infinities
/// and two NaNs do not differ.
pub fn distance(found: &[f32], expected: &[f32]) -> (f32, String) {
    assert_eq!(found.len(), expected.len());
    let scale =
        expected.iter().filter(|it| it.is_finite()).fold(1f32, |scale, number| scale.max(number.abs()));
    let gap = |(&a, &b): (&f32, &f32)| {
        if a == b || a.is_nan() && b.is_nan() { 0.0 } else { ((a - b) / scale).abs() }
    };
    let Some((index, gap)) =
        found.iter().zip(expected).map(gap).enumerate().max_by(|a, b| a.1.total_cmp(&b.1))
    else {
        return (0.0, String::new());
    };
    (gap, format!("[{index}]: {} against {}", found[index], expected[index]))
}
