use engine_nn::{Activation, Convolution, Init, Interpolation, Key, Mode, Pooling};

use crate::check::{assert_close, check, mix, prepare, solo};

/// A layer and an input size that it fits, across strides, paddings, groups and channel counts.
fn drawn_layer(case: u64) -> ([usize; 4], Convolution) {
    let key = Key::new(case);
    let draw = |counter, low: usize, high: usize| low + key.below(counter, (high - low + 1) as u64) as usize;
    let (groups, inputs, outputs) = match case % 4 {
        0 => (draw(0, 2, 3), draw(1, 1, 5), draw(2, 2, 18)),
        1 => (draw(0, 2, 36), 1, 1),
        _ => (1, draw(1, 1, 20), draw(2, 1, 20)),
    };
    let (kernel, stride) = ([draw(3, 1, 4), draw(4, 1, 3)], [draw(5, 1, 3), draw(6, 1, 2)]);
    let layer = Convolution {
        kernel,
        stride,
        padding: [draw(7, 0, 2), draw(8, 0, 1)],
        ..Convolution::new(outputs * groups, 1).groups(groups)
    };
    ([draw(9, 1, 3), draw(10, 5, 8), draw(11, 3, 7), inputs * groups], layer)
}

#[test]
fn convolutions_match_the_definition() {
    let large = [
        ([5, 20, 19, 33], Convolution::new(70, 3).padding(1)),
        ([3, 9, 10, 260], Convolution::new(150, 3)),
        ([2, 14, 14, 16], Convolution::new(16, 3).padding(2)),
        ([2, 14, 14, 33], Convolution::new(70, 3).stride(2)),
        ([6, 9, 7, 43], Convolution::new(43, 5).stride(2).padding(2).groups(43)),
        ([1, 2, 3, 17], Convolution::new(17, 9).padding(10).groups(17)),
        ([2, 3, 150, 4], Convolution::new(4, 3).groups(4)),
        ([2, 7, 6, 12], Convolution::new(18, 3).padding(1).groups(6)),
        ([2, 7, 6, 8], Convolution::new(16, 3).stride(2).groups(8)),
    ];
    for (shape @ [examples, height, width, inputs], layer) in (0..40).map(drawn_layer).chain(large) {
        let prepared = prepare(Mode::Training, |case| {
            let x = case.floats(&shape, mix);
            case.graph.convolution("layer", x, layer)
        });
        let [weight, bias] = [0, 1].map(|index| prepared.parameters[index].export(&prepared.weights));
        let Convolution { outputs, kernel, stride, padding, groups, .. } = layer;
        let size =
            [0, 1].map(|axis| ([height, width][axis] + 2 * padding[axis] - kernel[axis]) / stride[axis] + 1);
        let value = |index: usize| {
            let (output, pixel, depth) = (index % outputs, index / outputs, weight.len() / outputs);
            let term = |term: usize| {
                let channel =
                    output / (outputs / groups) * (inputs / groups) + term / (kernel[0] * kernel[1]);
                let y = (pixel / size[1] % size[0] * stride[0] + term / kernel[1] % kernel[0])
                    .wrapping_sub(padding[0]);
                let x = (pixel % size[1] * stride[1] + term % kernel[1]).wrapping_sub(padding[1]);
                let source = || ((pixel / (size[0] * size[1]) * height + y) * width + x) * inputs + channel;
                if y < height && x < width { mix(source()) * weight[output * depth + term] } else { 0.0 }
            };
            bias[output] + (0..depth).map(term).sum::<f32>()
        };
        let expected: Vec<f32> = (0..examples * size[0] * size[1] * outputs).map(value).collect();
        assert_close(&prepared.run(&mut solo(), &prepared.weights).0, &expected, 1e-5);
    }
}

#[test]
fn convolution_gradients() {
    let large = [
        ([7, 20, 19, 15], Convolution::new(16, 3).padding(1)),
        ([22, 20, 19, 16], Convolution::new(17, 3).padding(1)),
        ([1, 9, 6, 260], Convolution::new(140, 3)),
        ([2, 9, 9, 80], Convolution::new(64, 3).stride(2)),
        ([6, 9, 7, 43], Convolution::new(43, 5).stride(2).padding(2).groups(43)),
        ([5, 23, 21, 24], Convolution::new(24, 3).groups(24)),
        ([2, 7, 6, 12], Convolution::new(18, 3).stride(2).padding(1).groups(6)),
    ];
    for (shape, layer) in (0..24).map(drawn_layer).chain(large) {
        for transposed in [false, true] {
            check(|case| {
                let x = case.operand("x", &shape);
                let graph = &mut case.graph;
                if transposed {
                    graph.transposed_convolution("layer", x, layer)
                } else {
                    graph.convolution("layer", x, layer)
                }
            });
        }
    }
}

#[test]
fn a_residual_block_with_batch_norm_and_a_strided_shortcut() {
    for mode in [Mode::Training, Mode::Evaluation] {
        let prepared = prepare(mode, |case| {
            let x = case.operand("x", &[3, 5, 5, 4]);
            let graph = &mut case.graph;
            let x = graph.activate(x, Activation::Relu);
            let shortcut = graph.convolution("shortcut", x, Convolution::new(19, 1).stride(2))?;
            let y = graph.convolution(
                "main",
                x,
                Convolution::new(19, 3).stride(2).padding(1).bias(false).init(Init::Normal(0.5)),
            )?;
            let y = graph.batch_norm("norm", y)?;
            let y = graph.add(y, shortcut)?;
            Ok(graph.activate(y, Activation::Relu))
        });
        prepared.assert_gradient_matches_differences();
        prepared.assert_same_bits_everywhere();
        prepared.assert_agrees_with_decomposition();
        assert!(!prepared.kernels().contains(&"add"));
    }
}

#[test]
fn pooling_and_resizing() {
    for operation in 0..7 {
        check(|case| {
            let (x, graph) = (case.operand("x", &[2, 7, 6, 19]), &mut case.graph);
            match operation {
                0 => graph.max_pool(x, Pooling::tiles(2)),
                1 => graph.max_pool(x, Pooling { size: 3, stride: 2, padding: 1 }),
                2 => graph.max_pool(x, Pooling { size: 2, stride: 3, padding: 0 }),
                3 => graph.average_pool(x, Pooling { size: 3, stride: 2, padding: 1 }),
                4 => graph.global_average_pool(x),
                5 => graph.resize(x, [14, 13], Interpolation::Nearest),
                _ => graph.resize(x, [14, 5], Interpolation::Bilinear),
            }
        });
    }
}

#[test]
fn max_pooling_keeps_a_nan_at_any_tap() {
    for tap in 0..4 {
        let prepared = prepare(Mode::Training, |case| {
            let x =
                case.floats(&[1, 2, 2, 25], |index| if index / 25 == tap { f32::NAN } else { mix(index) });
            case.graph.max_pool(x, Pooling::tiles(2))
        });
        assert!(prepared.run(&mut solo(), &[]).0.iter().all(|value| value.is_nan()), "tap {tap}");
    }
}

#[test]
fn slices_concatenation_and_permutation() {
    check(|case| {
        let (a, b, graph) = (case.operand("a", &[3, 4, 5]), case.operand("b", &[3, 2, 5]), &mut case.graph);
        let joined = graph.concatenate(&[a, b, a], 1)?;
        let inner = graph.slice(joined, 2, 1..4)?;
        let padded = graph.pad(inner, 0, [0, 2])?;
        graph.permute(padded, &[2, 0, 1])
    });
}

#[test]
fn dice() {
    check(|case| {
        let logits = case.operand("logits", &[2, 3, 3, 4]);
        let labels = case.integers(&[2, 3, 3], |pixel| if pixel == 5 { u32::MAX } else { pixel as u32 % 3 });
        let losses = case.graph.dice(logits, labels, 1.0)?;
        Ok(case.graph.scale(losses, 30.0))
    });
}

#[test]
fn batch_norm_leaves_its_statistics_alone_for_a_single_row() {
    let prepared = prepare(Mode::Training, |case| {
        let x = case.floats(&[1, 3], mix);
        case.graph.batch_norm("norm", x)
    });
    let (output, gradient) = prepared.run(&mut solo(), &prepared.weights);
    assert_close(&output, &[0, 1, 2].map(mix), 1e-5);
    assert_eq!(prepared.parameters.find("norm.running_var").unwrap().export(&gradient), [1.0; 3]);
}

#[test]
fn batch_statistics_of_many_rows_far_from_zero_match_double_precision() {
    let (rows, width, value) = (9001, 25, |index| 1000.0 + mix(index));
    let prepared = prepare(Mode::Training, |case| {
        let x = case.floats(&[rows, width], value);
        case.graph.batch_norm("norm", x)
    });
    prepared.assert_same_bits_everywhere();
    let gradient = prepared.run(&mut solo(), &prepared.weights).1;
    let variance = |column| {
        let values = || (0..rows).map(|row| f64::from(value(row * width + column)));
        let mean = values().sum::<f64>() / rows as f64;
        (values().map(|value| (value - mean) * (value - mean)).sum::<f64>() / (rows - 1) as f64) as f32
    };
    let found = prepared.parameters.find("norm.running_var").unwrap().export(&gradient);
    assert_close(&found, &Vec::from_iter((0..width).map(variance)), 1e-5);
}
