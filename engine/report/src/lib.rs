//! Ways to look at runs: a [`Report`] as one HTML file, a [`Server`] that keeps it live, and files for
//! [`TensorBoard`].
//!
//! The page is drawn in the browser, by the scripts in `page/`, from JSON that this crate gathers.

mod curves;
mod files;
mod history;
mod page;
mod ranking;
mod redaction;
mod report;
mod results;
mod run;
mod server;
mod tail;
mod tensorboard;

pub use redaction::Redactor;
pub use report::Report;
pub use run::{Run, Step};
pub use server::Server;
pub use tensorboard::TensorBoard;
