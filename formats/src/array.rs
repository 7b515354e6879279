//! Arrays as files hold them, and their conversion to numbers.

use crate::{Error, Result, Spool, Spooled};
use half::{bf16, f16};
use ndarray::{ArrayD, ArrayViewD, IxDyn};
use std::io::Read;
use std::ops::Deref;
use std::path::Path;

/// A multiple of every element's size.
pub(crate) const PIECE_BYTES: usize = 1 << 18;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Element {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Bytes in an array of this shape, unless that overflows.
    pub(crate) fn bytes_in(self, shape: &[usize]) -> Option<usize> {
        // An empty axis must not hide an overflow in the others.
        let bound = shape.iter().try_fold(self.size(), |bytes, &size| bytes.checked_mul(size.max(1)))?;
        (bound <= isize::MAX as usize).then(|| self.size() * shape.iter().product::<usize>())
    }
}

/// An array in its file's element type: little-endian, with the last axis varying fastest.
#[derive(Debug)]
pub struct Array<'a> {
    pub(crate) element: Element,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Bytes<'a>,
}

#[derive(Debug)]
pub(crate) enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Owned(Spooled),
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
}

macro_rules! convert {
    ($array:expr, $to:ty) => {{
        fn each<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> $to) -> Vec<$to> {
            bytes.as_chunks().0.iter().map(|&element| read(element)).collect()
        }
        let bytes = &$array.bytes;
        let values = match $array.element {
            Element::Bool => each(bytes, |b| u8::from(b != [0]) as $to),
            Element::U8 => each(bytes, |b| u8::from_le_bytes(b) as $to),
            Element::U16 => each(bytes, |b| u16::from_le_bytes(b) as $to),
            Element::U32 => each(bytes, |b| u32::from_le_bytes(b) as $to),
            Element::U64 => each(bytes, |b| u64::from_le_bytes(b) as $to),
            Element::I8 => each(bytes, |b| i8::from_le_bytes(b) as $to),
            Element::I16 => each(bytes, |b| i16::from_le_bytes(b) as $to),
            Element::I32 => each(bytes, |b| i32::from_le_bytes(b) as $to),
            Element::I64 => each(bytes, |b| i64::from_le_bytes(b) as $to),
            Element::F16 => each(bytes, |b| f16::from_le_bytes(b).to_f32() as $to),
            Element::Bf16 => each(bytes, |b| bf16::from_le_bytes(b).to_f32() as $to),
            Element::F32 => each(bytes, |b| f32::from_le_bytes(b) as $to),
            Element::F64 => each(bytes, |b| f64::from_le_bytes(b) as $to),
        };
        ArrayD::from_shape_vec(IxDyn(&$array.shape), values)
            .expect("readers check the size against the shape")
    }};
}

impl Array<'_> {
    /// The element type in the file.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, rounded to `f32`.
    pub fn floats(&self) -> ArrayD<f32> {
        convert!(self, f32)
    }

    /// The values as `f64`.
    pub fn doubles(&self) -> ArrayD<f64> {
        convert!(self, f64)
    }

    /// The values as `i64`, with any fractions dropped.
    pub fn integers(&self) -> ArrayD<i64> {
        convert!(self, i64)
    }

    /// The values without a copy, if they are unsigned bytes.
    pub fn as_bytes(&self) -> Option<ArrayViewD<'_, u8>> {
        ArrayViewD::from_shape(IxDyn(&self.shape), &self.bytes).ok().filter(|_| self.element == Element::U8)
    }

    /// The array in small pieces along its first axis, to convert it in bounded memory.
    pub fn chunks(&self) -> impl Iterator<Item = Array<'_>> {
        let row_shape = self.shape.get(1..).unwrap_or_default();
        let row_bytes = (self.element.size() * row_shape.iter().product::<usize>()).max(1);
        self.bytes.chunks(PIECE_BYTES.next_multiple_of(row_bytes)).map(move |bytes| Array {
            element: self.element,
            shape: [&[bytes.len() / row_bytes], row_shape].concat(),
            bytes: Bytes::Borrowed(bytes),
        })
    }
}

/// What a file's header says about the data that follows it.
pub(crate) struct Header {
    pub element: Element,
    pub shape: Vec<usize>,
    pub is_big_endian: bool,
}

impl Header {
    /// Reads the data, through `scratch` if it is large. Space grows with what the file holds, not with
    /// what it claims.
    pub fn read_data(
        self,
        stream: impl Read,
        scratch: &Path,
        fault: impl Fn(String) -> Error,
    ) -> Result<Array<'static>> {
        let Self { element, shape, is_big_endian } = self;
        let expected = element.bytes_in(&shape);
        let expected =
            expected.ok_or_else(|| fault(format!("its header claims the impossible shape {shape:?}")))?;
        let mut stream = stream.take(expected as u64 + 1);
        let (mut spool, mut piece, mut found) = (Spool::new(scratch), Vec::new(), 0);
        loop {
            piece.clear();
            let read = stream.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece);
            if read.map_err(|error| fault(format!("it is damaged: {error}")))? == 0 {
                break;
            }
            if is_big_endian && element.size() > 1 {
                piece.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
            }
            spool.append(&piece)?;
            found += piece.len();
        }
        if found < expected {
            Err(fault(format!("it is cut short: shape {shape:?} needs {expected} bytes, and it has {found}")))
        } else if found > expected {
            Err(fault(format!("it has more data than the shape {shape:?} in its header")))
        } else {
            Ok(Array { element, shape, bytes: Bytes::Owned(spool.finish()?) })
        }
    }
}
