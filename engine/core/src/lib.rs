//! The heart of `engine`: what a step is, and how a pipeline of steps is checked, identified and run.
//!
//! A step is a config struct with a `run` method. Its doc comments are its help and its schema.
//!
//! ```
//! use engine_core::{Config, Context, Error, Files, Input, Registry, Result, Step};
//!
//! /// Keeps the first lines of a text file.
//! #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! #[serde(deny_unknown_fields)]
//! struct Head {
//!     /// The file to read.
//!     path: Input,
//!     /// How many lines to keep.
//!     lines: usize,
//!     /// Whether to say how many there were.
//!     #[serde(default, serialize_with = "engine_core::outside_id")]
//!     chatty: bool,
//! }
//!
//! impl Config for Head {
//!     const NAME: &str = "head";
//!     const VERSION: Option<u32> = Some(1);
//!
//!     fn validate(&self) -> Result<()> {
//!         if self.lines == 0 { Err(Error::new("must be at least 1").at("lines")) } else { Ok(()) }
//!     }
//! }
//!
//! impl Step for Head {
//!     type Output = Files;
//!
//!     fn run(&self, context: &Context) -> Result<()> {
//!         let text = std::fs::read_to_string(self.path.path()?)?;
//!         if self.chatty {
//!             context.notice(format!("read {} lines", text.lines().count()));
//!         }
//!         context.write("head.txt", text.split_inclusive('\n').take(self.lines).collect::<String>())
//!     }
//! }
//!
//! Registry::default().step::<Head>();
//! ```

pub mod config;
mod console;
mod context;
pub mod dependencies;
mod error;
mod identity;
mod lists;
pub mod machine;
mod metrics;
pub mod numbers;
mod plan;
pub mod process;
mod registry;
pub mod remote;
mod run;
mod source;
mod spread;
mod step;

pub use config::{Auto, Config, Family, Input, Json, OneOrMany, OneOrMap, Part, Point, Ref, Sweep};
pub use console::{Console, Progress};
pub use context::Context;
pub use engine_ranks::{Launch, Ranks, World};
pub use engine_workspace::{Digest, Shelf, Workspace, is_clutter};
pub use error::{Error, Result, ResultExt, near_miss};
pub use identity::{outside_id, outside_key};
pub use lists::{first_few, first_names};
pub use metrics::{ScoreFacts, Scores, parse_result_json, read_metrics};
pub use plan::{Engine, Plan, Resources, extension, missing_file};
pub use registry::{Extension, FamilySchemas, Registry};
pub use run::{Forecast, Need, Report, RunOptions, Settled, Work, brief};
pub use source::Source;
pub use step::{Any, Files, Kind, SharedWork, Step};
