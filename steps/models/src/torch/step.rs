//! The step that traces a module, a loss or a checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use engine_aten::Site;
use engine_core::config::{by_shape, enclosing_step};
use engine_core::dependencies::Surroundings;
use engine_core::process::Python;
use engine_core::{Config, Context, Digest, Error, Files, Input, Json, Result, ResultExt, Step};
use engine_data::Tokenizer;
use engine_train::Shapes;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::module::Module;
use super::python::{self, TRACER};
use super::sample;
use super::source::Source;
use crate::checkpoint::{Trainable, traced};

/// The fields that the parts have for it.
const FIELDS: [&str; 6] = ["module", "function", "path", "args", "dropout", "trust_remote_code"];

/// For the model or the loss that is being parsed from `written`, the result of its trace, if its step needs one.
pub(crate) fn implied_trace(written: &Value) -> Option<Input> {
    let ((step, field), is_loss) = (enclosing_step()?, written.get("function").is_some());
    let shapes = Shapes::step(is_loss).filter(|_| is_loss || field == ["model"])?;
    let mut config = json!({"type": TraceStep::NAME, "shapes": shapes});
    FIELDS
        .iter()
        .filter(|field| !written[field].is_null())
        .for_each(|&field| config[field] = written[field].clone());
    if !is_loss && !step["seed"].is_null() {
        config["seed"] = step["seed"].clone();
    }
    Some(Input::implied(if is_loss { "loss_trace" } else { "trace" }, config, field))
}

/// Runs the tracer on one of `module`, `function` and `path`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct TraceStep {
    #[schemars(with = "Option<String>")]
    module: Option<Source>,
    #[schemars(with = "Option<String>")]
    function: Option<Source>,
    path: Option<Input<Trainable>>,
    #[serde(default)]
    args: BTreeMap<String, Json>,
    dropout: Option<f64>,
    #[serde(default)]
    trust_remote_code: bool,
    #[serde(default = "default_seed")]
    seed: u64,
    #[serde(deserialize_with = "implied_shapes")]
    #[schemars(with = "Value")]
    shapes: Input,
    /// So that any change to the tracer, or to what it keeps whole, traces again.
    #[serde(skip_deserializing, default = "tracer_digest")]
    #[schemars(skip)]
    tracer: Digest,
}

fn default_seed() -> u64 {
    engine_train::DEFAULT_SEED
}

fn tracer_digest() -> Digest {
    let words = TRACER.iter().map(|(_, code)| *code).chain(engine_aten::operations());
    Digest::of(Vec::from_iter(words).join(" ").as_bytes())
}

fn implied_shapes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Input, D::Error> {
    by_shape(deserializer, |config| {
        let label = if config["type"] == "data_shapes" { "shapes" } else { "output_shapes" };
        Ok(Input::implied(label, config.clone(), Vec::new()))
    })
}

impl Config for TraceStep {
    const NAME: &str = "trace";
    const VERSION: Option<u32> = Some(1);
    const HIDDEN: bool = true;
}

impl Step for TraceStep {
    type Output = Files;

    fn run(&self, context: &Context) -> Result<()> {
        let Some(path) = &self.path else {
            let field = if self.module.is_some() { "module" } else { "function" };
            return self.trace(context).at(field);
        };
        let Some(reason) = traced::why_traced(path.path()?) else { return Ok(()) };
        let traced = traced::require_safetensors(path.path()?).and_then(|()| {
            self.trace(context)
                .context(format!("no built-in model fits it ({}), and in PyTorch", reason.message()))
        });
        traced.map_err(|error| error.context(format!("cannot use the checkpoint `{path}`")).at("path"))
    }

    /// PyTorch's first weights may differ between machines.
    fn deterministic(&self) -> bool {
        false
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }

    fn surroundings(&self) -> Option<Surroundings> {
        Some(self.python().surroundings())
    }

    fn is_idle(&self) -> bool {
        self.path
            .as_ref()
            .is_some_and(|path| path.path().is_ok_and(|folder| traced::why_traced(folder).is_none()))
    }
}

impl TraceStep {
    fn source(&self) -> Option<&Source> {
        self.module.as_ref().or(self.function.as_ref())
    }

    fn python(&self) -> Python {
        Python::new(self.source().map(Source::search_path).unwrap_or_default())
    }

    fn trace(&self, context: &Context) -> Result<()> {
        let Shapes { signatures, outputs } = Shapes::read(&self.shapes)?;
        let [signature] = &signatures[..] else {
            let error = Error::new("what is written in PyTorch can have only one head");
            return Err(error.hint("give all datasets the same `head`"));
        };
        let mut request = json!({
            "signature": signature,
            "source": self.source().map(Source::request),
            "args": self.args,
            "seed": self.seed,
            "threads": context.cores(),
            "supported": Vec::from_iter(engine_aten::operations()),
            "output": context.output(),
        });
        if self.function.is_some() {
            request["outputs"] = json!(outputs);
        } else if let Some(path) = &self.path {
            let (folder, tokenizer) = (path.path()?, traced::inputs(path.path()?)?.tokenizer);
            let rules =
                tokenizer.as_ref().and_then(Tokenizer::hugging_face).map(|it| it.json()).transpose()?;
            request["checkpoint"] = json!({
                "path": folder, "dropout": self.dropout, "trust_remote_code": self.trust_remote_code, "tokenizer": rules,
            });
        }
        python::trace(&self.python(), context, &request, self.path.is_some())?;

        let places = Places(serde_json::from_slice(&std::fs::read(context.scratch()?.join("places.json"))?)?);
        let module = Module::open(&context.output().join(Module::FOLDER))?;
        places.refuse_unsupported(&module)?;
        sample::reproduce(context, &module, &places)
    }
}

/// For each node of each graph, the line of the user's code that made it.
pub(super) struct Places(BTreeMap<String, Vec<Vec<String>>>);

impl Places {
    pub fn of(&self, Site { mode, variant, node }: Site) -> Option<&str> {
        Some(self.0.get(mode)?.get(variant)?.get(node)?.as_str()).filter(|place| !place.is_empty())
    }

    fn refuse_unsupported(&self, module: &Module) -> Result<()> {
        let mut lacking = BTreeMap::<_, BTreeSet<_>>::new();
        for (operation, site) in module.trace.unsupported() {
            lacking.entry(operation.trim_start_matches("prims.")).or_default().extend(self.of(site));
        }
        let line = |(operation, places): (&&str, &BTreeSet<&str>)| match places.first() {
            Some(place) => format!("`{operation}` at {place}"),
            None => format!("`{operation}`"),
        };
        let error =
            Error::new(format!("the engine lacks {}", Vec::from_iter(lacking.iter().map(line)).join("; ")));
        if lacking.is_empty() { Ok(()) } else { Err(error.hint("write these in terms of other operations")) }
    }
}
