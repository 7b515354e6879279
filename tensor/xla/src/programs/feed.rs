//! The words that one run is sent: its shard, the rows of its examples if the device has those, and its other inputs.

use std::ops::Range;
use std::sync::Arc;

use engine_ir::Shard;
use engine_passes::InputSlot;

use crate::hlo::{Element, Shape, Tensor};
use crate::lower::{Differentiated, ShardTensors, Sources, from_words};

/// A program, and where its inputs come from.
#[derive(Clone)]
pub struct Feed {
    pub program: Arc<Differentiated>,
    pub kept: Option<Kept>,
}

/// Inputs of which the device has a table each, with a row for each example.
#[derive(Clone, PartialEq)]
pub struct Kept {
    /// The examples of one run.
    pub examples: usize,
    pub table_rows: usize,
    /// Each one's range among all inputs.
    pub inputs: Vec<Range<usize>>,
}

impl PartialEq for Feed {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.program, &other.program) && self.kept == other.kept
    }
}

impl Feed {
    fn table_of(&self, slot: &InputSlot) -> Option<usize> {
        self.kept.as_ref()?.inputs.iter().position(|range| *range == slot.range)
    }

    fn sent(&self) -> impl Iterator<Item = &InputSlot> {
        self.program.inputs.iter().filter(|slot| self.table_of(slot).is_none())
    }

    fn examples(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.examples)
    }

    pub fn words(&self) -> usize {
        ShardTensors::WORDS + self.examples() + self.sent().map(|slot| slot.range.len()).sum::<usize>()
    }

    pub fn tables(&self) -> Vec<Shape> {
        let of = |kept: &Kept, input: &Range<usize>| {
            Element::F32.of(&[kept.table_rows, input.len() / kept.examples])
        };
        self.kept.iter().flat_map(|kept| kept.inputs.iter().map(move |input| of(kept, input))).collect()
    }

    /// `rows` are those of the examples in the tables, and `inputs` is the program's whole array of them.
    pub fn encode(&self, shard: Shard, rows: &[u32], inputs: &[f32]) -> Vec<f32> {
        let mut words = Vec::with_capacity(self.words());
        words.extend(ShardTensors::encode(shard));
        words.extend_from_slice(bytemuck::cast_slice(rows));
        self.sent().for_each(|slot| words.extend_from_slice(&inputs[slot.range.clone()]));
        words
    }

    pub fn decode<'a, 'm>(
        &self,
        words: Tensor<'m>,
        tables: &[Tensor<'m>],
        weights: &'a [Option<Tensor<'m>>],
    ) -> Sources<'a, 'm> {
        let rows = ShardTensors::WORDS..ShardTensors::WORDS + self.examples();
        let mut end = rows.end;
        let inputs = self.program.inputs.iter().map(|slot| {
            let shape = self.program.shape_of(slot.value);
            let input = match self.table_of(slot) {
                Some(table) => tables[table].take(words.slice(0, rows.clone())).reshape(&shape.axes),
                None => {
                    end += shape.len();
                    from_words(words.slice(0, end - shape.len()..end), &shape)
                }
            };
            // Only a run of several epochs has tables, and it must compute what a shorter one does.
            if shape.element == Element::F32 && shape.axes.len() > 1 { input.materialised() } else { input }
        });
        let (inputs, shard) = (inputs.collect(), ShardTensors::decode(words));
        Sources { module: words.module, weights, inputs, shard, states: Vec::new() }
    }
}
