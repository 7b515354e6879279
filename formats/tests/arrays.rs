use crate::{assert_says, fixture, temporary};
use engine_formats::{idx, numpy, safetensors};
use ndarray::{Array, ArrayD};
use std::env::temp_dir;

fn counting() -> ArrayD<f32> {
    Array::range(0.0, 24.0, 1.0).into_shape_with_order(vec![2, 3, 4]).unwrap()
}

#[test]
fn numpy_arrays_read_the_same_in_every_type_and_order() {
    let mut archive = numpy::Archive::open(&fixture("numbers.npz")).unwrap();
    assert_eq!(archive.names().len(), 22);
    for name in archive.names() {
        let array = archive.array(&name, &temp_dir()).unwrap();
        assert_eq!(array.floats(), counting(), "{name}");
        assert_eq!(array.integers(), counting().mapv(|value| value as i64), "{name}");
    }
}

#[test]
fn numpy_booleans_are_numbers_and_strings_are_refused() {
    let mut archive = numpy::Archive::open(&fixture("others.npz")).unwrap();
    assert_eq!(archive.array("flags", &temp_dir()).unwrap().integers().as_slice(), Some(&[1, 0][..]));
    assert_says(
        &archive.array("words", &temp_dir()).unwrap_err().to_string(),
        &["others.npz", "`words`", "<U1"],
    );
}

/// A `.npy` file of this format version.
fn npy(version: u8, header: &str, data: &[u8]) -> engine_formats::Result<engine_formats::Array<'static>> {
    let length = (header.len() as u32).to_le_bytes();
    let length = if version == 1 { &length[..2] } else { &length };
    numpy::read(
        temporary([b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()).path(),
        &temp_dir(),
    )
}

#[test]
fn numpy_headers_read_in_each_version_and_spelling() {
    for (version, header) in [
        (1, "{'descr': '>i2', 'fortran_order': False, 'shape': (1, 2), }    \n"),
        (2, "{'descr': '>i2', 'fortran_order': True, 'shape': (1L, 2L), }\n"),
        (3, r#"{"shape":(1,2,),"descr":">i2","fortran_order":False}"#),
    ] {
        let array = npy(version, header, &[1, 2, 0xff, 0xfe]).unwrap();
        assert_eq!(array.integers(), ndarray::array![[258, -2]].into_dyn());
    }
}

#[test]
fn numpy_headers_that_claim_too_much_are_refused() {
    let with =
        |dtype: &str, shape: &str| format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': {shape}}}");
    for (header, words) in [
        (with("'<f8'", "(4294967296, 4294967296)"), "impossible shape"),
        (with("'<f8'", "(1000000, 1000000)"), "cut short"),
        (with("'<f8'", &"(".repeat(9000)), "malformed"),
        (with("[('a', '<f8')]", "(1,)"), "records"),
        (with("'|O'", "(1,)"), "not a plain number"),
        (" ".repeat(10_001), "the limit is 10000"),
    ] {
        assert_says(&npy(2, &header, &[0; 8]).unwrap_err().to_string(), &[words]);
    }
}

#[test]
fn a_large_array_in_fortran_order_passes_through_a_file() {
    let data = Vec::from_iter((0..1_100_000u32).flat_map(u32::to_be_bytes));
    let array = npy(1, "{'descr': '>u4', 'fortran_order': True, 'shape': (100000, 11)}", &data).unwrap();
    let values = array.integers();
    assert!(values.iter().enumerate().all(|(at, &value)| value as usize == at % 11 * 100_000 + at / 11));
}

#[test]
fn idx_is_big_endian_and_a_claimed_size_is_not_allocated() {
    let read = |bytes: &[u8]| idx::read(temporary(bytes).path(), &temp_dir());
    let shorts = read(&[0, 0, 0x0b, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 0xff, 0xfe]).unwrap();
    assert_eq!(shorts.integers(), ndarray::array![[258, -2]].into_dyn());
    let claim = read(&[0, 0, 8, 2, 0x7f, 0xff, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff, 1]);
    assert_says(&claim.unwrap_err().to_string(), &["cut short"]);
}

#[test]
fn safetensors_of_every_type_read_as_f32() {
    let reader = safetensors::Reader::open(&fixture("numbers.safetensors")).unwrap();
    assert_eq!(reader.names().len(), 6);
    reader.names().iter().for_each(|name| assert_eq!(reader.floats(name).unwrap(), counting(), "{name}"));
}

#[test]
fn safetensors_are_written_the_same_in_any_order_and_a_cut_one_is_refused() {
    let mut tensors = vec![("b", vec![2], &[1.0, 2.0][..]), ("a", vec![1, 1], &[3.0][..])];
    let (first, second) = (temporary(""), temporary(""));
    safetensors::write(first.path(), tensors.clone()).unwrap();
    tensors.reverse();
    safetensors::write(second.path(), tensors).unwrap();
    let bytes = std::fs::read(&first).unwrap();
    assert_eq!(bytes, std::fs::read(&second).unwrap());
    assert_eq!(
        safetensors::Reader::open(first.path()).unwrap().floats("b").unwrap(),
        ndarray::array![1.0, 2.0].into_dyn()
    );
    assert!(
        (0..bytes.len()).all(|length| safetensors::Reader::open(temporary(&bytes[..length]).path()).is_err())
    );
}

#[test]
fn safetensors_that_are_cut_after_they_were_opened_are_an_error() {
    let (file, values) = (temporary(""), Vec::from_iter((0..100_000).map(|value| value as f32)));
    safetensors::write(file.path(), [("a", vec![values.len()], &values[..])]).unwrap();
    let reader = safetensors::Reader::open(file.path()).unwrap();
    assert!(reader.floats("a").unwrap().iter().eq(&values));
    assert!(reader.array("a", &temp_dir()).unwrap().floats().iter().eq(&values));
    std::fs::File::options().write(true).open(file.path()).unwrap().set_len(1000).unwrap();
    assert_says(&reader.floats("a").unwrap_err().to_string(), &["`a`", "cut short"]);
    assert_says(&reader.array("a", &temp_dir()).unwrap_err().to_string(), &["`a`", "cut short"]);
}
