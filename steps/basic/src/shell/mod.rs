//! Any program as a cached step.

mod command;
mod scratch;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use engine_core::dependencies::{Launch, Recorder, Surroundings};
use engine_core::process::{self, FIXED, GPU_LISTS, INHERITED};
use engine_core::{Any, Config, Context, Error, Input, Json, Result, ResultExt, Step};
use engine_workspace::OrCannot;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use command::CommandLine;
use scratch::Scratch;

/// Runs a program in a scratch folder that holds only the files that it names and its `inputs`.
///
/// What it writes into the folder `ENGINE_OUTPUT` is the result. It also runs again after a change to a program
/// or an absolute path that its config names, or to anything that Python imported or read for it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, remote = "Self")]
#[schemars(rename = "ShellStep")]
pub(crate) struct ShellStep {
    /// A list of arguments, or a string that is split as a shell would. No shell runs it.
    ///
    /// An argument that names a file, such as a script, counts by its content.
    shell_command: CommandLine,
    /// Files, folders or references by name. The path of `name` is in `ENGINE_INPUT_NAME`.
    #[serde(default)]
    inputs: BTreeMap<String, Input>,
    /// Any JSON, given to the program in `ENGINE_PARAMS` with sorted keys and `1.0` as `1`. A reference stands for the value that it names.
    #[serde(default = "no_params")]
    params: Json,
    /// More environment variables. They count in the ID and stand in the run's record, so give secrets with `inherit_env`.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Variables to pass on from the engine's own environment, such as a token. They must not change the result.
    #[serde(default, serialize_with = "engine_core::outside_id")]
    inherit_env: Vec<String>,
    /// Files and folders outside the scratch folder that cannot change the result, such as a place for logs. Nothing in them counts.
    #[serde(default)]
    untracked: Vec<String>,
    /// Whether the program always gives the same bytes. If so, it is told to use one thread, or its `cpu_count`; if not, it gets idle cores too.
    #[serde(default = "yes", serialize_with = "engine_core::outside_id")]
    deterministic: bool,
    /// Whether it goes on from what it saved in `ENGINE_CHECKPOINTS`. Slurm then stops and requeues it at the time limit.
    #[serde(default, skip_serializing)]
    resumes: bool,
}

/// A file in a declared folder is used where it lies, among its own siblings, so that place counts too.
impl Serialize for ShellStep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Counted<'a> {
            #[serde(flatten, serialize_with = "ShellStep::serialize")]
            fields: &'a ShellStep,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            places: BTreeMap<usize, PathBuf>,
        }
        Counted { fields: self, places: self.shell_command.places(&self.inputs) }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ShellStep {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)
    }
}

fn no_params() -> Json {
    Json(serde_json::Map::new().into())
}

fn yes() -> bool {
    true
}

impl Config for ShellStep {
    const NAME: &str = "shell_step";
    const VERSION: Option<u32> = Some(2);

    fn validate(&self) -> Result<()> {
        let mut variables = BTreeMap::new();
        for name in self.inputs.keys() {
            let wrong = |why: String| Err(Error::new(why).at_key(name).at("inputs"));
            let is_plain =
                |part: &str| !part.trim_matches('.').is_empty() && !part.contains(['\\', ':', '\0']);
            if !name.split('/').all(is_plain) {
                return wrong(format!("the name `{name}` is not a path inside the scratch folder"));
            } else if let Some(other) = variables.insert(input_variable(name).to_uppercase(), name) {
                return wrong(format!("`{name}` and `{other}` would have the same variable"));
            }
        }
        let is_ours =
            |name: &str| ["ENGINE_OUTPUT", "ENGINE_PARAMS"].contains(&name) || variables.contains_key(name);
        match self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0']) || is_ours(name)) {
            Some(name) => {
                Err(Error::new(format!("the variable `{name}` cannot be set")).at_key(name).at("env"))
            }
            None => Ok(()),
        }
    }
}

impl Step for ShellStep {
    type Output = Any;

    fn check(&self) -> Result<()> {
        self.shell_command.check(&self.inputs).at("shell_command")
    }

    fn deterministic(&self) -> bool {
        self.deterministic
    }

    fn resumes(&self) -> bool {
        self.resumes
    }

    fn max_cores(&self) -> usize {
        if self.deterministic { 1 } else { usize::MAX }
    }

    fn surroundings(&self) -> Option<Surroundings> {
        Some(Surroundings::new(|name| self.variable(name), self.shell_command.binary().map(Path::to_owned)))
    }

    fn run(&self, context: &Context) -> Result<()> {
        let mut scratch = Scratch::new(context)?;
        let arguments = self.shell_command.arguments(&mut scratch, &self.inputs)?;
        let temporary = context.scratch()?.join("tmp");
        std::fs::create_dir(&temporary).or_cannot("create", &temporary)?;

        let mut ours: Vec<(String, OsString)> = Vec::new();
        ours.extend(FIXED.map(|(name, value)| (name.into(), value.into())));
        ours.extend(["TMPDIR", "TEMP"].map(|name| (name.into(), temporary.clone().into())));
        let threads = context.threads().to_string();
        ours.extend(["ENGINE_CORES", "OMP_NUM_THREADS"].map(|name| (name.into(), threads.clone().into())));
        for (name, input) in &self.inputs {
            let (path, variable) = (scratch.add_input(name, input)?, input_variable(name));
            ours.extend([variable.to_uppercase(), variable].map(|name| (name, path.clone().into())));
        }
        let mut recorder = Recorder::new(context, &self.launch(&scratch))?;
        ours.extend(recorder.keep_checkpoints(context)?.map(|(name, path)| (name.into(), path.into())));
        let python_path = recorder.python_path(self.variable("PYTHONPATH"));
        let command = |program: &OsStr| {
            let mut command = process::command(program, self.variable("PATH"));
            command
                .current_dir(scratch.folder())
                .env_clear()
                .envs(self.inherited().filter_map(|name| Some((name, std::env::var_os(name)?))))
                .envs(ours.iter().cloned())
                .envs(&self.env)
                .envs(python_path.iter().map(|path| ("PYTHONPATH", path)))
                .env("ENGINE_OUTPUT", context.output())
                .env("ENGINE_PARAMS", self.params.to_string());
            command
        };

        let mut program = command(&arguments[0]);
        program.args(&arguments[1..]);
        let ran =
            process::run(program, self.shell_command.program(), &self.secrets(), context, &mut recorder);
        scratch.check_unaltered()?;
        ran.map_err(|error| if error.is_interrupted() { error } else { error.at("shell_command") })?;
        recorder.finish(command)?;
        check_metrics(context);
        Ok(())
    }
}

impl ShellStep {
    fn inherited(&self) -> impl Iterator<Item = &str> {
        INHERITED.into_iter().chain(GPU_LISTS).chain(self.inherit_env.iter().map(String::as_str))
    }

    /// A variable as the config gives it to the program, or passes it on.
    fn variable(&self, name: &str) -> Option<OsString> {
        let inherited = || self.inherited().find(|it| *it == name).and_then(std::env::var_os);
        self.env.get(name).map(Into::into).or_else(inherited)
    }

    /// The values of `inherit_env`, which must reach no record.
    fn secrets(&self) -> Vec<String> {
        self.inherit_env.iter().filter_map(|name| std::env::var(name).ok()).collect()
    }

    fn launch(&self, scratch: &Scratch) -> Launch<'_> {
        // A file that an inherited variable names must not change the result either. It may hold a key.
        let secrets = self.secrets().into_iter().filter(|value| Path::new(value).is_file());
        Launch {
            command: self.shell_command.words(),
            scripts: scratch.scripts.clone(),
            variables: &self.env,
            values: strings(&self.params),
            untracked: self.untracked.iter().cloned().chain(secrets).collect(),
        }
    }
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, inner)| strings(inner).into_iter().chain([name.as_str()]))
            .collect(),
        _ => Vec::new(),
    }
}

fn input_variable(name: &str) -> String {
    format!("ENGINE_INPUT_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// If its metrics cannot be read, the result stands, but they cannot be shown.
fn check_metrics(context: &Context) {
    if let Ok(text) = std::fs::read_to_string(context.output().join("metrics.json"))
        && let Err(error) = engine_core::parse_result_json(&text).context("`metrics.json` is not JSON")
    {
        context.notice(error);
    }
}
