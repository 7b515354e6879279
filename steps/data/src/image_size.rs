//! The size of an image, as a pipeline writes it.

use engine_core::Error;
use engine_core::config::{by_shape, parse};
use engine_formats::image::MAX_PIXELS;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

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
