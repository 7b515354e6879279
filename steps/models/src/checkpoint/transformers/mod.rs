//! The JSON files of transformers.

mod families;
mod generation;
mod images;
mod read;
mod text;
mod write;

pub use self::generation::Generation;
pub(super) use self::read::{built_in, inputs_of_any, read};
pub(super) use self::text::padding_for_new_head;
pub use self::write::{inputs, write};
