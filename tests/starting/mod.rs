//! A new user's first commands, and the documentation that leads to them.

mod help;
mod init;
mod terminal;

use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox, python, repository};
