//! Keeping a dataset's features and images on a GPU.
//!
//! Each example is kept when it is first sent, so a run starts no later, and later epochs send positions.

use std::collections::BTreeMap;

use engine_backend::Examples;

use crate::memory::{Span, bytes};
use crate::queue::Queue;

/// wgpu does not tell how much memory is free, so a table is kept to what any card can spare.
const LARGEST_TABLE_BYTES: u64 = 1 << 30;

/// By their datasets. `None` if there is no room.
#[derive(Default)]
pub struct Stores(BTreeMap<usize, Option<Store>>);

/// A table for each input, and for each example whether it is there.
struct Store(Vec<crate::memory::Allocation>, Vec<bool>);

/// Inputs whose examples have a row each in a table on the GPU.
pub struct Kept {
    /// Each one's table, and its range among all inputs.
    pub inputs: Vec<Span>,
    /// Each example's row.
    pub positions: Vec<u32>,
    /// Whether to take the examples from the tables. Otherwise they are put there.
    pub are_stored: bool,
}

impl Stores {
    /// How to treat a shard's examples.
    pub fn visit(
        &mut self,
        queue: &mut Queue,
        Examples { dataset, count, positions, inputs }: Examples,
    ) -> Option<Kept> {
        let new = || {
            let table = |range: &std::ops::Range<usize>| {
                let (len, abilities) = (count * (range.len() / positions.len()), queue.abilities);
                let fits = bytes(len) <= LARGEST_TABLE_BYTES.min(queue.memory.spare() / 2)
                    && len.div_ceil(abilities.page) <= abilities.bindings / 2;
                fits.then(|| queue.allocate(len).ok()).flatten()
            };
            let tables =
                inputs.iter().map(table).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
            Some(Store(tables, vec![false; count]))
        };
        let Store(tables, is_stored) = self.0.entry(dataset).or_insert_with(new).as_mut()?;
        let are_stored = positions.iter().all(|&position| is_stored[position as usize]);
        positions.iter().for_each(|&position| is_stored[position as usize] = true);
        Some(Kept { inputs: tables.iter().copied().zip(inputs).collect(), positions, are_stored })
    }
}
