//! What primitives make possible, and what PyTorch cannot check: states, random numbers and conversions of layouts.

use engine_backend::Backend;
use engine_nn::{
    Attention, Cache, DType, Graph, Init, Linear, Matrix, Mode, Parameters, Program, Qkv, Result, Value,
    passes,
};

use crate::case::{Case, Feed, distance, mix};

/// Checks that a cache gives what the whole sequence does, in the tuned kernel and in its decomposition.
pub fn check_caches(open: impl Fn() -> Box<dyn Backend>) {
    let (total, width, parameters) = (26, 3 * 2 * 6, Parameters::default());
    let run = |backend: &mut dyn Backend, first: usize, tokens: usize, [is_cached, is_tuned]: [bool; 2]| {
        let mut case = Case { graph: Graph::new(Mode::Evaluation), inputs: Vec::new() };
        let (x, start) = (
            case.floats(&[1, tokens, width], |index| mix(first * width + index)),
            case.integers(&[], |_| first as u32),
        );
        let rotary = case.graph.rotary(&[1.0, 0.3, 0.1], tokens, Some(start));
        let (x, cache) =
            (case.graph.rotate(x, rotary).unwrap(), is_cached.then_some(Cache { start, room: total }));
        let y = case
            .graph
            .attention(Qkv::Joined(x), Attention { causal: true, cache, ..Attention::new(2) })
            .unwrap();
        let program =
            Program::new(passes::decompose(case.graph, |_, _| is_tuned).unwrap(), &parameters, &[y], &[])
                .unwrap();
        let shard = engine_nn::Shard::whole(engine_nn::Key::new(0));
        Feed::new(backend, &program, &case.inputs, shard).unwrap().evaluate(backend, &[]).remove(0)
    };
    let expected = run(&mut *open(), 0, total, [false, true]);
    for is_tuned in [true, false] {
        let backend = &mut *open();
        let mut found = run(backend, 0, 21, [true, is_tuned]);
        (21..total).for_each(|position| found.extend(run(backend, position, 1, [true, is_tuned])));
        let (gap, place) = distance(&found, &expected);
        assert!(gap < 2e-6, "{place}");
    }
}

/// One weight as a dense layer's, and also as a plain tensor, beside a computed weight.
pub fn weights_in_two_layouts(case: &mut Case) -> Result<Value> {
    let (x, graph) = (case.operand("x", &[3, 5]), &mut case.graph);
    let y = graph.linear("first", x, Linear::new(19).transposed())?;
    let same = graph.parameter("first.weight", &[5, 19], Init::Constant(0.0))?;
    let size = graph.multiply(same, same).and_then(|squares| graph.sum(squares, &[1]))?;
    let normalised = graph.sqrt(size).and_then(|size| graph.divide(same, size))?;
    graph.project(y, Matrix(normalised))
}

/// A norm, a gate and noise, written by hand among tokens without their padding.
pub fn primitives_without_padding(case: &mut Case) -> Result<Value> {
    let (x, lengths) = (case.operand("x", &[3, 7, 10]), case.integers(&[3], |row| [4, 7, 0][row]));
    let (gain, noise) = (case.operand("gain", &[10]), case.graph.uniform(&[3, 7, 10])?);
    let x = case.graph.add(x, noise)?;
    case.graph.without_padding(x, lengths, |graph, x| {
        let [mean, variance] = graph.moments(x, &[2])?;
        let spread = graph.negate(variance).and_then(|power| graph.exp(power))?;
        let y = graph.subtract(x, mean).and_then(|centred| graph.multiply(centred, spread))?;
        let is_above = graph.less(mean, x).and_then(|is_above| graph.cast(is_above, DType::F32))?;
        graph.multiply(y, gain).and_then(|y| graph.multiply(y, is_above))
    })
}
