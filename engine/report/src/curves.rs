//! A history's curves, thinned so that every spike survives.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Redactor;
use crate::history::{Lines, Source};
use crate::tail::Tail;

/// A curve for each name in a history.
pub struct Curves {
    tail: Tail,
    lines: Lines,
    curves: Vec<Series>,
    most_buckets: usize,
}

/// All that a history has under one name.
#[derive(Default)]
struct Series {
    numbers: Curve,
    /// The steps at which it was `null` or not finite, and those at which it was the latter.
    gaps: Curve,
    not_finite: Curve,
    /// Whether a number has followed a gap, and whether one has followed a number.
    resumes: bool,
    continues: bool,
}

/// Points in buckets, whose width doubles whenever there would be too many buckets.
#[derive(Default)]
struct Curve {
    buckets: Vec<Bucket>,
    doublings: u32,
    first_step: Option<u64>,
}

#[derive(Clone, Copy)]
struct Bucket {
    last_step: u64,
    count: u64,
    sum: f64,
    low: f64,
    high: f64,
}

impl Curves {
    /// Curves of at most `most_buckets` each, which is an even number.
    pub fn new(most_buckets: usize) -> Self {
        Self { tail: Tail::default(), lines: Lines::default(), curves: Vec::new(), most_buckets }
    }

    /// Adds the lines that the history has gained.
    pub fn read(&mut self, history: &Source) -> io::Result<()> {
        history.read(&mut self.tail, |line| {
            let Some(step) = self.lines.parse(line) else { return };
            self.curves.resize_with(self.lines.names.len(), Series::default);
            for &(name, value) in &self.lines.numbers {
                self.curves[name].push(step, value, self.most_buckets);
            }
        })
    }

    /// The curves, by name.
    pub fn to_json(&self, redactor: &Redactor) -> Value {
        let named = self.lines.names.iter().zip(&self.curves);
        named.map(|(name, series)| series.to_json(&redactor.text(name))).collect()
    }
}

impl Series {
    fn push(&mut self, step: u64, number: Option<f64>, most_buckets: usize) {
        let Some(value) = number.filter(|number| number.is_finite()) else {
            if number.is_some() {
                self.not_finite.push(step, 0.0, most_buckets);
            }
            return self.gaps.push(step, 0.0, most_buckets);
        };
        let (last_number, last_gap) = (self.numbers.last_step(), self.gaps.last_step());
        if Some(step) > last_number {
            self.resumes |= last_gap > last_number;
            self.continues |= last_number > last_gap;
        }
        self.numbers.push(step, value, most_buckets);
    }

    /// The gaps to mark. Strict JSON has `null` for NaN, but a table of all steps also has `null`, or NaN, for "not
    /// measured", as in a column for validation. Such a column is mostly gaps, and never has two numbers in a row.
    fn faults(&self) -> Option<&Curve> {
        let is_sparse = self.resumes && !self.continues && self.gaps.count() > self.numbers.count() + 1;
        let has_nulls = self.gaps.count() > self.not_finite.count();
        let faults = if is_sparse { has_nulls.then_some(&self.not_finite) } else { Some(&self.gaps) };
        faults.filter(|faults| faults.first_step.is_some())
    }

    fn to_json(&self, name: &str) -> Value {
        let mut curve = self.numbers.to_json();
        curve["name"] = name.into();
        if let Some(faults) = self.faults() {
            curve["gaps"] = faults.steps_json();
        }
        curve
    }
}

impl Curve {
    fn push(&mut self, step: u64, value: f64, most_buckets: usize) {
        let point = Bucket { last_step: step, count: 1, sum: value, low: value, high: value };
        self.first_step.get_or_insert(step);
        match self.buckets.last_mut() {
            // A run that resumes writes its history again.
            Some(last) if step <= last.last_step => {}
            Some(last) if last.count < 1 << self.doublings => *last = last.join(point),
            _ => {
                if self.buckets.len() == most_buckets {
                    self.buckets = self.buckets.chunks_exact(2).map(|pair| pair[0].join(pair[1])).collect();
                    self.doublings += 1;
                }
                self.buckets.push(point);
            }
        }
    }

    fn count(&self) -> u64 {
        self.buckets.iter().map(|bucket| bucket.count).sum()
    }

    fn last_step(&self) -> Option<u64> {
        self.buckets.last().map(|bucket| bucket.last_step)
    }

    /// `strides` has runs of equal distances between the buckets' last steps.
    fn steps_json(&self) -> Value {
        let mut before = 0;
        let distance = |bucket: &Bucket| bucket.last_step - std::mem::replace(&mut before, bucket.last_step);
        let distances: Vec<u64> = self.buckets.iter().map(distance).collect();
        let strides = Vec::from_iter(distances.chunk_by(u64::eq).map(|run| (run[0], run.len())));
        json!({"strides": strides, "first": self.first_step, "count": self.count()})
    }

    /// Its steps, and its values in Base64: as `f32`, or as `f64` if one is out of that range.
    fn to_json(&self) -> Value {
        let fits = |value: f64| value == 0.0 || (value as f32).is_normal();
        let is_narrow = self.buckets.iter().all(|bucket| fits(bucket.low) && fits(bucket.high));
        let encode = |value: fn(&Bucket) -> f64| {
            let values = self.buckets.iter().map(value);
            BASE64_STANDARD.encode(match is_narrow {
                true => Vec::from_iter(values.flat_map(|value| (value as f32).to_le_bytes())),
                false => Vec::from_iter(values.flat_map(f64::to_le_bytes)),
            })
        };
        let mut curve = self.steps_json();
        curve["mean"] = encode(|it| (it.sum / it.count as f64).max(it.low).min(it.high)).into();
        if self.doublings > 0 {
            (curve["low"], curve["high"]) = (encode(|it| it.low).into(), encode(|it| it.high).into());
        }
        curve
    }
}

impl Bucket {
    fn join(self, next: Self) -> Self {
        Self {
            last_step: next.last_step,
            count: self.count + next.count,
            sum: self.sum + next.sum,
            low: self.low.min(next.low),
            high: self.high.max(next.high),
        }
    }
}

#[cfg(test)]
mod tests {
    use engine_random::Key;

    use super::*;

    #[test]
    fn what_is_not_finite_is_a_gap_unless_the_name_is_only_measured_now_and_then() {
        let gaps = |pattern: &str| {
            let mut series = Series::default();
            let values =
                pattern.chars().map(|it| (it != '-').then_some(if it == '1' { 1e300 } else { f64::NAN }));
            (0..2).for_each(|_| (1..).zip(values.clone()).for_each(|(step, it)| series.push(step, it, 4)));
            let json = series.to_json("loss");
            json["gaps"]["first"].as_u64().zip(json["gaps"]["count"].as_u64())
        };
        assert_eq!(["111", "--1--1--", "1nnn1nnn1"].map(gaps), [None; 3]);
        let expected = [(3, 1), (2, 9), (1, 3), (2, 3), (6, 1)].map(Some);
        assert_eq!(["11n11", "1---------", "---", "1-1-1-", "--1--n--1"].map(gaps), expected);
    }

    #[test]
    fn each_bucket_has_the_extremes_and_the_sum_of_its_points() {
        for seed in 0..50 {
            let key = Key::new(seed);
            let values =
                Vec::from_iter((0..1 + key.below(0, 3000)).map(|at| key.below(at + 1, 1 << 20) as f64));
            let mut curve = Curve::default();
            // The second pass is a resumed run's.
            (0..2).for_each(|_| (1..).zip(&values).for_each(|(step, value)| curve.push(step, *value, 16)));

            let groups = Vec::from_iter(values.chunks(1 << curve.doublings));
            assert_eq!(curve.buckets.len(), groups.len());
            assert!((values.len().min(9)..=16).contains(&groups.len()));
            assert_eq!(curve.buckets.last().unwrap().last_step, values.len() as u64);
            for (bucket, group) in curve.buckets.iter().zip(groups) {
                let fold = |join: fn(f64, f64) -> f64| group.iter().copied().reduce(join).unwrap();
                let expected = [fold(f64::min), fold(f64::max), fold(|a, b| a + b)];
                assert_eq!([bucket.low, bucket.high, bucket.sum], expected);
            }
        }
    }
}
