//! Checks that a setting lies in its range.

use engine_core::numbers::exact;
use engine_core::{Error, Result};

fn require(holds: bool, field: &str, rule: &str, value: f64) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(format!("must be {rule}, not {}", exact(value))).at(field)) }
}

/// Above zero, and still so as an `f32`.
pub fn positive(field: &str, value: f64) -> Result<()> {
    require(value > 0.0, field, "above 0", value)?;
    require((value as f32).is_normal(), field, "within the range of a 32-bit number", value)
}

/// Zero or more.
pub fn not_negative(field: &str, value: f64) -> Result<()> {
    require(value >= 0.0, field, "0 or more", value)
}

/// From 0 to 1.
pub fn fraction(field: &str, value: f64) -> Result<()> {
    require((0.0..=1.0).contains(&value), field, "from 0 to 1", value)
}

/// At least 0 and below 1.
pub fn fraction_below_one(field: &str, value: f64) -> Result<()> {
    require((0.0..1.0).contains(&value), field, "at least 0 and below 1", value)
}
