use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use engine_core::{Error, FamilySchemas, Registry, ResultExt};
use serde_json::json;

use crate::Arguments;
use crate::catalog::{self, Catalog, Entry, Field};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::table::Table;

const WIDTH: usize = 100;

/// Describe a command, a type such as `train` or `adamw`, or a family such as `optimizer`
#[derive(clap::Args)]
pub(crate) struct Help {
    /// A command, a type or a family. `FAMILY TYPE` tells apart types of one name
    topic: Vec<String>,
    /// Write the whole reference as pages into this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "topic")]
    markdown: Option<PathBuf>,
}

impl Help {
    pub fn execute(self, registry: &Registry, output: Output) -> Outcome {
        let (catalog, mut root) = (Catalog::of(registry), Arguments::command());
        root.build();
        if let Some(folder) = &self.markdown {
            let pages = catalog.pages(&root);
            let write = |(name, text): &(String, String)| std::fs::write(folder.join(name), text);
            let written = std::fs::create_dir_all(folder).and_then(|()| pages.iter().try_for_each(write));
            written.context(format!("cannot write into `{}`", folder.display())).map_err(Failure::of_work)?;
            let path = folder.display().to_string();
            output.print(|| json!({"path": path}), || format!("wrote {} pages to {path}", pages.len()));
            return Ok(ExitCode::SUCCESS);
        }

        let command = self.topic.iter().try_fold(&root, |command, name| command.find_subcommand(name));
        let mut sections = Vec::from_iter(command.map(|command| command.clone().render_help().to_string()));
        let mut entries = Vec::new();
        for family in &catalog.families {
            let name = match &self.topic[..] {
                [word] if means_family(word, family) => {
                    sections.push(family_text(family));
                    entries.extend(catalog::entries(family));
                    continue;
                }
                [name] => name,
                [word, name] if means_family(word, family) => name,
                _ => continue,
            };
            let is_meant = |entry: &Entry| entry.name == name || entry.name.rsplit("::").next() == Some(name);
            for entry in catalog::entries(family).filter(is_meant) {
                sections.push(entry_text(&entry, family));
                entries.push(entry);
            }
        }
        if sections.is_empty() {
            return Err(self.unknown(&catalog, &root).into());
        }
        if self.topic.is_empty() {
            sections.push(overview(&catalog));
        }
        let text = sections.join("\n");
        output.print(|| json!({"text": text, "types": entries}), || &text);
        Ok(ExitCode::SUCCESS)
    }

    fn unknown(&self, catalog: &Catalog, root: &Command) -> Error {
        let types = catalog.families.iter().flat_map(|family| family.members.keys().chain([&family.name]));
        let known = root.get_subcommands().map(Command::get_name).chain(types.copied());
        let topic = self.topic.join(" ");
        let error = Error::new(format!("there is no command, type or family `{topic}`"));
        match engine_core::near_miss(&topic, known) {
            Some(near) => error.hint(format!("did you mean `{near}`?")),
            None => error.hint("`engine help` lists them"),
        }
    }
}

fn means_family(word: &str, family: &FamilySchemas) -> bool {
    word.strip_prefix(family.name).is_some_and(|ending| ["", "s", "es"].contains(&ending))
}

fn overview(catalog: &Catalog) -> String {
    let mut text = "Types, by family:\n".to_owned();
    for family in &catalog.families {
        let names: Vec<&str> = family.members.keys().copied().collect();
        text += &paragraph(&format!("  {:<14}", family.name), &" ".repeat(16), &names.join(", "));
    }
    text
}

fn family_text(family: &FamilySchemas) -> String {
    let mut table = Table::default();
    catalog::entries(family).for_each(|entry| table.row([&format!("  {}", entry.name), entry.summary()]));
    let mut text = format!("Types of {}:\n{table}", family.name);
    if family.shared.is_some() {
        let _ = write!(
            text,
            "\nEvery {} also takes:\n{}",
            family.name,
            fields_text(&catalog::shared_fields(family))
        );
    }
    text
}

fn entry_text(entry: &Entry, family: &FamilySchemas) -> String {
    let mut text = format!("{} ({})\n{}", entry.name, entry.family, paragraph("", "", &entry.description));
    if !entry.fields.is_empty() {
        let _ = write!(text, "\n{}", fields_text(&entry.fields));
    }
    if family.shared.is_some() {
        let _ = write!(text, "\n`engine help {0}` lists the fields that every {0} has.\n", family.name);
    }
    text
}

fn fields_text(fields: &[Field]) -> String {
    let field = |Field { name, takes, default, description }: &Field| {
        let default = match default.as_str() {
            "" => String::new(),
            "required" => " (required)".to_owned(),
            _ => format!(" (default {default})"),
        };
        format!("  {name}: {takes}{default}\n{}", paragraph("      ", "      ", description))
    };
    fields.iter().map(field).collect()
}

fn paragraph(first: &str, indent: &str, text: &str) -> String {
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(indent);
    if text.is_empty() { String::new() } else { textwrap::fill(text, options) + "\n" }
}
