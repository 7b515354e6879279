//! Running one graph on both devices.

use engine_gpu::Limits;
use engine_nn::kernels::{Buffer, InstructionSet, Team};
use engine_nn::{Arena, Graph, Init, Key, Mode, Parameters, Plan, Precision, Result, Shard, Value};
use engine_train::gpu::{Gpu, Run};

/// A graph under test, with the contents of its inputs.
pub struct Case {
    pub graph: Graph,
    inputs: Vec<(Value, Vec<f32>)>,
    /// Outputs whose elements, mixed at random, are the objective.
    outputs: Vec<Value>,
}

impl Case {
    /// A differentiable operand.
    pub fn operand(&mut self, shape: &[usize]) -> Value {
        let name = format!("operand {} {shape:?}", self.inputs.len());
        // It gives the next one another name.
        self.floats(&[1], |_| 0.0);
        self.graph.parameter(&name, shape, Init::Uniform(1.5)).unwrap()
    }

    pub fn floats(&mut self, shape: &[usize], values: impl Fn(usize) -> f32) -> Value {
        let value = self.graph.input(shape);
        self.inputs.push((value, (0..self.graph.len(value)).map(values).collect()));
        value
    }

    pub fn integers(&mut self, shape: &[usize], values: impl Fn(usize) -> u32) -> Value {
        self.floats(shape, |index| f32::from_bits(values(index)))
    }

    pub fn keep(&mut self, output: Value) {
        self.outputs.push(output);
    }
}

pub struct Prepared {
    parameters: Parameters,
    weights: Buffer,
    plan: Plan,
    inputs: Vec<f32>,
    outputs: Vec<Value>,
}

/// Each output, and then each parameter's gradient with its padding.
pub type Results = Vec<Named>;
type Named = (String, Vec<f32>);

fn shard() -> Shard {
    Shard { noise: Key::new(3), first_example: 5, share: 0.25 }
}

pub fn prepare(build: impl FnOnce(&mut Case) -> Result<()>) -> Prepared {
    let mut case = Case { graph: Graph::new(Mode::training()), inputs: Vec::new(), outputs: Vec::new() };
    build(&mut case).unwrap();
    let mut terms = Vec::new();
    for output in case.outputs.clone() {
        let len = case.graph.len(output);
        let mixture = case.floats(&[len], |index| Key::new(7).uniform(index as u64) * 2.0 - 1.0);
        let flat = case.graph.reshape(output, &[len]).unwrap();
        terms.push(case.graph.multiply(flat, mixture).unwrap());
    }
    let objective = case.graph.concatenate(&terms, 0).unwrap();
    let parameters = Parameters::of([&case.graph]).unwrap();
    let plan = Plan::training(case.graph, &parameters, objective, &case.outputs).unwrap();
    let mut inputs = vec![0.0; plan.inputs_len()];
    case.inputs
        .iter()
        .for_each(|(value, contents)| inputs[plan.input_range(*value)].copy_from_slice(contents));
    Prepared { weights: parameters.initial(Key::new(1)), parameters, plan, inputs, outputs: case.outputs }
}

impl Prepared {
    pub fn on_cpu(&self) -> Results {
        let (mut arena, mut gradient) = (Arena::default(), Buffer::zeros(self.weights.len()));
        self.plan.all_inputs(&mut arena).copy_from_slice(&self.inputs);
        self.plan.run(&Team::solo(InstructionSet::best()), &mut arena, &self.weights, &mut gradient, shard());
        self.results(|output| self.plan.output(&arena, output).to_vec(), &gradient)
    }

    pub fn on_gpu(&self, limits: Limits, precision: Precision) -> Results {
        self.try_on_gpu(limits, precision).unwrap()
    }

    /// It fails if the gradient cannot be had.
    pub fn try_on_gpu(&self, limits: Limits, precision: Precision) -> engine_core::Result<Results> {
        let (mut gpu, len) = (crate::open(limits), self.weights.len());
        let [weights, gradient] = [(); 2].map(|()| gpu.allocate(len).unwrap());
        let loaded = gpu.load(&self.plan, precision).unwrap();
        // The second run meets the first one's leftovers, which must not matter.
        for numbers in [&vec![f32::NAN; len][..], &self.weights] {
            gpu.write(weights, 0, numbers).unwrap();
            let inputs = &mut self.inputs.clone();
            let run =
                Run { weights, gradient: Some(gradient), shard: shard(), inputs, kept: None, watch: None };
            gpu.run(loaded, run).unwrap();
        }
        let mut flat = vec![0.0; len];
        gpu.read(gradient, 0, &mut flat)?;
        let output = |output| {
            let receipt = gpu.fetch(&[gpu.output(loaded, output)]).unwrap();
            gpu.collect(receipt).unwrap()
        };
        Ok(self.results(output, &flat))
    }

    fn results(&self, mut output: impl FnMut(Value) -> Vec<f32>, gradient: &[f32]) -> Results {
        let outputs =
            self.outputs.iter().enumerate().map(|(index, &value)| (format!("output {index}"), output(value)));
        let gradients =
            self.parameters.iter().map(|it| (it.name.clone(), gradient[it.range.clone()].to_vec()));
        outputs.chain(gradients).collect()
    }
}

/// The largest difference in any array, as a share of that array's largest magnitude or of 1.
pub fn distance(found: &Results, expected: &Results) -> (f32, String) {
    let of_array = |((name, found), (_, expected)): (&Named, &Named)| {
        assert_eq!(found.len(), expected.len(), "{name}");
        let scale = expected.iter().fold(1f32, |scale, number| scale.max(number.abs()));
        let gaps = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / scale);
        let (index, gap) = gaps.enumerate().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs())).unwrap();
        (gap.abs(), format!("{name}[{index}]: {} against {}", found[index], expected[index]))
    };
    found.iter().zip(expected).map(of_array).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

#[track_caller]
pub fn assert_close(found: &Results, expected: &Results, tolerance: f32) {
    let (distance, place) = distance(found, expected);
    assert!(distance <= tolerance, "{place}");
}

/// Checks the outputs and all gradients against the CPU's.
#[track_caller]
pub fn check(build: impl FnOnce(&mut Case) -> Result<()>) {
    let prepared = prepare(build);
    assert_close(&prepared.on_gpu(Limits::NONE, Precision::F32), &prepared.on_cpu(), 1e-4);
}
