use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use engine_core::config::{by_shape, parse};
use engine_core::dependencies::{Argument, is_python, is_script};
use engine_core::{Error, Input, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::scratch::Scratch;

/// A program and its arguments. It is never empty.
pub(super) struct CommandLine(Vec<Word>);

struct Word {
    text: String,
    input: Input,
}

impl CommandLine {
    pub fn program(&self) -> &str {
        &self.0[0].text
    }

    /// The program, if it is a binary that is named by its path. It runs where it lies.
    pub fn binary(&self) -> Option<&Path> {
        let (name, path) = self.0[0].file()?;
        (self.program() != name && !is_script(path)).then_some(path)
    }

    pub fn words(&self) -> Vec<Argument<'_>> {
        fn argument((position, word): (usize, &Word)) -> Argument<'_> {
            match word.file() {
                // A bare name is looked for on `PATH`, unless it is that of a script.
                Some((name, path)) if position > 0 || name != word.text || is_script(path) => {
                    Argument::File(path)
                }
                _ => Argument::Text(&word.text),
            }
        }
        self.0.iter().enumerate().map(argument).collect()
    }

    /// Refuses a program that will not be there.
    pub fn check(&self, inputs: &BTreeMap<String, Input>) -> Result<()> {
        let (program, is_found) = (Path::new(self.program()), self.0[0].file().is_some());
        let relative = program.strip_prefix(".").unwrap_or(program);
        let is_an_input = inputs.keys().any(|name| relative.to_string_lossy().starts_with(name.as_str()));
        if program.file_name() != Some(program.as_os_str()) && !is_found && !is_an_input {
            return Err(Error::new(format!("cannot find the program `{}`", self.program())));
        }
        Ok(())
    }

    /// For each argument that is a file in a declared folder, its position and its place in the scratch folder.
    pub fn places(&self, inputs: &BTreeMap<String, Input>) -> BTreeMap<usize, PathBuf> {
        let arguments = self.0.iter().enumerate().skip(1);
        arguments
            .filter_map(|(position, word)| Some((position, place_among(inputs, word.file()?.1)?)))
            .collect()
    }

    /// The arguments to run, with each file that is named copied into the scratch folder.
    pub fn arguments(
        &self,
        scratch: &mut Scratch,
        inputs: &BTreeMap<String, Input>,
    ) -> Result<Vec<OsString>> {
        let places = self.places(inputs);
        let argument = |(position, word): (usize, &Word)| {
            let Some((name, path)) = word.file() else { return Ok(word.text.clone().into()) };
            if let Some(inside) = places.get(&position) {
                return Ok(inside.into());
            } else if position > 0 {
                scratch.add_named(&name, &word.input)?;
                // A name that starts with a dash must not turn into an option.
                return Ok(if name.starts_with('-') {
                    Path::new(".").join(&*name).into()
                } else {
                    name.into_owned().into()
                });
            }
            if is_script(path) {
                scratch.add_program(&name, &word.input).map(Into::into)
            } else if word.text == name {
                Ok(word.text.clone().into())
            } else {
                // A binary, such as a virtual environment's Python, finds its libraries by its own place.
                Ok(path.into())
            }
        };
        self.0.iter().enumerate().map(argument).collect()
    }
}

/// Where a file lies in the scratch folder if it is in a declared folder, beside the files that it imports.
fn place_among(inputs: &BTreeMap<String, Input>, file: &Path) -> Option<PathBuf> {
    inputs.iter().find_map(|(name, input)| {
        let folder = input.path().ok().filter(|path| path.is_dir() && !input.is_reference())?;
        Some(Path::new(".").join(name).join(file.strip_prefix(folder).ok()?))
            .filter(|_| !file.components().any(|part| part.as_os_str() == ".."))
    })
}

/// A binary runs where it lies, and its place may pick its libraries. Which ones a Python picks is seen as it runs.
impl Serialize for CommandLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (program, mut words) = (&self.0[0], serializer.serialize_seq(None)?);
        match program.file() {
            Some(_) if self.binary().is_some_and(is_python) => words.serialize_element(&["python"])?,
            Some((_, path)) if !is_script(path) => {
                words.serialize_element(&BTreeMap::from([(&program.text, &program.input)]))?
            }
            _ => words.serialize_element(program)?,
        }
        self.0[1..].iter().try_for_each(|word| words.serialize_element(word))?;
        words.end()
    }
}

impl Word {
    fn new(text: String) -> Self {
        Word { input: Input::if_file(&text), text }
    }

    fn file(&self) -> Option<(Cow<'_, str>, &Path)> {
        let path = self.input.path().ok()?;
        Some((path.file_name()?.to_string_lossy(), path))
    }
}

/// The program sees a file's name and content, and not the folder that it came from.
impl Serialize for Word {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.file() {
            Some((name, _)) => BTreeMap::from([(name, &self.input)]).serialize(serializer),
            None => self.text.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| match value {
            Value::String(text) => Ok(Word::new(text.clone())),
            Value::Number(number) => Ok(Word::new(number.to_string())),
            _ => Err(Error::new(format!("expected an argument, found {value}"))
                .hint("references go in `inputs` or `params`")),
        })
    }
}

impl<'de> Deserialize<'de> for CommandLine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_shape(deserializer, |value| {
            let words = value.as_str().map_or_else(|| parse(value), split)?;
            if words.is_empty() { Err(Error::new("the command is empty")) } else { Ok(CommandLine(words)) }
        })
    }
}

fn split(text: &str) -> Result<Vec<Word>> {
    let words = shlex::split(text).ok_or_else(|| Error::new("a quote in the command is not closed"))?;
    // Passed on as an argument, an operator would let the program succeed at something else.
    let is_bare = |operator: &str| text.split_whitespace().any(|word| word == operator);
    let mut operators = ["|", "||", "&&", ";", ">", ">>", "<", "2>&1"].into_iter();
    if let Some(operator) =
        operators.find(|operator| is_bare(operator) && words.iter().any(|word| word == operator))
    {
        let error = Error::new(format!("`{operator}` needs a shell, and the command runs without one"));
        return Err(error.hint(r#"write ["sh", "-c", "COMMAND"], or a list to pass it as an argument"#));
    }
    Ok(words.into_iter().map(Word::new).collect())
}

impl JsonSchema for CommandLine {
    fn schema_name() -> Cow<'static, str> {
        "command".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": ["string", "number"]}})
    }
}
