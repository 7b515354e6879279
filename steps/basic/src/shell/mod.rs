//! Any program as a cached step.

mod command;
mod process;
mod scratch;
#[cfg(unix)]
mod watchdog;

use std::collections::BTreeMap;
use std::path::PathBuf;

use engine_core::{Any, Config, Context, Error, Input, Json, Result, ResultExt, Step};
use engine_workspace::OrCannot;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use command::CommandLine;
use scratch::Scratch;

/// Without these, few programs start. Everything else must be declared.
const INHERITED: [&str; 6] = ["PATH", "HOME", "PATHEXT", "SYSTEMROOT", "USERPROFILE", "COMSPEC"];
/// Which GPUs are this user's or this job's to take.
const GPU_LISTS: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
/// Without a fixed seed for its hashes, Python gives the items of a set in another order each time.
const FIXED: [(&str, &str); 4] = [
    ("LANG", "C.UTF-8"),
    ("PYTHONHASHSEED", "0"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

/// Runs a program in a scratch folder that holds only the files that it names and its `inputs`.
///
/// What it writes into the folder `ENGINE_OUTPUT` is the result.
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
    /// Whether the program always gives the same bytes.
    #[serde(default = "yes", serialize_with = "engine_core::outside_id")]
    deterministic: bool,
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
    const VERSION: Option<u32> = Some(1);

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

    fn max_cores(&self) -> usize {
        usize::MAX
    }

    fn run(&self, context: &Context) -> Result<()> {
        let mut scratch = Scratch::new(context)?;
        let arguments = self.shell_command.arguments(&mut scratch, &self.inputs)?;
        let temporary = context.scratch()?.join("tmp");
        std::fs::create_dir(&temporary).or_cannot("create", &temporary)?;

        let mut command = process::command(&arguments[0], self.env.get("PATH"));
        command.args(&arguments[1..]).current_dir(scratch.folder()).env_clear();
        let inherited =
            INHERITED.into_iter().chain(GPU_LISTS).chain(self.inherit_env.iter().map(String::as_str));
        command.envs(inherited.filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(FIXED);
        command.envs(["TMPDIR", "TEMP"].map(|name| (name, &temporary)));
        command.envs(["ENGINE_CORES", "OMP_NUM_THREADS"].map(|name| (name, context.cores().to_string())));
        for (name, input) in &self.inputs {
            let (path, variable) = (scratch.add_input(name, input)?, input_variable(name));
            command.env(variable.to_uppercase(), &path).env(variable, &path);
        }
        command
            .envs(&self.env)
            .env("ENGINE_OUTPUT", context.output())
            .env("ENGINE_PARAMS", self.params.to_string());

        let ran = process::run(command, self.shell_command.program(), context);
        scratch.check_unaltered()?;
        ran.map_err(|error| if error.is_interrupted() { error } else { error.at("shell_command") })?;
        check_metrics(context);
        Ok(())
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
