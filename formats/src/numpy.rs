//! NumPy's `.npy` and `.npz` files, in either byte order and either axis order.

use crate::array::{read_data, swap_endianness};
use crate::{Array, Element, Error, Result, source};
use ndarray::{ArrayViewD, IxDyn};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use zip::ZipArchive;

/// Reads a `.npy` file.
pub fn read(path: &Path) -> Result<Array<'static>> {
    parse(source::open(path)?).map_err(Error::in_file(path))
}

/// An open `.npz` file.
pub struct Archive {
    path: PathBuf,
    zip: ZipArchive<BufReader<File>>,
}

impl Archive {
    /// Opens what `numpy.savez` or `numpy.savez_compressed` wrote.
    pub fn open(path: &Path) -> Result<Self> {
        let file = BufReader::new(File::open(path).map_err(Error::in_file(path))?);
        let zip = ZipArchive::new(file)
            .map_err(|error| Error::new(path, format!("this is not an .npz file: {error}")))?;
        Ok(Self { path: path.into(), zip })
    }

    /// The arrays' names.
    pub fn names(&self) -> Vec<String> {
        self.zip
            .file_names()
            .flatten()
            .filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned()))
            .collect()
    }

    /// Reads one array.
    pub fn array(&mut self, name: &str) -> Result<Array<'static>> {
        let entry = self.zip.by_name(&format!("{name}.npy")).map_err(|error| error.to_string());
        entry.and_then(parse).map_err(|cause| Error::new(&self.path, format!("array `{name}`: {cause}")))
    }
}

fn parse(mut stream: impl Read) -> std::result::Result<Array<'static>, String> {
    let header = NpyHeader::from_reader(&mut stream).map_err(|error| format!("bad NumPy header: {error}"))?;
    let unsupported =
        || format!("its dtype {} is not a plain number; convert it with `astype`", header.dtype().descr());
    let DType::Plain(dtype) = header.dtype() else { return Err(unsupported()) };
    let element = match (dtype.type_char(), dtype.size_field()) {
        (TypeChar::Bool, 1) => Element::Bool,
        (TypeChar::Uint, 1) => Element::U8,
        (TypeChar::Uint, 2) => Element::U16,
        (TypeChar::Uint, 4) => Element::U32,
        (TypeChar::Uint, 8) => Element::U64,
        (TypeChar::Int, 1) => Element::I8,
        (TypeChar::Int, 2) => Element::I16,
        (TypeChar::Int, 4) => Element::I32,
        (TypeChar::Int, 8) => Element::I64,
        (TypeChar::Float, 2) => Element::F16,
        (TypeChar::Float, 4) => Element::F32,
        (TypeChar::Float, 8) => Element::F64,
        _ => return Err(unsupported()),
    };
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let mut bytes = read_data(stream, element, &shape)?;
    if dtype.endianness() == Endianness::Big {
        swap_endianness(&mut bytes, element);
    }
    if header.order() == Order::Fortran {
        bytes = from_fortran_order(&bytes, element, &shape);
    }
    Ok(Array { element, shape, bytes: bytes.into() })
}

/// Fortran order is C order with the axes reversed; an element's bytes are one more axis, which stays last.
fn from_fortran_order(bytes: &[u8], element: Element, shape: &[usize]) -> Vec<u8> {
    let stored: Vec<usize> = shape.iter().rev().copied().chain([element.size()]).collect();
    let axes: Vec<usize> = (0..shape.len()).rev().chain([shape.len()]).collect();
    let view = ArrayViewD::from_shape(IxDyn(&stored), bytes).expect("the size was checked against the shape");
    view.permuted_axes(axes).as_standard_layout().into_owned().into_raw_vec_and_offset().0
}
