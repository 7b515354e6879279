//! The store behind `engine`: results, runs, locks and clean-up. It knows nothing of steps.

mod digest;
mod durable;
mod error;
mod shelf;

pub use digest::Digest;
pub use error::{At, Error, Result};
pub use shelf::Shelf;
