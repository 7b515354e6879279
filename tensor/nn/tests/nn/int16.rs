use engine_backend::{ArrayRef, Handle};
use engine_nn::{Attention, Convolution, Key, Linear, Mode, Precision, Program, Qkv, Result, Value, passes};

use crate::case::Feed;
use crate::check::{Case, mix, prepare, solo};

/// The relative error in `int16` of the output, and of each gradient. Their bits must be the same everywhere.
fn errors(build: impl FnOnce(&mut Case) -> Result<Value>) -> Vec<f32> {
    let exact = prepare(Mode::Training, build);
    let rounded = exact.after(|graph| passes::set_precision(graph, Precision::Int16));
    rounded.assert_same_bits_everywhere();
    let [exact, rounded] = [&exact, &rounded].map(|it| {
        let (output, gradient) = it.run(&mut solo(), &it.weights);
        Vec::from_iter(
            [output].into_iter().chain(it.parameters.iter().map(|it| gradient[it.range.clone()].to_vec())),
        )
    });
    let length = |values: &mut dyn Iterator<Item = f32>| values.map(|it| it * it).sum::<f32>().sqrt();
    let error = |(exact, rounded): (&Vec<f32>, &Vec<f32>)| {
        length(&mut exact.iter().zip(rounded).map(|(a, b)| a - b)) / length(&mut exact.iter().copied())
    };
    exact.iter().zip(&rounded).map(error).collect()
}

fn is_rounded(error: &f32) -> bool {
    (2e-5..4e-4).contains(error)
}

#[test]
fn each_pass_of_a_wide_layer_is_rounded_and_of_a_narrow_one_is_not() {
    let dense = |rows, inputs, outputs| {
        errors(|case| {
            let x = case.operand("x", &[rows, inputs]);
            case.graph.linear("layer", x, Linear::new(outputs).bias(false))
        })
    };
    assert!(dense(101, 403, 77).iter().all(is_rounded));
    assert_eq!([dense(8, 403, 77), dense(101, 403, 10)], [[0.0; 3]; 2]);
}

#[test]
fn convolutions_of_any_geometry_stay_close() {
    for key in (0..8).map(Key::new) {
        let draw = |stream, bound| key.below(stream, bound) as usize;
        let (kernel, groups, side) = ([1, 2, 4, 5][draw(0, 4)], 1 + draw(1, 2), 9 + draw(2, 4));
        let layer = Convolution::new(groups * (70 + draw(3, 9)), kernel)
            .stride(1 + draw(4, 2))
            .padding(draw(5, 2))
            .groups(groups);
        let found = errors(|case| {
            let x = case.operand("x", &[7, side, side, groups * (70 + draw(6, 9))]);
            case.graph.convolution("layer", x, layer.bias(false))
        });
        assert!(found.iter().all(is_rounded), "{layer:?}: {found:?}");
    }
}

#[test]
fn attention_over_long_sequences_stays_close() {
    for causal in [false, true] {
        let found = errors(|case| {
            let (x, lengths) =
                (case.operand("x", &[2, 300, 3 * 64]), case.integers(&[2], |row| 300 - 41 * row as u32));
            case.graph
                .attention(Qkv::Joined(x), Attention { causal, lengths: Some(lengths), ..Attention::new(1) })
        });
        assert!(found.iter().all(is_rounded), "{found:?}");
    }
}

/// The small batch has its frozen layer in `f32`, and the large one in integers.
#[test]
fn what_frozen_layers_made_of_an_example_in_another_batch_is_not_reused() {
    let gradient = |rows: usize, cpu: &mut engine_cpu::Cpu| {
        let it = prepare(Mode::Training, |case| {
            let x = case.floats(&[rows, 64], mix);
            let x = case.graph.linear("body", x, Linear::new(2048).bias(false))?;
            case.graph.linear("head", x, Linear::new(2))
        });
        let graph = passes::freeze(it.graph.clone(), &["body.weight".into()].into()).unwrap();
        let graph = passes::set_precision(graph, Precision::Int16).unwrap();
        let program = Program::new(graph, &it.parameters, &[], &it.objectives).unwrap();
        let mut work = Feed::new(cpu, &program, &it.inputs, it.shard).unwrap();
        work.repeats = Some(0);
        it.gradient(cpu, ArrayRef { host: &it.weights, handle: Handle::default() }, &work).unwrap()
    };
    let remembering = &mut solo().remembering(usize::MAX);
    for rows in [100, 3] {
        assert!(gradient(rows, remembering) == gradient(rows, &mut solo()), "{rows} rows");
    }
}
