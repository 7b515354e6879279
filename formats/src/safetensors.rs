//! Safetensors files: read in any element type, written as `f32` with the same bytes every time.

use crate::array::Bytes;
use crate::{Array, Element, Error, Result, map_file};
use ::safetensors::tensor::{Metadata, TensorView};
use ::safetensors::{Dtype, SafeTensors};
use memmap2::Mmap;
use ndarray::ArrayD;
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// An open safetensors file. Tensors are read when they are asked for.
pub struct Reader {
    path: PathBuf,
    file: Mmap,
    data_start: usize,
    header: Metadata,
}

impl Reader {
    /// Opens a file and checks its header against its size.
    pub fn open(path: &Path) -> Result<Self> {
        let file = map_file(path)?;
        let (header_bytes, header) = SafeTensors::read_metadata(&file)
            .map_err(|error| Error::new(path, format!("this is not a whole safetensors file: {error}")))?;
        Ok(Self { path: path.into(), file, data_start: size_of::<u64>() + header_bytes, header })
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

    /// A tensor as `f32`, whatever its type in the file.
    pub fn floats(&self, name: &str) -> Result<ArrayD<f32>> {
        Ok(self.array(name)?.floats())
    }

    /// A tensor as it is in the file, without a copy.
    pub fn array(&self, name: &str) -> Result<Array<'_>> {
        let fault = |cause: String| Error::new(&self.path, format!("tensor `{name}` {cause}"));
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
        element
            .bytes_in(&info.shape)
            .ok_or_else(|| fault(format!("has the impossible shape {:?}", info.shape)))?;
        let (start, end) = info.data_offsets;
        // The library's sum of all sizes can wrap around.
        let bytes =
            self.file[self.data_start..].get(start..end).ok_or_else(|| fault("is cut short".into()))?;
        Ok(Array { element, shape: info.shape.clone(), bytes: Bytes::Borrowed(bytes) })
    }
}

/// Writes `(name, shape, values)` tensors. The bytes do not depend on the order in which they are given.
pub fn write<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<usize>>, &'a [f32])>,
) -> Result<()> {
    let views = tensors.into_iter().map(|(name, shape, values)| {
        let name = name.into();
        match TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values)) {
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
