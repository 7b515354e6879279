//! Pictures of a few examples: the image, its true mask and the predicted one.

use std::path::Path;

use engine_core::{Result, ResultExt};
use engine_data::{IGNORED, InputKind, Loader, Split};
use engine_formats::image::write_png;
use ndarray::Array3;
use serde_json::{Value, json};

use crate::metric::predicted_class;
use crate::scoring::scoring_loader;
use crate::{Head, Inference};

const EXAMPLES: usize = 6;
/// A larger picture keeps only every n-th pixel.
const LONGEST_SIDE: usize = 256;
const IGNORED_COLOUR: [u8; 3] = [128; 3];

/// Writes the pictures to `examples/` in `folder`, and returns their names and each class's colour.
pub fn write(folder: &Path, inference: &Inference, split: &Split, size: [usize; 2]) -> Result<Value> {
    let head = &inference.network.heads[inference.head];
    let (classes, pixels) = (head.signature.target.outputs(), size[0] * size[1]);
    let loader = scoring_loader(None, &split.sample(EXAMPLES, 0), head)?;
    std::fs::create_dir_all(folder.join("examples")).context("cannot create `examples`")?;

    let mut examples = Vec::new();
    let likeliest = |batch, logits: &mut [f32]| {
        (batch, Vec::from_iter(logits.chunks_exact(classes).map(|logits| predicted_class(logits) as u32)))
    };
    inference.predict(&*loader, likeliest, |(batch, predicted): (u64, Vec<u32>)| {
        for (row, predicted) in predicted.chunks_exact(pixels).enumerate() {
            let mut truth = vec![0; pixels];
            loader.fill_classes(batch, row..row + 1, &mut truth);
            let paint = |mask: &[u32]| shrunk(size, 3, |pixel, channel| colour(mask[pixel])[channel]);
            let image = image(head, &*loader, batch, row).map(|image| ("image", image));
            let mut files = json!({});
            for (part, picture) in
                image.into_iter().chain([("true", paint(&truth)), ("predicted", paint(predicted))])
            {
                let name = format!("examples/{}-{part}.png", examples.len());
                write_png(&folder.join(&name), picture.view())?;
                files[part] = name.into();
            }
            examples.push(files);
        }
        Ok(())
    })?;
    Ok(json!({"colours": Vec::from_iter((0..classes as u32).map(colour)), "examples": examples}))
}

/// The first image that the model sees of an example, stretched to the full range of brightness.
fn image(head: &Head, loader: &dyn Loader, batch: u64, row: usize) -> Option<Array3<u8>> {
    let (input, size, channels) =
        head.signature.inputs.iter().enumerate().find_map(|(index, input)| match input.kind {
            InputKind::Image { height, width, channels } => Some((index, [height, width], channels)),
            _ => None,
        })?;
    let mut values = vec![0.0; size[0] * size[1] * channels];
    loader.fill_floats(batch, row..row + 1, input, &mut values);
    if let Some(statistics) = head.preprocessing.image_statistics() {
        let scales = statistics.mean.iter().zip(&statistics.std).cycle();
        values.iter_mut().zip(scales).for_each(|(value, (mean, std))| *value = *value * std + mean);
    }
    let low = values.iter().copied().fold(f32::INFINITY, f32::min);
    let high = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let brightness =
        |pixel, channel| ((values[pixel * channels + channel] - low) / (high - low) * 255.0) as u8;
    Some(shrunk(size, if channels == 3 { 3 } else { 1 }, brightness))
}

fn shrunk([height, width]: [usize; 2], channels: usize, at: impl Fn(usize, usize) -> u8) -> Array3<u8> {
    let stride = height.max(width).div_ceil(LONGEST_SIDE);
    let shape = (height.div_ceil(stride), width.div_ceil(stride), channels);
    Array3::from_shape_fn(shape, |(row, column, channel)| at((row * width + column) * stride, channel))
}

/// The first class, which is usually the background, is dark. Neighbouring classes differ widely.
fn colour(class: u32) -> [u8; 3] {
    match class {
        0 => [17, 20, 28],
        IGNORED => IGNORED_COLOUR,
        _ => [(190, 97), (125, 151), (10, 173)]
            .map(|(first, step)| (64 + (first + (class - 1) * step) % 192) as u8),
    }
}
