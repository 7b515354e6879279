//! Giving the same inputs to the engine and to onnxruntime.

use std::collections::BTreeMap;

use engine_nn::{DType, Graph, Key, Parameters, Program, Scalar, Shard, Value};
use serde::{Deserialize, Serialize};

use crate::case::{Feed, distance, solo};
use crate::sandbox::Sandbox;

/// As a share of the largest output, or of 1.
pub const TOLERANCE: f32 = 2e-5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<Scalar>,
}

impl Tensor {
    pub fn new(shape: &[usize], value: impl Fn(usize) -> f64) -> Self {
        Self { shape: shape.to_vec(), values: (0..shape.iter().product()).map(value).map(Scalar).collect() }
    }

    /// Of images that are channels-last.
    pub fn channels_first(&self) -> Self {
        let [examples, height, width, channels] = self.shape[..] else { panic!("these are no images") };
        let pixels = height * width;
        Self::new(&[examples, channels, height, width], |at| {
            self.values[(at / pixels / channels * pixels + at % pixels) * channels + at / pixels % channels].0
        })
    }
}

/// One call of onnxruntime, with what the engine gives.
#[derive(Serialize)]
pub struct Run {
    pub name: String,
    pub file: String,
    pub inputs: BTreeMap<String, Tensor>,
    #[serde(skip)]
    pub expected: Vec<Tensor>,
}

pub fn evaluate(
    graph: &Graph,
    (parameters, weights): (&Parameters, &[f32]),
    inputs: &[(Value, Tensor)],
    outputs: &[Value],
) -> Vec<Tensor> {
    let stored = |(value, tensor): &(Value, Tensor)| {
        (*value, Vec::from_iter(tensor.values.iter().map(|it| it.stored(graph.dtype(*value)))))
    };
    let (program, cpu) = (Program::new(graph.clone(), parameters, outputs, &[]).unwrap(), &mut solo());
    let feed =
        Feed::new(cpu, &program, &Vec::from_iter(inputs.iter().map(stored)), Shard::whole(Key::new(0)));
    let tensor = |(numbers, &output): (Vec<f32>, &Value)| {
        Tensor::new(&graph.shape(output), |at| match graph.dtype(output) {
            DType::I32 => numbers[at].to_bits().cast_signed().into(),
            _ => numbers[at].into(),
        })
    };
    feed.unwrap().evaluate(cpu, weights).into_iter().zip(outputs).map(tensor).collect()
}

#[track_caller]
pub fn assert_agree(sandbox: &Sandbox, runs: &[Run], tolerance: f32) {
    let printed =
        sandbox.write("runs.json", serde_json::to_vec(runs).unwrap()).python("tests/onnx/run.py", &[]);
    let found: Vec<Vec<Tensor>> = serde_json::from_str(&printed).unwrap();
    assert_eq!(found.len(), runs.len());
    let mut failures = Vec::new();
    for (run, found) in runs.iter().zip(found) {
        assert!(found.iter().map(|it| &it.shape).eq(run.expected.iter().map(|it| &it.shape)), "{}", run.name);
        for (position, (found, expected)) in found.iter().zip(&run.expected).enumerate() {
            let floats = |it: &Tensor| Vec::from_iter(it.values.iter().map(|value| value.0 as f32));
            let (gap, place) = distance(&floats(found), &floats(expected));
            let is_whole = |it: &Tensor| it.values.iter().all(|value| value.0.fract() == 0.0);
            let must_be_equal = is_whole(found) && is_whole(expected);
            if gap.is_nan() || gap > tolerance || must_be_equal && found.values != expected.values {
                failures.push(format!("{}: output {position}{place}", run.name));
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{} outputs of {} runs differ:\n{}",
        failures.len(),
        runs.len(),
        failures.join("\n")
    );
}
