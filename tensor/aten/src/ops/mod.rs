//! The operations, by their names in ATen. The tracer has PyTorch write all others in terms of these.

mod attention;
mod convolution;
mod index;
mod layers;
mod pointwise;
mod pooling;
mod random;
mod recurrent;
mod reduce;
mod shape;

use engine_ir::Result;

use crate::Tensor;
use crate::call::Call;

#[derive(Clone, Copy)]
pub(crate) enum Lowering {
    One(fn(&mut Call) -> Result<Tensor>),
    /// It may leave out results that nothing reads.
    Many(fn(&mut Call) -> Result<Vec<Option<Tensor>>>),
}

/// Each lowering, after the names of its operations with spaces between them.
type Table = &'static [(&'static str, Lowering)];

const TABLES: [Table; 10] = [
    attention::OPS,
    convolution::OPS,
    index::OPS,
    layers::OPS,
    pointwise::OPS,
    pooling::OPS,
    random::OPS,
    recurrent::OPS,
    reduce::OPS,
    shape::OPS,
];

impl Lowering {
    pub fn apply(self, call: &mut Call) -> Result<Vec<Option<Tensor>>> {
        match self {
            Self::One(lower) => lower(call).map(|tensor| vec![Some(tensor)]),
            Self::Many(lower) => lower(call),
        }
    }
}

fn all() -> impl Iterator<Item = (&'static str, Lowering)> {
    TABLES
        .into_iter()
        .flatten()
        .flat_map(|&(names, lowering)| names.split(' ').map(move |name| (name, lowering)))
}

/// The ATen operations that the engine has, without their overloads.
pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|(name, _)| name)
}

pub(crate) fn find(name: &str) -> Option<Lowering> {
    static BY_NAME: std::sync::LazyLock<std::collections::BTreeMap<&str, Lowering>> =
        std::sync::LazyLock::new(|| all().collect());
    BY_NAME.get(name).copied()
}
