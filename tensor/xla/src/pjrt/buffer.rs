//! Arrays on a device, and the ways there and back.

use std::cell::UnsafeCell;

use engine_backend::Result;

use super::api::{Api, Extensible, Raw, Span};
use super::client::{Client, DeviceHandle};
use crate::hlo::{Element, Shape};

/// `kImmutableOnlyDuringCall`: the plugin has copied the numbers when the call returns.
const COPY_AT_ONCE: usize = 0;

/// An array of four-byte elements on a device. It may still be being computed.
pub struct Buffer {
    pub(super) api: Api,
    pub(super) raw: Raw,
}

/// Something that the plugin will finish.
struct Event(Api, Raw);

impl Event {
    fn wait(&self) -> Result<()> {
        call!(self.0, EventAwait { event: Raw = self.1 }).map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        _ = call!(self.0, EventDestroy { event: Raw = self.1 });
    }
}

/// Numbers on their way to the host. Integers come as their bits.
pub struct Download {
    event: Event,
    numbers: Box<UnsafeCell<[f32]>>,
}

// SAFETY: only the plugin writes the numbers, and they are read only after its event.
unsafe impl Sync for Download {}

impl Download {
    /// Fails also if the program that was to compute them has failed.
    pub fn wait(&self) -> Result<&[f32]> {
        // SAFETY: the plugin is done with them.
        self.event.wait().map(|()| unsafe { &*self.numbers.get() })
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        // The plugin may still be writing.
        _ = self.event.wait();
    }
}

impl Client {
    /// Sends an array in row-major order. Integers are given as their bits.
    pub fn upload(&self, numbers: &[f32], shape: &Shape, device: DeviceHandle) -> Result<Buffer> {
        assert_eq!(numbers.len(), shape.len());
        let element = match shape.element {
            Element::I32 => 4,
            Element::F32 => 11,
            other => unreachable!("no argument is of {other}"),
        };
        let sent = call!(self.api, ClientBufferFromHostBuffer {
            client: Raw = self.raw,
            data: *const f32 = numbers.as_ptr(),
            element: usize = element,
            axes: Span<usize> = Span::of(&shape.axes),
            strides: Span<i64> = Span::EMPTY,
            semantics: usize = COPY_AT_ONCE,
            device: Raw = device.raw,
            memory: Raw = Raw::NULL,
            layout: Raw = Raw::NULL,
            done: Raw = Raw::NULL,
            buffer: Raw = Raw::NULL,
        })?;
        drop(Event(self.api, sent.done));
        Ok(Buffer { api: self.api, raw: sent.buffer })
    }
}

impl Buffer {
    /// Waits until it has been computed.
    pub fn wait(&self) -> Result<()> {
        let ready = call!(self.api, BufferReadyEvent { buffer: Raw = self.raw, event: Raw = Raw::NULL })?;
        Event(self.api, ready.event).wait()
    }

    /// Starts to fetch it in row-major order, whatever its order on the device. It has these axes.
    pub fn download(&self, axes: &[usize]) -> Result<Download> {
        #[repr(C)]
        struct TiledLayout {
            size: usize,
            extension: Raw,
            minor_to_major: Span<usize>,
            tiles: [usize; 3],
            kind: usize,
        }
        let (order, len) = (Vec::from_iter((0..axes.len()).rev()), engine_ir::count(axes));
        let layout = Extensible::new(TiledLayout {
            size: std::mem::offset_of!(TiledLayout, kind),
            extension: Raw::NULL,
            minor_to_major: Span::of(&order),
            tiles: [0; 3],
            kind: 0,
        });
        let zeros = Box::into_raw(vec![0f32; len].into_boxed_slice());
        // SAFETY: a cell has the layout of its contents.
        let numbers = unsafe { Box::from_raw(zeros as *mut UnsafeCell<[f32]>) };
        let started = call!(self.api, BufferToHostBuffer {
            buffer: Raw = self.raw,
            layout: *const () = (&raw const layout).cast(),
            destination: *mut f32 = numbers.get().cast(),
            bytes: usize = len * size_of::<f32>(),
            event: Raw = Raw::NULL,
        })?;
        Ok(Download { event: Event(self.api, started.event), numbers })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = call!(self.api, BufferDestroy { buffer: Raw = self.raw });
    }
}
