use engine_nn::{Activation, CrossEntropy, DType, Graph, Init, Linear, Mode, Parameters, Precision, passes};

use crate::check::{Case, assert_close, check, mix, prepare, solo};

#[test]
fn linear_layers() {
    for (rows, inputs, outputs) in [(1, 1, 1), (7, 37, 5), (33, 16, 48), (50, 400, 70)] {
        check(|case| {
            let x = case.operand("x", &[rows, inputs]);
            case.graph.linear("layer", x, Linear::new(outputs))
        });
    }
    check(|case| {
        let x = case.operand("x", &[2, 3, 4, 5]);
        case.graph.linear_over_image("layer", x, Linear::new(6))
    });
}

#[test]
fn a_transposed_weight_is_exported_as_inputs_by_outputs() {
    let prepared = prepare(Mode::Training, |case| {
        let identity = case.floats(&[3, 3], |index| f32::from(index % 4 == 0));
        case.graph.linear("layer", identity, Linear::new(21).bias(false).transposed())
    });
    assert_eq!(prepared.parameters[0].shape, [3, 21]);
    assert_eq!(
        prepared.run(&mut solo(), &prepared.weights).0,
        prepared.parameters[0].export(&prepared.weights)
    );
}

#[test]
fn activations() {
    use Activation::*;
    for activation in [Relu, LeakyRelu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Relu6, Hardsigmoid, Hardswish] {
        check(|case| {
            let x = case.operand("x", &[3, 13]);
            Ok(case.graph.activate(x, activation))
        });
    }
}

#[test]
fn arithmetic_with_repeats_and_shared_operands() {
    check(|case| {
        let (x, twin) = (case.operand("x", &[3, 4, 21]), case.operand("twin", &[3, 4, 21]));
        let (row, scalar, factors) =
            (case.operand("row", &[21]), case.operand("scalar", &[]), case.operand("factors", &[3]));
        case.operand("unused", &[2]);
        let graph = &mut case.graph;
        let x = graph.add(x, twin)?;
        let y = graph.add(x, row)?;
        let y = graph.multiply(y, row)?;
        let y = graph.multiply(y, y)?;
        let y = graph.multiply(y, scalar)?;
        let y = graph.scale(y, 0.3);
        let y = graph.scale_rows(y, factors)?;
        let y = graph.dropout(y, 0.3)?;
        graph.sum_after(y, 2)
    });
}

#[test]
fn cross_entropy() {
    for (classes, smoothing, weighted) in [(2, 0.0, false), (10, 0.1, true), (70, 0.2, false)] {
        check(|case| {
            let logits = case.operand("logits", &[3, 5, classes]);
            let labels =
                case.integers(&[3, 5], |row| if row == 4 { u32::MAX } else { (row * 7 % classes) as u32 });
            let class_weights =
                (0..classes).filter(|_| weighted).map(|class| 1.0 + mix(class).abs()).collect();
            case.graph.cross_entropy(logits, labels, CrossEntropy { smoothing, class_weights })
        });
    }
}

#[test]
fn pointwise_losses() {
    for loss in 0..4 {
        check(|case| {
            let (guess, target) =
                (case.operand("guess", &[5, 7]), case.floats(&[5, 7], |index| mix(index + 99).abs()));
            match loss {
                0 => case.graph.squared_error(guess, target),
                1 => case.graph.absolute_error(guess, target),
                2 => case.graph.huber_error(guess, target, 0.7),
                _ => case.graph.binary_cross_entropy(guess, target, 2.5),
            }
        });
    }
}

fn residual_block(case: &mut Case) -> engine_nn::Result<engine_nn::Value> {
    let x = case.floats(&[9, 20], mix);
    let graph = &mut case.graph;
    let x = graph.linear("first", x, Linear::new(24))?;
    let x = graph.activate(x, Activation::Relu);
    let y = graph.linear("second", x, Linear::new(24))?;
    let y = graph.add(x, y)?;
    Ok(graph.activate(y, Activation::Relu))
}

#[test]
fn biases_residuals_and_relus_run_inside_the_products() {
    check(residual_block);
    let kernels = prepare(Mode::Training, residual_block).kernels();
    assert_eq!(kernels[..3], ["linear", "linear", "broadcast"]);
    let count = |name| kernels.iter().filter(|kernel| **kernel == name).count();
    // The last ReLU's gradient joins the objective's `multiply`.
    assert_eq!([count("add"), count("activation gradient"), count("linear input gradient")], [0, 0, 1]);
}

#[test]
fn nothing_flows_back_into_frozen_layers() {
    let frozen = ["first.weight", "first.bias"].map(String::from).into();
    let kernels =
        prepare(Mode::Training, residual_block).after(|graph| passes::freeze(graph, &frozen)).kernels();
    let products: Vec<_> = kernels.into_iter().filter(|kernel| kernel.starts_with("linear ")).collect();
    assert_eq!(products, ["linear weight gradient"]);
}

#[test]
fn half_precision_rounds_and_stays_close() {
    let output = |precision| {
        let prepared =
            prepare(Mode::Training, residual_block).after(|graph| passes::set_precision(graph, precision));
        prepared.assert_same_bits_everywhere();
        prepared.run(&mut solo(), &prepared.weights).0
    };
    for (precision, tolerance) in [(Precision::Bf16, 2e-2), (Precision::Fp16, 2e-3)] {
        assert_ne!(output(precision), output(Precision::F32));
        assert_close(&output(precision), &output(Precision::F32), tolerance);
    }
}

#[test]
fn errors_name_the_layer_and_both_shapes() {
    let mut graph = Graph::new(Mode::Training);
    let (a, b) = (graph.input("a", DType::F32, &[4, 8]), graph.input("b", DType::F32, &[4, 9]));
    let error = graph.scope("blocks.0", |graph| graph.scope("skip", |graph| graph.add(a, b))).unwrap_err();
    assert_eq!(error.to_string(), "in layer `blocks.0.skip`: cannot add the shapes [4, 8] and [4, 9]");

    graph.matrix("huge", [usize::MAX, usize::MAX], Init::Constant(0.0)).unwrap();
    assert!(Parameters::of([&graph]).unwrap_err().to_string().starts_with("`huge` of shape"));
}

#[test]
fn weights_are_converted_for_the_nodes_that_want_another_layout() {
    check(crate::primitives::weights_in_two_layouts);
}

#[test]
fn a_run_of_pointwise_nodes_is_one_kernel() {
    let build = |case: &mut Case| {
        let (x, column) = (case.operand("x", &[700, 3]), case.floats(&[700, 1], mix));
        let graph = &mut case.graph;
        let y = graph.subtract(x, column).and_then(|y| graph.negate(y))?;
        graph.add(column, y).map(|y| graph.scale(y, 3.0))
    };
    check(build);
    assert_eq!(prepare(Mode::Training, build).kernels()[..2], ["subtract", "broadcast"]);
}

#[test]
fn only_a_vocabulary_gets_no_adapter_and_it_lies_as_panels() {
    let mut graph = engine_nn::Graph::new(Mode::Training);
    let x = graph.input("x", engine_nn::DType::F32, &[2, 4]);
    let [_, table] = ["unread", "words.weight"]
        .map(|name| graph.matrix(name, [4, 4], engine_nn::Init::Normal(1.0)).unwrap());
    let x = graph.scope("words", |graph| graph.project(x, table)).unwrap();
    graph.linear("lm_head", x, Linear::new(3)).unwrap();
    passes::adapt(&mut graph, 0, &engine_nn::Lora { rank: 2, alpha: 2.0, dropout: 0.0, targets: Vec::new() })
        .unwrap();
    let parameters = engine_nn::Parameters::of([&graph]).unwrap();
    assert_eq!(
        ["words", "lm_head"].map(|layer| parameters.find(&format!("{layer}.lora_A.weight")).is_some()),
        [false, true]
    );
    assert_eq!(parameters.find("unread").unwrap().layout, engine_nn::Layout::MATRIX);
}
