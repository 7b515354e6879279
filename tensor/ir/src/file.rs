//! A forward pass as JSON, for any batch size and length.
//!
//! ```json
//! {"version": 1, "training": false, "outputs": {"y": 1}, "nodes": [
//!   {"op": {"input": {"name": "x", "type": {"dtype": "f32", "shape": [{"polynomial": [[1, 1, 0]]}, 3]}}}},
//!   {"op": {"pointwise": "exp"}, "inputs": [0], "layer": "grow"}]}
//! ```
//!
//! The nodes' outputs are numbered in order. Any number in an `op` may be a `polynomial`: a sum of terms
//! `[coefficient, power of the batch size, power of the length]`. Types are not stored, but inferred and checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::{Graph, GraphError, Mode, Op, Value};

const VERSION: u64 = 1;
const POLYNOMIAL: &str = "polynomial";
const MOST_NODES: usize = 1 << 20;
const MOST_AXES: usize = 32;
const FAR_STEPS: [[usize; 2]; 5] = [[30, 30], [120, 120], [500, 500], [5000, 2], [2, 5000]];

/// Why a graph cannot be stored or opened.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// It is not a graph of this format.
    #[error("the graph is damaged: {0}")]
    Damaged(String),
    /// It is past a limit.
    #[error("the graph is too large: it has over {0}")]
    TooLarge(String),
    /// A later release wrote it.
    #[error("the graph has format {0}, and this engine reads up to {VERSION}; upgrade the engine")]
    Newer(u64),
    /// Its nodes do not fit together at the sizes that were asked for.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// It has no form in a file.
    #[error("the graph cannot be stored: {0}")]
    Unstorable(String),
}

/// The numbers that a stored graph leaves open.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The examples in a batch.
    pub batch: usize,
    /// The tokens in each.
    pub length: usize,
}

/// A graph whose batch size and length are symbols.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredGraph {
    version: u64,
    training: bool,
    outputs: BTreeMap<String, usize>,
    nodes: Vec<StoredNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredNode {
    op: Json,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<usize>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    layer: String,
}

impl StoredGraph {
    /// The most bytes in a file.
    pub const MOST_BYTES: usize = 256 << 20;

    /// Finds how what `build` builds depends on the sizes, by calling it for some sizes from `least` up.
    pub fn trace(least: Sizes, build: impl Fn(Sizes) -> crate::Result<Graph>) -> Result<Self, FileError> {
        let at =
            |[batch, length]: [usize; 2]| Sizes { batch: least.batch + batch, length: least.length + length };
        let sample = |step| Self::of(build(at(step))?);
        let (mut traced, others) = (sample([0, 0])?, [sample([1, 0])?, sample([0, 1])?, sample([1, 1])?]);
        for (position, node) in traced.nodes.iter_mut().enumerate() {
            let others =
                others.each_ref().map(|it| it.nodes.get(position).map_or(&Json::Null, |node| &node.op));
            generalise(&mut node.op, others, least);
        }
        // Far sizes show a `min` or a branch, unless they are beyond what `build` takes.
        let far = FAR_STEPS.into_iter().filter_map(|step| Some((step, sample(step).ok()?)));
        for (step, wanted) in [([2, 2], sample([2, 2])?)].into_iter().chain(far) {
            if traced.instantiate(at(step)).and_then(Self::of).ok() != Some(wanted) {
                let Sizes { batch, length } = at(step);
                return Err(FileError::Unstorable(format!(
                    "its nodes change with the batch size or the length, by {batch} and {length} at the latest; \
                     sizes of 1 often have nodes of their own, so start from 2"
                )));
            }
        }
        Ok(traced)
    }

    /// For the sizes that it was built with alone.
    fn of(graph: Graph) -> Result<Self, FileError> {
        graph.check()?;
        let values = graph.nodes().iter().flat_map(|node| &node.outputs);
        let numbers = BTreeMap::from_iter(values.copied().zip(0..));
        let store = |node: &crate::Node| {
            let unstorable = |_| node.error(format!("`{}` is Rust code", node.op.name())).to_string();
            let op = serde_json::to_value(&node.op).map_err(unstorable).map_err(FileError::Unstorable)?;
            let inputs = node.inputs.iter().map(|input| numbers[input]).collect();
            Ok(StoredNode { op, inputs, layer: node.layer.to_string() })
        };
        Ok(Self {
            version: VERSION,
            training: graph.training(),
            outputs: graph.outputs().iter().map(|(name, value)| (name.clone(), numbers[value])).collect(),
            nodes: graph.nodes().iter().map(store).collect::<Result<_, FileError>>()?,
        })
    }

    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a stored graph is plain data")
    }

    /// Reads a file. Its nodes are checked when it is [instantiated](Self::instantiate).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        if bytes.len() > Self::MOST_BYTES {
            return Err(FileError::TooLarge(format!("{} bytes", Self::MOST_BYTES)));
        }
        let damaged = |error: serde_json::Error| FileError::Damaged(error.to_string());
        let Header { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        match version {
            0 => return Err(FileError::Damaged("there is no format 0".into())),
            1..=VERSION => {}
            _ => return Err(FileError::Newer(version)),
        }
        let stored: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        if stored.nodes.len() > MOST_NODES {
            return Err(FileError::TooLarge(format!("{MOST_NODES} nodes")));
        }
        Ok(stored)
    }

    /// The graph for these sizes.
    pub fn instantiate(&self, sizes: Sizes) -> Result<Graph, FileError> {
        let mut graph = Graph::new(if self.training { Mode::Training } else { Mode::Evaluation });
        let mut values: Vec<Value> = Vec::new();
        let find = |values: &[Value], number: usize| {
            values.get(number).copied().ok_or_else(|| format!("there is no value {number} before it"))
        };
        for (position, node) in self.nodes.iter().enumerate() {
            let damaged = |problem: String| FileError::Damaged(format!("node {position}: {problem}"));
            let mut op = node.op.clone();
            substitute(&mut op, sizes).map_err(damaged)?;
            let op = Op::deserialize(op).map_err(|error| damaged(error.to_string()))?;
            let inputs = node.inputs.iter().map(|&number| find(&values, number));
            let inputs = inputs.collect::<Result<Vec<_>, _>>().map_err(damaged)?;
            graph.move_to(&node.layer.as_str().into(), false);
            graph.adopt(&op, &inputs)?;
            let outputs = graph.push_many(op, &inputs)?;
            graph.check_sizes(&graph.nodes()[position])?;
            if outputs.iter().any(|&output| graph.type_of(output).shape.len() > MOST_AXES) {
                return Err(FileError::TooLarge(format!("{MOST_AXES} axes in node {position}")));
            }
            values.extend(outputs);
        }
        graph.move_to(&"".into(), false);
        for (name, &number) in &self.outputs {
            let damaged = |problem| FileError::Damaged(format!("output `{name}`: {problem}"));
            graph.set_output(name, find(&values, number).map_err(damaged)?);
        }
        Ok(graph)
    }
}

impl Graph {
    /// Does for a stored node what its builder would have, beyond inferring its types.
    fn adopt(&mut self, op: &Op, inputs: &[Value]) -> crate::Result<()> {
        let stream = match op {
            Op::Parameter(declaration) => {
                let name = &declaration.name;
                return self
                    .require(!self.parameters.contains_key(name), || format!("`{name}` is declared twice"));
            }
            Op::Random(random) => Some(random.stream),
            Op::Dropout(dropout) => Some(dropout.stream),
            Op::Attention(attention) => attention.dropout.map(|dropout| dropout.stream),
            _ => None,
        };
        self.random_streams = self.random_streams.max(stream.map_or(0, |stream| stream.number.into()));
        let state = inputs.last().filter(|_| op.overwritten_state(inputs.len()).is_some());
        state.map_or(Ok(()), |&state| self.require_state(state))
    }
}

/// Replaces each whole number that differs among the samples by the bilinear polynomial through them.
fn generalise(first: &mut Json, others: [&Json; 3], least: Sizes) {
    match first {
        Json::Array(items) => {
            items
                .iter_mut()
                .enumerate()
                .for_each(|(at, item)| generalise(item, others.map(|it| &it[at]), least));
        }
        Json::Object(fields) => {
            fields.iter_mut().for_each(|(name, field)| generalise(field, others.map(|it| &it[name]), least));
        }
        Json::Number(_) if others.iter().any(|other| *other != first) => {
            let whole = |number: &Json| number.as_f64().map_or(0, |number| number as i64);
            let (base, [by_batch, by_length, by_both]) = (whole(first), others.map(whole));
            let [batch, length] = [least.batch, least.length].map(|size| size as i64);
            let both = by_both - by_batch - by_length + base;
            let (per_batch, per_length) = (by_batch - base - both * length, by_length - base - both * batch);
            let constant = base - per_batch * batch - per_length * length - both * batch * length;
            let terms = [[constant, 0, 0], [per_batch, 1, 0], [per_length, 0, 1], [both, 1, 1]];
            *first = json!({POLYNOMIAL: Vec::from_iter(terms.into_iter().filter(|term| term[0] != 0))});
        }
        _ => {}
    }
}

fn substitute(json: &mut Json, sizes: Sizes) -> Result<(), String> {
    if let Some(terms) = json.get(POLYNOMIAL) {
        let terms = Vec::<(i64, u32, u32)>::deserialize(terms).map_err(|error| error.to_string())?;
        let power = |size: usize, power| i64::try_from(size).ok()?.checked_pow(power);
        let sum = terms.into_iter().try_fold(0i64, |sum, (coefficient, batch, length)| {
            let term = coefficient.checked_mul(power(sizes.batch, batch)?)?;
            sum.checked_add(term.checked_mul(power(sizes.length, length)?)?)
        });
        *json = sum.ok_or("a polynomial overflows")?.into();
    }
    match json {
        Json::Array(items) => items.iter_mut().try_for_each(|item| substitute(item, sizes)),
        Json::Object(fields) => fields.values_mut().try_for_each(|field| substitute(field, sizes)),
        _ => Ok(()),
    }
}
