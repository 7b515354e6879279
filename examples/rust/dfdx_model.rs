//! An `engine` that trains a dfdx module.
//!
//! ```sh
//! cargo run --release --features dfdx --example dfdx_model -- run examples/digits.json \
//!     -o steps.model.model=digit_reader
//! ```

use std::process::ExitCode;

use engine_core::Registry;
use engine_models::dfdx::Dfdx;
use engine_models::dfdx::prelude::*;

type Architecture = (Linear<64, 96>, BatchNorm1D<96>, ReLU, DropoutOneIn<5>, Linear<96, 10>);

struct DigitReader;

impl Dfdx for DigitReader {
    const NAME: &str = "digit_reader";
    const VERSION: Option<u32> = Some(1);

    type Input = (usize, Const<64>);
    type Output = (usize, Const<10>);
    type Module = <Architecture as BuildOnDevice<Cpu, f32>>::Built;
}

/// The built-in steps and parts, and the model above.
pub fn registry() -> Registry {
    let mut registry = engine_cli::registry();
    engine_models::dfdx::register::<DigitReader>(&mut registry);
    registry
}

fn main() -> ExitCode {
    engine_cli::main(registry())
}
