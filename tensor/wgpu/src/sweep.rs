//! Passes over the flat arrays: sums of squares, and the optimizers' rules.
//!
//! A workgroup takes one chunk of one range, so a dispatch serves all parameters in a page.

use std::ops::Range;

use engine_backend::{Result, Scaling};
use engine_ir::{Expression, Term};

use crate::formula::{literal, statements};
use crate::kernel::{Kernel, Operand};
use crate::memory::{Allocation, Span, cut};
use crate::queue::{Dispatch, Queue};

/// Chunks end at multiples of this, as pages do, so the order of a sum does not depend on the adapter.
const CHUNK: usize = 2048;

/// The regions. The swept arrays follow.
const TABLE: usize = 0;
const DIAL: usize = 1;
const OWN: usize = 2;
const ARRAYS: usize = 3;

/// A pass over several arrays of one layout.
pub struct Sweep<'a> {
    pub arrays: &'a [Allocation],
    /// Each maps the scale and a number of each array to a new number for each.
    pub rules: &'a [Expression],
    /// For each range, the position of its rule.
    pub chosen: &'a [usize],
    /// Whether the [`Dial`] applies. Otherwise the scale is 1.
    pub is_scaled: bool,
}

/// What the last gradient's norm says, where the kernels of later sweeps can read it.
pub struct Dial {
    /// The scale and whether to skip, the two arguments of the scale's formula, and whether one skip is for good.
    array: Allocation,
    settings: [f32; 3],
}

impl Dial {
    pub fn new(queue: &mut Queue) -> Result<Self> {
        Ok(Self { array: queue.allocate(5)?, settings: [0.0; 3] })
    }

    fn set(&mut self, queue: &mut Queue, scaling: Scaling) -> Result<()> {
        let [loss_scale, clip_norm] = scaling.arguments().map(|argument| argument as f32);
        // Weights that stay as they were let a failed update be repeated, to find what went wrong.
        let settings = [loss_scale, clip_norm, scaling.loss_scale.is_none().into()];
        let is_same = std::mem::replace(&mut self.settings, settings) == settings;
        if is_same { Ok(()) } else { queue.write(self.array, 2, &settings) }
    }
}

/// Ranges cut into chunks.
pub struct Chunks {
    ranges: usize,
    count: usize,
    /// Each page that has chunks, with their positions and the end of the last.
    pages: Vec<(Range<usize>, Range<usize>)>,
    /// Each chunk's start in its page, length and range, and then the first chunk of each range.
    table: Allocation,
    /// The sum of each range, and then of each chunk.
    sums: Allocation,
    /// The shape of each range's rule and where its constants start, and then the constants.
    choices: Allocation,
    /// Without and with setting the dial.
    measuring: [Vec<Dispatch>; 2],
    sweeping: Vec<(Form, Vec<Dispatch>)>,
}

/// What a sweep's source depends on.
#[derive(PartialEq)]
struct Form {
    shapes: Vec<Expression>,
    arrays: usize,
    is_scaled: bool,
    choices: usize,
}

impl Chunks {
    pub fn new(queue: &mut Queue, ranges: &[Range<usize>]) -> Result<Self> {
        let (page, mut table, mut firsts) = (queue.abilities.page, Vec::new(), Vec::new());
        let mut pages: Vec<(Range<usize>, Range<usize>)> = Vec::new();
        for (index, range) in ranges.iter().enumerate() {
            firsts.push(table.len() / 3);
            for chunk in cut(range.clone(), CHUNK) {
                let (position, start) = (table.len() / 3, chunk.start / page * page);
                table.extend([chunk.start - start, chunk.len(), index]);
                let first =
                    pages.pop_if(|(numbers, _)| numbers.start == start).map_or(position, |last| last.1.start);
                pages.push((start..chunk.end, first..position + 1));
            }
        }
        let count = table.len() / 3;
        let words = Vec::from_iter(table.into_iter().chain(firsts).chain([count]).map(|word| word as u32));
        Ok(Self {
            ranges: ranges.len(),
            count,
            pages,
            table: queue.upload(&words)?,
            sums: queue.allocate(ranges.len() + count)?,
            choices: queue.allocate(0)?,
            measuring: Default::default(),
            sweeping: Vec::new(),
        })
    }

    /// Finds the sum of the squares in each range. With `scaling`, the sum of those sets the dial.
    pub fn measure(
        &mut self,
        queue: &mut Queue,
        dial: &mut Dial,
        array: Allocation,
        scaling: Option<Scaling>,
    ) -> Result<Span> {
        let is_scaled = scaling.is_some();
        scaling.map_or(Ok(()), |scaling| dial.set(queue, scaling))?;
        if self.measuring[usize::from(is_scaled)].is_empty() {
            let chunk_sums = Operand::at(OWN, self.ranges..self.ranges + self.count);
            let mut dispatches = self.over_pages(queue, |kernel, numbers| {
                kernel.read("swept", Operand::at(ARRAYS, numbers)).write("put_chunk_sum", chunk_sums);
                kernel.code(SUM).code(include_str!("kernels/squares.wgsl"));
            })?;
            let mut kernel = Kernel::new(queue.abilities.page);
            kernel
                .integers(
                    "first_chunks",
                    Operand::at(TABLE, self.count * 3..self.count * 3 + self.ranges + 1),
                )
                .read("chunk_sums", chunk_sums)
                .write("put_range_sum", Operand::at(OWN, 0..self.ranges))
                .read("dial", Operand::at(DIAL, 0..5))
                .write("set_dial", Operand::at(DIAL, 0..2))
                .size("ranges", self.ranges);
            let Expression { terms, constants, results } =
                Expression::trace(|inputs| [Scaling::formula(inputs)]);
            let input = |input: usize| ["sum", "dial(2u)", "dial(3u)"][input].to_owned();
            let maths = statements(&terms, input, |constant| literal(constants[constant]));
            kernel.code(format!("fn scale_of(sum: f32) -> f32 {{ {maths} return t{}; }}", results[0]));
            kernel.constants([("THREADS", 256)]).code(SUM).code(include_str!("kernels/norms.wgsl"));
            dispatches.push(queue.compile(kernel, self.ranges + usize::from(is_scaled))?);
            self.measuring[usize::from(is_scaled)] = dispatches;
        }
        let arrays = [self.table, dial.array, self.sums, array];
        self.measuring[usize::from(is_scaled)].iter().for_each(|dispatch| queue.launch(dispatch, &arrays));
        Ok((self.sums, 0..self.ranges))
    }

    pub fn sweep(&mut self, queue: &mut Queue, dial: &Dial, sweep: &Sweep) -> Result<()> {
        let (mut shapes, mut starts) = (Vec::<Expression>::new(), Vec::new());
        let mut choices = vec![0; self.ranges * 2];
        for Expression { terms, constants, results } in sweep.rules {
            let known = shapes.iter().position(|shape| shape.terms == *terms && shape.results == *results);
            starts.push([known.unwrap_or(shapes.len()), choices.len()].map(|word| word as u32));
            let shape =
                || Expression { terms: terms.clone(), constants: Vec::new(), results: results.clone() };
            shapes.extend(known.is_none().then(shape));
            choices.extend(constants.iter().map(|constant| constant.to_bits()));
        }
        for (choice, &rule) in choices.as_chunks_mut().0.iter_mut().zip(sweep.chosen) {
            *choice = starts[rule];
        }
        queue.fit(&mut self.choices, choices.len())?;
        queue.write(self.choices, 0, bytemuck::cast_slice(&choices))?;

        let (arrays, choices) = (sweep.arrays.len(), queue.memory.len(self.choices));
        let form = Form { shapes, arrays, is_scaled: sweep.is_scaled, choices };
        let known = self.sweeping.iter().position(|(other, _)| *other == form);
        let position = known.unwrap_or(self.sweeping.len());
        if known.is_none() {
            let dispatches = self.over_pages(queue, |kernel, numbers| form.write(kernel, numbers))?;
            self.sweeping.push((form, dispatches));
        }
        let arrays = [&[self.table, dial.array, self.choices], sweep.arrays].concat();
        self.sweeping[position].1.iter().for_each(|dispatch| queue.launch(dispatch, &arrays));
        Ok(())
    }

    /// A dispatch for each page. `write` is given the numbers of the page that its chunks lie in.
    fn over_pages(
        &self,
        queue: &mut Queue,
        write: impl Fn(&mut Kernel, Range<usize>),
    ) -> Result<Vec<Dispatch>> {
        let dispatch = |(numbers, chunks): &(Range<usize>, Range<usize>)| {
            let mut kernel = Kernel::new(queue.abilities.page);
            kernel
                .integers("chunks", Operand::at(TABLE, 0..self.count * 3))
                .size("first_chunk", chunks.start);
            write(kernel.constants([("THREADS", 256)]), numbers.clone());
            queue.compile(kernel, chunks.len())
        };
        self.pages.iter().map(dispatch).collect()
    }
}

const SUM: &str = concat!("const LANES = THREADS;\n", include_str!("kernels/across.wgsl"));

impl Form {
    fn write(&self, kernel: &mut Kernel, numbers: Range<usize>) {
        kernel.read("choices", Operand::at(OWN, 0..self.choices)).read("dial", Operand::at(DIAL, 0..2));
        for array in 0..self.arrays {
            let operand = Operand::at(ARRAYS + array, numbers.clone());
            kernel.read(&format!("array{array}"), operand).write(&format!("put{array}"), operand);
        }
        let input = |input: usize| match input {
            0 => "scale".to_owned(),
            _ if input <= self.arrays => format!("array{}(index)", input - 1),
            _ => "0f".to_owned(),
        };
        let case = |(number, shape): (usize, &Expression)| {
            let maths =
                statements(&shape.terms, input, |constant| format!("choices(constants + {constant}u)"));
            let results = shape.results.iter().enumerate().take(self.arrays);
            let changed = results.filter(|&(array, &term)| shape.terms[term] != Term::Input(array + 1));
            let stores =
                String::from_iter(changed.map(|(array, term)| format!("put{array}(index, t{term});")));
            format!("case {number}u {{ {maths} {stores} }}")
        };
        let cases = String::from_iter(self.shapes.iter().enumerate().map(case));
        kernel.define("SCALED", self.is_scaled).code(include_str!("kernels/sweep.wgsl")).code(format!(
            "fn apply(shape: u32, constants: u32, scale: f32, index: u32) {{ switch shape {{ {cases} default {{}} }} }}"
        ));
    }
}
