use std::process::ExitCode;

use bytesize::ByteSize;
use engine_core::{Engine, machine};
use engine_train::accelerators::{self, Accelerators};
use engine_train::backend::gpus::{self, Adapter};
use engine_train::nn::kernels::InstructionSet;
use serde_json::json;

use crate::failure::Outcome;
use crate::output::Output;
use crate::table::Table;

/// List what the CPU and each GPU or TPU can do, and which of them steps would use
#[derive(clap::Args)]
pub(crate) struct Devices {}

impl Devices {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        let (cores, memory) = (machine::cores(), machine::available_memory());
        let sets = Vec::from_iter(InstructionSet::available().into_iter().map(InstructionSet::name));
        let adapters = gpus::adapters().map_err(engine_core::Error::from);
        let chosen = adapters.as_ref().map_err(Clone::clone).and_then(|adapters| Ok(gpus::chosen(adapters)?));
        let (adapters, problem) =
            (adapters.unwrap_or_default(), chosen.as_ref().err().map(ToString::to_string));
        let (xla, gpu_is_xla) =
            (accelerators::xla(), matches!(Accelerators::for_gpus(drop), Ok(Accelerators::Xla(_))));
        let (xla_problem, xla) = (xla.as_ref().err().map(ToString::to_string), xla.ok());
        let xla_devices = Vec::from_iter(xla.iter().flat_map(|runtime| {
            runtime
                .devices
                .iter()
                .enumerate()
                .map(|(position, device)| (device, runtime.usable().contains(&position)))
        }));
        let problem = problem.filter(|_| !gpu_is_xla);
        let is_used =
            |position: usize| !gpu_is_xla && chosen.as_ref().is_ok_and(|chosen| chosen.contains(&position));

        let json = || {
            let gpus = adapters.iter().enumerate().map(|(position, adapter)| {
                let mut fields = json!(adapter);
                fields["is_used"] = is_used(position).into();
                fields
            });
            let cpu = json!({"cores": cores, "free_bytes": memory, "instruction_sets": sets});
            let devices = xla_devices.iter().map(|(device, is_used)| {
                json!({"name": device.name, "memory_bytes": device.memory_bytes, "is_used": is_used})
            });
            let xla = json!({
                "plugin": xla.map(|runtime| &runtime.plugin).or(accelerators::plugin()),
                "version": xla.map(|runtime| &runtime.version),
                "devices": Vec::from_iter(devices),
                "serves_gpu": gpu_is_xla,
                "problem": xla_problem,
            });
            json!({"cpu": cpu, "gpus": Vec::from_iter(gpus), "gpu_problem": problem, "xla": xla})
        };
        output.print(json, || {
            let mut table = Table::new(["device", "used", "name", "abilities"]);
            let abilities = format!("{}; {} free", sets.join(", "), ByteSize(memory));
            table.row(["cpu", "yes", &format!("{cores} core(s)"), &abilities]);
            for (position, adapter) in adapters.iter().enumerate() {
                let kind = if adapter.is_software { "gpu (software)" } else { "gpu" };
                table.row([
                    kind,
                    if is_used(position) { "yes" } else { "no" },
                    &adapter.name,
                    &describe(adapter),
                ]);
            }
            for (device, is_used) in &xla_devices {
                let memory =
                    device.memory_bytes.map(|bytes| format!("{}; ", ByteSize(bytes))).unwrap_or_default();
                let abilities = memory + xla.map_or("", |runtime| &runtime.version);
                let kind = if gpu_is_xla { "gpu, xla" } else { "xla" };
                table.row([kind, if *is_used { "yes" } else { "no" }, &device.name, &abilities]);
            }
            table.to_string()
        });
        let plugin = xla.map(|runtime| format!("the XLA plugin is {}", runtime.plugin.path.display()));
        let lines =
            [problem.map(|it| format!("wgpu: {it}")), xla_problem.map(|it| format!("XLA: {it}")), plugin];
        lines.iter().flatten().for_each(|line| engine.console.line(line));
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(adapter: &Adapter) -> String {
    let formats = match (adapter.has_f16, adapter.has_matrices) {
        (_, true) => "f32, f16, matrix instructions",
        (true, false) => "f32, f16",
        (false, false) => "f32",
    };
    format!("{formats}; buffers of {}; {}", ByteSize(adapter.buffer_bytes), adapter.driver)
}
