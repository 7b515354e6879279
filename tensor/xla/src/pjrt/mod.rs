//! A thin binding to PJRT, the C interface of XLA. Structs and function numbers follow `pjrt_c_api.h`.

#![allow(unsafe_code, reason = "it calls C")]

#[macro_use]
mod api;
mod buffer;
mod client;
mod executable;
mod options;

pub use api::Api;
pub use buffer::{Buffer, Download};
pub use client::{Client, DeviceHandle};
pub use executable::Executable;
pub use options::{CompileOptions, Setting};

/// Keeps plugins from printing anything but errors, unless the user asks for more. Call it before any thread starts.
pub fn quieten() {
    const LEVEL: &str = "TF_CPP_MIN_LOG_LEVEL";
    if std::env::var_os(LEVEL).is_none() {
        // SAFETY: there is no other thread to read the environment.
        unsafe { std::env::set_var(LEVEL, "2") };
    }
}
