//! Recording and submitting work, moving numbers to and from the host, and noticing failure.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use engine_core::{Error, Result};
use engine_train::gpu::{Array, Receipt, Span};
use wgpu::{BufferUsages, PollType};

use crate::adapters::Abilities;
use crate::kernel::{Kernel, MOST_WORDS};
use crate::memory::{Memory, bytes, cut};
use crate::shaders::Shaders;

/// Large arrays move this many numbers at a time, which bounds the memory that they pass through.
const LARGEST_TRANSFER: usize = 1 << 24;
/// How long to spin for a submission that has others behind it, and then how long to sleep at a time.
const PATIENCE: Duration = Duration::from_micros(500);
const LOSS_HINT: &str = "run the same command again; training continues from its last checkpoint. If it recurs, \
                         use a smaller `batch_size`, as a driver may end work that takes seconds";

/// A kernel that is ready to be launched.
pub struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    /// The region and the page of each buffer.
    pages: Vec<(usize, usize)>,
    words: [u32; MOST_WORDS],
    workgroups: [u32; 2],
}

/// Numbers on their way to the host.
struct Delivery {
    /// With the numbers in each.
    buffers: Vec<(wgpu::Buffer, usize)>,
    submission: u64,
    /// Whether the last buffer could be mapped, once that is known.
    arrived: Arc<OnceLock<bool>>,
}

pub struct Queue {
    pub abilities: Abilities,
    pub memory: Memory,
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    name: String,
    shaders: Shaders,
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The arrays in the work that has not been submitted.
    in_use: BTreeSet<Array>,
    /// The numbers written since the last wait, whose staging buffers may still be held.
    staged: usize,
    submissions: u64,
    deliveries: BTreeMap<u64, Delivery>,
    receipts: u64,
    spare_buffers: Vec<wgpu::Buffer>,
    /// The first thing that went wrong.
    failure: Arc<OnceLock<String>>,
    /// Why the device was lost, which explains any other failure.
    loss: Arc<OnceLock<String>>,
}

impl Queue {
    pub fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        name: String,
        abilities: Abilities,
        memory: u64,
    ) -> Self {
        let [failure, loss] = [(); 2].map(|()| Arc::new(OnceLock::new()));
        let [on_failure, on_loss] = [&failure, &loss].map(Arc::clone);
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| _ = on_failure.set(error.to_string())));
        device.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message });
        });
        Self {
            abilities,
            memory: Memory::new(device.clone(), abilities.page, memory),
            shaders: Shaders::new(device.clone()),
            device,
            queue,
            name,
            pass: None,
            encoder: None,
            in_use: BTreeSet::new(),
            staged: 0,
            submissions: 0,
            deliveries: BTreeMap::new(),
            receipts: 0,
            spare_buffers: Vec::new(),
            failure,
            loss,
        }
    }

    /// Fails if anything has, since the device was opened.
    fn check(&self) -> Result<()> {
        if self.failure.get().is_some() {
            // A loss is told only to those who poll.
            self.poll(PollType::wait_indefinitely());
        }
        match (self.loss.get(), self.failure.get()) {
            (Some(cause), _) => {
                Err(Error::new(format!("the GPU `{}` was lost: {cause}", self.name)).hint(LOSS_HINT))
            }
            (None, Some(cause)) => Err(Error::new(format!("the GPU `{}` failed: {cause}", self.name))),
            (None, None) => Ok(()),
        }
    }

    fn fail(&self, cause: impl Display) {
        _ = self.failure.set(cause.to_string());
    }

    /// `Device::poll` would panic if the device is lost.
    fn poll(&self, kind: PollType) {
        let core = self.device.as_core().expect("there is no web back end");
        let kind = kind.map_index(|_| unreachable!("no submission is named"));
        core.poll(kind).err().into_iter().for_each(|error| self.fail(error));
    }

    pub fn allocate(&mut self, len: usize) -> Result<Array> {
        let array = self.memory.allocate(len);
        self.check()?;
        array.map_err(|error| error.context(format!("the GPU `{}` has too little memory", self.name)))
    }

    /// A new array with these words.
    pub fn upload(&mut self, words: &[u32]) -> Result<Array> {
        let array = self.allocate(words.len())?;
        self.write(array, 0, bytemuck::cast_slice(words)).map(|()| array)
    }

    /// Makes `array` at least `len` long. If it has to grow, its contents are lost.
    pub fn fit(&mut self, array: &mut Array, len: usize) -> Result<()> {
        if self.memory.len(*array) < len {
            self.shaders.release(*array);
            self.memory.free(*array);
            self.wait()?;
            *array = self.allocate(len)?;
        }
        Ok(())
    }

    /// Compiles a kernel that this many workgroups run.
    pub fn compile(&mut self, kernel: Kernel, workgroups: usize) -> Result<Dispatch> {
        let (source, pages, words) = kernel.finish(workgroups);
        let across = workgroups.min(self.abilities.workgroups as usize);
        let down = workgroups.div_ceil(across);
        if pages.len() > self.abilities.bindings || down > self.abilities.workgroups as usize {
            let error = Error::new(format!("it is too large for the GPU `{}`", self.name));
            return Err(error.hint("use a smaller `batch_size`, in training with a larger `grad_accum`"));
        }
        let pipeline = self.shaders.compile(source, pages.len()).map_err(Error::new)?;
        self.check().map(|()| Dispatch { pipeline, pages, words, workgroups: [across as u32, down as u32] })
    }

    /// Records a kernel, whose regions are `arrays`.
    pub fn launch(&mut self, dispatch: &Dispatch, arrays: &[Array]) {
        let pages = Vec::from_iter(dispatch.pages.iter().map(|&(region, page)| (arrays[region], page)));
        self.in_use.extend(pages.iter().map(|(array, _)| *array));
        let mut pass = match self.pass.take() {
            Some(pass) => pass,
            None => self.encoder().begin_compute_pass(&Default::default()).forget_lifetime(),
        };
        pass.set_pipeline(&dispatch.pipeline);
        pass.set_bind_group(0, self.shaders.bind(&pages, &self.memory), &[]);
        pass.set_immediates(0, bytemuck::cast_slice(&dispatch.words));
        pass.dispatch_workgroups(dispatch.workgroups[0], dispatch.workgroups[1], 1);
        self.pass = Some(pass);
    }

    /// Ends the open pass, if there is one.
    fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    pub fn submit(&mut self) -> Result<()> {
        self.pass = None;
        self.queue.submit(self.encoder.take().map(wgpu::CommandEncoder::finish));
        self.in_use.clear();
        self.submissions += 1;
        self.check()
    }

    /// Waits until all that was asked for is done.
    pub fn wait(&mut self) -> Result<()> {
        self.submit()?;
        self.poll(PollType::wait_indefinitely());
        self.staged = 0;
        self.check()
    }

    pub fn write(&mut self, array: Array, start: usize, numbers: &[f32]) -> Result<()> {
        // A write goes before all work of the next submission.
        if self.in_use.contains(&array) {
            self.submit()?;
        }
        for (index, mut numbers) in numbers.chunks(LARGEST_TRANSFER).enumerate() {
            // Many cards stage in a heap of 256 MiB, and wgpu gives up a device that fills it.
            if self.staged + numbers.len() > LARGEST_TRANSFER {
                self.wait()?;
            }
            self.staged += numbers.len();
            let first = start + index * LARGEST_TRANSFER;
            for (buffer, range) in self.memory.pieces(array, first..first + numbers.len()) {
                let piece = numbers.split_off(..range.len()).expect("the pieces add up");
                self.queue.write_buffer(buffer, bytes(range.start), bytemuck::cast_slice(piece));
            }
        }
        Ok(())
    }

    pub fn read(&mut self, array: Array, start: usize, numbers: &mut [f32]) -> Result<()> {
        for range in cut(0..numbers.len(), LARGEST_TRANSFER) {
            let receipt = self.fetch(&[(array, start + range.start..start + range.end)])?;
            numbers[range].copy_from_slice(&self.collect(receipt)?);
        }
        Ok(())
    }

    pub fn fetch(&mut self, spans: &[Span]) -> Result<Receipt> {
        self.in_use.extend(spans.iter().map(|(array, _)| *array));
        let pieces = spans.iter().flat_map(|(array, range)| self.memory.pieces(*array, range.clone()));
        let pieces = Vec::from_iter(pieces.map(|(buffer, range)| (buffer.clone(), range)));
        let mut left: usize = pieces.iter().map(|(_, range)| range.len()).sum();
        let mut buffers: Vec<(wgpu::Buffer, usize)> = Vec::new();
        for (source, range) in pieces {
            if buffers.last().is_none_or(|(buffer, used)| bytes(used + range.len()) > buffer.size()) {
                buffers.push((self.readable(left.min(self.abilities.page))?, 0));
            }
            let (target, used) = buffers.last_mut().expect("one was just added");
            let [from, to, len] = [range.start, *used, range.len()].map(bytes);
            self.encoder().copy_buffer_to_buffer(&source, from, target, to, len);
            (*used, left) = (*used + range.len(), left - range.len());
        }
        let arrived = Arc::new(OnceLock::new());
        for (index, (buffer, used)) in buffers.iter().enumerate() {
            let arrived = (index + 1 == buffers.len()).then(|| arrived.clone());
            let tell =
                move |outcome: Result<(), _>| arrived.iter().for_each(|it| _ = it.set(outcome.is_ok()));
            self.encoder().map_buffer_on_submit(buffer, wgpu::MapMode::Read, ..bytes(*used), tell);
        }
        self.receipts += 1;
        self.deliveries
            .insert(self.receipts, Delivery { buffers, submission: self.submissions + 1, arrived });
        Ok(Receipt(self.receipts))
    }

    /// A buffer for at least `len` numbers that the host can read.
    fn readable(&mut self, len: usize) -> Result<wgpu::Buffer> {
        let len = len.next_power_of_two();
        let spare = self.spare_buffers.iter().position(|buffer| buffer.size() == bytes(len));
        let new = |memory: &Memory| memory.buffer(len, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let buffer = spare.map(|spare| self.spare_buffers.swap_remove(spare)).or_else(|| new(&self.memory));
        if buffer.is_none() {
            self.fail("it has too little memory for its results");
        }
        self.check().map(|()| buffer.expect("the check fails without one"))
    }

    pub fn collect(&mut self, receipt: Receipt) -> Result<Vec<f32>> {
        let Delivery { buffers, submission, arrived } =
            self.deliveries.remove(&receipt.0).expect("a receipt is used once");
        if submission > self.submissions {
            self.submit()?;
        }
        let start = Instant::now();
        while arrived.get().is_none() {
            // Waiting for all would leave the GPU idle afterwards.
            self.poll(if submission == self.submissions {
                PollType::wait_indefinitely()
            } else {
                PollType::Poll
            });
            self.check()?;
            match arrived.get() {
                None if start.elapsed() < PATIENCE => std::thread::yield_now(),
                None => std::thread::sleep(PATIENCE),
                Some(_) => {}
            }
        }
        let mut numbers = Vec::new();
        for (buffer, used) in buffers {
            match buffer.get_mapped_range(..bytes(used)) {
                Ok(view) if arrived.get() == Some(&true) => {
                    numbers.extend(bytemuck::cast_slice::<u8, f32>(&view))
                }
                _ => self.fail("its results could not be read"),
            }
            self.check()?;
            buffer.unmap();
            self.spare_buffers.push(buffer);
        }
        Ok(numbers)
    }
}
