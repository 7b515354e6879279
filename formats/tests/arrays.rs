use crate::{assert_says, fixture, temporary};
use engine_formats::{numpy, safetensors};
use ndarray::{Array, ArrayD};

fn counting() -> ArrayD<f32> {
    Array::range(0.0, 24.0, 1.0).into_shape_with_order(vec![2, 3, 4]).unwrap()
}

#[test]
fn numpy_arrays_read_the_same_in_every_type_and_order() {
    let mut archive = numpy::Archive::open(&fixture("numbers.npz")).unwrap();
    assert_eq!(archive.names().len(), 22);
    for name in archive.names() {
        let array = archive.array(&name).unwrap();
        assert_eq!(array.floats(), counting(), "{name}");
        assert_eq!(array.integers(), counting().mapv(|value| value as i64), "{name}");
    }
}

#[test]
fn numpy_booleans_are_numbers_and_strings_are_refused() {
    let mut archive = numpy::Archive::open(&fixture("others.npz")).unwrap();
    assert_eq!(archive.array("flags").unwrap().integers().as_slice(), Some(&[1, 0][..]));
    assert_says(&archive.array("words").unwrap_err().to_string(), &["others.npz", "`words`", "<U1"]);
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
