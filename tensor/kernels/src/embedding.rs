//! Looking up rows of a table. An ID past the table's end reads as zeros.

use crate::map::WORK_PER_ELEMENT;
use crate::matmul::panel_offset;
use crate::{LANES, Team};

/// A table's size and layout.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// The number of IDs.
    pub entries: usize,
    /// The numbers per ID.
    pub width: usize,
    /// Whether it is also a dense layer's weight, and so stored as panels with a column per ID.
    pub panels: bool,
}

impl Table {
    /// Where an entry starts, and how far apart its numbers are.
    fn locate(self, id: usize) -> (usize, usize) {
        if self.panels { (panel_offset(self.width, 0, id), LANES) } else { (id * self.width, 1) }
    }

    /// Writes each ID's entry.
    pub fn look_up(self, team: &Team, table: &[f32], ids: &[u32], output: &mut [f32]) {
        team.split(ids.len(), output.len() * WORK_PER_ELEMENT, [output], |rows, [output]| {
            for (&id, output) in ids[rows].iter().zip(output.chunks_exact_mut(self.width)) {
                match self.locate(id as usize) {
                    _ if id as usize >= self.entries => output.fill(0.0),
                    (start, 1) => output.copy_from_slice(&table[start..][..self.width]),
                    (start, step) => output
                        .iter_mut()
                        .enumerate()
                        .for_each(|(index, to)| *to = table[start + index * step]),
                }
            }
        });
    }

    /// Adds each row of `upstream` to its ID's entry, in order, starting from zeros.
    pub fn gradient(self, team: &Team, upstream: &[f32], ids: &[u32], gradient: &mut [f32]) {
        let unit = if self.panels { LANES } else { 1 };
        let work = (gradient.len() + upstream.len()) * WORK_PER_ELEMENT;
        team.split(self.entries.div_ceil(unit), work, [gradient], |units, [gradient]| {
            let mine = units.start * unit..self.entries.min(units.end * unit);
            gradient.fill(0.0);
            for (&id, upstream) in ids
                .iter()
                .zip(upstream.chunks_exact(self.width))
                .filter(|(id, _)| mine.contains(&(**id as usize)))
            {
                match self.locate(id as usize - mine.start) {
                    (start, 1) => {
                        gradient[start..].iter_mut().zip(upstream).for_each(|(sum, term)| *sum += term)
                    }
                    (start, step) => upstream
                        .iter()
                        .enumerate()
                        .for_each(|(index, term)| gradient[start + index * step] += term),
                }
            }
        });
    }
}
