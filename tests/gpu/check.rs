//! Running one graph on both devices.

use std::ops::{Deref, DerefMut};

use engine_nn::{Graph, Key, Mode, Precision, Result, Shard, Value, passes};
use engine_train::backend::{self, Backend};

use crate::case::{self, Prepared, solo};

/// A graph under test, with the outputs whose elements, mixed at random, are the objective.
pub struct Case(case::Case, Vec<Value>);

impl Deref for Case {
    type Target = case::Case;
    fn deref(&self) -> &case::Case {
        &self.0
    }
}

impl DerefMut for Case {
    fn deref_mut(&mut self) -> &mut case::Case {
        &mut self.0
    }
}

impl Case {
    /// A differentiable operand.
    pub fn operand(&mut self, shape: &[usize]) -> Value {
        let name = format!("operand {} {shape:?}", self.graph.nodes().len());
        self.0.operand(&name, shape)
    }

    pub fn keep(&mut self, output: Value) {
        self.1.push(output);
    }
}

/// Each output, and then each parameter's gradient with its padding.
pub type Results = Vec<(String, Vec<f32>)>;

pub fn prepare(build: impl FnOnce(&mut Case) -> Result<()>) -> Prepared {
    let mut case = Case(case::Case { graph: Graph::new(Mode::Training), inputs: Vec::new() }, Vec::new());
    build(&mut case).unwrap();
    Prepared { shard: Shard { key: Key::new(3), first_example: 5, share: 0.25 }, ..case.0.prepare(&case.1) }
}

impl Prepared {
    pub fn on_cpu(&self) -> Results {
        self.results(&mut solo()).unwrap()
    }

    pub fn on_gpu(&self, precision: Precision) -> Results {
        self.after(|graph| passes::set_precision(graph, precision)).results(&mut *crate::open()).unwrap()
    }

    pub fn results(&self, backend: &mut dyn Backend) -> backend::Result<Results> {
        let outcome = self.outcome(backend, &self.weights, false)?;
        let outputs = outcome
            .outputs
            .into_iter()
            .enumerate()
            .map(|(index, output)| (format!("output {index}"), output));
        let gradients =
            self.parameters.iter().map(|it| (it.name.clone(), outcome.gradient[it.range.clone()].to_vec()));
        Ok(outputs.chain(gradients).collect())
    }
}

/// The largest difference in any array, as a share of that array's largest magnitude or of 1.
pub fn distance(found: &Results, expected: &Results) -> (f32, String) {
    let gaps = found.iter().zip(expected).map(|((name, found), (_, expected))| {
        assert!(expected.iter().all(|number| number.is_finite()), "{name}");
        let (gap, place) = case::distance(found, expected);
        (gap, format!("{name}{place}"))
    });
    gaps.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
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
    assert_close(&prepared.on_gpu(Precision::F32), &prepared.on_cpu(), 1e-4);
}

/// The same, and then for the primitives that define its composites.
#[track_caller]
pub fn check_decomposed_too(build: impl FnOnce(&mut Case) -> Result<()>) {
    let prepared = prepare(build);
    for graph in [&prepared, &prepared.decomposed()] {
        assert_close(&graph.on_gpu(Precision::F32), &prepared.on_cpu(), 1e-4);
    }
}
