//! Bytes to values and back: tables, arrays, weights and images. Knows no steps.
//!
//! Every reader gives the same values for any number of threads, and every error names the file.

mod array;
mod error;
pub mod idx;
pub mod image;
pub mod numpy;
mod parallel;
pub mod safetensors;
mod source;
mod spool;
pub mod spreadsheet;
pub mod table;

pub use array::{Array, Element};
pub use error::{Error, Result};
pub use parallel::map_in_order;
pub use source::{compose_accents, map_file, read_text, read_text_in_pieces};
pub use spool::{Spool, Spooled};
