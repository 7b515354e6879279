//! Arrays as files hold them, and their conversion to numbers.

use half::{bf16, f16};
use ndarray::{ArrayD, ArrayViewD, IxDyn};
use std::borrow::Cow;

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
    pub(crate) bytes: Cow<'a, [u8]>,
}

macro_rules! convert {
    ($array:expr, $to:ty) => {{
        fn each<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> $to) -> Vec<$to> {
            bytes.as_chunks().0.iter().map(|&element| read(element)).collect()
        }
        let bytes = &$array.bytes;
        let values = match $array.element {
            Element::Bool | Element::U8 => each(bytes, |b| u8::from_le_bytes(b) as $to),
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

    /// The values as `i64`, with any fractions dropped.
    pub fn integers(&self) -> ArrayD<i64> {
        convert!(self, i64)
    }

    /// The values without a copy, if they are unsigned bytes.
    pub fn as_bytes(&self) -> Option<ArrayViewD<'_, u8>> {
        ArrayViewD::from_shape(IxDyn(&self.shape), &self.bytes).ok().filter(|_| self.element == Element::U8)
    }

    /// The array in pieces of at most `rows` entries of its first axis, to convert it in bounded memory.
    pub fn chunks(&self, rows: usize) -> impl Iterator<Item = Array<'_>> {
        let row_shape = self.shape.get(1..).unwrap_or_default();
        let row_bytes = (self.element.size() * row_shape.iter().product::<usize>()).max(1);
        self.bytes.chunks(rows * row_bytes).map(move |bytes| Array {
            element: self.element,
            shape: [&[bytes.len() / row_bytes], row_shape].concat(),
            bytes: bytes.into(),
        })
    }
}

/// Reverses the bytes of each element.
pub(crate) fn swap_endianness(bytes: &mut [u8], element: Element) {
    if element.size() > 1 {
        bytes.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
    }
}

/// Reads the data that follows a header. Memory grows with what the file holds, not with what it claims.
pub(crate) fn read_data(
    stream: impl std::io::Read,
    element: Element,
    shape: &[usize],
) -> Result<Vec<u8>, String> {
    use std::io::Read;
    let expected =
        element.bytes_in(shape).ok_or(format!("its header claims the impossible shape {shape:?}"))?;
    let mut bytes = Vec::with_capacity(expected.min(1 << 26) + 1);
    stream
        .take(expected as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| format!("it is damaged: {error}"))?;
    match bytes.len().cmp(&expected) {
        std::cmp::Ordering::Equal => Ok(bytes),
        std::cmp::Ordering::Less => Err(format!(
            "it is cut short: shape {shape:?} needs {expected} bytes, and it has {}",
            bytes.len()
        )),
        std::cmp::Ordering::Greater => {
            Err(format!("it has more data than the shape {shape:?} in its header"))
        }
    }
}
