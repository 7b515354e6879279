use engine_random::Key;

use super::quantise::{LARGEST, LENGTH_PER_PEAK, LONGEST, MEASURABLE, SMALLEST};
use super::{LONGEST_BLOCK, blocks};
use crate::Epilogue;
use crate::matmul::{Axis, Left, Method, Output, Right, multiply_by};
use crate::testing::{bits, random, same_everywhere};

/// The definition: a line's unit, and its numbers in that unit.
fn quantised(line: &[f32]) -> (f32, Vec<i64>) {
    let chain = |first| line.iter().skip(first).step_by(4).fold(0.0, |sum, term| term.mul_add(*term, sum));
    let length: f32 = f32::sqrt((chain(0) + chain(1)) + (chain(2) + chain(3)));
    let peak = line.iter().fold(0.0, |peak, term| term.abs().max(peak));
    let unit = match peak {
        ..SMALLEST => return (0.0, vec![0; line.len()]),
        _ if MEASURABLE.contains(&peak) => (length * (1.0 / LONGEST)).max(peak * (1.0 / LARGEST)),
        _ => peak * (LENGTH_PER_PEAK / LONGEST),
    };
    (
        unit,
        line.iter().map(|&term| (f64::from(term) * f64::from(1.0 / unit)).round_ties_even() as i64).collect(),
    )
}

/// One output by the definition, with sums that cannot overflow.
pub(in crate::matmul) fn defined(row: &[f32], column: &[f32]) -> f32 {
    blocks(row.len()).fold(0.0, |total, block| {
        let [(left_unit, left), (right_unit, right)] =
            [row, column].map(|line| quantised(&line[block.clone()]));
        let sum: i64 = left.iter().zip(&right).map(|(left, right)| left * right).sum();
        total + sum as f32 * (left_unit * right_unit)
    })
}

/// Each of `lines` times each of `others`.
fn products([lines, others]: [&[f32]; 2], depth: usize) -> Vec<f32> {
    let (rows, columns) = (lines.len() / depth, others.len() / depth);
    same_everywhere(rows * columns, |team, output| {
        let factors =
            (Left::rows(lines, [rows, depth], depth), Right::columns(others, [depth, columns], depth));
        multiply_by(
            Method::Int16,
            team,
            factors,
            Output::rows(output, Axis::new(rows, columns)),
            Epilogue::default(),
        );
        // NaNs differ in their sign and payload by CPU.
        output.iter_mut().filter(|sum| sum.is_nan()).for_each(|sum| *sum = f32::NAN);
    })
}

#[test]
fn blocks_are_even_and_never_too_long() {
    let lengths = |depth| blocks(depth).map(|block| block.len()).collect::<Vec<_>>();
    assert_eq!(
        [lengths(1), lengths(384), lengths(385), lengths(784)],
        [&[1][..], &[384], &[208, 177], &[272, 272, 240]]
    );
    assert!((1..5000).all(|depth| blocks(depth).all(|block| block.len() <= LONGEST_BLOCK)));
}

/// A line times itself or its negative has the largest sum that lines of its length can have.
#[test]
fn no_input_overflows_a_sum() {
    for case in 0..120 {
        let key = Key::new(case);
        let depth = [1, 7, 8, 9, 100, 383, 384][key.below(0, 7) as usize];
        let size = libm::exp10f(key.below(1, 82) as f32 - 44.0) * (1.0 + 2.0 * key.uniform(2));
        let mut line = random(key.at(0), depth);
        match case % 5 {
            0 => line.fill(1.0),
            1 => line.iter_mut().for_each(|term| *term = term.signum()),
            2 => line.iter_mut().skip(1 + key.below(3, 9) as usize).for_each(|term| *term = 0.0),
            3 => line.iter_mut().for_each(|term| *term = libm::powf(*term, 31.0)),
            _ => {}
        }
        // The other factor is scaled the opposite way, so that the product is an ordinary number.
        let times = |factor: f32| line.iter().map(move |term| term * factor);
        let opposite = (1.0 / size).min(1e37);
        let (left, right) =
            (Vec::from_iter(times(size)), Vec::from_iter(times(opposite).chain(times(-opposite))));
        let found = products([&left, &right], depth);
        assert_eq!(
            bits(&found),
            bits(&Vec::from_iter(right.chunks(depth).map(|right| defined(&left, right)))),
            "case {case}"
        );
        let exact: f64 =
            left.iter().zip(&right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum();
        let is_negligible = [&left, &right].iter().any(|line| line.iter().all(|term| term.abs() < SMALLEST));
        let expected = if is_negligible { 0.0 } else { exact };
        assert!(
            (f64::from(found[0]) - expected).abs() <= 1e-3 * expected,
            "case {case}: {found:?} for {exact}"
        );
    }
}

#[test]
fn a_number_that_is_not_finite_spoils_its_own_row_and_column() {
    let (lines, depth) = (19, 401);
    for (case, bad) in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY].into_iter().cycle().take(9).enumerate() {
        let key = Key::new(case as u64);
        let (line, term) = (key.below(0, lines as u64) as usize, key.below(1, depth as u64) as usize);
        let mut factor = random(key.at(0), lines * depth);
        factor[line * depth..][..depth].iter_mut().for_each(|term| *term *= [1.0, 0.0, 1e20][case / 3]);
        factor[line * depth + term] = bad;
        factor[..depth].iter_mut().filter(|term| term.is_finite()).for_each(|term| *term = 0.0);
        for (index, sum) in products([&factor, &factor], depth).into_iter().enumerate() {
            assert_eq!(
                sum.is_nan(),
                index / lines == line || index % lines == line,
                "case {case}, output {index}"
            );
        }
    }
}

#[test]
fn a_product_has_about_twelve_good_bits() {
    let (left, right) = (random(Key::new(0), 20 * 1000), random(Key::new(1), 20 * 1000));
    let exact = left.chunks(1000).flat_map(|row| {
        right.chunks(1000).map(move |column| row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>())
    });
    let (error, size) =
        exact.zip(products([&left, &right], 1000)).fold((0.0, 0.0), |(error, size), (exact, found)| {
            (error + (found - exact) * (found - exact), size + exact * exact)
        });
    assert!((1e-4..2e-4).contains(&f32::sqrt(error / size)), "{}", f32::sqrt(error / size));
}
