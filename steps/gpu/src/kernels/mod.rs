//! The kernels for each kind of operation.
//!
//! A kernel hands each number of its [main output](main_output) to `emit(index, value)`, which stores it
//! and applies the formulas that were fused in.

mod attention;
mod columns;
mod elements;
mod product;
mod rows;
mod windows;

use std::ops::Range;

use engine_nn::{Allocator, Description, Precision};

use crate::adapters::Abilities;
use crate::kernel::{Kernel, Operand};
use crate::program::{ARENA, TABLES};

/// One operation with its operands, and the kernels that have been written for it.
pub struct Site<'a> {
    pub abilities: Abilities,
    pub precision: Precision,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// Defines `emit`.
    pub epilogue: &'a dyn Fn(&mut Kernel),
    pub allocator: &'a mut Allocator,
    pub tables: &'a mut Vec<u32>,
    /// The parts of the arena that only these kernels use.
    pub scratch: Vec<Range<usize>>,
    /// With their numbers of workgroups.
    pub kernels: Vec<(Kernel, usize)>,
}

/// The position of the output that an operation's kernel emits, if it emits one.
pub fn main_output(description: &Description) -> Option<usize> {
    match description {
        Description::Attention(_) => None,
        Description::CrossEntropy(_) | Description::Dice { .. } | Description::BatchStatistics => Some(1),
        _ => Some(0),
    }
}

impl Site<'_> {
    /// Writes the kernels. The last input of a batch statistic is the shard's share, and that of
    /// attention with dropout is its seeds.
    pub fn write(&mut self, description: &Description) {
        match *description {
            Description::Product(pass, sizes) if sizes.is_depthwise() => self.depthwise(pass, sizes),
            Description::Product(pass, sizes) => self.product(pass, sizes),
            Description::Attention(layer) => self.attention(layer),
            Description::RowSums => self.row_sums(),
            Description::Softmax(width) => self.softmax(width),
            Description::CrossEntropy(loss) => self.cross_entropy(loss),
            Description::LayerNorm(norm) => self.layer_norm(norm),
            Description::LayerNormInputGradient(norm) => self.layer_norm_gradient(norm),
            Description::ColumnSums => self.column_sums(),
            Description::LayerNormGainGradient => self.gain_gradient(),
            Description::BatchStatistics => self.batch_statistics(),
            Description::BatchNormSums => self.batch_norm_sums(),
            Description::Dice { classes, smoothing } => self.dice(classes, smoothing),
            Description::MaxPool(window) => self.max_pool(window),
            Description::Unpool(window) => self.unpool(window),
            Description::LookUp(table) => self.look_up(table),
            Description::Scatter(table) => self.scatter(table),
            Description::Repack(tokens) => self.clear_padding(tokens),
            Description::Concatenate(rows) => self.concatenate(rows),
            Description::View { first, ref axes } => self.view(first, axes),
            Description::Resample { mixture, positions, inner } => self.resample(mixture, positions, inner),
            Description::Rotate { width, half, direction } => self.rotate([width, half], direction),
            Description::Map(_)
            | Description::Fill(_)
            | Description::Table
            | Description::ScaleRows
            | Description::Share
            | Description::Dropout(..) => unreachable!("these become formulas, or the host computes them"),
        }
    }

    /// A kernel that reads the inputs by these names.
    fn kernel(&self, inputs: &[&str]) -> Kernel {
        let mut kernel = Kernel::new(self.abilities.page);
        inputs.iter().zip(&self.inputs).for_each(|(name, input)| _ = kernel.read(name, *input));
        kernel
    }

    fn scratch(&mut self, len: usize) -> Operand {
        let range = self.allocator.take(len);
        self.scratch.push(range.clone());
        Operand::at(ARENA, range)
    }

    fn table(&mut self, words: impl IntoIterator<Item = u32>) -> Operand {
        let start = self.tables.len();
        self.tables.extend(words);
        Operand::at(TABLES, start..self.tables.len())
    }
}

/// Completes a kernel in which a thread runs `body` for each `index` below `len`. Returns its workgroups.
pub fn for_each(kernel: &mut Kernel, len: usize, body: &str) -> usize {
    kernel.constants([("THREADS", 256)]).size("elements", len).code(format!(
        "fn work(group: u32, thread: u32) {{
            let index = group * THREADS + thread;
            if index < elements() {{ {body} }}
        }}"
    ));
    len.div_ceil(256)
}
