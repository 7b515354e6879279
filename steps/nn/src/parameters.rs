//! A model's named arrays and their places in one flat array.
//!
//! Weights, gradients and optimizer moments all use this one layout.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use engine_kernels::{Buffer, LANES};

use crate::graph::{MOST_NUMBERS, count};
use crate::{Graph, GraphError, Key, Result, Storage};

/// A parameter's first values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    /// All the same.
    Constant(f32),
    /// Uniform within plus and minus this bound.
    Uniform(f32),
    /// Normal around zero with this standard deviation.
    Normal(f32),
}

impl Init {
    /// PyTorch's default for the weights and biases of a layer whose outputs each see `fan_in` inputs.
    pub fn for_fan_in(fan_in: usize) -> Self {
        Self::Uniform(1.0 / (fan_in as f32).sqrt())
    }

    fn draw(self, key: Key, index: usize) -> f32 {
        match self {
            Self::Constant(value) => value,
            Self::Uniform(bound) => (2.0 * key.uniform(index as u64) - 1.0) * bound,
            Self::Normal(deviation) => key.normal(index as u64) * deviation,
        }
    }
}

/// What changes a parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The optimizer does.
    Learned,
    /// It is a running average. In the gradient's place stands the update's own statistic, towards which
    /// it moves: `value += momentum * (statistic - value)`.
    Statistic {
        /// The weight of the newest update.
        momentum: f32,
    },
    /// Nothing does, as with the weights under a low-rank adapter.
    Fixed,
}

/// One named array.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its dotted name, as in checkpoints.
    pub name: String,
    /// Its shape in PyTorch's layout.
    pub shape: Vec<usize>,
    /// Its first values.
    pub init: Init,
    /// Its order in the flat array.
    pub storage: Storage,
    /// What changes it.
    pub role: Role,
    /// Its place in the flat array, padding included. [`Parameters::of`] sets it.
    pub range: Range<usize>,
}

impl Parameter {
    /// A parameter for [`Graph::declare`], which names it.
    pub fn new(shape: &[usize], init: Init, storage: Storage, role: Role) -> Self {
        Self { name: String::new(), shape: shape.to_vec(), init, storage, role, range: 0..0 }
    }

    /// The number of its values, without padding.
    pub fn count(&self) -> usize {
        count(&self.shape)
    }

    /// Its values in `flat`, in PyTorch's order.
    pub fn export(&self, flat: &[f32]) -> Vec<f32> {
        let (stored, mut values) = (&flat[self.range.clone()], vec![0.0; self.count()]);
        self.storage.for_each(&self.shape, |index, place| values[index] = stored[place]);
        values
    }

    /// Sets its values in `flat` from PyTorch's order. Panics unless there are [`count`](Self::count).
    pub fn import(&self, flat: &mut [f32], values: &[f32]) {
        assert_eq!(values.len(), self.count(), "the size of `{}`", self.name);
        self.fill(flat, |index| values[index]);
    }

    /// Sets its first values in `flat`. They depend on `key` and its name, not on the other parameters.
    pub fn initialise(&self, flat: &mut [f32], key: Key) {
        let key = key.named(&self.name);
        self.fill(flat, |index| self.init.draw(key, index));
    }

    fn fill(&self, flat: &mut [f32], value: impl Fn(usize) -> f32) {
        let stored = &mut flat[self.range.clone()];
        self.storage.for_each(&self.shape, |index, place| stored[place] = value(index));
    }

    pub(crate) fn agrees_with(&self, other: &Self) -> Result<()> {
        let problem = if self.shape != other.shape {
            format!("`{}` is used with the shapes {:?} and {:?}", self.name, self.shape, other.shape)
        } else if self.storage != other.storage {
            format!("`{}` is used by layers of different kinds", self.name)
        } else {
            return Ok(());
        };
        Err(GraphError { layer: String::new(), problem })
    }
}

/// All of a model's parameters, in the order of their first use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    list: Vec<Parameter>,
    by_name: BTreeMap<String, usize>,
    flat_len: usize,
}

impl Parameters {
    /// The parameters of these graphs together; graphs share those of the same name.
    pub fn of<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Result<Self> {
        let mut all = Self::default();
        for graph in graphs {
            for (parameter, value) in &graph.parameters {
                if let Some(earlier) = all.find(&parameter.name) {
                    earlier.agrees_with(parameter)?;
                    continue;
                }
                let range = all.flat_len..all.flat_len.saturating_add(graph.len(*value));
                graph.require(range.end <= MOST_NUMBERS, || {
                    format!(
                        "`{}` of shape {:?} takes the model past {MOST_NUMBERS} numbers",
                        parameter.name, parameter.shape
                    )
                })?;
                all.flat_len = range.end.next_multiple_of(LANES);
                all.by_name.insert(parameter.name.clone(), all.list.len());
                all.list.push(Parameter { range, ..parameter.clone() });
            }
        }
        Ok(all)
    }

    /// The length of the flat array.
    pub fn flat_len(&self) -> usize {
        self.flat_len
    }

    /// The parameter of this name.
    pub fn find(&self, name: &str) -> Option<&Parameter> {
        self.by_name.get(name).map(|&index| &self.list[index])
    }

    /// A flat array of first values.
    pub fn initial(&self, key: Key) -> Buffer {
        let mut flat = Buffer::zeros(self.flat_len);
        self.iter().for_each(|parameter| parameter.initialise(&mut flat, key));
        flat
    }
}

impl Deref for Parameters {
    type Target = [Parameter];
    fn deref(&self) -> &[Parameter] {
        &self.list
    }
}
