//! Image files into a column, decoded on all cores.

use crate::DatasetWriter;
use crate::dataset::schema::Storage;
use engine_core::config::{by_shape, parse};
use engine_core::{Context, Error, Result};
use engine_formats::image::{self, Fit, MAX_PIXELS};
use engine_formats::map_in_order;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use std::path::PathBuf;

/// The side at which images of different sizes are stored, unless they are all smaller.
const USUAL_SIDE: usize = 224;

/// How many images each thread may be ahead of the one that is written.
pub(super) const IN_FLIGHT: usize = 4;

/// The side of a square, or `[height, width]`.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(extend("type" = ["integer", "array"]))]
pub(crate) struct Size(pub [usize; 2]);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            let [height, width]: [usize; 2] =
                if value.is_array() { parse(value)? } else { [parse(value)?; 2] };
            if !(1..=MAX_PIXELS).contains(&height.saturating_mul(width)) {
                return Err(Error::new(format!("an image has from 1 to {MAX_PIXELS} pixels")));
            }
            Ok(Self([height, width]))
        })
    }
}

/// Each image's own height, width and channels.
pub(super) fn shapes(files: &[PathBuf]) -> Result<Vec<[usize; 3]>> {
    // Collected first, so that the error is that of the first bad file whatever the threads did.
    let shapes: Vec<_> = files.par_iter().map(|file| image::shape(file)).collect();
    Ok(shapes.into_iter().collect::<Result<_, _>>()?)
}

/// The shape in which to store images: `size`, else the one that they share, else a square. It is grey only
/// if all of them are.
pub(super) fn common_shape(shapes: &[[usize; 3]], size: Option<Size>) -> [usize; 3] {
    let largest = |axis: usize| shapes.iter().map(|shape| shape[axis]).max().unwrap_or(1);
    let own = [largest(0), largest(1)];
    let fallback = if shapes.iter().all(|shape| shape[..2] == own) {
        own
    } else {
        [own[0].max(own[1]).min(USUAL_SIDE); 2]
    };
    let [height, width] = size.map_or(fallback, |size| size.0);
    [height, width, largest(2)]
}

/// Adds a column of images. Only a few are in memory at a time.
pub(super) fn write_images(
    writer: &mut DatasetWriter,
    column: &str,
    files: &[PathBuf],
    (shape, fit): ([usize; 3], Fit),
    context: Option<&Context>,
) -> Result<()> {
    let progress = context.map(|context| context.progress(files.len() as u64, "images"));
    let pixels = writer.span(|writer| {
        map_in_order(
            files.iter(),
            IN_FLIGHT,
            |file| image::read(file, shape, fit),
            |image| {
                context.map_or(Ok(()), Context::stop_if_interrupted)?;
                progress.iter().for_each(|progress| progress.advance(1));
                writer.append(&image?.into_raw_vec_and_offset().0)
            },
        )
    })?;
    writer.add(column, files.len(), Storage::Image { shape, pixels })
}
