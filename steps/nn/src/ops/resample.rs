//! Average pooling, means and upsampling: each is a fixed mixture of the positions along an axis.

use std::sync::{Arc, LazyLock};

use engine_kernels::resample::resample;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::count;
use crate::{Backward, Call, Description, Gradients, Graph, Operation, Pooling, Result, Value};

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
type Terms = Vec<(usize, f32)>;
type Table = LazyLock<Vec<Terms>, Box<dyn FnOnce() -> Vec<Terms> + Send>>;

struct Resample {
    /// The terms of each output position.
    mixture: Arc<Table>,
    /// A bound on the number of all terms.
    terms: usize,
    /// The positions of the input and of the output.
    positions: usize,
    outputs: usize,
    inner: usize,
}

fn transposed(mixture: &[Terms], positions: usize) -> Vec<Terms> {
    let mut counts = vec![0; positions];
    mixture.iter().flatten().for_each(|&(input, _)| counts[input] += 1);
    let mut transposed = Vec::from_iter(counts.into_iter().map(Vec::with_capacity));
    for (output, terms) in mixture.iter().enumerate() {
        terms.iter().for_each(|&(input, weight)| transposed[input].push((output, weight)));
    }
    transposed
}

impl Operation for Resample {
    fn name(&self) -> &'static str {
        "resample"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Resample { mixture: &self.mixture, positions: self.positions, inner: self.inner })
    }

    fn run(&self, mut call: Call) {
        let ([input], [output]) = call.operands();
        resample(call.team, &self.mixture, [self.positions, self.inner], input, output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let (forward, positions) = (self.mixture.clone(), self.positions);
        let mixture = Arc::new(Table::new(Box::new(move || transposed(&forward, positions))));
        let transposed = Self { mixture, positions: self.outputs, outputs: positions, ..*self };
        Ok(vec![Some(graph.apply(transposed, &[node.upstream], &graph.shape(node.inputs[0])))])
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }

    fn table_bytes(&self) -> usize {
        // The allocator keeps up to three words beside each list.
        let lists = self.outputs.saturating_mul(size_of::<Terms>() + 3 * size_of::<usize>());
        lists.saturating_add(self.terms.saturating_mul(size_of::<(usize, f32)>()))
    }
}

impl Graph {
    /// The mean of each channel in each window. Padding counts as zeros.
    pub fn average_pool(&mut self, mut x: Value, pooling: Pooling) -> Result<Value> {
        let (window, Pooling { size, stride, padding }) = (pooling.over(self, x)?, pooling);
        for axis in 0..2 {
            x = self.mix(x, axis + 1, [window.output()[axis], size], move |position| {
                let covered = (position * stride).saturating_sub(padding)
                    ..window.input[axis].min(position * stride + size - padding);
                covered.map(|source| (source, 1.0 / size as f32)).collect()
            });
        }
        Ok(x)
    }

    /// The mean of each channel over each image: `[examples, channels]`.
    pub fn global_average_pool(&mut self, x: Value) -> Result<Value> {
        let [examples, height, width, channels] = self.image_axes(x)?;
        let pixels = height * width;
        let x = self.reshape(x, &[examples, pixels, channels])?;
        let means = self
            .mix(x, 1, [1, pixels], move |_| (0..pixels).map(|pixel| (pixel, 1.0 / pixels as f32)).collect());
        self.reshape(means, &[examples, channels])
    }

    /// Resizes images to this height and width.
    pub fn resize(&mut self, mut x: Value, size: [usize; 2], interpolation: Interpolation) -> Result<Value> {
        let [_, height, width, _] = self.image_axes(x)?;
        let sane = size.iter().all(|side| (1..=LONGEST_SIDE).contains(side));
        self.require(sane, || format!("cannot resize to {size:?}: a side is from 1 to {LONGEST_SIDE}"))?;
        for (axis, from, to) in [(1, height, size[0]), (2, width, size[1])] {
            x = self.mix(x, axis, [to, 2], move |position| match interpolation {
                Interpolation::Nearest => vec![(position * from / to, 1.0)],
                Interpolation::Bilinear => {
                    let source = ((position as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
                    let (before, beyond) = (source as usize, source.fract() as f32);
                    vec![(before, 1.0 - beyond), ((before + 1).min(from - 1), beyond)]
                }
            });
        }
        Ok(x)
    }

    /// Gives `axis` the length `len`; `terms` says what each of its positions mixes, which is `widest` others at most.
    pub(super) fn mix(
        &mut self,
        x: Value,
        axis: usize,
        [len, widest]: [usize; 2],
        terms: impl Fn(usize) -> Terms + Send + 'static,
    ) -> Value {
        let mut shape = self.shape(x);
        let operation = Resample {
            mixture: Arc::new(Table::new(Box::new(move || (0..len).map(terms).collect()))),
            terms: len.saturating_mul(widest),
            outputs: len,
            positions: shape[axis],
            inner: count(&shape[axis + 1..]),
        };
        shape[axis] = len;
        self.apply(operation, &[x], &shape)
    }
}
