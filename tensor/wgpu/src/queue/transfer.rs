//! Moving numbers to and from the host.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::memory::{Allocation, Span};
use engine_backend::{Error, Result};
use wgpu::{BufferUsages, PollType};

use super::Queue;
use crate::memory::{Memory, bytes, cut};

/// Large arrays move this many numbers at a time, which bounds the memory that they pass through.
const LARGEST_TRANSFER: usize = 1 << 24;
/// How long to spin for a submission that has others behind it, and then how long to sleep at a time.
const PATIENCE: Duration = Duration::from_micros(500);

/// Numbers on their way to the host.
pub(super) struct Delivery {
    /// With the numbers in each.
    buffers: Vec<(wgpu::Buffer, usize)>,
    submission: u64,
    /// Whether the last buffer could be mapped, once that is known.
    arrived: Arc<OnceLock<bool>>,
}

/// A claim to numbers that are on their way to the host.
pub struct Receipt(u64);

impl Queue {
    pub fn write(&mut self, array: Allocation, start: usize, numbers: &[f32]) -> Result<()> {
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

    pub fn read(&mut self, array: Allocation, start: usize, numbers: &mut [f32]) -> Result<()> {
        for range in cut(0..numbers.len(), LARGEST_TRANSFER) {
            let receipt = self.fetch(&[(array, start + range.start..start + range.end)])?;
            numbers[range].copy_from_slice(&self.collect(receipt)?);
        }
        Ok(())
    }

    pub fn fetch(&mut self, spans: &[Span]) -> Result<Receipt> {
        // The alarm comes along with all numbers, so that no wrong ones reach the host.
        let spans = Vec::from_iter(spans.iter().cloned().chain(self.alarm.map(|alarm| (alarm, 0..1))));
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
        let arrived = Arc::new(if buffers.is_empty() { OnceLock::from(true) } else { OnceLock::new() });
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
        let mut numbers = Vec::<f32>::new();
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
        if self.alarm.and_then(|_| numbers.pop()).is_some_and(|alarm| alarm != 0.0) {
            let error = Error::new(format!("the software adapter `{}` cut a long loop short", self.name));
            return Err(error.hint("use a smaller `batch_size`, a real GPU or the CPU"));
        }
        Ok(numbers)
    }
}
