//! The store behind `engine`: results, runs, locks and clean-up. It knows nothing of steps.
//!
//! ```text
//! format            the version of this layout
//! results/DIGEST/   manifest.json and files/, never changed once they are there
//! keys/KEY          which result a key led to
//! objects/DIGEST    hard links through which identical files are stored once
//! runs/ID/          a run's record, the list of what it uses, and links to its results
//! names/NAME        the ID of a named run
//! pins/ID           the name that a run was started under, until a run of that name succeeds
//! ```
//!
//! [`Area`] lists the rest. Small files end in their own digest, so damage is noticed.

mod audit;
mod clean;
mod clutter;
mod deletion;
mod depfiles;
mod digest;
pub mod durable;
mod error;
mod layout;
mod lazy_json;
mod listing;
mod logs;
mod manifest;
mod memo;
mod modes;
mod names;
mod records;
mod remove;
mod results;
mod run;
mod seal;
mod shared;
mod shelf;
mod states;
mod team;
mod tidy;
mod uses;
mod waits;
mod writeback;

pub use audit::Audit;
pub use clean::Policy;
pub use clutter::is_clutter;
pub use deletion::Cleaned;
pub use depfiles::{Answers, Dependencies, put_first};
pub use digest::Digest;
pub use error::{Error, OrCannot, Result, if_present};
pub use layout::{Area, Workspace};
pub use lazy_json::LazyJson;
pub use listing::{Found, Listing};
pub use manifest::{Entry, Manifest};
pub use memo::Snapshot;
pub use records::{Commit, Invocation, RunSummary, Status, StepRecord, file_name};
pub use results::{Depth, Health, Outcome, Stored};
pub use run::{Lock, Run, Staging};
pub use shared::{Offer, SharedCache, Tally};
pub use shelf::{Guard, Shelf, check_name};
pub use states::StateStore;
pub use team::is_for_group;
pub use uses::Uses;
pub use waits::overlap;
