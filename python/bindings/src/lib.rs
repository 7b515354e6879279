//! `engine._native`. Its types are in `_native.pyi`, and the package's Python gives it its form.

mod dataset;
mod model;
mod workspace;

use std::ffi::OsString;
use std::process::ExitCode;

use pyo3::prelude::*;

pyo3::import_exception!(engine._errors, Error);

/// Turns the engine's errors into the package's exception.
trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<engine_core::Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| Error::new_err(error.into().to_string()))
    }
}

/// Is the `engine` command, and ends the process. `program` starts it again.
#[pyfunction]
fn main(py: Python, program: Vec<OsString>, arguments: Vec<OsString>) {
    let code = py.detach(|| engine_cli::main_hosted(engine_api::registry(), program, arguments));
    // An `ExitCode` does not tell its number.
    std::process::exit((0..=u8::MAX).find(|&status| ExitCode::from(status) == code).map_or(1, i32::from))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_class::<workspace::Workspace>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<dataset::Split>()?;
    module.add_function(wrap_pyfunction!(dataset::open_dataset, module)?)
}
