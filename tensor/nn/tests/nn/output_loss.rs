use engine_cpu::Plan;
use engine_ir::composites::packing::Repack;
use engine_nn::{CrossEntropy, Graph, Linear, Mode, Objective, Precision, Program, passes};

use crate::check::{Case, Prepared, solo};

pub const CLASSES: usize = 4099;

/// Its objective is the sum of the losses. Some rows have no label.
pub fn classifier([tokens, width]: [usize; 2], layer: Linear) -> Prepared {
    let mut case = Case { graph: Graph::new(Mode::Training), inputs: Vec::new() };
    let (x, labels) = (
        case.operand("x", &[2, tokens, width]),
        case.integers(&[2, tokens], |row| (row * 37 % (CLASSES + 400)) as u32),
    );
    let logits = case.graph.linear("head", x, layer).unwrap();
    let terms = case
        .graph
        .cross_entropy(logits, labels, CrossEntropy { smoothing: 0.1, ..CrossEntropy::default() })
        .unwrap();
    let objectives = vec![Objective { terms, factor: case.graph.scalar(0.3) }];
    Prepared { outputs: vec![terms], objectives, ..case.prepare(&[]) }
}

#[test]
fn a_wide_layer_and_its_loss_are_one_kernel_that_agrees_with_the_two() {
    for (tokens, layer, frozen) in [
        (3, Linear::new(CLASSES), "none"),
        (270, Linear::new(CLASSES), "x"),
        (270, Linear::new(CLASSES).bias(false).transposed(), "none"),
        (3, Linear::new(CLASSES), "head.weight"),
    ] {
        let prepared =
            classifier([tokens, 5], layer).after(|graph| passes::freeze(graph, &[frozen.into()].into()));
        assert_eq!(prepared.kernels(), ["output layer and loss"]);
        prepared.assert_agrees_with_decomposition();
        prepared.assert_same_bits_everywhere();
    }
}

#[test]
fn memory_does_not_grow_with_the_logits() {
    let it = classifier([4096, 5], Linear::new(CLASSES));
    for objectives in [&it.objectives[..], &[]] {
        let program = Program::new(it.graph.clone(), &it.parameters, &it.outputs, objectives).unwrap();
        assert!(Plan::new(&program).unwrap().memory() < 2 * 4096 * CLASSES * size_of::<f32>() / 10);
    }
}

/// As trained embeddings do. It has no effect on the probabilities, or on the gradient.
#[test]
fn a_part_that_all_classes_share_does_not_spoil_the_gradient_in_int16() {
    let mut exact = classifier([64, 64], Linear::new(CLASSES));
    let named = |name| exact.parameters.iter().find(|it| it.name == name).unwrap().clone();
    let (x, weight) = (named("x"), named("head.weight"));
    let shifted = Vec::from_iter(weight.export(&exact.weights).iter().map(|it| 4.0 * it + 5.0));
    weight.import(&mut exact.weights, &shifted);
    let rounded = exact.after(|graph| passes::set_precision(graph, Precision::Int16));
    let [exact, rounded] = [exact, rounded].map(|it| x.export(&it.run(&mut solo(), &it.weights).1));
    let error: f32 = exact.iter().zip(&rounded).map(|(a, b)| (a - b) * (a - b)).sum();
    let relative = (error / exact.iter().map(|it| it * it).sum::<f32>()).sqrt();
    assert!((1e-5..4e-3).contains(&relative), "{relative}");
}

#[test]
fn a_layer_that_skips_the_padding_is_joined_too() {
    let mut case = Case { graph: Graph::new(Mode::Training), inputs: Vec::new() };
    let (x, lengths) = (case.operand("x", &[2, 4, 5]), case.integers(&[2], |row| 4 - 2 * row as u32));
    let labels = case.integers(&[2, 4], |token| if token < 6 { token as u32 } else { u32::MAX });
    let packed = case.graph.push(Repack::Pack, &[x, lengths]).unwrap();
    let logits = case.graph.linear("head", packed, Linear::new(CLASSES)).unwrap();
    let logits = case.graph.push(Repack::Unpack, &[logits, lengths]).unwrap();
    let terms = case.graph.cross_entropy(logits, labels, CrossEntropy::default()).unwrap();
    let objectives = vec![Objective { terms, factor: case.graph.scalar(1.0) }];
    let joined = Prepared { outputs: vec![terms], objectives, ..case.prepare(&[]) };
    let apart = Prepared { outputs: vec![terms, logits], ..joined.clone() };
    assert!(
        joined.kernels().contains(&"output layer and loss") && apart.kernels().contains(&"cross-entropy")
    );
    let [joined, apart] = [joined, apart].map(|it| it.run(&mut solo(), &it.weights));
    assert!(joined == apart);
}
