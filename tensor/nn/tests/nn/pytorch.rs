//! Each primitive's values and gradients against PyTorch's, on the cases that `pytorch_cases.py` draws.

use std::collections::BTreeMap;
use std::process::Command;

use engine_backend::Backend;
use engine_nn::{DType, Objective, Op, Parameters, Scalar, Sizes, StoredGraph};
use serde::Deserialize;

use crate::case::{Case, distance};

type Tensors = BTreeMap<String, Vec<Scalar>>;

#[derive(Deserialize)]
struct Drawn {
    name: String,
    graph: StoredGraph,
    /// The inputs and the parameters.
    tensors: Tensors,
    outputs: Tensors,
    /// The gradient of the output `0`.
    upstream: Vec<Scalar>,
    gradients: Tensors,
}

/// Runs `rounds` cases of each operation.
pub fn check_against_pytorch(backend: &mut dyn Backend, rounds: usize) {
    let python = std::env::var("ENGINE_TEST_PYTHON").unwrap_or_else(|_| "python3".into());
    let run = Command::new(python)
        .args(["-c", include_str!("pytorch_cases.py"), &rounds.to_string()])
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let cases: Vec<Drawn> = serde_json::from_slice(&run.stdout).unwrap();
    assert!(cases.len() > 50 * rounds);
    let failures = Vec::from_iter(
        cases.iter().filter_map(|case| Some(format!("{}: {}", case.name, case.failure(backend)?))),
    );
    assert!(
        failures.is_empty(),
        "{} of {} cases differ:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

impl Drawn {
    fn failure(&self, backend: &mut dyn Backend) -> Option<String> {
        let stored =
            |values: &[Scalar], dtype| Vec::from_iter(values.iter().map(|value| value.stored(dtype)));
        let graph = self
            .graph
            .instantiate(Sizes { batch: 1, length: 1 })
            .unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let inputs = graph.nodes().iter().filter_map(|node| {
            let Op::Input(input) = &node.op else { return None };
            Some((node.outputs[0], stored(&self.tensors[&input.name], graph.dtype(node.outputs[0]))))
        });
        let (inputs, outputs) = (inputs.collect(), Vec::from_iter(graph.outputs().values().copied()));
        let (mut case, mut objectives) = (Case { graph, inputs }, Vec::new());
        if !self.gradients.is_empty() {
            let upstream = case.floats(&case.graph.shape(outputs[0]), |index| self.upstream[index].0 as f32);
            objectives.push(Objective {
                terms: case.graph.multiply(outputs[0], upstream).unwrap(),
                factor: case.graph.scalar(1.0),
            });
        }
        let mut prepared = case.prepare(&outputs);
        prepared.objectives = objectives;
        let parameters: &Parameters = &prepared.parameters;
        let mut weights = prepared.weights.clone();
        parameters
            .iter()
            .for_each(|it| it.import(&mut weights, &stored(&self.tensors[&it.name], DType::F32)));

        let outcome = prepared
            .outcome(backend, &weights, false)
            .unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let found = outcome.outputs.into_iter().zip(outputs).map(|(values, output)| {
            match prepared.graph.dtype(output) {
                DType::I32 => values.iter().map(|value| value.to_bits().cast_signed() as f32).collect(),
                _ => values,
            }
        });
        let gradients =
            self.gradients.keys().map(|name| parameters.find(name).unwrap().export(&outcome.gradient));
        found.chain(gradients).zip(self.outputs.iter().chain(&self.gradients)).find_map(
            |(found, (name, expected))| {
                let (gap, place) = distance(&found, &stored(expected, DType::F32));
                (gap.is_nan() || gap > 2e-5).then(|| format!("`{name}`{place}"))
            },
        )
    }
}
