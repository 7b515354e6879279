//! What a step that runs other people's code turns out to depend on.
//!
//! Such a step cannot know its inputs beforehand. So it reports them, as a compiler writes a depfile, and a
//! cache hit requires that they are unchanged, as in ccache's direct mode.
//!
//! A [`Dependency`] is a question, such as "what does the name `ffmpeg` find?". It holds no answer, and no path
//! that it can do without, so it can be asked again in a moved project or on a colleague's machine. Asking only
//! looks at files, and starts no program.
//!
//! A step takes part by having [`Surroundings`], and by running its programs with a [`Recorder`].

mod checkpoints;
mod commands;
mod mentions;
mod observer;
mod place;
mod processes;
mod programs;
mod python;
mod recorder;
mod scene;
mod startup;
mod tracker;

use std::ffi::OsString;
use std::path::PathBuf;

use engine_workspace::{Answers, Digest};
use serde::{Deserialize, Serialize};

use crate::Result;
pub(crate) use checkpoints::FILES as CHECKPOINT_FILES;
pub(crate) use observer::Observer;
use place::Place;
pub use programs::{is_python, is_script};
pub use recorder::{Argument, Launch, Recorder};
use scene::Scene;
pub use startup::Startup;
pub(crate) use tracker::Tracker;

/// What decides which programs and modules the programs of a step find.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Surroundings {
    path: OsString,
    home: Option<PathBuf>,
    python_path: OsString,
    /// The program that the config names by its path.
    program: Option<PathBuf>,
    /// The number of threads that the step insists on.
    threads: Option<usize>,
}

impl Surroundings {
    /// `variable` gives the environment of the programs. `program` is one that the config names by its path.
    pub fn new(variable: impl Fn(&str) -> Option<OsString>, program: Option<PathBuf>) -> Self {
        Surroundings {
            path: variable("PATH").unwrap_or_default(),
            home: variable(if cfg!(windows) { "USERPROFILE" } else { "HOME" })
                .map(PathBuf::from)
                .filter(|home| home.is_absolute() && home.parent().is_some()),
            python_path: variable("PYTHONPATH").unwrap_or_default(),
            program,
            threads: None,
        }
    }

    pub(crate) fn insisting_on(self, threads: Option<usize>) -> Self {
        Surroundings { threads, ..self }
    }
}

/// One question of a depfile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Dependency {
    /// What this name finds on `PATH`.
    Program(String),
    /// The content of a file, or of all that is in a folder but the places that are named after it.
    Content(Place, Vec<PathBuf>),
    /// The names in a folder, but for those that the step wrote.
    Names(Place, Vec<String>),
    /// What the imports of one Python interpreter find.
    Imports(python::Imports),
    /// A variable of the engine's environment, by a digest, as it may be a secret.
    Variable(String),
    /// Whether the step accepts a result that was computed with this many threads.
    Threads(usize),
}

impl Dependency {
    fn answer(&self, scene: &Scene, answers: &mut Answers) -> Result<()> {
        let (label, answer) = match self {
            Self::Program(name) => (format!("the program `{name}`"), programs::identify(scene, name)?),
            Self::Content(place, except) => (
                format!("`{place}`"),
                place.answer(scene, |path| programs::identify_path(scene, path, except))?,
            ),
            Self::Names(place, except) => (
                format!("the folder `{place}`"),
                place.answer(scene, |path| Ok(scene.observer.names_digest(path, except)))?,
            ),
            Self::Imports(imports) => return imports.answer(scene, answers),
            Self::Variable(name) => (
                format!("the variable `{name}`"),
                std::env::var_os(name)
                    .map(|value| format!("{CONTENT}{}", Digest::of(value.as_encoded_bytes()))),
            ),
            Self::Threads(used) => {
                let wanted = scene.surroundings.threads.filter(|wanted| wanted != used);
                (THREADS.to_owned(), wanted.map(|wanted| format!("{used} -> {wanted}")))
            }
        };
        answer.into_iter().for_each(|answer| add(answers, label.clone(), &answer));
        Ok(())
    }
}

const THREADS: &str = "its threads";
/// The start of an answer that is a digest, which tells a person nothing.
const CONTENT: &str = "content ";

/// Two things may have one description, as a package has in two environments.
fn add(answers: &mut Answers, label: String, answer: &str) {
    answers
        .entry(label)
        .and_modify(|known| *known = format!("{known}, {answer}"))
        .or_insert_with(|| answer.to_owned());
}

/// How the `new` answers to a depfile differ from the `old` ones, in words.
pub(crate) fn differences(old: &Answers, new: &Answers) -> Vec<String> {
    let labels = old.keys().chain(new.keys().filter(|label| !old.contains_key(*label)));
    let describe = |label: &String| match (old.get(label), new.get(label)) {
        (old, new) if old == new => None,
        (Some(old), Some(new)) if old.contains(CONTENT) && new.contains(CONTENT) => {
            Some(format!("{label}: its content changed"))
        }
        (Some(old), Some(new)) => Some(format!("{label}: {} -> {}", brief(old), brief(new))),
        (None, Some(change)) if label == THREADS => Some(format!("{label}: {change}")),
        (None, _) => Some(format!("{label}: it is new")),
        (_, None) => Some(format!("{label}: it is gone")),
    };
    labels.filter_map(describe).collect()
}

fn brief(answer: &str) -> &str {
    answer.find(CONTENT).and_then(|start| answer.get(..start + CONTENT.len() + 8)).unwrap_or(answer)
}
