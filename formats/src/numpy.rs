//! NumPy's `.npy` and `.npz` files, in either byte order and either axis order.

use crate::array::{Bytes, Header, PIECE_BYTES};
use crate::{Array, Element, Error, Result, Spool, source};
use ndarray::{ArrayViewD, Axis, IxDyn};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use zip::ZipArchive;

/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// Reads a `.npy` file. A large one passes through the folder `scratch`.
pub fn read(path: &Path, scratch: &Path) -> Result<Array<'static>> {
    parse(source::open(path)?, scratch, Error::in_file(path))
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

    /// Reads one array. A large one is unpacked into the folder `scratch`.
    pub fn array(&mut self, name: &str, scratch: &Path) -> Result<Array<'static>> {
        let fault = |cause: String| Error::new(&self.path, format!("array `{name}`: {cause}"));
        parse(
            self.zip.by_name(&format!("{name}.npy")).map_err(|error| fault(error.to_string()))?,
            scratch,
            fault,
        )
    }
}

fn parse(mut stream: impl Read, scratch: &Path, fault: impl Fn(String) -> Error) -> Result<Array<'static>> {
    let (header, is_fortran) = header_text(&mut stream).and_then(|text| header(&text)).map_err(&fault)?;
    let array = header.read_data(stream, scratch, fault)?;
    match array.element.size() {
        _ if !is_fortran || array.shape.len() < 2 || array.bytes.is_empty() => Ok(array),
        1 => from_fortran_order::<1>(array, scratch),
        2 => from_fortran_order::<2>(array, scratch),
        4 => from_fortran_order::<4>(array, scratch),
        _ => from_fortran_order::<8>(array, scratch),
    }
}

fn header_text(stream: &mut impl Read) -> std::result::Result<String, String> {
    let mut next = |count: usize| {
        let mut bytes = vec![0; count];
        stream
            .read_exact(&mut bytes)
            .map(|()| bytes)
            .map_err(|error| format!("its header is cut short: {error}"))
    };
    let length = match next(8)?.strip_prefix(b"\x93NUMPY") {
        Some([1, 0]) => next(2)?,
        Some([2 | 3, 0]) => next(4)?,
        Some(version) => return Err(format!("it has the unknown NumPy format {version:?}")),
        None => return Err("it is not in NumPy's format".into()),
    };
    match length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte)) {
        length @ ..=MAX_HEADER_BYTES => Ok(String::from_utf8_lossy(&next(length)?).into()),
        length => Err(format!("its header claims {length} bytes, and the limit is {MAX_HEADER_BYTES}")),
    }
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`. It also tells the order.
fn header(text: &str) -> std::result::Result<(Header, bool), String> {
    let text = text.replace('"', "'").replace(char::is_whitespace, "");
    let malformed = || "its NumPy header is malformed".to_owned();
    let field = |key: &str, open: &str, close: &[char]| {
        let (_, rest) = text.split_once(&format!("'{key}':{open}"))?;
        Some(rest.split_once(close)?.0)
    };
    if text.contains("'descr':[") {
        return Err("it holds records, not plain numbers; save each field as an array of its own".into());
    }
    let dtype = field("descr", "'", &['\'']).ok_or_else(malformed)?;
    let element = match dtype.trim_start_matches(['<', '>', '|', '=']) {
        "b1" | "?" => Element::Bool,
        "u1" => Element::U8,
        "u2" => Element::U16,
        "u4" => Element::U32,
        "u8" => Element::U64,
        "i1" => Element::I8,
        "i2" => Element::I16,
        "i4" => Element::I32,
        "i8" => Element::I64,
        "f2" => Element::F16,
        "f4" => Element::F32,
        "f8" => Element::F64,
        _ => return Err(format!("its dtype {dtype:?} is not a plain number; convert it with `astype`")),
    };
    let is_fortran = match field("fortran_order", "", &[',', '}']) {
        Some("True") => true,
        Some("False") => false,
        _ => return Err(malformed()),
    };
    // Python 2 wrote an `L` after long integers.
    let sizes = field("shape", "(", &[')']).ok_or_else(malformed)?.split_terminator(',');
    let shape = sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>();
    Ok((
        Header { element, shape: shape.ok_or_else(malformed)?, is_big_endian: dtype.starts_with('>') },
        is_fortran,
    ))
}

/// Fortran order is C order with the axes reversed.
fn from_fortran_order<const SIZE: usize>(array: Array, scratch: &Path) -> Result<Array<'static>> {
    let reversed = Vec::from_iter(array.shape.iter().rev().copied());
    let stored = ArrayViewD::from_shape(IxDyn(&reversed), array.bytes.as_chunks::<SIZE>().0);
    let view = stored.expect("the size was checked against the shape").reversed_axes();
    let mut spool = Spool::new(scratch);
    for rows in view.axis_chunks_iter(Axis(0), PIECE_BYTES.div_ceil(array.bytes.len() / array.shape[0])) {
        let mut piece = ndarray::ArrayD::from_elem(rows.shape(), [0; SIZE]);
        piece.assign(&rows);
        spool.append(piece.into_raw_vec_and_offset().0.as_flattened())?;
    }
    Ok(Array { element: array.element, shape: array.shape.clone(), bytes: Bytes::Owned(spool.finish()?) })
}
