//! A model's named arrays and their places in one flat array.
//!
//! Weights, gradients and optimizer moments all use this one layout.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use engine_ir::primitives::sources::Declaration;
use engine_ir::{Graph, GraphError, Init, Layout, MOST_NUMBERS, Result, Role, count};
use engine_kernels::{Buffer, LANES};
use engine_random::Key;

use crate::layout::wanted;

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
    pub layout: Layout,
    /// What changes it.
    pub role: Role,
    /// Its place in the flat array, padding included.
    pub range: Range<usize>,
}

impl Parameter {
    /// The number of its values, without padding.
    pub fn count(&self) -> usize {
        count(&self.shape)
    }

    /// Its values in `flat`, in PyTorch's order.
    pub fn export(&self, flat: &[f32]) -> Vec<f32> {
        let (stored, mut values) = (&flat[self.range.clone()], vec![0.0; self.count()]);
        self.layout.for_each(&self.shape, |index, place| values[index] = stored[place]);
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
        self.fill(flat, |index| match self.init {
            Init::Constant(value) => value,
            Init::Uniform(bound) => (2.0 * key.uniform(index as u64) - 1.0) * bound,
            Init::Normal(deviation) => key.normal(index as u64) * deviation,
        });
    }

    fn fill(&self, flat: &mut [f32], value: impl Fn(usize) -> f32) {
        let stored = &mut flat[self.range.clone()];
        self.layout.for_each(&self.shape, |index, place| stored[place] = value(index));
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
    /// The parameters of these graphs together; graphs share those of the same name. Each lies as the first
    /// dense or convolutional layer that reads it wants.
    pub fn of<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Result<Self> {
        let mut all = Self::default();
        for graph in graphs {
            let mut layouts = vec![Layout::Dense; graph.value_count()];
            for (_, value) in graph.declarations().filter(|(it, _)| it.is_vocabulary && it.shape.len() == 2) {
                layouts[value.index()] = Layout::MATRIX;
            }
            for node in graph.nodes().iter().rev().filter(|node| node.inputs.len() > 1) {
                let layout = Some(wanted(graph, node, 1)).filter(|layout| *layout != Layout::Dense);
                layout.into_iter().for_each(|layout| layouts[node.inputs[1].index()] = layout);
            }
            graph
                .declarations()
                .try_for_each(|(declaration, value)| all.add(declaration, layouts[value.index()]))?;
        }
        Ok(all)
    }

    fn add(&mut self, declaration: &Declaration, layout: Layout) -> Result<()> {
        let Declaration { name, shape, init, role, .. } = declaration.clone();
        if self.by_name.contains_key(&name) {
            return self.position_of(declaration).map(drop);
        }
        let range = self.flat_len..self.flat_len.saturating_add(count(&layout.stored_shape(&shape)));
        if range.end > MOST_NUMBERS {
            return Err(error(format!(
                "`{name}` of shape {shape:?} takes the model past {MOST_NUMBERS} numbers"
            )));
        }
        self.flat_len = range.end.next_multiple_of(LANES);
        self.by_name.insert(name.clone(), self.list.len());
        self.list.push(Parameter { name, shape, init, layout, role, range });
        Ok(())
    }

    /// The position of the parameter that a graph declares.
    pub fn position_of(&self, Declaration { name, shape, .. }: &Declaration) -> Result<usize> {
        let position = *self.by_name.get(name).ok_or_else(|| error(format!("the model has no `{name}`")))?;
        match &self.list[position].shape {
            own if own == shape => Ok(position),
            own => Err(error(format!("`{name}` is used with the shapes {own:?} and {shape:?}"))),
        }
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

fn error(problem: String) -> GraphError {
    GraphError { layer: String::new(), problem }
}

impl Deref for Parameters {
    type Target = [Parameter];
    fn deref(&self) -> &[Parameter] {
        &self.list
    }
}
