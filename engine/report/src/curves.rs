//! A history's curves, thinned so that every spike survives.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::history::{Lines, Source};
use crate::tail::Tail;

/// A curve for each name in a history.
pub struct Curves {
    tail: Tail,
    lines: Lines,
    curves: Vec<Curve>,
    most_buckets: usize,
}

/// Points in buckets, whose width doubles whenever there would be too many buckets.
#[derive(Default)]
struct Curve {
    buckets: Vec<Bucket>,
    doublings: u32,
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
            self.curves.resize_with(self.lines.names.len(), Curve::default);
            for &(name, value) in self.lines.numbers.iter().filter(|(_, value)| (*value as f32).is_finite()) {
                self.curves[name].push(step, value, self.most_buckets);
            }
        })
    }

    /// The curves that have a point, by name.
    pub fn to_json(&self) -> Value {
        let named = self.lines.names.iter().zip(&self.curves).filter(|(_, curve)| !curve.buckets.is_empty());
        named.map(|(name, curve)| curve.to_json(name)).collect()
    }
}

impl Curve {
    fn push(&mut self, step: u64, value: f64, most_buckets: usize) {
        let point = Bucket { last_step: step, count: 1, sum: value, low: value, high: value };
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

    /// `strides` has runs of equal distances between the buckets' last steps. Values are `f32` in Base64.
    fn to_json(&self, name: &str) -> Value {
        let mut before = 0;
        let distance = |bucket: &Bucket| bucket.last_step - std::mem::replace(&mut before, bucket.last_step);
        let distances: Vec<u64> = self.buckets.iter().map(distance).collect();
        let strides = Vec::from_iter(distances.chunk_by(u64::eq).map(|run| (run[0], run.len())));
        let encode = |value: fn(&Bucket) -> f64| {
            let bytes = self.buckets.iter().flat_map(|bucket| (value(bucket) as f32).to_le_bytes());
            BASE64_STANDARD.encode(Vec::from_iter(bytes))
        };
        let mut curve =
            json!({"name": name, "strides": strides, "mean": encode(|it| it.sum / it.count as f64)});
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
