//! The dataset steps, from files to what a loader gives.

mod arrays;
mod contrast;
mod folders;
mod images;
mod masks;
mod new_rows;
mod remixing;
mod table_folders;
mod tables;
mod text;

use crate::sandbox::{Call, Sandbox};
use engine_data::{Dataset, Preprocessing, Pretrained, Split};
use serde_json::{Value, json};

/// Runs one step, named `data`, of this type and with these fields.
fn run(sandbox: &Sandbox, step_type: &str, mut fields: Value) -> Call {
    fields["type"] = step_type.into();
    sandbox.pipeline(json!({"data": fields})).run(&[])
}

#[track_caller]
fn open(call: Call) -> Dataset {
    Dataset::open(&call.succeeds().result("data")).unwrap()
}

fn fit(dataset: &Dataset) -> Preprocessing {
    Preprocessing::fit(&dataset.split("train").unwrap(), &Pretrained::default()).unwrap()
}

/// A column's strings, with spaces between them.
fn strings(split: &Split, column: &str) -> String {
    split.strings(column).unwrap().iter().map(|cell| cell.unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

fn numbers(dataset: &Dataset, split: &str, column: &str) -> Vec<f64> {
    dataset.split(split).unwrap().numbers(column).unwrap().to_vec()
}

/// Writes a PNG of `[height, width, channels]`, and the folders around it.
fn write_image(sandbox: &Sandbox, name: &str, shape: [usize; 3], pixels: &[u8]) {
    let pixels = pixels.iter().copied().cycle().take(shape.iter().product()).collect();
    let image = ndarray::Array3::from_shape_vec(shape, pixels).unwrap();
    engine_formats::image::write_png(&sandbox.write(name, "").path(name), image.view()).unwrap();
}
