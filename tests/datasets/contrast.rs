//! Images of more than 8 bits.

use super::{fit, open, run, write_image};
use crate::sandbox::Sandbox;
use engine_data::{Dataloader, Dataset, DefaultDataloader, Preprocessing, Purpose, Reading, Split};
use engine_formats::image::{MaskPixel, MaskStyle};
use serde_json::json;

const PIXELS: usize = 256;

/// Writes 16 rows of 16 values as a PNG of 16 bits.
fn write_deep(sandbox: &Sandbox, name: &str, value: impl Fn(u16) -> u16) {
    let pixels = (0..PIXELS as u16).map(value).chain([u16::MAX]).map(MaskPixel::Value).collect();
    let places = ndarray::Array2::from_shape_fn([16, 16], |(row, column)| (16 * row + column) as u8);
    MaskStyle { pixels, palette: None }
        .write_png(&sandbox.write(name, "").path(name), places.view())
        .unwrap();
}

/// What the model sees of a split.
fn seen(split: &Split, preprocessing: &Preprocessing) -> Vec<f32> {
    let loader =
        DefaultDataloader::with_batch_size(100).build(split, preprocessing, Purpose::Predict).unwrap();
    let mut values = vec![0.0; split.len() * PIXELS];
    loader.fill_floats(0, 0..split.len(), 0, &mut values);
    values
}

/// The counts of a dim image and of one that is twice as bright.
fn counts(image: u16, pixel: u16) -> u16 {
    (20 + pixel % 41) * (1 + image)
}

fn with_dim_images() -> Sandbox {
    let sandbox = Sandbox::new();
    for image in 0..2 {
        write_deep(&sandbox, &format!("scans/train/{image}/scan.png"), |pixel| counts(image, pixel));
    }
    sandbox
}

#[test]
fn dim_images_are_standardised_as_their_counts_would_be_whatever_is_held_out() {
    let sandbox = with_dim_images();
    let dataset = open(run(&sandbox, "data::images", json!({"path": "scans"})));
    let (preprocessing, train) = (fit(&dataset), dataset.split("train").unwrap());
    let raw =
        ndarray::Array1::from_iter((0..2 * PIXELS as u16).map(|at| f32::from(counts(at / 256, at % 256))));
    let expected = (&raw - raw.mean().unwrap()) / raw.std(0.0);
    let found = seen(&train, &preprocessing);
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 0.02), "{found:?}");

    let input =
        Dataset::from_input(&sandbox.path("scans/train"), &preprocessing, &Reading::default()).unwrap();
    assert_eq!(seen(&input, &preprocessing), found);

    write_deep(&sandbox, "scans/test/0/bright.png", |pixel| pixel * 250);
    write_image(&sandbox, "scans/test/1/bytes.png", [16, 16, 1], &[0, 255]);
    let with_test = open(run(&sandbox, "data::images", json!({"path": "scans"})));
    assert_eq!(fit(&with_test), preprocessing);
    assert_eq!(seen(&with_test.split("train").unwrap(), &preprocessing), found);
}

#[test]
fn a_hot_pixel_does_not_flatten_its_image() {
    let sandbox = with_dim_images();
    write_deep(
        &sandbox,
        "scans/train/0/scan.png",
        |pixel| if pixel == 9 { u16::MAX } else { counts(0, pixel) },
    );
    let dataset = open(run(&sandbox, "data::images", json!({"path": "scans"})));
    let found = seen(&dataset.split("train").unwrap(), &fit(&dataset));
    assert!(found[40] - found[0] > 1.0, "{found:?}");
}

#[test]
fn levels_survive_a_combination_with_images_of_8_bits() {
    let sandbox = with_dim_images();
    write_image(&sandbox, "photos/0/1.png", [16, 16, 1], &[0, 255]);
    let images = |path| json!({"type": "data::images", "path": path});
    let both = json!({"type": "dataset_combine", "inputs": [{"ref": "photos"}, {"ref": "scans"}]});
    let call = sandbox
        .pipeline(json!({"photos": images("photos"), "scans": images("scans"), "data": both}))
        .run(&[]);
    let scans = Dataset::open(&call.result("scans")).unwrap();
    let [alone, joined] =
        [&scans, &open(call)].map(|dataset| seen(&dataset.split("train").unwrap(), &fit(&scans)));
    assert_eq!(joined[PIXELS..], alone);
}
