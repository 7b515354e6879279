//! Planning and running through the public API, with toy steps.

mod errors;
mod identity;
mod lab;
mod scheduling;
mod toys;
