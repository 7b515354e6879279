//! Building the graph of a trace for one batch.

use std::collections::BTreeMap;

use engine_ir::primitives::random::Share;
use engine_ir::{DType, Graph, GraphError, Init, Mode, Result, Sizes, count};

use crate::call::{Call, Origins};
use crate::file::{Entry, Kind, Variant};
use crate::formula::map;
use crate::{Site, Tensor, Trace, ops};

/// Inputs or outputs, by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// Why a trace has no graph, and at which node, if at any.
#[derive(Debug)]
pub struct LoweringError(pub GraphError, pub Option<Site>);

impl From<GraphError> for LoweringError {
    fn from(error: GraphError) -> Self {
        Self(error, None)
    }
}

impl Trace {
    /// Adds its nodes and declares its parameters, in the current scope.
    pub fn lower(
        &self,
        graph: &mut Graph,
        inputs: &Tensors,
        sizes: Sizes,
    ) -> std::result::Result<Tensors, LoweringError> {
        let mode = if graph.training() { Mode::Training } else { Mode::Evaluation };
        let outputs = match (self.variant(mode, sizes), self.variant(mode, Sizes { batch: 1, ..sizes })) {
            (Some(variant), _) => self.lower_variant(graph, variant, inputs, sizes)?,
            (None, Some(variant)) if !self.mixes_examples && variant.1.changes.is_empty() => {
                self.lower_by_example(graph, variant, inputs, sizes)?
            }
            _ => {
                let Sizes { batch, length } = sizes;
                let of_length = if length > 0 { format!(" of length {length}") } else { String::new() };
                return Err(graph
                    .error(format!("the module has no graph for {batch} examples{of_length}"))
                    .into());
            }
        };
        // Those that no node reads belong to the `state_dict` too.
        for (name, entry) in &self.state {
            entry
                .role()
                .map(|role| graph.declare(name, &entry.shape, Init::Constant(0.0), role))
                .transpose()?;
        }
        Ok(outputs)
    }

    fn lower_by_example(
        &self,
        graph: &mut Graph,
        variant: (Site, &Variant),
        inputs: &Tensors,
        sizes: Sizes,
    ) -> std::result::Result<Tensors, LoweringError> {
        let mut parts = BTreeMap::<String, Vec<Tensor>>::new();
        for row in 0..sizes.batch {
            let own =
                inputs.iter().map(|(name, it)| Ok((name.clone(), it.slice(graph, 0, row..row + 1, 1)?)));
            let own = own.collect::<Result<_>>()?;
            for (name, output) in self.lower_variant(graph, variant, &own, Sizes { batch: 1, ..sizes })? {
                parts.entry(name).or_default().push(output);
            }
        }
        let joined =
            parts.into_iter().map(|(name, parts)| Ok((name, Tensor::concatenate(graph, &parts, 0)?)));
        Ok(joined.collect::<Result<_>>()?)
    }

    fn lower_variant(
        &self,
        graph: &mut Graph,
        (site, variant): (Site, &Variant),
        inputs: &Tensors,
        sizes: Sizes,
    ) -> std::result::Result<Tensors, LoweringError> {
        let (mut tensors, mut origins) = (Vec::new(), Origins::default());
        for (position, node) in variant.nodes.iter().enumerate() {
            let lowered = graph.scope(&node.layer, |graph| {
                self.results(
                    &mut Call { graph, origins: &mut origins, node, tensors: &tensors, sizes },
                    inputs,
                )
            });
            let first = tensors.len();
            tensors.extend(
                lowered.map_err(|error| LoweringError(error, Some(Site { node: position, ..site })))?,
            );
            // At once, so that a frozen layer's buffers stay as they are.
            for (name, number) in
                variant.changes.iter().filter(|(_, number)| (first..tensors.len()).contains(number))
            {
                tensors[*number].as_ref().map(|new| self.change(graph, name, new)).transpose()?;
            }
        }
        let output = |(name, &number): (&String, &usize)| match tensors.get(number) {
            Some(Some(tensor)) => Ok((name.clone(), tensor.clone())),
            _ => Err(graph.error(format!("no node computes the output `{name}`")).into()),
        };
        variant.outputs.iter().map(output).collect()
    }

    /// A node's results, with the types and shapes that they have in PyTorch.
    fn results(&self, call: &mut Call, inputs: &Tensors) -> Result<Vec<Option<Tensor>>> {
        let (node, name) = (call.node, call.text("name").unwrap_or_default());
        let mut found = match node.op.as_str() {
            _ if call.shape()?.contains(&0) && node.results.len() == 1 => Vec::new(),
            "input" => Vec::from_iter(inputs.get(name).cloned().map(Some)),
            "state" => vec![Some(self.state_of(call, name)?)],
            op => ops::find(op).map_or_else(|| call.unsupported("at all"), Ok)?.apply(call)?,
        }
        .into_iter();
        let finish = |expected: &Option<_>| {
            let (found, Some(expected)) = (found.next().flatten(), expected) else { return Ok(None) };
            let shape = call.shape_of(expected)?;
            let tensor = match found {
                _ if count(&shape) == 0 => Tensor::full(call.graph, expected.dtype, &shape, 0.0),
                Some(found) => found,
                None => return call.unsupported("with all its results"),
            };
            // An operation may leave axes of length 1 for this to add or drop.
            let long = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&len| len != 1));
            call.graph.require(long(&tensor.shape) == long(&shape), || {
                format!("`{}` gives the shape {:?}, where PyTorch's gives {shape:?}", node.op, tensor.shape)
            })?;
            let tensor = if tensor.shape == shape { tensor } else { tensor.reshape(call.graph, &shape)? };
            tensor.cast(call.graph, expected.dtype).map(Some)
        };
        node.results.iter().map(finish).collect()
    }

    fn entry(&self, graph: &Graph, name: &str) -> Result<&Entry> {
        self.state.get(name).ok_or_else(|| graph.error(format!("the module has no `{name}`")))
    }

    fn state_of(&self, call: &mut Call, name: &str) -> Result<Tensor> {
        let entry = self.entry(call.graph, name)?;
        let Some(role) = entry.role() else {
            let constant = call.graph.tensor(entry.element(), &entry.shape, &self.constants[name])?;
            return Ok(call.wrap(constant));
        };
        let value = call.graph.declare(name, &entry.shape, Init::Constant(0.0), role)?;
        call.origins.parameters.insert(value, (role, entry.momentum.is_some()));
        let tensor = call.wrap(value);
        if entry.kind == Kind::Changing && entry.element() != DType::F32 {
            // A mean over shards is whole only up to rounding.
            return map(call.graph, [&tensor], |[x]| (x + 0.5).floor());
        }
        Ok(tensor)
    }

    fn change(&self, graph: &mut Graph, name: &str, new: &Tensor) -> Result<()> {
        let entry = self.entry(graph, name)?;
        let Some(role) = entry.role().filter(|_| graph.training()) else { return Ok(()) };
        let buffer = graph.declare(name, &entry.shape, Init::Constant(0.0), role)?;
        let (new, share) = (new.cast(graph, DType::F32)?.to_value(graph)?, graph.push(Share, &[])?);
        graph.multiply(new, share).and_then(|term| graph.observe(buffer, term))
    }
}
