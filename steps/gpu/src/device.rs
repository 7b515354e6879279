//! One logical device, as the steps see it.

use std::ops::Range;

use engine_core::Result;
use engine_nn::{Plan, Precision, Value};
use engine_train::gpu::{Array, Gauge, Gpu, Loaded, Ranges, Receipt, Run, Span, Sweep};

use crate::memory::bytes;
use crate::program::{Program, Workspace};
use crate::queue::Queue;
use crate::sweep::{Chunks, Dial};

/// wgpu does not tell how much memory is free, so a table is kept to what any card can spare.
const LARGEST_TABLE_BYTES: u64 = 1 << 30;

/// A logical device, with its arrays and what has been compiled for it.
pub struct Device {
    queue: Queue,
    workspace: Workspace,
    dial: Dial,
    programs: Vec<Program>,
    chunks: Vec<Chunks>,
}

impl Device {
    pub(crate) fn new(mut queue: Queue) -> Result<Self> {
        let (workspace, dial) = (Workspace::new(&mut queue)?, Dial::new(&mut queue)?);
        Ok(Self { queue, workspace, dial, programs: Vec::new(), chunks: Vec::new() })
    }

    /// The device as wgpu knows it.
    pub fn raw(&self) -> &wgpu::Device {
        &self.queue.device
    }
}

impl Gpu for Device {
    fn allocate(&mut self, len: usize) -> Result<Array> {
        self.queue.allocate(len)
    }

    fn allocate_table(&mut self, len: usize) -> Option<Array> {
        let abilities = self.queue.abilities;
        let fits = bytes(len) <= LARGEST_TABLE_BYTES.min(self.queue.memory.spare() / 2)
            && len.div_ceil(abilities.page) <= abilities.bindings / 2;
        fits.then(|| self.queue.allocate(len).ok()).flatten()
    }

    fn write(&mut self, array: Array, start: usize, numbers: &[f32]) -> Result<()> {
        self.queue.write(array, start, numbers)
    }

    fn read(&mut self, array: Array, start: usize, numbers: &mut [f32]) -> Result<()> {
        self.queue.read(array, start, numbers)
    }

    fn fetch(&mut self, spans: &[Span]) -> Result<Receipt> {
        self.queue.fetch(spans)
    }

    fn collect(&mut self, receipt: Receipt) -> Result<Vec<f32>> {
        self.queue.collect(receipt)
    }

    fn submit(&mut self) -> Result<()> {
        self.queue.submit()
    }

    fn load(&mut self, plan: &Plan, precision: Precision) -> Result<Loaded> {
        self.programs.push(Program::new(&mut self.queue, &mut self.workspace, plan, precision)?);
        Ok(Loaded(self.programs.len() - 1))
    }

    fn run(&mut self, plan: Loaded, run: Run) -> Result<()> {
        self.programs[plan.0].run(&mut self.queue, &mut self.workspace, run)
    }

    fn output(&self, plan: Loaded, value: Value) -> Span {
        self.programs[plan.0].output(&self.workspace, value)
    }

    fn divide(&mut self, ranges: &[Range<usize>]) -> Result<Ranges> {
        self.chunks.push(Chunks::new(&mut self.queue, ranges)?);
        Ok(Ranges(self.chunks.len() - 1))
    }

    fn measure(&mut self, ranges: Ranges, array: Array, gauge: Option<Gauge>) -> Result<Span> {
        self.chunks[ranges.0].measure(&mut self.queue, &mut self.dial, array, gauge)
    }

    fn sweep(&mut self, ranges: Ranges, sweep: &Sweep) -> Result<()> {
        self.chunks[ranges.0].sweep(&mut self.queue, &self.dial, sweep)
    }
}
