//! Typed configs: the fields that steps and parts are written with, and their parser.
//!
//! Any serde type can be a field. Unknown fields are always refused, and maps arrive sorted by key,
//! because order does not count in the ID. Serde's `untagged` and internally tagged enums lose the
//! place of an error: use a [`Part`], or [`by_shape`].

mod deferred;
mod either;
mod implied;
mod input;
mod link;
mod parser;
mod part;
mod part_type;
mod scope;
mod secrets;
mod stand_in;
mod wording;

pub use deferred::{Json, Point, Sweep};
pub use either::{Auto, OneOrMany, OneOrMap};
pub(crate) use implied::Implied;
pub use implied::enclosing_step;
pub use input::{Input, Ref};
pub(crate) use link::{Link, Reference, Remote, Target, Use};
pub use parser::{by_shape, parse, refuse_unknown_fields};
pub use part::{Config, Family, Part};
pub(crate) use part_type::PartType;
pub(crate) use scope::parse_root;
pub use secrets::Secrets;
pub(crate) use secrets::names_secret;
