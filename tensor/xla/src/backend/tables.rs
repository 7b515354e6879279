//! Keeping a dataset's features and images on the devices.
//!
//! An example is appended to a table when it first comes, so a run starts no later, and later epochs send row numbers.

use std::collections::BTreeMap;

use engine_backend::{Examples, Result};

use super::devices::Devices;
use crate::hlo::Element;
use crate::pjrt::Buffer;
use crate::programs::{Form, Kept};

/// A dataset may take an eighth of a device's memory, up to this. Where that is not known, it counts as 8 GiB.
const MOST_BYTES: u64 = 4 << 30;
/// The most numbers and rows that are appended at once. Each transfer is of the full size.
const CHUNK_NUMBERS: usize = 1 << 20;
const CHUNK_ROWS: usize = 4096;
const ABSENT: u32 = u32::MAX;

/// By dataset and replica. `None` if there is no room.
#[derive(Default)]
pub struct Tables(BTreeMap<[usize; 2], Option<Store>>);

pub struct Store {
    /// Each example's row.
    rows: Vec<u32>,
    /// The rows that have been given out, and those of them that the device has.
    filled: usize,
    sent: usize,
    chunk: usize,
    /// For each input, the numbers in a row, and the rows that have yet to be sent.
    waiting: Vec<(usize, Vec<f32>)>,
    tables: Vec<Buffer>,
}

impl Store {
    fn new(Examples { count, positions, inputs, .. }: &Examples, memory: Option<u64>) -> Option<Self> {
        let waiting = Vec::from_iter(inputs.iter().map(|input| (input.len() / positions.len(), Vec::new())));
        let width: usize = waiting.iter().map(|(width, _)| width).sum();
        let room = MOST_BYTES.min(memory.unwrap_or(8 << 30) / 8);
        let chunk = CHUNK_NUMBERS.checked_div(width)?.clamp(1, CHUNK_ROWS.min(*count));
        let fits = (count + chunk).saturating_mul(width * size_of::<f32>()) as u64 <= room;
        fits.then(|| Self {
            rows: vec![ABSENT; *count],
            filled: 0,
            sent: 0,
            chunk,
            waiting,
            tables: Vec::new(),
        })
    }

    /// The last chunk may reach past the last example.
    fn table_rows(&self) -> usize {
        self.rows.len() + self.chunk
    }

    pub fn has(&self, examples: &Examples) -> bool {
        examples.positions.iter().all(|&position| self.rows[position as usize] != ABSENT)
    }

    /// Takes the examples that it lacks from a run's `inputs`, and returns the row of each.
    pub fn keep(&mut self, examples: Examples, inputs: &[f32]) -> (Kept, Vec<u32>) {
        let mut rows = examples.positions;
        for (index, position) in rows.iter_mut().enumerate() {
            let row = &mut self.rows[*position as usize];
            if *row == ABSENT {
                (*row, self.filled) = (self.filled as u32, self.filled + 1);
                for ((width, waiting), input) in self.waiting.iter_mut().zip(&examples.inputs) {
                    waiting.extend_from_slice(&inputs[input.start + index * *width..][..*width]);
                }
            }
            *position = *row;
        }
        (Kept { examples: rows.len(), table_rows: self.table_rows(), inputs: examples.inputs }, rows)
    }

    fn send(&mut self, devices: &mut Devices, replica: usize) -> Result<()> {
        let (table_rows, chunk) = (self.table_rows(), self.chunk);
        if self.tables.is_empty() {
            let shapes = self.waiting.iter().map(|(width, _)| Element::F32.of(&[table_rows, *width]));
            self.tables = devices.run(&Form::Zeros(shapes.collect()), replica, Vec::new())?;
        }
        for ((width, waiting), table) in self.waiting.iter_mut().zip(&mut self.tables) {
            let shapes = [table_rows, chunk].map(|rows| Element::F32.of(&[rows, *width]));
            waiting.resize(waiting.len().next_multiple_of(chunk * *width), 0.0);
            for (first, rows) in (self.sent..).step_by(chunk).zip(waiting.chunks(chunk * *width)) {
                let rows = devices.send(replica, rows, &shapes[1])?;
                let first = devices.send_words(replica, &[f32::from_bits(first as u32)], &[])?;
                *table = devices
                    .run(&Form::Append(shapes.clone()), replica, vec![table, &rows, &first])?
                    .remove(0);
            }
            waiting.clear();
        }
        self.sent = self.filled;
        Ok(())
    }
}

impl Tables {
    /// A replica's store for the dataset of these examples, if there is room for it.
    pub fn store(&mut self, examples: &Examples, replica: usize, memory: Option<u64>) -> Option<&mut Store> {
        self.0.entry([examples.dataset, replica]).or_insert_with(|| Store::new(examples, memory)).as_mut()
    }

    /// Sends the rows that wait.
    pub fn send(&mut self, devices: &mut Devices) -> Result<()> {
        let stores = self.0.iter_mut().filter_map(|([_, replica], store)| Some((*replica, store.as_mut()?)));
        stores
            .filter(|(_, store)| store.sent < store.filled)
            .try_for_each(|(replica, store)| store.send(devices, replica))
    }

    pub fn get(&self, dataset: Option<usize>, replica: usize) -> &[Buffer] {
        dataset.and_then(|dataset| self.0[&[dataset, replica]].as_ref()).map_or(&[], |store| &store.tables)
    }
}
