//! IDX, the array format of MNIST.

use crate::array::{read_data, swap_endianness};
use crate::{Array, Element, Error, Result, source};
use std::io::Read;
use std::path::Path;

/// Reads an IDX file, plain or gzipped.
pub fn read(path: &Path) -> Result<Array<'static>> {
    parse(source::open(path)?).map_err(Error::in_file(path))
}

fn parse(mut stream: impl Read) -> std::result::Result<Array<'static>, String> {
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
    let shape = sizes.collect::<std::result::Result<Vec<_>, _>>()?;
    let mut bytes = read_data(stream, element, &shape)?;
    swap_endianness(&mut bytes, element);
    Ok(Array { element, shape, bytes: bytes.into() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use engine_random::Key;

    const SHORTS: [u8; 16] = [0, 0, 0x0b, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 0xff, 0xfe];

    #[test]
    fn elements_are_big_endian() {
        assert_eq!(parse(&SHORTS[..]).unwrap().integers(), ndarray::array![[258, -2]].into_dyn());
    }

    #[test]
    fn a_claimed_size_is_refused_without_being_allocated() {
        let claim = [0, 0, 8, 2, 0x7f, 0xff, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff, 1];
        assert!(parse(&claim[..]).unwrap_err().contains("cut short"));
    }

    #[test]
    fn damaged_files_are_errors_or_whole_arrays() {
        for case in 0..2000 {
            let key = Key::new(case);
            let mut bytes = SHORTS[..=key.below(0, 16) as usize].to_vec();
            let at = key.below(1, bytes.len() as u64) as usize;
            bytes[at] = key.below(2, 16) as u8;
            if let Ok(array) = parse(&bytes[..]) {
                assert_eq!(array.floats().shape(), array.shape());
            }
        }
    }
}
