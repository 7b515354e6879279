use crate::{assert_says, fixture, temporary};
use engine_formats::image::{Fit, Mask, MaskPixel, read, read_with_levels, shape};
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
    for name in [
        "picture.png",
        "picture.bmp",
        "picture.webp",
        "palette.gif",
        "progressive.jpg",
        "rotated.jpg",
        "tiff/big.tif",
    ] {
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

#[test]
fn tiff_files_read_as_pillow_shows_them() {
    for (name, expected, tolerance) in [
        ("tiff_lzw", "picture.png", 0),
        ("tiff_adobe_deflate", "picture.png", 0),
        ("packbits", "picture.png", 0),
        ("big", "picture.png", 0),
        ("jpeg", "picture.png", 8),
        ("cmyk", "picture.png", 0),
        ("rotated", "picture.png", 0),
        ("thumbnail", "picture.png", 0),
        ("alpha", "alpha.expected.png", 1),
        ("palette", "palette.expected.png", 0),
        ("big_endian", "deep.expected.png", 0),
        ("float", "deep.expected.png", 0),
    ] {
        assert_close(&whole(&format!("tiff/{name}.tif")), expected, tolerance, name);
    }
    let grey = whole("deep.expected.png").slice_move(ndarray::s![.., ..29, ..]);
    assert_eq!(whole("tiff/fax.tif"), grey.mapv(|level| if level > 127 { 255 } else { 0 }));
    assert_says(
        &shape(&fixture("tiff/stack.tif")).unwrap_err().to_string(),
        &["stack.tif", "several images"],
    );

    let [png, tiff] = ["mask.png", "tiff/mask.tif"].map(|name| Mask::read(&fixture(name)).unwrap());
    assert_eq!(
        (tiff.pixel(0, 2), tiff.colour(tiff.pixel(0, 2))),
        (png.pixel(0, 2), png.colour(png.pixel(0, 2)))
    );
}

#[test]
fn levels_bring_bytes_back_to_a_files_own_numbers() {
    let grey = whole("deep.expected.png");
    for (name, factor, offset) in
        [("big_endian", 257.0, 0.0), ("float", 1.0 / 255.0, 0.0), ("signed", 4.0, -1000.0)]
    {
        let (bytes, levels) =
            read_with_levels(&fixture(&format!("tiff/{name}.tif")), [24, 32, 1], Fit::Crop).unwrap();
        assert!(bytes.iter().any(|&byte| byte == 0) && bytes.iter().any(|&byte| byte == 255), "{name}");
        for (&byte, &grey) in bytes.iter().zip(&grey) {
            let found = (levels.unwrap().value(f32::from(byte) / 255.0) - offset) / factor;
            assert!((found - f32::from(grey)).abs() <= 0.5, "{name} has {found} for {grey}");
        }
    }
    assert_eq!(
        read_with_levels(&fixture("picture.png"), [24, 32, 3], Fit::Crop).unwrap(),
        (whole("picture.png"), None)
    );
}
