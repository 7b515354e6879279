use engine_random::Key;

use super::*;
use crate::testing::{bits, random, same_everywhere};

/// The definition of the product, a number at a time.
fn plain(method: Method, left: &[f32], right: &[f32], [rows, depth, columns]: [usize; 3]) -> Vec<f32> {
    let cell = |row: usize, column: usize| {
        if method == Method::Int16 {
            let column = Vec::from_iter(right[column..].iter().step_by(columns).copied());
            return int16::tests::defined(&left[row * depth..][..depth], &column);
        }
        let chain = |block: Range<usize>| {
            let (round, swap): (fn(f32) -> f32, _) = match method {
                Method::Bf16 => (|value| half::bf16::from_f32(value).to_f32(), 1),
                _ => (|value| value, 0),
            };
            let terms =
                (block.start..block.end + swap).map(|term| term ^ swap).filter(|term| block.contains(term));
            terms.fold(0.0, |sum, term| {
                round(left[row * depth + term]).mul_add(round(right[term * columns + column]), sum)
            })
        };
        depth_blocks(depth).map(chain).reduce(|sum, block| sum + block).unwrap()
    };
    (0..rows * columns).map(|index| cell(index / columns, index % columns)).collect()
}

fn transposed(matrix: &[f32], rows: usize) -> Vec<f32> {
    (0..matrix.len()).map(|index| matrix[index % rows * (matrix.len() / rows) + index / rows]).collect()
}

fn as_panels(matrix: &[f32], rows: usize) -> Vec<f32> {
    let columns = matrix.len() / rows;
    let mut panels = vec![0.0; panels_len(rows, columns)];
    for (index, &value) in matrix.iter().enumerate() {
        panels[panel_offset(rows, index / columns, index % columns)] = value;
    }
    panels
}

#[test]
fn blocks_have_the_documented_lengths() {
    let lengths = |depth| depth_blocks(depth).map(|block| block.len()).collect::<Vec<_>>();
    assert_eq!(
        [lengths(1), lengths(383), lengths(384), lengths(784)],
        [&[1][..], &[383], &[256, 128], &[256, 256, 272]]
    );
}

#[test]
fn every_layout_gives_the_bits_of_the_definition() {
    let large = [[150, 400, 70], [70, 20, 530], [13, 260, 300], [1, 700, 64], [300, 9, 16], [8, 64, 48]];
    let methods = [Method::Plain, Method::SkippingZeros, Method::Bf16, Method::Int16];
    for (method, case) in methods.into_iter().flat_map(|method| (0..96).map(move |case| (method, case))) {
        let key = Key::new(case);
        let drawn = [0, 1, 2].map(|axis| 1 + key.below(axis, 70) as usize);
        let size @ [rows, depth, columns] = if case % 4 == 0 { large[case as usize / 16] } else { drawn };
        let (mut a, b) = (random(key.at(0), rows * depth), random(key.at(1), depth * columns));
        if method == Method::SkippingZeros {
            a.iter_mut().for_each(|value| *value = (*value - 0.5).max(0.0));
        }
        let (a_transposed, b_transposed) = (transposed(&a, rows), transposed(&b, depth));
        let (b_panels, b_transposed_panels) = (as_panels(&b, depth), as_panels(&b_transposed, columns));
        let left = match key.below(3, 2) {
            0 => Left::rows(&a, [rows, depth], depth),
            _ => Left::rows(&a_transposed, [depth, rows], rows).transposed(),
        };
        let right = match case / 4 % 4 {
            0 => Right::rows(&b, [depth, columns], columns),
            1 => Right::columns(&b_transposed, [depth, columns], depth),
            2 => Right::panels(&b_panels, [depth, columns]),
            _ => Right::transposed_panels(&b_transposed_panels, [columns, depth]),
        };
        let expected = plain(method, &a, &b, size);
        if key.below(4, 3) == 0 {
            let found = same_everywhere(panels_len(rows, columns), |team, output| {
                multiply_by(method, team, (left, right), Output::panels(output), Epilogue::default());
            });
            assert!(found == as_panels(&expected, rows), "{method:?}, case {case}: {size:?}");
            continue;
        }
        let [bias, addend, gate] = [2, 3, 4].map(|stream| random(key.at(stream), rows * columns));
        let epilogue = Epilogue { bias: Some(&bias), addend: Some(&addend), relu: true, gate: Some(&gate) };
        let found = same_everywhere(rows * columns, |team, output| {
            multiply_by(
                method,
                team,
                (left, right),
                Output::rows(output, Axis::new(rows, columns)),
                epilogue,
            );
        });
        let finish = |(index, sum): (usize, &f32)| {
            if gate[index] > 0.0 { (sum + bias[index % columns] + addend[index]).max(0.0) } else { 0.0 }
        };
        let expected: Vec<f32> = expected.iter().enumerate().map(finish).collect();
        assert!(bits(&found) == bits(&expected), "{method:?}, case {case}: {size:?}");
    }
}

#[test]
fn sums_that_underflow_have_the_same_bits_by_any_method() {
    let (a, b) = ([-1e-30, 0.0, 1e-20, 0.0], [1e-20; 2]);
    let by = |method| {
        bits(&same_everywhere(2, |team, output| {
            let factors = (Left::rows(&a, [2, 2], 2), Right::rows(&b, [2, 1], 1));
            multiply_by(method, team, factors, Output::rows(output, Axis::new(2, 1)), Epilogue::default());
        }))
    };
    assert_eq!(by(Method::SkippingZeros), by(Method::Plain));
    assert_eq!(by(Method::Bf16), [0, 0]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_cpu_that_multiplies_bfloat16_rounds_as_defined() {
    assert_eq!(bf16::x86::has_pairs(), is_x86_feature_detected!("avx512bf16"));
}

#[test]
#[should_panic(expected = "keeps_apart")]
fn overlapping_output_rows_are_refused() {
    let (ones, team) = ([1.0; 16], Team::solo(crate::InstructionSet::best()));
    let (left, right) = (Left::rows(&ones, [4, 4], 4), Right::rows(&ones, [4, 4], 4));
    multiply(&team, left, right, Output::rows(&mut [0.0; 16], Axis::new(4, 3)), Epilogue::default());
}
