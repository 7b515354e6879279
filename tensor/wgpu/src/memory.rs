//! Arrays of any length, as pages that each fit one buffer.

use std::ops::Range;

use bytesize::ByteSize;
use engine_backend::{Error, Result};

/// Numbers on a GPU, which last as long as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Allocation(pub usize);

/// A part of an allocation.
pub type Span = (Allocation, std::ops::Range<usize>);
use wgpu::BufferUsages;

/// A device's arrays.
pub struct Memory {
    device: wgpu::Device,
    /// The numbers in each page but an array's last.
    page: usize,
    most_bytes: u64,
    arrays: Vec<Vec<wgpu::Buffer>>,
}

impl Memory {
    pub fn new(device: wgpu::Device, page: usize, most_bytes: u64) -> Self {
        Self { device, page, most_bytes, arrays: Vec::new() }
    }

    /// An array of zeros.
    pub fn allocate(&mut self, len: usize) -> Result<Allocation> {
        let (len, held) = (len.max(1), self.held());
        let shortage = || {
            let [wanted, held] = [bytes(len), held].map(ByteSize);
            Error::new(format!("it has no room for {wanted} beside the {held} that this step holds")).hint(
                "use a smaller `batch_size`, in training with a larger `grad_accum`, or a smaller model",
            )
        };
        if bytes(len) > self.spare() {
            return Err(shortage());
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let pages = (0..len).step_by(self.page).map(|start| self.buffer(self.page.min(len - start), usage));
        let pages = pages.collect::<Option<_>>().ok_or_else(shortage)?;
        self.arrays.push(pages);
        Ok(Allocation(self.arrays.len() - 1))
    }

    /// A buffer of `len` numbers, if there is room.
    pub fn buffer(&self, len: usize, usage: BufferUsages) -> Option<wgpu::Buffer> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let settings =
            wgpu::BufferDescriptor { label: None, size: bytes(len), usage, mapped_at_creation: false };
        let buffer = self.device.create_buffer(&settings);
        pollster::block_on(scope.pop()).is_none().then_some(buffer)
    }

    /// Lets an array go once the work that uses it is done.
    pub fn free(&mut self, array: Allocation) {
        self.arrays[array.0].clear();
    }

    /// The bytes that may still be allocated, as far as is known.
    pub fn spare(&self) -> u64 {
        self.most_bytes - self.held()
    }

    fn held(&self) -> u64 {
        self.arrays.iter().flatten().map(wgpu::Buffer::size).sum()
    }

    pub fn len(&self, array: Allocation) -> usize {
        self.arrays[array.0].iter().map(|page| page.size() as usize / 4).sum()
    }

    pub fn page(&self, array: Allocation, page: usize) -> &wgpu::Buffer {
        &self.arrays[array.0][page]
    }

    /// The buffers that hold a range of an array, each with its part of that range counted from its start.
    pub fn pieces(
        &self,
        array: Allocation,
        range: Range<usize>,
    ) -> impl Iterator<Item = (&wgpu::Buffer, Range<usize>)> {
        cut(range, self.page).map(move |piece| {
            let start = piece.start % self.page;
            (self.page(array, piece.start / self.page), start..start + piece.len())
        })
    }
}

/// Cuts a range at each multiple of `step`.
pub fn cut(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let pieces = range.start / step..range.end.div_ceil(step);
    let piece = move |index: usize| range.start.max(index * step)..range.end.min((index + 1) * step);
    pieces.map(piece).filter(|piece| !piece.is_empty())
}

/// The bytes in this many numbers.
pub fn bytes(numbers: usize) -> u64 {
    numbers as u64 * 4
}
