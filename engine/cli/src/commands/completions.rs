use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap::builder::PossibleValuesParser;
use clap_complete::Shell;
use engine_core::Registry;
use serde_json::json;

use crate::Arguments;
use crate::catalog::Catalog;
use crate::failure::Outcome;
use crate::output::Output;

/// Print the script with which a shell completes commands, options and types
#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn execute(self, registry: &Registry, output: Output) -> Outcome {
        let root = Arguments::command();
        let mut topics: Vec<&str> = Vec::new();
        for family in Catalog::of(registry).families {
            topics.extend(family.members.into_keys().chain([family.name]));
        }
        topics.sort_unstable();
        topics.dedup();
        let mut root = root.mut_subcommand("help", |help| {
            help.mut_arg("topic", |topic| topic.value_parser(PossibleValuesParser::new(topics)))
        });
        // A binary with plugins has a name of its own.
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let name = program.file_stem().map_or("engine".into(), |name| name.to_string_lossy());
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, name, &mut script);
        let script = String::from_utf8_lossy(&script);
        output.print(|| json!({"script": script}), || &script);
        Ok(ExitCode::SUCCESS)
    }
}
