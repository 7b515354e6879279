//! The file that the tracer writes.

use std::collections::BTreeMap;

use engine_ir::{DType, Mode, Role, Sizes, count};
use serde::Deserialize;

use crate::argument::Argument;

const FORMAT: u64 = 1;

/// A module's forward pass, in evaluation and in training.
#[derive(Deserialize)]
pub struct Trace {
    /// Its parameters, buffers and constants.
    pub state: BTreeMap<String, Entry>,
    /// Whether one example's outputs depend on the others, beyond what batch norm does.
    pub mixes_examples: bool,
    evaluation: Vec<Variant>,
    /// Empty for a function.
    #[serde(default)]
    training: Vec<Variant>,
    /// The elements of each entry that is a constant.
    #[serde(skip)]
    pub(crate) constants: BTreeMap<String, Vec<f64>>,
}

/// One tensor of a module.
#[derive(Deserialize)]
pub struct Entry {
    /// What changes it.
    #[serde(rename = "role")]
    pub kind: Kind,
    /// Its type in PyTorch, by the name that safetensors has for it.
    pub dtype: String,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Its names in the `state_dict`: several if it is tied, and none if it is not persistent.
    pub stored_as: Vec<String>,
    /// Is there if it is a running statistic that one batch norm moves.
    pub(crate) momentum: Option<f32>,
}

/// What changes a tensor of a module.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The optimizer does.
    Learned,
    /// Nothing, but it is among the weights.
    Fixed,
    /// A forward pass in training does.
    Changing,
    /// Nothing, and it is a part of the graph.
    Constant,
}

/// The graph for the sizes at which its guards hold.
#[derive(Deserialize)]
pub(crate) struct Variant {
    guards: Vec<Argument>,
    /// The nodes' results are numbered in order.
    pub nodes: Vec<Node>,
    pub outputs: BTreeMap<String, usize>,
    /// The new value of each buffer that changes, but for those with a `momentum`.
    pub changes: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
pub(crate) struct Node {
    /// Its name in ATen, without the overload.
    pub op: String,
    /// By their names in its schema.
    pub args: BTreeMap<String, Argument>,
    /// Those that nothing reads are missing.
    pub results: Vec<Option<Expected>>,
    #[serde(default)]
    pub layer: String,
}

/// What PyTorch says of a result.
#[derive(Deserialize)]
pub(crate) struct Expected {
    pub dtype: DType,
    pub shape: Vec<Argument>,
}

/// Where a node is in a file.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// `evaluation` or `training`.
    pub mode: &'static str,
    /// The position of its graph among those for that.
    pub variant: usize,
    /// Its position in that graph.
    pub node: usize,
}

impl Entry {
    /// What it is among the engine's parameters, unless it is a constant.
    pub fn role(&self) -> Option<Role> {
        match self.kind {
            Kind::Learned => Some(Role::Learned),
            Kind::Fixed => Some(Role::Fixed),
            // It becomes the mean of the new values that the shards have for it.
            Kind::Changing => Some(Role::Statistic { momentum: self.momentum.unwrap_or(1.0) }),
            Kind::Constant => None,
        }
    }

    /// The type of its elements in a graph.
    pub fn element(&self) -> DType {
        match self.dtype.as_bytes() {
            b"BOOL" => DType::Bool,
            [b'I' | b'U', ..] => DType::I32,
            _ => DType::F32,
        }
    }
}

impl Trace {
    /// Reads the JSON of a trace. `constant` gives the elements of the constant of a name.
    pub fn read(json: &[u8], constant: impl Fn(&str) -> Result<Vec<f64>, String>) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let damaged = |error: serde_json::Error| format!("it is damaged: {error}");
        let Header { format } = serde_json::from_slice(json).map_err(damaged)?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this engine reads {FORMAT}"));
        }
        let mut trace: Self = serde_json::from_slice(json).map_err(damaged)?;
        for (name, entry) in trace.state.iter().filter(|(_, entry)| entry.kind == Kind::Constant) {
            let values = constant(name)?;
            if values.len() != count(&entry.shape) {
                return Err(format!("it is damaged: `{name}` does not have the shape {:?}", entry.shape));
            }
            trace.constants.insert(name.clone(), values);
        }
        Ok(trace)
    }

    /// Whether it has an input of this name.
    pub fn reads(&self, input: &str) -> bool {
        let is_it =
            |node: &Node| node.op == "input" && node.args.get("name").and_then(Argument::text) == Some(input);
        self.evaluation.iter().chain(&self.training).any(|variant| variant.nodes.iter().any(is_it))
    }

    /// Each node whose operation the engine lacks.
    pub fn unsupported(&self) -> Vec<(&str, Site)> {
        let mut found = Vec::new();
        for (mode, variants) in [("evaluation", &self.evaluation), ("training", &self.training)] {
            for (variant, Variant { nodes, .. }) in variants.iter().enumerate() {
                let lacking = nodes.iter().enumerate().filter(|(_, node)| {
                    !["input", "state"].contains(&&*node.op) && crate::ops::find(&node.op).is_none()
                });
                found.extend(lacking.map(|(node, it)| (&*it.op, Site { mode, variant, node })));
            }
        }
        found
    }

    /// The shortest length from that of `sizes` up to `longest` for which there is a graph.
    pub fn length_for(&self, mode: Mode, sizes: Sizes, longest: usize) -> usize {
        // PyTorch reasons as if no size were 1, and only the batch size has been tried at that.
        let has_graph = |&length: &usize| {
            [sizes.batch, 1].into_iter().any(|batch| self.variant(mode, Sizes { batch, length }).is_some())
        };
        (sizes.length.max(2)..=longest).find(has_graph).unwrap_or(sizes.length)
    }

    pub(crate) fn variant(&self, mode: Mode, sizes: Sizes) -> Option<(Site, &Variant)> {
        let ((mode, variants), [batch, length]) =
            (self.variants(mode), [sizes.batch, sizes.length].map(|it| it.max(2)));
        [sizes, Sizes { batch, ..sizes }, Sizes { batch, length }].into_iter().find_map(|sizes| {
            let holds = |guard: &Argument| guard.number(sizes).is_ok_and(|truth| truth != 0.0);
            let variant = variants.iter().position(|variant| variant.guards.iter().all(holds))?;
            Some((Site { mode, variant, node: 0 }, &variants[variant]))
        })
    }

    fn variants(&self, mode: Mode) -> (&'static str, &[Variant]) {
        match mode {
            Mode::Training if !self.training.is_empty() => ("training", &self.training),
            _ => ("evaluation", &self.evaluation),
        }
    }
}
