//! The JSON files of transformers.

mod families;
mod images;
mod read;
mod write;

pub(super) use self::read::read;
pub use self::write::write;
