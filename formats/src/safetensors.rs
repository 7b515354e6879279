//! Safetensors files: read in any element type, written with the same bytes every time.

use crate::array::{Bytes, Header};
use crate::{Array, Element, Error, Result};
use ::safetensors::Dtype;
use ::safetensors::tensor::{Metadata, TensorView};
use ndarray::ArrayD;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Take};
use std::path::{Path, PathBuf};

/// The library's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// Few enough to stay in a core's cache between reading and converting.
const PIECE_VALUES: usize = 1 << 15;

/// An open safetensors file. Tensors are read when they are asked for, by any number of threads.
///
/// It is not mapped into memory, as its owner may save over it meanwhile, and that would end the process.
pub struct Reader {
    path: PathBuf,
    file: File,
    data_start: u64,
    header: Metadata,
}

/// A place in a file that is shared with other threads.
struct Cursor<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.at)?;
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.at)?;
        self.at += read as u64;
        Ok(read)
    }
}

/// The header, and the byte after it. The library checks that the tensors follow one another.
fn read_header(mut file: &File) -> io::Result<(Metadata, u64)> {
    let (mut length, mut json) = ([0; size_of::<u64>()], Vec::new());
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(io::Error::other("header too large"));
    }
    file.take(length).read_to_end(&mut json)?;
    let (header, start): (Metadata, _) = (serde_json::from_slice(&json)?, size_of::<u64>() as u64 + length);
    match (start.saturating_add(header.data_len() as u64), file.metadata()?.len()) {
        (claimed, size) if claimed == size => Ok((header, start)),
        (claimed, size) => {
            Err(io::Error::other(format!("its header claims {claimed} bytes, and it has {size}")))
        }
    }
}

impl Reader {
    /// Opens a file and checks its header against its size.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::in_file(path))?;
        let (header, data_start) = read_header(&file)
            .map_err(|error| Error::new(path, format!("this is not a whole safetensors file: {error}")))?;
        Ok(Self { path: path.into(), file, data_start, header })
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.header.offset_keys();
        names.sort();
        names
    }

    /// A tensor's shape, if the file has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| info.shape.as_slice())
    }

    /// A tensor's element type in the file.
    pub fn element(&self, name: &str) -> Result<Element> {
        Ok(self.tensor(name)?.0.element)
    }

    /// A tensor as `f32`, whatever its type in the file.
    pub fn floats(&self, name: &str) -> Result<ArrayD<f32>> {
        let shape = self.tensor(name)?.0.shape;
        let mut values = Vec::with_capacity(shape.iter().product());
        for piece in self.pieces(name)? {
            values.extend_from_slice(&piece?);
        }
        Ok(ArrayD::from_shape_vec(shape, values).expect("the pieces add up to the shape"))
    }

    /// A tensor's elements as `f64`, which keeps integers exact.
    pub fn doubles(&self, name: &str) -> Result<Vec<f64>> {
        let ((Header { element, shape, .. }, mut stream), mut bytes) = (self.tensor(name)?, Vec::new());
        stream.read_to_end(&mut bytes).map_err(Error::in_file(&self.path))?;
        if Some(bytes.len()) != element.bytes_in(&shape) {
            return Err(self.fault(name, "is cut short".into()));
        }
        Ok(Array { element, shape, bytes: Bytes::Borrowed(&bytes) }.doubles().into_raw_vec_and_offset().0)
    }

    /// [`floats`](Self::floats) in small pieces, whose lengths do not depend on the element type.
    pub fn pieces(&self, name: &str) -> Result<impl Iterator<Item = Result<Vec<f32>>>> {
        let (Header { element, shape, .. }, mut stream) = self.tensor(name)?;
        let (count, mut bytes) = (shape.iter().product::<usize>(), Vec::new());
        Ok((0..count).step_by(PIECE_VALUES).map(move |first| {
            let length = PIECE_VALUES.min(count - first);
            bytes.resize(length * element.size(), 0);
            stream
                .read_exact(&mut bytes)
                .map_err(|error| self.fault(name, format!("is cut short: {error}")))?;
            let piece = Array { element, shape: vec![length], bytes: Bytes::Borrowed(&bytes) };
            Ok(piece.floats().into_raw_vec_and_offset().0)
        }))
    }

    /// A tensor as it is in the file. A large one passes through the folder `scratch`.
    pub fn array(&self, name: &str, scratch: &Path) -> Result<Array<'static>> {
        let (header, stream) = self.tensor(name)?;
        header.read_data(stream, scratch, |cause| self.fault(name, format!("cannot be read, as {cause}")))
    }

    fn fault(&self, name: &str, cause: String) -> Error {
        Error::new(&self.path, format!("tensor `{name}` {cause}"))
    }

    fn tensor(&self, name: &str) -> Result<(Header, Take<Cursor<'_>>)> {
        let fault = |cause: String| self.fault(name, cause);
        let info = self.header.info(name).ok_or_else(|| fault("is not in the file".into()))?;
        let element = match info.dtype {
            Dtype::BOOL => Element::Bool,
            Dtype::U8 => Element::U8,
            Dtype::U16 => Element::U16,
            Dtype::U32 => Element::U32,
            Dtype::U64 => Element::U64,
            Dtype::I8 => Element::I8,
            Dtype::I16 => Element::I16,
            Dtype::I32 => Element::I32,
            Dtype::I64 => Element::I64,
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::Bf16,
            Dtype::F32 => Element::F32,
            Dtype::F64 => Element::F64,
            other => return Err(fault(format!("has the unsupported type {other}"))),
        };
        let bytes = element.bytes_in(&info.shape);
        let bytes = bytes.ok_or_else(|| fault(format!("has the impossible shape {:?}", info.shape)))?;
        let cursor = Cursor { file: &self.file, at: self.data_start + info.data_offsets.0 as u64 };
        Ok((Header { element, shape: info.shape.clone(), is_big_endian: false }, cursor.take(bytes as u64)))
    }
}

/// Writes `(name, shape, values)` tensors. The bytes do not depend on the order in which they are given.
pub fn write<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<usize>>, &'a [f32])>,
) -> Result<()> {
    write_mixed(path, tensors.into_iter().map(|(name, shape, values)| (name, shape, Values::Floats(values))))
}

/// The elements of a tensor that is to be written.
pub enum Values<'a> {
    /// As `F32`.
    Floats(&'a [f32]),
    /// As `I64`.
    Integers(&'a [i64]),
}

/// [`write`], for tensors of which some are integers.
pub fn write_mixed<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<usize>>, Values<'a>)>,
) -> Result<()> {
    let views = tensors.into_iter().map(|(name, shape, values)| {
        let (name, (dtype, bytes)) = (
            name.into(),
            match values {
                Values::Floats(values) => (Dtype::F32, bytemuck::cast_slice(values)),
                Values::Integers(values) => (Dtype::I64, bytemuck::cast_slice(values)),
            },
        );
        match TensorView::new(dtype, shape.into(), bytes) {
            Ok(view) => Ok((name, view)),
            Err(error) => Err(Error::new(path, format!("tensor `{name}`: {error}"))),
        }
    });
    // One key only, as the library writes several in random order. Transformers asks for this one.
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    let views = views.collect::<Result<Vec<_>>>()?;
    // The library renames a file into place that only its owner can read. This one shows the usual mode.
    let usual = File::create(path).and_then(|file| file.metadata()).map_err(Error::in_file(path))?;
    ::safetensors::serialize_to_file(views, Some(metadata), path).map_err(Error::in_file(path))?;
    // File systems without modes, such as FAT, refuse this and need none of it.
    _ = fs::set_permissions(path, usual.permissions());
    Ok(())
}
