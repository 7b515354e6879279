//! A model joined to its data: the graphs that it builds, and where its parameters lie.

use std::collections::{BTreeMap, BTreeSet};

use engine_core::{Error, Part, Result};
use engine_data::{BatchShape, InputKind, Preprocessing, Signature, TargetKind};
use engine_nn::{Cache, DType, Graph, Mode, Op, Parameter, Parameters, Value, passes};

use crate::model::{Model, Port, Ports};
use crate::pattern;
use crate::task::{self, Batch, Task};

/// A backbone with a head for each kind of target. It holds no weights.
pub struct Network {
    /// The model, with no reference to a checkpoint.
    pub architecture: Part<dyn Model>,
    /// One head, or several with names.
    pub heads: Vec<Head>,
    /// The parameters of the backbone and of all heads.
    pub parameters: Parameters,
    /// In training, a model whose outputs the losses can read.
    teacher: Option<Box<Network>>,
}

/// The end of a network that predicts one target.
pub struct Head {
    /// Its name, if there are several.
    pub name: Option<String>,
    /// The way from raw data to the inputs and to this head's target.
    pub preprocessing: Preprocessing,
    /// What is learned.
    pub task: Part<dyn Task>,
    /// The types and sizes of the inputs, and of what the task has the model predict.
    pub signature: Signature,
    /// The same for the data, before the task has had its say.
    pub data: Signature,
    /// Its parameters, from the name that the model gives each to its name in the network.
    pub(crate) parameters: BTreeMap<String, String>,
    /// Whether the other texts of a batch would change a text's outputs, through its padding.
    reads_padding: bool,
}

/// What a [`Head`] is made from.
pub struct HeadConfig {
    /// Its name, if there are several.
    pub name: Option<String>,
    /// The way from raw data to the inputs and the target.
    pub preprocessing: Preprocessing,
    /// What is learned, unless that is the usual task for the target.
    pub task: Option<Part<dyn Task>>,
}

/// A forward pass in a graph that has yet to be compiled.
pub struct Pass<'a> {
    /// The graph.
    pub graph: Graph,
    /// Its inputs.
    pub inputs: Vec<Port<'a>>,
    /// The logits or predicted values.
    pub outputs: Value,
    /// The batch's targets, if the pass is to be scored.
    pub targets: Option<Value>,
}

/// What a pass is for.
#[derive(Clone, Copy)]
enum Purpose {
    Predicting,
    Scoring,
    /// Going on with one text, in a cache of this many tokens.
    Continuing(usize),
}

impl Network {
    /// The name of a teacher's logits among the outputs of a graph.
    pub const TEACHER: &str = "teacher";
    /// What the names of its parameters start with, as none of a model's own do.
    pub(crate) const TEACHER_PREFIX: &str = "(teacher).";

    /// Lays out the parameters. If there are several heads, theirs are named `heads.NAME.` and so on.
    pub fn new(architecture: Part<dyn Model>, heads: Vec<HeadConfig>) -> Result<Self> {
        let (mut built, mut graphs) = (Vec::new(), Vec::new());
        for head in heads {
            let mut head = Head { reads_padding: architecture.reads_padding(), ..Head::new(head)? };
            let probe = |head: &Head| {
                head.forward(&architecture, head.probe_shape(), Mode::Training, Purpose::Scoring)
                    .map(|pass| pass.graph)
            };
            let mut graph = probe(&head)?;
            if !head.task.is_plain() {
                // So that a fault in it shows before training, and not at the first prediction.
                head.readout(&mut graph.clone(), graph.output("main")?)?;
            }
            let own = Parameters::of([&graph]).map_err(|error| architecture.blame(error))?;
            let matchers: Vec<_> =
                architecture.head(&own).iter().map(|layer| pattern::matcher(layer)).collect();
            let prefix = head.name.as_ref().map_or(String::new(), |name| format!("heads.{name}."));
            let in_head = own
                .iter()
                .map(|parameter| &parameter.name)
                .filter(|name| matchers.iter().any(|matches| matches(name)));
            head.parameters = in_head.map(|name| (name.clone(), format!("{prefix}{name}"))).collect();
            if head.name.is_some() {
                graph = probe(&head)?;
            }
            built.push(head);
            graphs.push(graph);
        }
        let parameters = Parameters::of(&graphs).map_err(|error| architecture.blame(error))?;
        Ok(Self { architecture, heads: built, parameters, teacher: None })
    }

    /// The same with a teacher, whose parameters follow its own.
    pub(crate) fn taught_by(mut self, teacher: Network) -> Result<Self> {
        let preprocessing = &teacher.heads[0].preprocessing;
        if self.heads.len() > 1 || !self.heads[0].preprocessing.agrees_with(preprocessing) {
            let error =
                Error::new("the teacher takes other inputs or predicts another target than the model");
            return Err(
                error.hint("both need one head, and the same data, tokenizer, image size and statistics")
            );
        }
        self.teacher = Some(teacher.into());
        self.parameters =
            Parameters::of([&self.scored(0, self.heads[0].probe_shape(), Mode::Training)?.graph])?;
        Ok(self)
    }

    /// Its parameters without those of a teacher.
    pub(crate) fn own_parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| !parameter.name.starts_with(Self::TEACHER_PREFIX))
    }

    /// Builds the forward pass through one head for batches of `shape`.
    pub fn forward(&self, head: usize, shape: BatchShape, mode: Mode) -> Result<Pass<'_>> {
        self.heads[head].forward(&self.architecture, shape, mode, Purpose::Predicting)
    }

    /// The same with the targets, and with the outputs of any teacher.
    pub(crate) fn scored(&self, head: usize, shape: BatchShape, mode: Mode) -> Result<Pass<'_>> {
        let mut pass = self.heads[head].forward(&self.architecture, shape, mode, Purpose::Scoring)?;
        if let Some(teacher) = &self.teacher {
            let Pass { graph, outputs, .. } = teacher.forward(0, shape, Mode::Evaluation)?;
            let logits = passes::graft(&mut pass.graph, &graph, Self::TEACHER_PREFIX, outputs)?;
            pass.graph.set_output(Self::TEACHER, logits);
        }
        Ok(pass)
    }

    /// Builds the pass over `tokens` more tokens of one text, for a model that [keeps a cache](crate::model::Decoder) of
    /// `room`. Its last input is the position of the first.
    pub fn continuation(&self, head: usize, tokens: usize, room: usize) -> Result<Pass<'_>> {
        self.heads[head].forward(
            &self.architecture,
            BatchShape { rows: 1, length: tokens },
            Mode::Evaluation,
            Purpose::Continuing(room),
        )
    }

    /// The position of the head of this name. A network with one head needs no name.
    pub fn find_head(&self, name: Option<&str>) -> Result<usize> {
        let names = || self.heads.iter().filter_map(|head| head.name.as_deref());
        match (name, self.heads.iter().position(|head| head.name.as_deref() == name)) {
            (_, Some(position)) => Ok(position),
            (Some(_), None) if self.heads.len() == 1 => {
                Err(Error::new("the model has only one head").hint("leave `head` out"))
            }
            (Some(name), None) => Err(Error::unknown("head", name, names())),
            (None, None) => Err(Error::new("the model has several heads")
                .hint(format!("set `head` to one of `{}`", names().collect::<Vec<_>>().join("`, `")))),
        }
    }

    /// The head that a parameter belongs to, if any, with the name that the model gives the parameter.
    pub(crate) fn head_of(&self, parameter: &str) -> Option<(&Head, &String)> {
        self.heads
            .iter()
            .find_map(|head| Some((head, head.parameters.iter().find(|(_, name)| *name == parameter)?.0)))
    }

    /// The positions of the parameters that any of `patterns` names. Each must name some.
    pub(crate) fn select(&self, patterns: &[String]) -> Result<BTreeSet<usize>> {
        let names = || self.own_parameters().map(|parameter| parameter.name.as_str());
        let mut selected = BTreeSet::new();
        for pattern in patterns {
            let by_name = pattern::matcher(pattern);
            let matches = |name| match pattern.as_str() {
                "head" => self.head_of(name).is_some(),
                "backbone" => self.head_of(name).is_none(),
                _ => by_name(name),
            };
            let found: Vec<usize> =
                names().enumerate().filter(|(_, name)| matches(name)).map(|(index, _)| index).collect();
            if found.is_empty() {
                let known = ["backbone", "head"].into_iter().chain(pattern::with_layers(names()));
                return Err(Error::unknown(
                    "parameter or layer",
                    pattern,
                    known.filter(|name| name != pattern),
                ));
            }
            selected.extend(found);
        }
        Ok(selected)
    }
}

impl Head {
    /// With no parameters yet.
    pub(crate) fn new(HeadConfig { name, preprocessing, task }: HeadConfig) -> Result<Self> {
        let data = preprocessing.signature();
        let task = task.unwrap_or_else(|| task::default_for(&data.target));
        let signature =
            Signature { target: task.target(&data).map_err(|error| task.blame(error))?, ..data.clone() };
        Ok(Self {
            name,
            preprocessing,
            task,
            signature,
            data,
            parameters: BTreeMap::new(),
            reads_padding: false,
        })
    }

    /// The most tokens in an input, or 0 if there is no text.
    pub fn max_length(&self) -> usize {
        let lengths = self.signature.inputs.iter().map(|input| match input.kind {
            InputKind::Tokens { max_length, .. } => max_length,
            _ => 0,
        });
        lengths.max().unwrap_or(0)
    }

    /// A batch size at which inference keeps the kernels busy and its values near the cache.
    /// It depends on the data's shape alone, so results do not depend on the machine.
    pub fn inference_batch_size(&self) -> usize {
        let rows = self.signature.inputs.iter().map(|input| match (input.kind, &self.signature.target) {
            (InputKind::Features { .. }, _) => 256,
            (InputKind::Image { height, width, .. }, target) => {
                let fitting = |pixels: usize, most| (pixels / (height * width).max(1)).clamp(2, most);
                // A classifier's last layers have few pixels and many weights, which more images share.
                let is_mask = matches!(target, TargetKind::Pixels { .. });
                fitting(1 << 16, 64).max(if is_mask { 2 } else { fitting(1 << 19, 8) })
            }
            (InputKind::Tokens { max_length, .. }, TargetKind::NextToken { .. }) => {
                (512 / max_length.max(1)).max(1)
            }
            (InputKind::Tokens { .. }, _) => {
                if self.reads_padding {
                    1
                } else {
                    16
                }
            }
        });
        rows.min().unwrap_or(1)
    }

    /// Outputs or targets in the data's own units, as far as those are known.
    pub fn unscaled<'a>(&'a self, values: &'a [f32]) -> impl Iterator<Item = f64> + 'a {
        let (scaled, plain) = values.split_at(if self.task.is_plain() { values.len() } else { 0 });
        self.preprocessing.unscaled(scaled).chain(plain.iter().map(|&value| value.into()))
    }

    /// The task, unless it is the usual one for the data.
    pub(crate) fn own_task(&self) -> Option<&Part<dyn Task>> {
        Some(&self.task).filter(|task| task.type_name() != task::default_for(&self.data.target).type_name())
    }

    /// What the task makes its predictions from.
    pub(crate) fn readout(&self, graph: &mut Graph, outputs: Value) -> Result<Value> {
        let rows = graph.shape(outputs)[0];
        let readout =
            self.task.readout(graph, outputs).and_then(|it| by_example(graph, it, rows, "the readout"));
        readout.map_err(|error| self.task.blame(error))
    }

    fn probe_shape(&self) -> BatchShape {
        BatchShape { rows: 2, length: self.max_length().min(8) }
    }

    fn forward(
        &self,
        architecture: &Part<dyn Model>,
        shape: BatchShape,
        mode: Mode,
        purpose: Purpose,
    ) -> Result<Pass<'_>> {
        let room = if let Purpose::Continuing(room) = purpose { Some(room) } else { None };
        let (BatchShape { rows, length }, target, mut graph) =
            (shape, &self.signature.target, Graph::new(mode));
        let inputs = self.signature.inputs.iter().map(|input| {
            let mut add = |kind: &str, dtype, shape: &[usize]| {
                graph.input(&format!("{kind}.{}", input.name), dtype, shape)
            };
            let (values, lengths) = match input.kind {
                InputKind::Features { width } => (add("inputs", DType::F32, &[rows, width]), None),
                InputKind::Image { height, width, channels } => {
                    (add("inputs", DType::F32, &[rows, height, width, channels]), None)
                }
                InputKind::Tokens { .. } => (
                    add("inputs", DType::I32, &[rows, length]),
                    room.is_none().then(|| add("lengths", DType::I32, &[rows])),
                ),
            };
            Port { name: &input.name, kind: input.kind, values, lengths }
        });
        let inputs: Vec<Port> = inputs.collect();
        let targets = matches!(purpose, Purpose::Scoring).then(|| {
            let dtype = if target.has_classes() { DType::I32 } else { DType::F32 };
            graph.input(Batch::TARGET, dtype, &Vec::from_iter(target.shape(shape)))
        });
        let ports = Ports {
            targets: targets.filter(|_| architecture.reads_targets()),
            inputs: inputs.clone(),
            target,
            predicts_next_token: self.preprocessing.predicts_next_token(),
            head: self.name.as_deref(),
            cache: room.map(|room| Cache { start: graph.input("start", DType::I32, &[1]), room }),
        };
        let outputs = architecture.build(&mut graph, &ports).map_err(|error| architecture.blame(error))?;
        graph.set_output("main", outputs);

        let wanted =
            Vec::from_iter(target.shape(shape).chain(target.has_classes().then(|| target.outputs())));
        let found = graph.shape(outputs);
        if found != wanted && !(room.is_some() && found == [1, target.outputs()]) {
            let problem =
                format!("the model's output has the shape {found:?}, and the target needs {wanted:?}");
            return Err(architecture.blame(Error::new(problem)));
        } else if graph.dtype(outputs) != DType::F32 {
            let problem = format!("the model's output is {}, and must be f32", graph.dtype(outputs));
            return Err(architecture.blame(Error::new(problem)));
        } else if room.is_some() && !graph.nodes().iter().any(|node| matches!(node.op, Op::State(_))) {
            let error = Error::new("the model is a `decoder`, and keeps no cache");
            return Err(architecture.blame(error.hint("hand `ports.cache` to each attention layer")));
        }
        Ok(Pass { graph: passes::rename(graph, &self.parameters)?, inputs, outputs, targets })
    }
}

/// What a part has built, as `f32`, if its first axis is the examples.
pub(crate) fn by_example(graph: &mut Graph, value: Value, rows: usize, what: &str) -> Result<Value> {
    let shape = graph.shape(value);
    if shape.first() != Some(&rows) {
        let error = Error::new(format!("{what} has the shape {shape:?} for {rows} examples"));
        return Err(error.hint("its first axis must be the examples"));
    }
    Ok(graph.cast(value, DType::F32)?)
}
