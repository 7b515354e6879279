//! The reference pages, in Markdown.

use std::fmt::Write;

use clap::{Arg, Command};
use engine_core::FamilySchemas;

use super::{Catalog, Field, entries, shared_fields};

const GENERATED: &str = "<!-- Written by `engine help --markdown FOLDER` from doc comments. Edit those. -->";

impl Catalog {
    /// Each page's file name and text: an index, the commands, and a page for each family.
    pub fn pages(&self, command: &Command) -> Vec<(String, String)> {
        let mut index = format!(
            "{GENERATED}\n# Reference\n\n`engine help NAME` prints the same for one command, family or type.\n\n\
             | Page | Covers |\n| --- | --- |\n| [commands](commands.md) | Every command and its options |\n"
        );
        let mut pages = vec![("commands.md".to_owned(), commands_page(command))];
        for family in &self.families {
            let file = format!("{}.md", family.name.replace(|letter: char| !letter.is_alphanumeric(), "-"));
            let names: Vec<&str> = family.members.keys().copied().collect();
            index += &row(&[&format!("[{}]({file})", family.name), &code(&names.join("`, `"))]);
            pages.push((file, family_page(family)));
        }
        index += "\nIn the tables, `[T]` is a list and `{NAME: T}` is an object with names of your choice. An `input` is a \
                  path, a URL or a `reference`, which is written `{\"ref\": \"STEP\"}`.\n";
        pages.push(("README.md".to_owned(), index));
        pages
    }
}

fn family_page(family: &FamilySchemas) -> String {
    let mut page = format!("{GENERATED}\n# Types of {}\n", family.name);
    if let Some(default) = family.default_type {
        let _ = write!(page, "\nAn object without a `type` is a `{default}`.\n");
    }
    if family.shared.is_some() {
        let _ = write!(
            page,
            "\nEvery {} also takes these fields.\n{}",
            family.name,
            table(&shared_fields(family))
        );
    }
    for entry in entries(family) {
        let _ = write!(page, "\n## `{}`\n\n{}\n{}", entry.name, entry.description, table(&entry.fields));
    }
    page
}

fn table(fields: &[Field]) -> String {
    let rows = fields.iter().map(|Field { name, takes, default, description }| {
        let default = if default == "required" { default.clone() } else { code(default) };
        row(&[&code(name), &code(takes), &default, description])
    });
    under_header(&["Field", "Takes", "Default", "Meaning"], rows.collect())
}

fn commands_page(root: &Command) -> String {
    let mut page = format!("{GENERATED}\n# Commands\n\nEvery command takes these options.\n");
    page += &options(root.get_arguments().filter(|argument| argument.is_global_set()));
    add_commands(root, &mut page);
    page
}

/// `parent` must be built, so that its commands know their full names.
fn add_commands(parent: &Command, page: &mut String) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
        let _ = write!(
            page,
            "\n## `{}`\n\n{}.\n{}",
            command.get_bin_name().unwrap_or(command.get_name()),
            about.to_string().trim_end_matches('.'),
            options(command.get_arguments().filter(|argument| !argument.is_global_set()))
        );
        add_commands(command, page);
    }
}

fn options<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let rows =
        arguments.filter(|argument| !argument.is_hide_set() && argument.get_id() != "help").map(|argument| {
            let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
            let mut meaning = argument.get_help().map(ToString::to_string).unwrap_or_default();
            if argument.get_action().takes_values() && !argument.is_hide_possible_values_set() {
                let values: Vec<_> =
                    argument.get_possible_values().iter().map(|it| code(it.get_name())).collect();
                meaning.extend((!values.is_empty()).then(|| format!(": {}", values.join(", "))));
                meaning.extend(
                    argument.get_default_values().first().map(|it| format!(" [default: {}]", it.display())),
                );
            }
            meaning.extend(argument.get_env().map(|name| format!(" [variable: `{}`]", name.display())));
            row(&[&code(&format!("{short}{argument}")), &meaning])
        });
    under_header(&["Argument", "Meaning"], rows.collect())
}

fn under_header(header: &[&str], rows: String) -> String {
    if rows.is_empty() { rows } else { format!("\n{}{}{rows}", row(header), row(&vec!["---"; header.len()])) }
}

fn row(cells: &[&str]) -> String {
    cells.iter().map(|cell| format!("| {} ", cell.replace('|', "\\|"))).collect::<String>() + "|\n"
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}
