//! Keeping a dataset's features and images on a GPU.
//!
//! Each example is kept when it is first sent, so a run starts no later, and later epochs send positions.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_data::Loader;

use super::{Gpu, Kept, Span};

/// By the address of their loaders. `None` if the examples change, or there is no room.
#[derive(Default)]
pub struct Stores {
    /// Whether examples come more than once.
    pub is_worthwhile: bool,
    by_loader: BTreeMap<usize, Option<Store>>,
}

struct Store {
    /// Each input's table, and its range among the inputs of the last shard.
    inputs: Vec<Span>,
    /// For each example.
    is_stored: Vec<bool>,
    positions: Vec<u32>,
}

impl Stores {
    /// How to treat some rows of a batch, whose features and images lie in `ranges`.
    pub fn visit(
        &mut self,
        gpu: &mut dyn Gpu,
        (loader, batch, rows): (&dyn Loader, u64, Range<usize>),
        ranges: impl Iterator<Item = Range<usize>> + Clone,
    ) -> Option<Kept<'_>> {
        let examples = loader.unchanging_examples().filter(|_| self.is_worthwhile)?;
        let new = || {
            let table = |range: Range<usize>| {
                Some((gpu.allocate_table(examples * (range.len() / rows.len()))?, range))
            };
            let inputs =
                ranges.clone().map(table).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
            Some(Store { inputs, is_stored: vec![false; examples], positions: Vec::new() })
        };
        let Store { inputs, is_stored, positions } =
            self.by_loader.entry(std::ptr::from_ref(loader).addr()).or_insert_with(new).as_mut()?;
        inputs.iter_mut().zip(ranges).for_each(|((_, place), range)| *place = range);
        positions.resize(rows.len(), 0);
        loader.fill_positions(batch, rows, positions);
        let are_stored = positions.iter().all(|&position| is_stored[position as usize]);
        positions.iter().for_each(|&position| is_stored[position as usize] = true);
        Some(Kept { inputs, positions, are_stored })
    }
}
