//! IDX, the array format of MNIST.

use crate::array::Header;
use crate::{Array, Element, Error, Result, source};
use std::io::Read;
use std::path::Path;

/// Reads an IDX file, plain or gzipped. A large one is unpacked into the folder `scratch`.
pub fn read(path: &Path, scratch: &Path) -> Result<Array<'static>> {
    let (mut stream, fault) = (source::open(path)?, Error::in_file(path));
    header(&mut stream).map_err(&fault)?.read_data(stream, scratch, fault)
}

fn header(stream: &mut impl Read) -> std::result::Result<Header, String> {
    let mut word = || {
        let mut word = [0; 4];
        stream
            .read_exact(&mut word)
            .map(|()| word)
            .map_err(|error| format!("its IDX header is cut short: {error}"))
    };
    let (element, axes) = match word()? {
        [0, 0, 0x08, axes] => (Element::U8, axes),
        [0, 0, 0x09, axes] => (Element::I8, axes),
        [0, 0, 0x0b, axes] => (Element::I16, axes),
        [0, 0, 0x0c, axes] => (Element::I32, axes),
        [0, 0, 0x0d, axes] => (Element::F32, axes),
        [0, 0, 0x0e, axes] => (Element::F64, axes),
        start => return Err(format!("this is not an IDX file: it starts with the bytes {start:02x?}")),
    };
    let sizes = (0..axes).map(|_| word().map(|size| u32::from_be_bytes(size) as usize));
    Ok(Header { element, shape: sizes.collect::<std::result::Result<_, _>>()?, is_big_endian: true })
}
