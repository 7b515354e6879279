use crate::{assert_says, fixture, temporary};
use engine_formats::image::{Fit, Mask, MaskPixel, read, shape};
use ndarray::Array3;

fn whole(name: &str) -> Array3<u8> {
    read(&fixture(name), shape(&fixture(name)).unwrap(), Fit::Crop).unwrap()
}

#[track_caller]
fn assert_close(image: &Array3<u8>, expected: &str, tolerance: u8, name: &str) {
    let expected = whole(expected);
    assert_eq!(image.dim(), expected.dim(), "{name}");
    let worst = image.iter().zip(&expected).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
    assert!(worst <= tolerance, "{name} is off by {worst}");
}

#[test]
fn every_format_reads_as_pillow_shows_it() {
    for (name, expected, tolerance) in [
        ("picture.bmp", "picture.png", 0),
        ("picture.webp", "picture.png", 0),
        ("progressive.jpg", "picture.png", 6),
        ("cmyk.jpg", "picture.png", 6),
        ("rotated.jpg", "picture.png", 6),
        ("palette.gif", "palette.expected.png", 0),
        ("deep.png", "deep.expected.png", 0),
        ("alpha.png", "alpha.expected.png", 1),
    ] {
        assert_close(&whole(name), expected, tolerance, name);
    }
}

#[test]
fn resizing_and_greying_agree_with_pillow() {
    assert_close(
        &read(&fixture("picture.png"), [16, 16, 3], Fit::Crop).unwrap(),
        "cropped.expected.png",
        1,
        "crop",
    );
    assert_close(
        &read(&fixture("picture.png"), [24, 32, 1], Fit::Crop).unwrap(),
        "deep.expected.png",
        0,
        "grey",
    );
}

#[test]
fn a_palette_mask_gives_indices_or_colours() {
    let mask = Mask::read(&fixture("mask.png")).unwrap();
    let indices = ndarray::Array2::from_shape_fn(mask.size, |(row, column)| mask.pixel(row, column).level());
    assert_eq!(indices, ndarray::array![[0, 1, 2], [2, 1, 0]]);
    assert_eq!(mask.colour(mask.pixel(0, 1)), MaskPixel::Colour([128, 0, 0]));
}

#[test]
fn a_file_that_is_cut_short_is_an_error_that_names_it() {
    for name in
        ["picture.png", "picture.bmp", "picture.webp", "palette.gif", "progressive.jpg", "rotated.jpg"]
    {
        let bytes = std::fs::read(fixture(name)).unwrap();
        for length in [0, 10, bytes.len() / 2, bytes.len() * 9 / 10] {
            let file = temporary(&bytes[..length]);
            let error =
                read(file.path(), [24, 32, 3], Fit::Crop).expect_err(&format!("{name} cut to {length}"));
            assert_says(&error.to_string(), &[file.path().to_str().unwrap(), "cannot read this image"]);
        }
    }
}

#[test]
fn a_huge_claimed_size_is_refused_before_decoding() {
    let mut bytes = std::fs::read(fixture("picture.bmp")).unwrap();
    bytes[18..26].copy_from_slice([60_000u32.to_le_bytes(); 2].as_flattened());
    assert_says(
        &read(temporary(bytes).path(), [8, 8, 3], Fit::Crop).unwrap_err().to_string(),
        &["60000x60000", "limit"],
    );
}

#[test]
fn decoded_and_resized_bytes_are_the_same_on_every_machine() {
    let sum = |name, shape| {
        let image = read(&fixture(name), shape, Fit::Crop).unwrap();
        image.iter().fold(0u32, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
    };
    let sums =
        [sum("rotated.jpg", [24, 32, 3]), sum("progressive.jpg", [5, 5, 3]), sum("picture.png", [37, 19, 1])];
    assert_eq!(sums, [4_131_196_453, 714_739_945, 2_674_952_601]);
}
