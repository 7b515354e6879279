//! One model for all sizes, from its translations at several.

use std::collections::BTreeMap;

use engine_ir::{GraphError, Sizes};

use crate::builder::{Attribute, Builder, Constant, Id, Tensor};
use crate::messages::DataType;
use crate::polynomial::Polynomial;
use crate::serialize::Names;
use crate::translate::{Boundary, Translation, translate};
use crate::{Axis, Forward, Model, Port};

/// Two to fit and one to check. At a size of 1, and at the longest length, graphs leave out nodes that do nothing.
const BATCHES: [usize; 3] = [2, 3, 11];
const LENGTHS: [usize; 7] = [2, 3, 4, 5, 12, 33, 64];
/// Beyond it, a large model's attention has more scores than a graph allows.
const FARTHEST: usize = 8191;

type Sample = (Sizes, Translation);

impl Model {
    /// Translates what `build` builds, for any batch size and any length up to `longest`, which is 0 if there is none.
    ///
    /// If the nodes depend on the length, the length is fixed at `longest`. If they depend on the batch size, it is 1.
    pub fn trace<E: From<GraphError>>(
        longest: usize,
        build: impl Fn(Sizes) -> Result<Forward, E>,
    ) -> Result<Self, E> {
        let sample = |batch, length| {
            let sizes = Sizes { batch, length };
            Ok::<_, E>((sizes, translate(build(sizes)?)?))
        };
        let sample_if_valid = |batch, length| sample(batch, length).ok();
        for batches in [&BATCHES[..], &[1]] {
            let has_fixed_batch = batches.len() == 1;
            if let Some(model) = at_any_length(batches, longest, sample_if_valid).and_then(|all| merge(&all))
            {
                return Ok(Self { has_fixed_batch, ..model });
            }
            let samples =
                match batches.iter().map(|&batch| sample(batch, longest)).collect::<Result<Vec<_>, E>>() {
                    Err(error) if has_fixed_batch => return Err(error),
                    samples => samples.ok(),
                };
            if let Some(model) = samples.and_then(|all| merge(&all)) {
                return Ok(Self { has_fixed_batch, fixed_length: (longest > 1).then_some(longest), ..model });
            }
        }
        unreachable!("one sample agrees with itself")
    }
}

/// Samples that settle a polynomial and check it, unless their nodes differ. A model may refuse some lengths.
fn at_any_length(
    batches: &[usize],
    longest: usize,
    sample: impl Fn(usize, usize) -> Option<Sample>,
) -> Option<Vec<Sample>> {
    let farthest = longest.checked_sub(1).filter(|&length| length > 1)?.min(FARTHEST);
    let mut samples: Vec<Sample> = Vec::new();
    for length in LENGTHS.into_iter().filter(|&length| length < farthest).chain([farthest]) {
        samples.extend(sample(batches[0], length));
        // The long samples of an unrolled loop would be large.
        if samples.last().is_some_and(|last| !is_alike(&samples[0].1, &last.1)) {
            return None;
        }
    }
    let lengths = Vec::from_iter(samples.get(..4)?.iter().map(|(sizes, _)| sizes.length));
    for &batch in &batches[1..] {
        for &length in &lengths {
            samples.push(sample(batch, length)?);
        }
    }
    Some(samples)
}

/// Whether they differ in nothing but the values of constants and the lengths of the ports' axes.
fn is_alike(a: &Translation, b: &Translation) -> bool {
    let (ours, theirs) = (&a.builder.tensors, &b.builder.tensors);
    let tensors_agree = |pair: (&Tensor, &Tensor)| match pair {
        (Tensor::Constant(a), Tensor::Constant(b)) => (a.dtype, &a.shape) == (b.dtype, &b.shape),
        (a, b) => a == b,
    };
    let ports = |it: &Translation| {
        let all = it.inputs.iter().chain(&it.outputs);
        Vec::from_iter(all.map(|port| (port.name.clone(), port.dtype, port.shape.len(), port.tensor)))
    };
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(tensors_agree) && ports(a) == ports(b)
}

/// The model that is each of the samples at its sizes, if there is one.
fn merge(samples: &[Sample]) -> Option<Model> {
    let first = &samples[0].1;
    if !samples.iter().all(|(_, other)| is_alike(first, other)) {
        return None;
    }
    let mut merger =
        Merger { samples, builder: Builder::default(), known: BTreeMap::new(), sizes: [None; 2] };
    let mut merged: Vec<Id> = Vec::new();
    // The inputs come first, and the sizes are read from them.
    for (position, tensor) in first.builder.tensors.iter().enumerate() {
        merger.builder.layer = first.builder.layers[position].clone();
        let mut tensor = tensor.clone();
        if let Tensor::Node { inputs, .. } = &mut tensor {
            inputs.iter_mut().for_each(|input| *input = merged[input.0]);
        }
        merged.push(match tensor {
            Tensor::Input(input) => merger.input(input),
            Tensor::Constant(constant) => merger.constant(position, constant)?,
            _ => merger.shared(tensor),
        });
    }
    let ports = |side: fn(&Translation) -> &[Boundary]| {
        let port = |(position, it): (usize, &Boundary)| {
            let axes =
                (0..it.shape.len()).map(|axis| merger.axis(|sample| side(sample)[position].shape[axis]));
            let ((data_type, dtype), shape) = (Port::type_for(it.dtype), axes.collect::<Option<_>>()?);
            Some(Port { name: it.name.clone(), dtype, shape, data_type, tensor: merged[it.tensor.0] })
        };
        side(first).iter().enumerate().map(port).collect::<Option<Vec<_>>>()
    };
    let (mut inputs, mut outputs) = (ports(|it| &it.inputs)?, ports(|it| &it.outputs)?);
    // Callers count on the names of the first output and of the inputs, so those give way last.
    let (mut names, first_outputs) = (Names::default(), outputs.len().min(1));
    let (main, others) = outputs.split_at_mut(first_outputs);
    main.iter_mut().chain(&mut inputs).chain(others).for_each(|port| port.name = names.claim(&port.name));
    Some(Model { tensors: merger.builder, inputs, outputs, has_fixed_batch: false, fixed_length: None })
}

struct Merger<'a> {
    samples: &'a [Sample],
    builder: Builder,
    known: BTreeMap<Tensor, Id>,
    /// The batch size and the length, each as a vector of one number.
    sizes: [Option<Id>; 2],
}

impl Merger<'_> {
    /// Adds a tensor unless an equal one is there. All layers then share one mask, and one of each shape.
    fn shared(&mut self, tensor: Tensor) -> Id {
        *self.known.entry(tensor).or_insert_with_key(|tensor| self.builder.push(tensor.clone()))
    }

    fn node(
        &mut self,
        operator: &'static str,
        inputs: &[Id],
        attributes: &[(&'static str, Attribute)],
    ) -> Id {
        self.shared(Tensor::Node {
            operator,
            inputs: inputs.to_vec(),
            attributes: attributes.to_vec(),
            outputs: 1,
        })
    }

    fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> Id {
        let bits = Vec::from_iter(values.into_iter().map(|value| (value as f64).to_bits()));
        self.shared(Tensor::Constant(Constant { dtype: DataType::Int64, shape: vec![bits.len()], bits }))
    }

    fn fit(&self, number: impl Fn(&Translation) -> f64) -> Option<Polynomial> {
        Polynomial::through(&Vec::from_iter(
            self.samples.iter().map(|(sizes, sample)| (*sizes, number(sample))),
        ))
    }

    fn axis(&self, len: impl Fn(&Translation) -> usize) -> Option<Axis> {
        let first = len(&self.samples[0].1);
        if self.samples.iter().all(|(_, sample)| len(sample) == first) {
            return Some(Axis::Fixed(first));
        }
        self.fit(|sample| len(sample) as f64).map(|polynomial| Axis::Free(polynomial.to_string()))
    }

    fn input(&mut self, position: usize) -> Id {
        let input = self.shared(Tensor::Input(position));
        for axis in 0..self.samples[0].1.inputs[position].shape.len() {
            let len = self.fit(|sample| sample.inputs[position].shape[axis] as f64);
            let size = [Polynomial::BATCH, Polynomial::LENGTH].iter().position(|&size| Some(size) == len);
            if let Some(size) = size.filter(|&size| self.sizes[size].is_none()) {
                let range = [("start", Attribute::Int(axis)), ("end", Attribute::Int(axis + 1))];
                self.sizes[size] = Some(self.node("Shape", &[input], &range));
            }
        }
        input
    }

    /// The constant at `position`, or if that differs among the samples, nodes that compute it.
    fn constant(&mut self, position: usize, first: Constant) -> Option<Id> {
        fn bits(sample: &Translation, position: usize) -> &[u64] {
            let Tensor::Constant(constant) = &sample.builder.tensors[position] else {
                unreachable!("they are alike")
            };
            &constant.bits
        }
        if self.samples.iter().all(|(_, sample)| bits(sample, position) == first.bits) {
            return Some(self.shared(Tensor::Constant(first)));
        }
        let elements = (0..first.bits.len()).map(|element| {
            let polynomial = self.fit(|sample| f64::from_bits(bits(sample, position)[element]))?;
            self.evaluate(polynomial)
        });
        let mut computed = match elements.collect::<Option<Vec<Id>>>()?[..] {
            [only] => only,
            ref all => self.node("Concat", all, &[("axis", Attribute::Int(0))]),
        };
        if first.shape.len() != 1 {
            let shape = self.integers(first.shape.iter().map(|&len| len as i64));
            computed = self.node("Reshape", &[computed, shape], &[]);
        }
        if first.dtype != DataType::Int64 {
            computed = self.node("Cast", &[computed], &[("to", Attribute::Int(first.dtype as usize))]);
        }
        Some(computed)
    }

    fn evaluate(&mut self, polynomial: Polynomial) -> Option<Id> {
        let mut terms = Vec::new();
        for (coefficient, powers) in polynomial.terms() {
            let sizes = self.sizes.into_iter().zip(powers).flat_map(|(size, power)| vec![size; power]);
            let mut factors = sizes.collect::<Option<Vec<Id>>>()?;
            if coefficient != 1 || factors.is_empty() {
                factors.push(self.integers([coefficient]));
            }
            terms.extend(factors.into_iter().reduce(|a, b| self.node("Mul", &[a, b], &[])));
        }
        let sum = terms.into_iter().reduce(|a, b| self.node("Add", &[a, b], &[]));
        Some(sum.unwrap_or_else(|| self.integers([0])))
    }
}
