//! Properties of IDs, over every built-in step and part.

mod fields;
mod spellings;
