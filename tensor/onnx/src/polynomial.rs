//! Whole numbers as functions of the batch size and the length.

use std::fmt;

use engine_ir::Sizes;

/// The coefficient of `batch^i * length^j` is at `[i][j]`. Attention's scores are why the length has a square.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Polynomial([[i64; 3]; 2]);

impl Polynomial {
    pub const BATCH: Self = Self([[0; 3], [1, 0, 0]]);
    pub const LENGTH: Self = Self([[0, 1, 0], [0; 3]]);

    /// The one with whole coefficients that goes through all `samples`, if there is one.
    ///
    /// It is found from the first three lengths at each of the first two batch sizes. The others check it.
    pub fn through(samples: &[(Sizes, f64)]) -> Option<Self> {
        let is_whole = |value: f64| value.fract() == 0.0 && value.abs() < (1u64 << 53) as f64;
        if !samples.iter().all(|&(_, value)| is_whole(value)) {
            return None;
        }
        let in_length = |batch: usize| {
            let row = samples.iter().filter(|(sizes, _)| sizes.batch == batch);
            interpolate::<3>(row.map(|&(sizes, value)| (sizes.length as i128, value as i128)))
        };
        let first = samples.first()?.0.batch;
        let second = samples.iter().map(|(sizes, _)| sizes.batch).find(|&batch| batch != first);
        let rows =
            Vec::from_iter([first].into_iter().chain(second).map(|batch| (batch as i128, in_length(batch))));
        let by_length = [0, 1, 2].map(|j| interpolate::<2>(rows.iter().map(|(batch, row)| (*batch, row[j]))));
        let found = Self([0, 1].map(|i| by_length.map(|in_batch| in_batch[i] as i64)));
        samples.iter().all(|&(sizes, value)| found.at(sizes) == value as i128).then_some(found)
    }

    fn at(self, Sizes { batch, length }: Sizes) -> i128 {
        let term = |(coefficient, [i, j]): (i64, [usize; 2])| {
            i128::from(coefficient) * (batch as i128).pow(i as u32) * (length as i128).pow(j as u32)
        };
        self.terms().map(term).sum()
    }

    /// Each coefficient that is not zero, with its powers of the batch size and of the length.
    pub fn terms(self) -> impl Iterator<Item = (i64, [usize; 2])> {
        let powers = (0..2).flat_map(|i| (0..3).map(move |j| [i, j]));
        powers.map(move |[i, j]| (self.0[i][j], [i, j])).filter(|term| term.0 != 0)
    }
}

/// Newton's interpolation of the first `N` points, as coefficients from the lowest power up. Divisions round.
fn interpolate<const N: usize>(points: impl Iterator<Item = (i128, i128)>) -> [i128; N] {
    let mut points = Vec::from_iter(points.take(N));
    for order in 1..points.len() {
        for at in (order..points.len()).rev() {
            points[at].1 = (points[at].1 - points[at - 1].1) / (points[at].0 - points[at - order].0);
        }
    }
    points.iter().rev().fold([0; N], |inner, &(x, difference)| {
        std::array::from_fn(|power| {
            power.checked_sub(1).map_or(difference, |lower| inner[lower]) - x * inner[power]
        })
    })
}

impl fmt::Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let term = |(coefficient, [i, j]): (i64, [usize; 2])| {
            let number = Vec::from_iter((coefficient != 1 || i + j == 0).then(|| coefficient.to_string()));
            [number, vec!["batch".into(); i], vec!["length".into(); j]].concat().join("*")
        };
        f.write_str(&Vec::from_iter(self.terms().map(term)).join(" + "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(function: impl Fn(f64, f64) -> f64) -> Option<String> {
        let sizes = [2, 3].into_iter().flat_map(|batch| [2, 3, 5, 12].map(|length| Sizes { batch, length }));
        let samples = Vec::from_iter(sizes.map(|it| (it, function(it.batch as f64, it.length as f64))));
        Polynomial::through(&samples).map(|found| found.to_string())
    }

    #[test]
    fn only_an_exact_fit_counts() {
        assert_eq!(
            fitted(|b, l| 3.0 * b * l * l - l + 1.0).unwrap(),
            "1 + -1*length + 3*batch*length*length"
        );
        assert_eq!(fitted(|b, _| b).unwrap(), "batch");
        assert_eq!(fitted(|_, l| l.min(8.0)), None);
        assert_eq!(fitted(|_, l| 1.0 / l), None);
        assert_eq!(fitted(|_, l| (l / 2.0).floor()), None);
    }
}
