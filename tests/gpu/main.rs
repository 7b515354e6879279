//! An accelerator against the CPU and against itself. It is a binary of its own, as it needs the feature `gpu`.
//!
//! With `ENGINE_XLA_PLUGIN` it tests that plugin, and is run with `--skip wgpu::`. Otherwise it tests the adapter that
//! `ENGINE_GPU` names, or else Mesa's software one, and is run with `--skip xla::`.

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../../tensor/nn/tests/nn/case.rs"]
mod case;
mod check;
mod faults;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../models/fixtures.rs"]
mod fixtures;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../models/formula.rs"]
mod formula;
mod operations;
#[path = "../../tensor/nn/tests/nn/primitives.rs"]
mod primitives;
#[path = "../../tensor/nn/tests/nn/pytorch.rs"]
mod pytorch;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../sandbox.rs"]
mod sandbox;
mod training;
mod using;
mod wgpu;
mod xla;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use engine_backend::Backend;
use engine_backend::gpus::Driver;
use engine_core::{Ranks, Workspace};
use engine_gpu::{Gpus, Limits, Wgpu};
use engine_train::accelerators::{self, Accelerators, Request};
use sandbox::{Call, Sandbox};
use serde_json::{Value, json};

static DRIVER: LazyLock<Wgpu> = LazyLock::new(Wgpu::default);

const RUN: &[&str] = &["run", "pipeline.json", "--json"];

fn is_xla() -> bool {
    std::env::var_os("ENGINE_XLA_PLUGIN").is_some()
}

/// The `device` of the steps under test.
fn device() -> &'static str {
    if is_xla() { "xla" } else { "gpu" }
}

fn open() -> Box<dyn Backend> {
    if !is_xla() {
        return Box::new(open_within(Limits::NONE));
    }
    let workspace = &Workspace::open(&Sandbox::new().path("none")).unwrap();
    let request = Request { count: 1, cores: 1, workspace, ranks: &Ranks::default() };
    Accelerators::Xla(accelerators::xla().unwrap()).open(request, || Ok(())).unwrap().0
}

fn adapter_name() -> String {
    std::env::var("ENGINE_GPU").unwrap_or_else(|_| "llvmpipe".into())
}

fn adapter_position() -> usize {
    let name = adapter_name().to_lowercase();
    let position = DRIVER.adapters().iter().position(|adapter| adapter.name.to_lowercase().contains(&name));
    position.expect("an adapter: install mesa-vulkan-drivers, or set ENGINE_GPU")
}

fn open_within(limits: Limits) -> Gpus {
    DRIVER.open_within(&[adapter_position()], limits, 1).unwrap()
}

/// `engine ARGUMENTS` with two logical devices on the adapter, and then these variables.
fn command(sandbox: &Sandbox, arguments: &[&str], variables: &[(&str, &str)]) -> Command {
    let mut command = sandbox.command(arguments);
    let of_drivers = ["VK_", "LP_", "LD_", "CUDA_", "NVIDIA_", "XLA_", "ENGINE_XLA_"];
    command.envs(std::env::vars().filter(|(name, _)| of_drivers.iter().any(|start| name.starts_with(start))));
    command.env("ENGINE_PYTHON", sandbox::python().get_program());
    command.env("MESA_SHADER_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("shaders"));
    command.env("ENGINE_GPU", format!("{0},{0}", adapter_name())).envs(variables.iter().copied());
    command
}

fn engine(sandbox: &Sandbox, arguments: &[&str], variables: &[(&str, &str)]) -> Call {
    Call::of(&mut command(sandbox, arguments, variables))
}

fn run(sandbox: &Sandbox, steps: &Value, arguments: &[&str]) -> Call {
    engine(sandbox.pipeline(steps.clone()), &[RUN, arguments].concat(), &[])
}

/// A table of 100 rows whose `kind` follows from three numbers.
fn table(sandbox: &Sandbox) -> Value {
    let numbers = Vec::from_iter(formula::noise("table", 300));
    let row = |row: &[f64]| {
        format!("{:.3},{:.3},{:.3},{}\n", row[0], row[1], row[2], if row[0] > row[1] { "up" } else { "down" })
    };
    sandbox.write("table.csv", "a,b,c,kind\n".to_owned() + &String::from_iter(numbers.chunks(3).map(row)));
    json!({"type": "data::table", "path": "table.csv", "target": "kind", "splits": {"train": 0.8, "test": 0.2}})
}

/// The steps `data` and `model`, which trains a small MLP on the GPU.
fn mlp(sandbox: &Sandbox, fields: Value) -> Value {
    let usual = json!({"device": device(), "train_steps": 10, "train_dataloader": {"batch_size": 32}});
    let model = json!({"type": "mlp", "hidden": [12], "dropout": 0.1});
    fixtures::steps(&table(sandbox), model, fixtures::with(usual, fields))
}
