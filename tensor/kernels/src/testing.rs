//! What the kernels' tests share.

use engine_random::Key;

use crate::{InstructionSet, Team};

pub fn random(key: Key, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| key.uniform(index) * 2.0 - 1.0).collect()
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// What `kernel` writes, after checking that each instruction set and thread count writes the same bits.
pub fn same_everywhere(len: usize, kernel: impl Fn(&Team, &mut [f32])) -> Vec<f32> {
    let mut first: Option<Vec<f32>> = None;
    for set in InstructionSet::available() {
        for threads in [1, 3, 4] {
            let mut output = vec![f32::NAN; len];
            kernel(&Team::new(set, threads), &mut output);
            let expected = first.get_or_insert_with(|| output.clone());
            assert!(bits(expected) == bits(&output), "{} on {threads} threads differs", set.name());
        }
    }
    first.unwrap()
}
