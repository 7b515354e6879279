//! A new user's first commands, and the documentation that leads to them.

mod docs;
mod folders;
mod help;
mod init;
mod init_tables;
#[cfg(unix)]
mod pytorch;
mod settings;
mod terminal;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox, python, repository};
