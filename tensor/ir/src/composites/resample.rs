//! Average pooling, means and upsampling: each is a fixed mixture of the positions along an axis.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, GradientKernel, Gradients, Graph, Pooling, Result, Type, Value};

/// How the pixels of a resized image are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Interpolation {
    /// Each copies one source pixel.
    #[default]
    Nearest,
    /// Each blends four source pixels, as in PyTorch without `align_corners`.
    Bilinear,
}

/// No side of a resized image is longer.
const LONGEST_SIDE: usize = 1 << 16;

/// The input positions that one output position mixes, with their weights.
pub type Terms = Vec<(usize, f32)>;

/// Mixes the positions along one axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resample {
    /// The axis.
    pub axis: usize,
    /// How.
    pub method: Method,
}

/// What each new position is made of.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The sum of all.
    Sum,
    /// Their mean.
    Mean,
    /// The mean of a window.
    Average(Pooling),
    /// Its neighbours, among this many new positions.
    Resize(usize, Interpolation),
    /// These terms.
    Given(Vec<Terms>),
}

impl Resample {
    /// The number of new positions for `from` old ones, and the most terms in one.
    fn extent(&self, from: usize) -> [usize; 2] {
        match self.method {
            Method::Sum | Method::Mean => [1, from],
            Method::Average(Pooling { size, stride, padding }) => {
                [(from + 2 * padding - size) / stride + 1, size]
            }
            Method::Resize(to, _) => [to, 2],
            Method::Given(ref mixture) => [mixture.len(), mixture.iter().map(Vec::len).max().unwrap_or(0)],
        }
    }

    /// The terms of each new position.
    pub fn mixture(&self, from: usize) -> Vec<Terms> {
        let terms = |position: usize| match self.method {
            Method::Given(ref mixture) => mixture[position].clone(),
            Method::Sum => (0..from).map(|source| (source, 1.0)).collect(),
            Method::Mean => (0..from).map(|source| (source, 1.0 / from as f32)).collect(),
            Method::Average(Pooling { size, stride, padding }) => {
                let covered =
                    (position * stride).saturating_sub(padding)..from.min(position * stride + size - padding);
                covered.map(|source| (source, 1.0 / size as f32)).collect()
            }
            Method::Resize(to, Interpolation::Nearest) => vec![(position * from / to, 1.0)],
            Method::Resize(to, Interpolation::Bilinear) => {
                let source = ((position as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
                let (before, beyond) = (source as usize, source.fract() as f32);
                vec![(before, 1.0 - beyond), ((before + 1).min(from - 1), beyond)]
            }
        };
        (0..self.extent(from)[0]).map(terms).collect()
    }

    /// The terms of the gradient of each old position.
    pub fn transposed_mixture(&self, from: usize) -> Vec<Terms> {
        let (mixture, mut counts) = (self.mixture(from), vec![0; from]);
        mixture.iter().flatten().for_each(|&(input, _)| counts[input] += 1);
        let mut transposed = Vec::from_iter(counts.into_iter().map(Vec::with_capacity));
        for (output, terms) in mixture.iter().enumerate() {
            terms.iter().for_each(|&(input, weight)| transposed[input].push((output, weight)));
        }
        transposed
    }

    /// A bound on the bytes of either mixture.
    pub fn mixture_bytes(&self, from: usize) -> usize {
        let [to, widest] = self.extent(from);
        // The allocator keeps up to three words beside each list.
        let lists = to.max(from).saturating_mul(size_of::<Terms>() + 3 * size_of::<usize>());
        lists.saturating_add(to.saturating_mul(widest).saturating_mul(size_of::<(usize, f32)>()))
    }
}

impl Definition for Resample {
    fn name(&self) -> &'static str {
        "resample"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x] = operands(inputs)?;
        let from = x.require(DType::F32)?.require_axis(self.axis)?;
        match self.method {
            Method::Average(pooling) => _ = pooling.over(&Type::floats(&[1, from, from, 1]))?,
            Method::Resize(to, _) => {
                require!(
                    (1..=LONGEST_SIDE).contains(&to),
                    "cannot resize to {to}: a side is from 1 to {LONGEST_SIDE}"
                );
            }
            Method::Given(ref mixture) => {
                require!(
                    mixture.iter().flatten().all(|&(source, _)| source < from),
                    "a term lies beyond {from} positions"
                );
            }
            Method::Sum | Method::Mean => {}
        }
        Ok(vec![x.resized(self.axis, self.extent(from)[0])])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| {
            graph.gradient(GradientKernel::Resample(self.clone()), &[node.upstream], node.inputs[0])
        })
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let input = graph.type_of(inputs[0]).clone();
        let sizes @ [_, from, _] = input.along(self.axis);
        let mixture = self.mixture(from);
        let mut matrix = vec![0.0; mixture.len() * from];
        for (row, terms) in matrix.chunks_mut(from).zip(&mixture) {
            terms.iter().for_each(|&(source, weight)| row[source] += weight);
        }
        let (matrix, x) = (graph.vector(&matrix), graph.reshape(inputs[0], &sizes)?);
        let y = graph.reshape(matrix, &[mixture.len(), from]).and_then(|matrix| graph.matmul(matrix, x))?;
        Ok(Some(vec![graph.reshape(y, &input.resized(self.axis, mixture.len()).shape)?]))
    }

    fn treats_examples_apart(&self) -> bool {
        self.axis > 0
    }
}

impl Graph {
    /// The mean of each channel in each window. Padding counts as zeros.
    pub fn average_pool(&mut self, x: Value, pooling: Pooling) -> Result<Value> {
        pooling.over(self.type_of(x)).map_err(|problem| self.error(problem))?;
        [1, 2]
            .into_iter()
            .try_fold(x, |x, axis| self.push(Resample { axis, method: Method::Average(pooling) }, &[x]))
    }

    /// The mean of each channel over each image: `[examples, channels]`.
    pub fn global_average_pool(&mut self, x: Value) -> Result<Value> {
        let [examples, height, width, channels] = self.image_axes(x)?;
        let x = self.reshape(x, &[examples, height * width, channels])?;
        let means = self.push(Resample { axis: 1, method: Method::Mean }, &[x])?;
        self.reshape(means, &[examples, channels])
    }

    /// Resizes images to this height and width.
    pub fn resize(&mut self, x: Value, size: [usize; 2], interpolation: Interpolation) -> Result<Value> {
        self.image_axes(x)?;
        let sane = size.iter().all(|side| (1..=LONGEST_SIDE).contains(side));
        self.require(sane, || format!("cannot resize to {size:?}: a side is from 1 to {LONGEST_SIDE}"))?;
        let resize = |axis: usize| Resample { axis, method: Method::Resize(size[axis - 1], interpolation) };
        [1, 2].into_iter().try_fold(x, |x, axis| self.push(resize(axis), &[x]))
    }
}
