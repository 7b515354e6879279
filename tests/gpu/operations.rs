//! Each operation and its gradient, at sizes that fill no tile.

use engine_nn::{
    Activation, Attention, Convolution, CrossEntropy, Init, Interpolation, Linear, Pooling, Precision, Qkv,
    Result,
};

use crate::check::{Case, check, check_decomposed_too, distance, prepare};

/// Keeps the output of each expression.
macro_rules! keep {
    ($case:ident: $($output:expr),+ $(,)?) => {$(
        let output = $output;
        $case.keep(output);
    )+};
}

#[test]
fn formulas() {
    use Activation::*;
    check_decomposed_too(|case| {
        for activation in
            [Relu, LeakyRelu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Relu6, Hardsigmoid, Hardswish]
        {
            let x = case.operand(&[7, 45]);
            let x = case.graph.scale(x, 4.0);
            keep!(case: case.graph.activate(x, activation));
        }
        let [x, row, factors] = [&[3, 5, 7][..], &[7], &[3]].map(|shape| case.operand(shape));
        let (target, fixed) =
            (case.floats(&[3, 5, 7], |index| (index % 3) as f32 / 2.0), case.graph.vector(&[0.5; 7]));
        keep!(case:
            case.graph.add(x, row)?,
            case.graph.multiply(x, row)?,
            case.graph.multiply(x, fixed)?,
            case.graph.scale_rows(x, factors)?,
            case.graph.dropout(x, 0.3)?,
            case.graph.squared_error(x, target)?,
            case.graph.absolute_error(x, target)?,
            case.graph.huber_error(x, target, 0.7)?,
            case.graph.binary_cross_entropy(x, target, 2.0)?,
        );
        Ok(())
    });
}

/// Else a run that has diverged might go on unnoticed.
#[test]
fn no_comparison_loses_a_nan() {
    use Activation::*;
    let prepared = prepare(|case| {
        let x = case.floats(&[1, 4, 4, 3], |index| if index == 7 { f32::NAN } else { index as f32 - 20.0 });
        let (bias, labels) = (case.operand(&[3]), case.integers(&[1, 4, 4], |_| 0));
        let x = case.graph.add(x, bias)?;
        for activation in
            [Relu, LeakyRelu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Relu6, Hardsigmoid, Hardswish]
        {
            keep!(case: case.graph.activate(x, activation));
        }
        keep!(case:
            case.graph.max_pool(x, Pooling::tiles(2))?,
            case.graph.cross_entropy(x, labels, CrossEntropy::default())?,
        );
        Ok(())
    });
    for (name, numbers) in prepared.on_gpu(Precision::F32) {
        assert!(numbers.iter().any(|number| number.is_nan()), "{name}");
    }
}

#[test]
fn rearrangements() {
    check_decomposed_too(|case| {
        let [x, other, images] = [&[3, 5, 7][..], &[3, 2, 7], &[2, 7, 6, 5]].map(|shape| case.operand(shape));
        let lengths = case.integers(&[3], |example| [5, 1, 3][example]);
        keep!(case:
            case.graph.concatenate(&[x, other, x], 1)?,
            case.graph.slice(x, 1, 1..4)?,
            case.graph.permute(x, &[2, 0, 1])?,
            case.graph.mean_over_tokens(x, Some(lengths))?,
            case.graph.max_pool(images, Pooling { size: 3, stride: 2, padding: 1 })?,
            case.graph.average_pool(images, Pooling::tiles(2))?,
            case.graph.global_average_pool(images)?,
            case.graph.resize(images, [11, 4], Interpolation::Bilinear)?,
        );
        Ok(())
    });
}

#[test]
fn embeddings() {
    check_decomposed_too(|case| {
        let ids = case.integers(&[3, 701], |token| (token * token % 23) as u32);
        let tied = case.graph.matrix("tied", [21, 70], Init::Normal(0.3))?;
        let rows = case.graph.rows_of_matrix(tied, ids);
        keep!(case: case.graph.project(rows, tied)?, case.graph.embedding("plain", ids, [21, 5], Init::Normal(1.0))?);
        let sparse = case.integers(&[300], |token| (token * token % 2003) as u32);
        keep!(case: case.graph.embedding("large", sparse, [1900, 7], Init::Normal(1.0))?);
        Ok(())
    });
}

#[test]
fn norms_and_sums() {
    check_decomposed_too(|case| {
        let [wide, tall] = [&[5, 1100][..], &[9000, 3]].map(|shape| case.operand(shape));
        let lone = case.operand(&[1, 4]);
        keep!(case:
            case.graph.layer_norm("layer", wide, 1e-5, true)?,
            case.graph.rms_norm("rms", tall, 1e-2)?,
            case.graph.batch_norm("batch", tall)?,
            case.graph.batch_norm("lone", lone)?,
            case.graph.group_norm("group", wide, 4, 1e-5)?,
            case.graph.sum_after(wide, 1)?,
        );
        Ok(())
    });
}

#[test]
fn losses_over_classes() {
    check_decomposed_too(|case| {
        let [logits, many] = [&[3, 50, 5][..], &[3, 300]].map(|shape| case.operand(shape));
        let labels = case.integers(&[3, 50], |pixel| [0, 1, 4, u32::MAX, 2, 1, 3][pixel % 7]);
        let tokens = case.integers(&[3], |row| row as u32 * 149);
        let bans = case.floats(&[300], |class| if class == 7 { f32::NEG_INFINITY } else { 0.0 });
        let many = case.graph.add(many, bans)?;
        let loss = CrossEntropy { smoothing: 0.1, class_weights: vec![1.0, 0.5, 2.0, 1.5, 0.2] };
        keep!(case:
            case.graph.cross_entropy(logits, labels, loss)?,
            case.graph.cross_entropy(many, tokens, CrossEntropy::default())?,
            case.graph.dice(logits, labels, 1.0)?,
        );
        Ok(())
    });
}

fn dense(case: &mut Case, [rows, inputs, outputs]: [usize; 3]) -> Result<()> {
    let x = case.operand(&[rows, inputs]);
    keep!(case: case.graph.linear(&format!("dense {rows}"), x, Linear::new(outputs))?);
    Ok(())
}

#[test]
fn dense_layers_in_each_tile_and_in_parts() {
    let sizes = [[3, 1100, 21], [6, 800, 5], [2000, 3, 1000], [700, 19, 750], [16_400, 2, 27]];
    check(|case| sizes.into_iter().try_for_each(|sizes| dense(case, sizes)));
}

#[test]
fn convolutions() {
    check_decomposed_too(|case| {
        let x = case.operand(&[3, 9, 7, 6]);
        let uneven =
            Convolution { kernel: [3, 2], stride: [2, 1], padding: [1, 0], ..Convolution::new(38, 1) };
        keep!(case:
            case.graph.convolution("padded", x, Convolution::new(5, 3).padding(1))?,
            case.graph.convolution("grouped", x, uneven.groups(2))?,
            case.graph.convolution("depthwise", x, Convolution::new(6, 3).stride(2).padding(1).groups(6))?,
            case.graph.transposed_convolution("up", x, Convolution::new(4, 2).stride(2))?,
        );
        Ok(())
    });
}

#[test]
fn causal_attention_with_grouped_rotated_heads() {
    check_decomposed_too(|case| {
        let [queries, keys, values] = [160, 80, 80].map(|width| case.operand(&[2, 70, width]));
        let rotary = case.graph.rotary(&Vec::from_iter((1..=20).map(|pair| 1.0 / pair as f32)), 70, None);
        let qkv = Qkv::Apart([case.graph.rotate(queries, rotary)?, case.graph.rotate(keys, rotary)?, values]);
        keep!(case: case.graph.attention(qkv, Attention { key_heads: 2, causal: true, ..Attention::new(4) })?);
        Ok(())
    });
}

#[test]
fn attention_with_padding_and_dropout() {
    check_decomposed_too(|case| {
        let (x, lengths) =
            (case.operand(&[4, 37, 18]), case.integers(&[4], |example| [37, 0, 5, 33][example]));
        let layer = Attention { dropout: 0.2, ..Attention::new(2) };
        keep!(case:
            case.graph.attention(Qkv::Joined(x), Attention { lengths: Some(lengths), ..layer })?,
            case.graph.without_padding(x, lengths, |graph, x| {
                let mixed = graph.attention(Qkv::Joined(x), layer)?;
                let biased = graph.add_bias(mixed, Init::Normal(1.0))?;
                graph.dropout(biased, 0.3)
            })?,
        );
        Ok(())
    });
}

#[test]
fn attention_between_layers_in_half_precision_is_near() {
    for (causal, is_padded, precision) in [
        (true, false, Precision::Bf16),
        (false, true, Precision::Bf16),
        (true, true, Precision::Fp16),
        (false, false, Precision::Fp16),
    ] {
        let prepared = prepare(|case| {
            let (x, lengths) =
                (case.operand(&[3, 72, 8]), case.integers(&[3], |example| [72, 0, 41][example]));
            let x = case.graph.linear("all", x, Linear::new(8 * 16).init(Init::Uniform(0.7)))?;
            let layer = Attention {
                key_heads: 2,
                causal,
                lengths: is_padded.then_some(lengths),
                ..Attention::new(4)
            };
            keep!(case: case.graph.attention(Qkv::Joined(x), layer)?);
            Ok(())
        });
        let (distance, place) = distance(&prepared.on_gpu(precision), &prepared.on_cpu());
        assert!(distance < if precision == Precision::Bf16 { 2e-2 } else { 3e-3 }, "{precision:?}: {place}");
    }
}

#[test]
fn products_in_half_precision_are_near_and_overflow() {
    let prepared =
        prepare(|case| [[70, 600, 45], [2000, 3, 1000]].into_iter().try_for_each(|it| dense(case, it)));
    let exact = prepared.on_cpu();
    for (precision, range) in [(Precision::Fp16, 2e-5..1e-3), (Precision::Bf16, 2e-4..8e-3)] {
        let (distance, place) = distance(&prepared.on_gpu(precision), &exact);
        assert!(range.contains(&distance), "{precision:?}: {place}");
    }
    // Without tiles, in tiles, and on the matrix instructions.
    for [rows, outputs] in [[2, 1], [6, 1], [34, 33]] {
        let huge = prepare(|case| {
            let x = case.floats(&[rows, 1], |row| [65_519.0, 65_520.0][row % 2]);
            keep!(case: case.graph.linear("one", x, Linear::new(outputs).init(Init::Constant(1.0)))?);
            Ok(())
        });
        let wanted = (0..rows * outputs).map(|index| [65_504.0, f32::INFINITY][index / outputs % 2]);
        assert_eq!(huge.on_gpu(Precision::Fp16)[0].1, Vec::from_iter(wanted), "{rows} rows");
    }
}

#[test]
fn caches_layouts_and_primitives_without_padding() {
    crate::primitives::check_caches(crate::open);
    for build in [crate::primitives::weights_in_two_layouts, crate::primitives::primitives_without_padding] {
        check(|case| build(case).map(|output| case.keep(output)));
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn primitives_agree_with_pytorch() {
    crate::pytorch::check_against_pytorch(&mut *crate::open(), 3);
}
