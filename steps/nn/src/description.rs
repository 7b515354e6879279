//! What an operation computes, in terms that know no device.

use engine_kernels::Window;
use engine_kernels::attention::{self, Columns};
use engine_kernels::convolution::Convolution;
use engine_kernels::embedding::Table;
use engine_kernels::layer_norm::LayerNorm;
use engine_kernels::map::Formula;
use engine_kernels::resample::Mixture;

use crate::{CrossEntropy, Expression, Noise};

/// The meaning of an [`Operation`](crate::Operation). Sizes that are not given follow from the operands'.
///
/// Brackets list the inputs, and after an arrow the outputs, if there are several.
pub enum Description<'a> {
    /// A formula of the inputs' elements. An input that is shorter than the output repeats.
    Map(Expression),
    /// One value throughout.
    Fill(f32),
    /// A small array that depends only on sizes and on integer inputs of the graph. The host runs it.
    Table,
    /// `[matrix, factors]`: each row times its factor.
    ScaleRows,
    /// The input times the shard's [share](crate::Shard::share).
    Share,
    /// The sum of each row or, with a second input, the dot product of each pair of rows.
    RowSums,
    /// The sum of each column.
    ColumnSums,
    /// One pass of a convolution. A dense layer is one over images of one pixel.
    Product(ProductPass, Convolution),
    /// One pass of attention.
    Attention(Attention),
    /// `[input, gain] -> [output, moments]`.
    LayerNorm(LayerNorm),
    /// `[upstream, input, moments, gain]`.
    LayerNormInputGradient(LayerNorm),
    /// `[upstream, input, moments, gain]`.
    LayerNormGainGradient,
    /// `[input] -> [mean, variance, share * mean, share * unbiased variance]`, of each column.
    BatchStatistics,
    /// `[upstream, input, mean] -> [upstream * (input - mean), upstream]`, summed down each column.
    BatchNormSums,
    /// Probabilities from rows of this width.
    Softmax(usize),
    /// `[logits, labels] -> [losses, slopes]`.
    CrossEntropy(&'a CrossEntropy),
    /// `[probabilities, labels] -> [losses, slopes, working sums]`.
    Dice {
        /// The number of classes.
        classes: usize,
        /// What is added to both sides of each class's ratio.
        smoothing: f32,
    },
    /// Dropout, in which each run of this many numbers has a seed.
    Dropout(Noise, usize),
    /// `[table, ids]`.
    LookUp(Table),
    /// `[upstream, ids]`: the gradient of a table.
    Scatter(Table),
    /// `[input] -> [output, winning taps]`.
    MaxPool(Window),
    /// `[upstream, winning taps]`.
    Unpool(Window),
    /// `[input, lengths]`: takes the padding out, or puts it back as zeros, in examples of this many tokens.
    Repack(usize),
    /// Joins the inputs, each of which is this many rows.
    Concatenate(usize),
    /// A strided view of the input, as a dense array.
    View {
        /// Where it starts.
        first: usize,
        /// The length and the stride of each axis. The first is as long as the output needs, whatever it says.
        axes: Vec<[usize; 2]>,
    },
    /// Maps `[outer, positions, inner]` to `[outer, mixture.len(), inner]`.
    Resample {
        /// What each new position is made of.
        mixture: &'a Mixture,
        /// The old positions.
        positions: usize,
        /// The numbers at each.
        inner: usize,
    },
    /// `[input, angles]`: rotary position embeddings.
    Rotate {
        /// The numbers of a token.
        width: usize,
        /// Half the numbers of a head.
        half: usize,
        /// 1 forwards and -1 back.
        direction: f32,
    },
}

impl Description<'_> {
    /// The description of an operation that [maps](crate::Call::map) `formula`.
    pub fn map<const INPUTS: usize>(formula: &impl Formula<INPUTS>) -> Self {
        Self::Map(Expression::of(formula))
    }
}

/// The three products of a dense or convolutional layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProductPass {
    /// `[input, weight]`.
    Forward,
    /// `[upstream, weight]`.
    InputGradient,
    /// `[input, upstream]`.
    WeightGradient,
}

/// Attention. Its inputs are the `arrays`, the lengths if it is `padded`, and then what its pass needs.
#[derive(Clone, Copy)]
pub struct Attention {
    /// Which pass.
    pub pass: AttentionPass,
    /// The sizes.
    pub sizes: attention::Attention<'static>,
    /// Where the queries, keys and values lie.
    pub columns: [Columns; 3],
    /// The number of arrays that hold them.
    pub arrays: usize,
    /// Whether examples have lengths.
    pub padded: bool,
    /// Dropout on the probabilities.
    pub noise: Option<Noise>,
}

/// The passes of attention.
#[derive(Clone, Copy)]
pub enum AttentionPass {
    /// `[] -> [mixed, log-sum-exps]`.
    Forward,
    /// `[start] -> [mixed, cache]`.
    Cached {
        /// The most tokens in the cache.
        room: usize,
    },
    /// `[upstream, mixed, log-sum-exps] ->` the gradient of each array.
    Backward,
}
