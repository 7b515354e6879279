use engine_nn::kernels::{Buffer, InstructionSet, Team};
use engine_nn::{Arena, Graph, Init, Key, Mode, Parameters, Plan, Result, Role, Shard, Value};

/// A graph under test, with the contents of its inputs.
pub struct Case {
    pub graph: Graph,
    inputs: Vec<(Value, Vec<f32>)>,
}

impl Case {
    /// A differentiable operand.
    pub fn operand(&mut self, name: &str, shape: &[usize]) -> Value {
        self.graph.parameter(name, shape, Init::Uniform(1.5)).unwrap()
    }

    pub fn floats(&mut self, shape: &[usize], values: impl Fn(usize) -> f32) -> Value {
        let value = self.graph.input(shape);
        self.inputs.push((value, (0..self.graph.len(value)).map(values).collect()));
        value
    }

    pub fn integers(&mut self, shape: &[usize], values: impl Fn(usize) -> u32) -> Value {
        self.floats(shape, |index| f32::from_bits(values(index)))
    }
}

/// A case ready to run. Its objective is a fixed random mix of the output's elements.
pub struct Prepared {
    pub parameters: Parameters,
    pub weights: Buffer,
    plan: Plan,
    inputs: Vec<(Value, Vec<f32>)>,
    output: Value,
}

pub fn mix(index: usize) -> f32 {
    Key::new(7).uniform(index as u64) * 2.0 - 1.0
}

pub fn prepare(mode: Mode, build: impl FnOnce(&mut Case) -> Result<Value>) -> Prepared {
    let mut case = Case { graph: Graph::new(mode), inputs: Vec::new() };
    let output = build(&mut case).unwrap();
    let mixture = case.floats(&case.graph.shape(output), mix);
    let objective = case.graph.multiply(output, mixture).unwrap();
    let parameters = Parameters::of([&case.graph]).unwrap();
    let plan = Plan::training(case.graph, &parameters, objective, &[output]).unwrap();
    Prepared { weights: parameters.initial(Key::new(1)), parameters, plan, inputs: case.inputs, output }
}

impl Prepared {
    /// The output and the flat gradient.
    pub fn run(&self, team: &Team, weights: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let (mut arena, mut gradient) = (Arena::default(), vec![f32::NAN; weights.len()]);
        // The second run meets the first one's leftovers, which must not matter.
        for poison in [true, false] {
            for (value, contents) in &self.inputs {
                self.plan.input(&mut arena, *value).copy_from_slice(contents);
            }
            let weights = if poison { &vec![f32::NAN; weights.len()] } else { weights };
            self.plan.run(team, &mut arena, weights, &mut gradient, Shard::whole(Key::new(3)));
        }
        (self.plan.output(&arena, self.output).to_vec(), gradient)
    }

    /// The names of the kernels that a run calls.
    pub fn kernels(&self) -> Vec<&'static str> {
        let (mut names, mut gradient) = (Vec::new(), self.weights.clone());
        let (memory, shard) = ((&self.weights[..], &mut gradient[..]), Shard::whole(Key::new(3)));
        self.plan
            .run_watched(&solo(), &mut Arena::default(), memory, shard, |call| names.push(call.operation));
        names
    }

    pub fn assert_same_bits_everywhere(&self) {
        let bits = |(output, gradient): (Vec<f32>, Vec<f32>)| {
            [output, gradient].concat().into_iter().map(f32::to_bits)
        };
        let expected: Vec<u32> = bits(self.run(&solo(), &self.weights)).collect();
        for set in InstructionSet::available() {
            let found = bits(self.run(&Team::new(set, 3), &self.weights));
            assert!(found.eq(expected.iter().copied()), "{} on three threads differs", set.name());
        }
    }

    /// Compares some elements of each parameter's gradient with central differences.
    pub fn assert_gradient_matches_differences(&self) {
        let gradient = self.run(&solo(), &self.weights).1;
        for parameter in self.parameters.iter().filter(|parameter| parameter.role == Role::Learned) {
            let (values, slopes) = (parameter.export(&self.weights), parameter.export(&gradient));
            let written = gradient[parameter.range.clone()].iter().filter(|slope| **slope != 0.0).count();
            assert_eq!(
                written,
                slopes.iter().filter(|slope| **slope != 0.0).count(),
                "padding gets no gradient"
            );
            let scale = slopes.iter().fold(0.05f32, |scale, slope| scale.max(slope.abs()));
            for index in (0..8).map(|draw| Key::new(5).below(draw, values.len() as u64) as usize) {
                let objective = |step: f32| {
                    let (mut values, mut weights) = (values.clone(), self.weights.clone());
                    values[index] += step;
                    parameter.import(&mut weights, &values);
                    let output = self.run(&solo(), &weights).0;
                    output
                        .iter()
                        .enumerate()
                        .map(|(index, &value)| f64::from(value) * f64::from(mix(index)))
                        .sum::<f64>()
                };
                // A long step may cross a kink and a short one drowns in rounding, so one of several has to fit.
                let differences = [(1e-2, -1e-2), (1e-3, -1e-3), (2e-4, -2e-4), (1e-3, 0.0), (0.0, -1e-3)]
                    .map(|(to, from)| (objective(to) - objective(from)) as f32 / (to - from));
                let fits =
                    differences.iter().any(|difference| (difference - slopes[index]).abs() < 3e-3 * scale);
                assert!(fits, "{}[{index}]: {} against {differences:?}", parameter.name, slopes[index]);
            }
        }
    }
}

pub fn solo() -> Team {
    Team::solo(InstructionSet::best())
}

/// Checks the gradient of every parameter, and that all instruction sets and thread counts agree.
pub fn check(build: impl FnOnce(&mut Case) -> Result<Value>) {
    let prepared = prepare(Mode::training(), build);
    prepared.assert_gradient_matches_differences();
    prepared.assert_same_bits_everywhere();
}

pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(1.0),
            "[{index}]: {found} against {expected}"
        );
    }
}
