//! Numbers that tests/reference/models.py makes too, so that neither side has to store them.

pub fn noise(name: &str, count: usize) -> impl Iterator<Item = f64> + use<> {
    residues(name, count).map(|residue| residue as f64 / 10005.0 - 1.0)
}

pub fn integers(name: &str, count: usize, bound: u64) -> Vec<u32> {
    residues(name, count).map(|residue| (residue % bound) as u32).collect()
}

pub fn first_values(name: &str, shape: &[usize]) -> Vec<f32> {
    let is_gain = name.ends_with("weight") || name.ends_with("running_var");
    let (divisor, centre) = match shape {
        [_] => (8.0, f64::from(is_gain)),
        _ => ((shape[1..].iter().product::<usize>() as f64).sqrt(), 0.0),
    };
    noise(name, shape.iter().product()).map(|value| (value / divisor + centre) as f32).collect()
}

fn residues(name: &str, count: usize) -> impl Iterator<Item = u64> + use<> {
    let seed: u64 = (1..).zip(name.bytes()).map(|(place, byte)| place * u64::from(byte)).sum();
    (0..count as u64).map(move |index| (31 * index * index + 7919 * index + 104729 * seed) % 20011)
}
