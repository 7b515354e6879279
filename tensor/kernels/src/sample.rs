//! Looking at a few numbers to judge a whole array.

/// `count` places below `len`. Steps of the golden ratio fall evenly on rows and columns of any length.
pub(crate) fn sample(count: usize, len: usize) -> impl Iterator<Item = usize> {
    let fraction = |step: u64| u128::from(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (1..=count as u64).map(move |step| ((fraction(step) * len as u128) >> 64) as usize)
}
