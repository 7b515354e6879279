//! What every operation is checked for on the CPU.

use engine_cpu::Cpu;
use engine_nn::kernels::InstructionSet;
use engine_nn::{Key, Mode, Result, Role, Value};

pub use crate::case::{Case, Prepared, distance, mix, prepare, solo};

impl Prepared {
    /// The names of the kernels that a run calls.
    pub fn kernels(&self) -> Vec<&'static str> {
        self.outcome(&mut solo(), &self.weights, true).unwrap().kernels
    }

    /// Compares the output and the gradient with those of the primitives that define its composites.
    pub fn assert_agrees_with_decomposition(&self) {
        let [tuned, plain] =
            [self, &self.decomposed()].map(|prepared| prepared.run(&mut solo(), &self.weights));
        let gradients =
            self.parameters.iter().map(|it| (&*it.name, it.export(&tuned.1), it.export(&plain.1)));
        for (name, found, expected) in
            [("the output", tuned.0.clone(), plain.0.clone())].into_iter().chain(gradients)
        {
            let (gap, place) = distance(&found, &expected);
            assert!(gap < 1e-4, "{name}{place}");
        }
    }

    pub fn assert_same_bits_everywhere(&self) {
        let bits = |(output, gradient): (Vec<f32>, Vec<f32>)| {
            [output, gradient].concat().into_iter().map(f32::to_bits)
        };
        let expected: Vec<u32> = bits(self.run(&mut solo(), &self.weights)).collect();
        for set in InstructionSet::available() {
            let found = bits(self.run(&mut Cpu::new(set, 1, 3), &self.weights));
            assert!(found.eq(expected.iter().copied()), "{} on three threads differs", set.name());
        }
    }

    /// Compares some elements of each parameter's gradient with central differences.
    pub fn assert_gradient_matches_differences(&self) {
        let gradient = self.run(&mut solo(), &self.weights).1;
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
                    let output = self.run(&mut solo(), &weights).0;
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

/// Checks the gradient of every parameter, each composite against its decomposition, and that all instruction sets and thread counts agree.
pub fn check(build: impl FnOnce(&mut Case) -> Result<Value>) {
    let prepared = prepare(Mode::Training, build);
    prepared.assert_gradient_matches_differences();
    prepared.assert_same_bits_everywhere();
    prepared.assert_agrees_with_decomposition();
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
