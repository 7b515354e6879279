//! A Python function as a step.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine_core::config::{parse, refuse_unknown_fields};
use engine_core::dependencies::{Launch, Recorder, Surroundings};
use engine_core::process::Python;
use engine_core::{Any, Config, Context, Error, Result, ResultExt, Step, outside_id};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::arguments::{Argument, Arguments};
use crate::function::Function;
use crate::project::Project;

/// How a value is stored, if not by its type.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    /// As JSON, with lists for tuples.
    Json,
    /// As a text, or as lines.
    Text,
    /// With `pickle`, which can store nearly anything, and runs code when it is read.
    Pickle,
}

/// Calls a Python function in a process of its own, and stores what it returns.
///
/// It runs again after a change to the function, to the code that it uses, to a package or to a file that it read.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fields {
    /// `FILE.py:NAME` or `package.module:NAME`.
    function: String,
    /// Its keyword arguments. A reference arrives as the value of that step.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Value>")]
    args: Arguments,
    /// How the value is stored. By default its type decides, and nothing is pickled.
    #[serde(alias = "step_format")]
    format: Option<Format>,
    /// Whether it always gives the same bytes, as is assumed. If not, it gets idle cores too.
    deterministic: Option<bool>,
    /// The parameter that takes a DataFrame of raw rows. The function is then kept with models of its table, which apply it to new rows.
    keep: Option<String>,
    /// Variables to pass on to libraries, such as a token. They must not change the result.
    #[serde(default)]
    inherit_env: Vec<String>,
    /// Files and folders that cannot change the result, such as a place for logs.
    #[serde(default)]
    untracked: Vec<String>,
}

pub(crate) struct PythonStep {
    fields: Fields,
    function: Function,
    /// Where the function is, as that counts.
    place: String,
    project: Arc<Project>,
}

impl PythonStep {
    /// From the fields of the type `python`.
    pub fn read(project: &Arc<Project>, written: &Value) -> Result<Self> {
        let fields: Fields = parse(written)?;
        let function = project.function(&fields.function).at("function")?;
        Self::new(project, fields, function, &written["args"]).at("args")
    }

    /// From those of a type that is the name of `function`, which are its arguments.
    pub fn named(project: &Arc<Project>, function: &str, written: &Value) -> Result<Self> {
        let mut written = written.clone();
        let format = written.as_object_mut().and_then(|fields| fields.shift_remove("step_format"));
        let format = format
            .map(|it| Format::deserialize(it.get("type").unwrap_or(&it)))
            .transpose()
            .at("step_format")?;
        let fields =
            Fields { function: function.into(), args: parse(&written)?, format, ..Fields::default() };
        Self::new(project, fields, project.function(function)?, &written)
    }

    fn new(
        project: &Arc<Project>,
        mut fields: Fields,
        (function, place): (Function, String),
        args: &Value,
    ) -> Result<Self> {
        if !function.takes_any {
            refuse_unknown_fields(args, &Vec::from_iter(function.parameters.keys()))?;
        }
        fields.args.fit(&function)?;
        let options = function.options.clone();
        fields.format = fields.format.or(options.format);
        fields.deterministic = fields.deterministic.or(options.deterministic);
        fields.keep = fields.keep.or(options.keep);
        fields.inherit_env.extend(options.inherit_env);
        fields.untracked.extend(options.untracked);
        if let Some(keep) = fields.keep.as_ref().filter(|keep| !function.parameters.contains_key(*keep)) {
            return Err(Error::unknown("parameter", keep, function.parameters.keys()).context("in `keep`"));
        }
        Ok(Self { fields, function, place, project: project.clone() })
    }

    /// Its module's place as it is written, and its name there.
    fn address(&self) -> (&str, &str) {
        Python::split(&self.fields.function).expect("it was found")
    }

    /// The files and folders that its code and its arguments name, since compiled code reads them unseen.
    fn named_paths(&self, strings: Vec<&str>) -> Vec<PathBuf> {
        let (project, home) = (&self.project.folder, std::env::home_dir().unwrap_or_default());
        let locate =
            |text: &str| text.strip_prefix("~/").map_or(project.join(text), |inner| home.join(inner));
        // In code, a folder is more often the root of all manner of things.
        let in_code = self.function.strings.iter().map(|text| locate(text)).filter(|path| path.is_file());
        let given = strings.into_iter().filter(|text| !text.is_empty()).map(|text| {
            let is_pattern = text.contains('*') && text.contains('/');
            locate(if is_pattern {
                text.split('*').next().and_then(|it| it.rsplit_once('/')).map_or(text, |it| it.0)
            } else {
                text
            })
        });
        in_code
            .chain(given.filter(|path| path.exists() && !project.starts_with(path) && !path.ends_with("..")))
            .collect()
    }
}

impl Serialize for PythonStep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Counted<'a> {
            function: String,
            code: Value,
            args: BTreeMap<&'a str, &'a Argument>,
            #[serde(rename = "$spelling", skip_serializing_if = "Vec::is_empty")]
            spelling: Vec<String>,
            version: &'a Option<String>,
            format: Option<Format>,
            keep: &'a Option<String>,
            untracked: &'a [String],
            #[serde(serialize_with = "outside_id")]
            inherit_env: &'a [String],
        }
        let (Fields { args, format, keep, untracked, inherit_env, .. }, options) =
            (&self.fields, &self.function.options);
        let counted = args.0.iter().filter(|(name, _)| !options.skip_id_arguments.contains(name));
        let (args, mut spelling) =
            (BTreeMap::from_iter(counted.map(|(name, it)| (name.as_str(), it))), Vec::new());
        args.iter().for_each(|(name, it)| it.spell(name, &mut spelling));
        let (function, code) =
            (format!("{}:{}", self.place, self.address().1), json!({"$content": self.function.code}));
        Counted {
            function,
            code,
            args,
            spelling,
            version: &options.version,
            format: *format,
            keep,
            untracked,
            inherit_env,
        }
        .serialize(serializer)
    }
}

/// Only a pipeline has the Python that it takes to read one.
impl<'de> Deserialize<'de> for PythonStep {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom("a `python` step can only be read in a pipeline"))
    }
}

impl JsonSchema for PythonStep {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "PythonStep".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Fields::json_schema(generator)
    }
}

impl Config for PythonStep {
    const NAME: &str = "python";
    const VERSION: Option<u32> = Some(1);
}

impl Step for PythonStep {
    type Output = Any;

    fn run(&self, context: &Context) -> Result<()> {
        let (Self { fields, function, project, .. }, (place, name)) = (self, self.address());
        let (mut strings, mut results) = (Vec::new(), Vec::new());
        let counted =
            fields.args.0.iter().filter(|(name, _)| !function.options.skip_id_arguments.contains(name));
        counted.for_each(|(_, it)| it.gather(&mut strings, &mut results));
        fields.args.0.iter().for_each(|(_, it)| it.gather(&mut Vec::new(), &mut results));
        let inherited =
            fields.inherit_env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        let mut variables = Map::from_iter(inherited.map(|(name, value)| (name, value.into())));
        let secrets = Vec::from_iter(variables.values().filter_map(|it| it.as_str().map(str::to_owned)));
        let keys = secrets.iter().filter(|value| Path::new(value).is_file()).cloned();
        let untracked =
            results.iter().map(|it| it.display().to_string()).chain(fields.untracked.clone()).chain(keys);
        let launch = Launch { untracked: untracked.collect(), ..project.python.launch() };

        let mut recorder = Recorder::new(context, &launch)?;
        recorder.ignore_variables(&fields.inherit_env);
        recorder.add_paths(self.named_paths(strings));
        let mut loaded = project.take(place, context.threads(), context)?;
        recorder.inherit(&mut loaded.startup, &loaded.modules)?;
        let temporary = context.scratch()?.join("tmp");
        std::fs::create_dir(&temporary)?;
        let folders = [
            ("ENGINE_OUTPUT", context.output().to_owned()),
            ("TMPDIR", temporary.clone()),
            ("TEMP", temporary.clone()),
        ];
        for (name, path) in folders.into_iter().chain(recorder.keep_checkpoints(context)?) {
            variables.insert(name.into(), serde_json::to_value(path)?);
        }
        let args = fields.args.0.iter().map(|(name, it)| Ok((name.clone(), it.tree()?)));
        let request = json!({
            "kind": "run", "name": name, "code": function.code, "args": args.collect::<Result<Map<_, _>>>()?,
            "format": fields.format, "keep": fields.keep, "bind": function.options.bind, "variables": variables,
            "trace": recorder.trace_folder().unwrap_or(&temporary), "may_fork": Step::deterministic(self),
        });
        let ran = loaded.worker.ask::<()>(request, &secrets, context, &mut recorder);
        project.give_back(loaded);
        ran.and_then(|()| recorder.finish(|program| Python::command(program, None, &temporary)))
    }

    fn deterministic(&self) -> bool {
        self.fields.deterministic.unwrap_or(true)
    }

    fn cacheable(&self) -> bool {
        self.function.options.cacheable.unwrap_or(true)
    }

    fn resumes(&self) -> bool {
        true
    }

    fn max_cores(&self) -> usize {
        if Step::deterministic(self) { 1 } else { usize::MAX }
    }

    fn surroundings(&self) -> Option<Surroundings> {
        Some(self.project.python.surroundings())
    }
}
