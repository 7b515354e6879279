//! The paths and programs that a text names. It may be an argument, a shell's command line or another language.
//!
//! Finding too much costs a rerun at worst, so this parses no syntax: it looks for what is really there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::programs::has_python_name;

/// What may stand before or after a path or a word.
const DELIMITERS: &str = " \t\r\n\"'`=:,;()[]{}<>|&@";
/// What starts a pattern or a substitution, so that any file of the folder before it may be meant.
const WILDCARDS: &str = "*?$%{[";
/// How many delimiters, such as spaces, a path may hold.
const MOST_DELIMITERS: usize = 16;

/// An absolute path in a text.
#[derive(Debug, PartialEq)]
pub(super) struct Mention {
    pub path: PathBuf,
    pub role: Role,
}

/// What a text does with a path, as far as the words before it tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Read,
    /// It is the value of a variable or an option, which may be used in any way.
    Assigned,
    /// Output takes the place of what was there.
    Replaced,
    /// Output is added to what was there.
    Extended,
}

/// The absolute paths in `text` that exist, or whose folder does.
pub(super) fn paths(text: &str) -> Vec<Mention> {
    let mut mentions = Vec::new();
    for line in text.lines() {
        let mut taken = 0;
        for (start, _) in line.char_indices() {
            let (before, rest) = line.split_at(start);
            if start < taken || !Path::new(rest).is_absolute() || !may_precede_path(before, rest) {
                continue;
            }
            for (length, path) in paths_at(rest) {
                taken = taken.max(start + length);
                mentions.push(Mention { path, role: role(before) });
            }
        }
    }
    mentions
}

fn may_precede_path(before: &str, rest: &str) -> bool {
    let word = before.rsplit(|it| DELIMITERS.contains(it)).next().unwrap_or_default();
    // `https://host/a` names none, and `file:///a` does. `-I/a` is an option with its value.
    let is_url = before.ends_with(':') && rest.starts_with("//") && !rest.starts_with("///");
    let follows_substitution = before.ends_with(['}', ')']);
    !is_url && !follows_substitution && (word.is_empty() || word.len() == 2 && word.starts_with('-'))
}

/// The paths that `text` starts with, and their lengths. Only the files can tell whether a space ends one.
fn paths_at(text: &str) -> Vec<(usize, PathBuf)> {
    let ends = text.char_indices().filter(|(_, it)| DELIMITERS.contains(*it) || WILDCARDS.contains(*it));
    let (mut found, mut absent) = (Vec::new(), None::<(usize, PathBuf)>);
    for (end, next) in ends.take(MOST_DELIMITERS).chain([(text.len(), ' ')]) {
        let (folder, name) = text[..end].rsplit_once('/').unwrap_or_default();
        let is_one_word = !name.trim_end_matches(['"', '\'']).contains(|it| DELIMITERS.contains(it));
        let written = if WILDCARDS.contains(next) && is_one_word { folder } else { &text[..end] };
        let path: PathBuf = Path::new(&written.replace("\\ ", " ")).components().collect();
        // A lone `/` is more often a separator or an operator than the root folder.
        let Some(folder) = path.parent() else { continue };
        if path.exists() {
            found.push((end, path));
            absent = None;
        } else if folder.parent().is_some()
            && folder.is_dir()
            && !found.iter().chain(&absent).any(|(_, known)| known.parent() == Some(folder))
        {
            absent = Some((end, path));
        }
    }
    found.dedup_by(|(_, a), (_, b)| a == b);
    found.extend(absent);
    found
}

fn role(before: &str) -> Role {
    let before = before.trim_end_matches([' ', '"', '\'']);
    let follows = |command: &str| {
        before
            .strip_suffix(command)
            .is_some_and(|rest| rest.chars().next_back().is_none_or(|it| DELIMITERS.contains(it)))
    };
    if before.ends_with(">>") || follows("tee -a") || follows("touch") {
        Role::Extended
    } else if before.ends_with('>') && !before.ends_with("<>") || follows("tee") {
        Role::Replaced
    } else if before.ends_with('=') {
        Role::Assigned
    } else {
        Role::Read
    }
}

/// A word that may be the name of a program.
pub(super) struct Word<'t> {
    pub text: &'t str,
    /// Whether the text asks if there is such a program.
    pub is_sought: bool,
}

pub(super) fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut before = ["", ""];
    text.split(|it| DELIMITERS.contains(it)).filter(|word| !word.is_empty()).filter_map(move |text| {
        let is_sought = matches!(before, ["command", "-v"] | [_, "which" | "type" | "hash"]);
        before = [before[1], text];
        let is_name = text.starts_with(char::is_alphanumeric)
            && text.contains(char::is_alphabetic)
            && text.chars().all(|it| it.is_alphanumeric() || "._+-".contains(it));
        is_name.then_some(Word { text, is_sought })
    })
}

/// Whether `text` may start Python so that it does not look at the `PYTHONPATH` that it was given.
pub(super) fn isolates_python(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
    let isolates = |option: &&str| !option.starts_with("--") && option.contains(['I', 'E', 'S']);
    let is_assigned =
        |line: &str| line.split_once("PYTHONPATH=").is_some_and(|(_, value)| !value.contains("PYTHONPATH"));
    text.split(['\n', ';']).any(is_assigned)
        || words.iter().enumerate().any(|(index, word)| {
            let mut options = words[index + 1..].iter().copied().take_while(|word| word.starts_with('-'));
            match *word {
                "env" => options.any(|option| option == "-i"),
                "unset" | "-u" => words.get(index + 1).is_some_and(|name| name.starts_with("PYTHONPATH")),
                _ => has_python_name(Path::new(word)) && options.any(|option| isolates(&option)),
            }
        })
}

/// A shell's `text` with the values of the `variables`, of those that it sets to paths itself, and of the
/// folder of its `script`.
pub(super) fn expand_script(
    text: &str,
    variables: &BTreeMap<String, String>,
    script: Option<&Path>,
) -> String {
    const FOLDER: &str = "${0%/*}";
    let (mut text, mut own) = (text.to_owned(), BTreeMap::new());
    if let Some(folder) = script.and_then(Path::parent) {
        for name in ["$0", "${0}", "${BASH_SOURCE[0]}", "$BASH_SOURCE"] {
            text = text
                .replace(&format!(r#"$(dirname "{name}")"#), FOLDER)
                .replace(&format!("$(dirname {name})"), FOLDER);
        }
        for separator in [" &&", ";"] {
            text = text.replace(&format!(r#"$(cd "{FOLDER}"{separator} pwd)"#), FOLDER);
        }
        own.insert("0%/*", folder.to_string_lossy().into_owned());
    }
    let mut expanded = String::new();
    for statement in text.split_inclusive(['\n', ';']) {
        let value_of = |name: &str| own.get(name).or(variables.get(name)).cloned();
        expanded += &expand(statement, value_of);
        let Some((before, value)) = statement.split_once('=') else { continue };
        let value = match value.chars().next() {
            Some(quote @ ('"' | '\'')) => value[1..].split(quote).next(),
            _ => value.split([' ', '\n', ';']).next(),
        };
        let value = expand(value.unwrap_or_default(), value_of);
        if let Some(name) = before.split_whitespace().next_back().filter(|_| Path::new(&value).is_absolute())
        {
            own.insert(name, value);
        }
    }
    expanded
}

/// `text` with the values of the variables that `value` knows in place of `$NAME`, `${NAME}` and `~/`.
pub(super) fn expand(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(['$', '~']) {
        expanded.push_str(&rest[..start]);
        rest = &rest[start..];
        let is_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let (name, length) = match rest.strip_prefix("${").and_then(|inner| inner.split_once('}')) {
            Some((name, _)) => (name, name.len() + 3),
            None if rest.starts_with('~') => (if rest.starts_with("~/") { "HOME" } else { "" }, 1),
            None => rest[1..].split(|it| !is_name(it)).next().map_or(("", 1), |name| (name, name.len() + 1)),
        };
        match value(name) {
            Some(value) => {
                expanded.push_str(&value);
                // In `"$DATA"/a` the quote ends no word.
                rest = rest[length..]
                    .strip_prefix('"')
                    .filter(|it| it.starts_with('/'))
                    .unwrap_or(&rest[length..]);
            }
            None => {
                expanded.push_str(&rest[..1]);
                rest = &rest[1..];
            }
        }
    }
    expanded + rest
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_whatever_stands_around_it() {
        let root = tempfile::Builder::new().prefix("a b,c").tempdir().unwrap();
        let folder = root.path().join("my data");
        std::fs::create_dir(&folder).and_then(|()| std::fs::write(folder.join("t.csv"), "")).unwrap();
        let forms = [
            "#",
            "cat '#' | wc",
            "--in=#",
            "a=1,data=#,b=2",
            "open(\"#\").read()",
            "{\"x\":[\"#\"]}",
            "-I#",
            "@#",
            "lib:#:more",
            "file://#",
            "wc <#; echo",
        ];
        let places =
            [("t.csv", "t.csv"), ("*.csv", ""), ("part-$i.csv", ""), ("{a,b}.csv", ""), ("later", "later")];
        for (form, (name, meant)) in forms.iter().flat_map(|form| places.map(|place| (form, place))) {
            let text = form.replace('#', folder.join(name).to_str().unwrap());
            let wanted = folder.join(meant);
            assert!(
                paths(&text)
                    .iter()
                    .any(|it| it.path == wanted && matches!(it.role, Role::Read | Role::Assigned)),
                "{text}: {:?}",
                paths(&text)
            );
        }
        let line = format!("cat {}; echo $A *", folder.join("t.csv").display());
        assert!(paths(&line).iter().all(|mention| mention.path != folder));
        for form in ["echo > #", "echo 2>>\"#\"", "ls | tee -a '#'"] {
            let mentions = paths(&form.replace('#', folder.join("t.csv").to_str().unwrap()));
            assert!(
                !mentions.is_empty()
                    && mentions.iter().all(|it| matches!(it.role, Role::Replaced | Role::Extended)),
                "{form}"
            );
        }
        for text in
            ["expr 4 / 2", "sed s/tmp/x/", "https://tmp/x", "$OUT/tmp", "${OUT}/tmp", "/c2VjcmV0/a2V5"]
        {
            assert_eq!(paths(text), [], "{text}");
        }
    }

    #[test]
    fn an_isolated_python_is_told_from_an_ordinary_one() {
        for text in
            ["PYTHONPATH=src python a.py", "python3 -uI a.py", "env -i python a.py", "unset PYTHONPATH; x"]
        {
            assert!(isolates_python(text), "{text}");
        }
        for text in
            ["PYTHONPATH=src:$PYTHONPATH python a.py", "python -u a.py -I", "grep -E a", "env A=1 x -i"]
        {
            assert!(!isolates_python(text), "{text}");
        }
    }

    #[test]
    fn known_variables_are_expanded() {
        let value = |name: &str| ["A", "HOME"].contains(&name).then(|| format!("/{name}"));
        let script = r#"D="$(cd "$(dirname "$0")" && pwd)"; . "$D/lib.sh""#;
        assert_eq!(
            expand_script(script, &BTreeMap::new(), Some("/a b/job".as_ref())),
            r#"D="/a b"; . "/a b/lib.sh""#
        );
        assert_eq!(
            expand("$A/x ${A}y \"$A\"/z ~/w $AB ${B} a~b $", value),
            "/A/x /Ay \"/A/z /HOME/w $AB ${B} a~b $"
        );
    }
}
