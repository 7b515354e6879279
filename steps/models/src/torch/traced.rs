//! A model that is a trace. It is what a trained model keeps of a PyTorch module.

use std::path::Path;
use std::sync::OnceLock;

use engine_aten::{Kind, Tensor};
use engine_core::{Config, Part, Result};
use engine_data::{InputKind, Pretrained};
use engine_formats::safetensors::Reader;
use engine_nn::{DType, Graph, Parameter, Parameters, Sizes, Value};
use engine_train::model::{Decoder, Foreign, Library, Model, Origin, Ports};
use engine_train::weights::{FurtherTensor, Source};
use engine_train::{Attachment, Head};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::module::{Feed, MAIN, Module, TARGETS, in_pytorch, take, targets_in_pytorch};
use crate::checkpoint::{self, CONFIG};
use crate::parts::{Adapted, Adapters};

/// The folder of a trace with the files that go into an export of a checkpoint.
const EXPORT: &str = "export";

/// The folder of a trace, which is opened when it is first needed.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Traced {
    pub(super) graph: Attachment,
    #[serde(skip)]
    module: OnceLock<Result<Module>>,
}

impl Traced {
    /// That in the result of a trace, to be stored as `name`.
    pub(super) fn in_result(name: String, result: &Path) -> Self {
        Self { graph: Attachment::new(name, result.join(Module::FOLDER)), module: OnceLock::new() }
    }

    pub(super) fn module(&self) -> Result<&Module> {
        self.module.get_or_init(|| Module::open(self.graph.path()?)).as_ref().map_err(Clone::clone)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TracedModel(Traced);

impl Config for TracedModel {
    const NAME: &str = "traced";
    const VERSION: Option<u32> = Some(1);
    const HIDDEN: bool = true;
}

impl TracedModel {
    /// What it adds to the versions of the parts that become one.
    pub const RAISES: u32 = Self::VERSION.unwrap() - 1 + Adapted::VERSION.unwrap() - 1;

    /// The model and the first weights in the result of a trace.
    pub fn origin_in(result: &Path, adapters: Option<Adapters>, preprocessing: Pretrained) -> Result<Origin> {
        let mut architecture: Part<dyn Model> =
            Part::new(Self(Traced::in_result("model".into(), result)), |part| part);
        if let Some(adapters) = adapters {
            architecture = Part::new(Adapted { model: architecture, adapters }, |part| part);
        }
        let file = Reader::open(&result.join(Module::WEIGHTS))?;
        let weights = move |_: &_, Parameter { name, .. }: &Parameter| {
            Ok(file
                .shape(name)
                .map(|_| file.floats(name))
                .transpose()?
                .map(|it| it.into_raw_vec_and_offset().0))
        };
        Ok(Origin { architecture, preprocessing, weights: Box::new(weights) })
    }
}

impl Model for TracedModel {
    fn build(&self, graph: &mut Graph, ports: &Ports) -> Result<Value> {
        let (module, first) = (self.0.module()?, graph.nodes().len());
        let sizes = Sizes { batch: graph.shape(ports.inputs[0].values)[0], length: 1 };
        let mut feed = Feed { tensors: Default::default(), sizes, texts: (Vec::new(), 1) };
        for port in &ports.inputs {
            feed.tensors.insert(port.name.into(), in_pytorch(graph, port.values));
            feed.tensors
                .extend(port.lengths.map(|it| (format!("{}.lengths", port.name), Tensor::new(graph, it))));
            if let InputKind::Tokens { max_length, .. } = port.kind {
                (feed.sizes.length, feed.texts.1) = (graph.width(port.values), feed.texts.1.max(max_length));
                feed.texts.0.push(port.name.into());
            }
        }
        if self.reads_targets() {
            // A prediction has none, and the tracer has seen that the logits do not need them.
            let dtype = if ports.target.has_classes() { DType::I32 } else { DType::F32 };
            let shape = engine_data::BatchShape { rows: sizes.batch, length: feed.sizes.length };
            let targets = ports
                .targets
                .unwrap_or_else(|| graph.full(dtype, &Vec::from_iter(ports.target.shape(shape)), 0.0));
            feed.tensors.insert(TARGETS.into(), targets_in_pytorch(graph, targets)?);
            feed.texts.0.extend(
                matches!(ports.target, engine_data::TargetKind::NextToken { .. }).then(|| TARGETS.into()),
            );
        }
        let mut outputs = module.apply(graph, feed).map_err(|error| error.0)?;
        let logits = take(&mut outputs, MAIN)?;
        outputs.retain(|name, _| ports.targets.is_some() || !module.facts.need_targets.contains(name));
        for (name, output) in outputs {
            output.to_value(graph).map(|value| graph.set_output(&name, value))?;
        }
        // As in PEFT: a classifier's head learns in full, and a language model's gets no adapter.
        let is_classifier = !ports.predicts_next_token;
        graph.amend(first, |parameter| {
            let is_head = module.facts.head.iter().any(|head| {
                parameter.name.strip_prefix(head).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            });
            (parameter.is_new, parameter.is_vocabulary) =
                (is_head && is_classifier, is_head && !is_classifier);
        });
        Ok(if logits.shape.len() == 4 { logits.to_channels_last(graph)? } else { logits.to_value(graph)? })
    }

    fn head(&self, _: &Parameters) -> Vec<String> {
        self.0.module().map(|module| module.facts.head.clone()).unwrap_or_default()
    }

    fn attachment(&self) -> Option<&Attachment> {
        Some(&self.0.graph)
    }

    fn further_tensors(&self) -> Result<Vec<FurtherTensor>> {
        let (module, mut tensors) = (self.0.module()?, Vec::new());
        let constants = Module::constants_in(&module.folder)?;
        for (own, entry) in &module.trace.state {
            let is_integer = entry.element() != DType::F32;
            for name in entry
                .stored_as
                .iter()
                .filter(|name| *name != own || is_integer || entry.kind == Kind::Constant)
            {
                let source = match entry.kind {
                    Kind::Constant => Source::Constant(entry.shape.clone(), constants.doubles(own)?),
                    _ => Source::Parameter(own.clone()),
                };
                tensors.push(FurtherTensor { name: name.clone(), is_integer, source });
            }
        }
        Ok(tensors)
    }

    fn reads_targets(&self) -> bool {
        self.0.module().is_ok_and(|module| module.trace.reads(TARGETS))
    }

    fn mixes_examples(&self) -> bool {
        self.0.module().is_ok_and(|module| module.trace.mixes_examples)
    }

    fn reads_padding(&self) -> bool {
        self.0.module().is_ok_and(|module| module.facts.reads_padding)
    }

    fn decoder(&self) -> Option<Decoder<'_>> {
        Some(Decoder { context: None, end_tokens: &self.0.module().ok()?.facts.end_tokens, recomputes: true })
    }

    fn foreign(&self, head: &Head, _: &Parameters) -> Result<Option<Foreign>> {
        let module = self.0.module()?;
        let (Some(library), folder) = (module.facts.library, module.folder.join(EXPORT)) else {
            return Ok(None);
        };
        let mut configs = vec![(CONFIG, checkpoint::read_json(&folder.join(CONFIG))?)];
        match library {
            Library::Timm => checkpoint::timm::describe_inputs(&mut configs[0].1, head),
            Library::Transformers => configs.extend(checkpoint::transformers::inputs(&folder, head)?),
        }
        Ok(Some(Foreign {
            library,
            configs,
            zeros: Vec::new(),
            companions: Some(Attachment::new(EXPORT.into(), folder)),
        }))
    }
}
