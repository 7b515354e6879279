use std::process::ExitCode;

use bytesize::ByteSize;
use engine_core::{Engine, machine};
use engine_train::backend::gpus::{self, Adapter};
use engine_train::nn::kernels::InstructionSet;
use serde_json::json;

use crate::failure::Outcome;
use crate::output::Output;
use crate::table::Table;

/// List what the CPU and each GPU can do, and which GPUs steps would use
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
        let is_used = |position: usize| chosen.as_ref().is_ok_and(|chosen| chosen.contains(&position));

        let json = || {
            let gpus = adapters.iter().enumerate().map(|(position, adapter)| {
                let mut fields = json!(adapter);
                fields["is_used"] = is_used(position).into();
                fields
            });
            let cpu = json!({"cores": cores, "free_bytes": memory, "instruction_sets": sets});
            json!({"cpu": cpu, "gpus": Vec::from_iter(gpus), "gpu_problem": problem})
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
            table.to_string()
        });
        problem.iter().for_each(|problem| engine.console.line(problem));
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
