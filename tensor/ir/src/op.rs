//! The list of operations, and what each defines.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::primitives::{index, matmul, pointwise, random, rearrange, reduce, sources};
use crate::{
    Backward, Custom, GradientOp, Gradients, Graph, Precision, Result, Type, Value, View, composites,
};

/// Returns the formatted problem unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($problem)+));
        }
    };
}

/// `formula!(Type, INPUTS, |this, [x, y]| body)` implements `Formula`; `body` is generic over `N`.
macro_rules! formula {
    ($name:ty, $count:literal, |$this:pat_param, $inputs:pat_param| $body:expr) => {
        impl engine_kernels::map::Formula<$count> for $name {
            #[inline(always)]
            fn at<N: engine_kernels::Number>(&self, $inputs: [N; $count]) -> N {
                let $this = self;
                $body
            }
        }
    };
}

/// The types of the outputs, or what is wrong with the inputs.
pub(crate) type Inferred = std::result::Result<Vec<Type>, String>;

pub(crate) fn operands<'a, const N: usize>(
    inputs: &[&'a Type],
) -> std::result::Result<[&'a Type; N], String> {
    inputs.try_into().map_err(|_| format!("expected {N} input(s), found {}", inputs.len()))
}

/// What an operation means, on any device.
pub trait Definition {
    /// Its name in profiles and errors.
    fn name(&self) -> &'static str;

    /// The types of its outputs. A stored graph is checked by this alone, so it must refuse what would make
    /// any other method or a kernel panic.
    fn infer(&self, inputs: &[&Type]) -> Inferred;

    /// Adds the nodes that compute each input's gradient. Gradients flow back through the first output alone.
    fn gradient(&self, graph: &mut Graph, _node: &Backward) -> Result<Gradients> {
        Err(graph.error(format!("`{}` has no gradient", self.name())))
    }

    /// For a composite, adds the nodes that compute the same, and returns their outputs. It may leave out
    /// the last ones, if only its own gradient reads those.
    fn decompose(&self, _graph: &mut Graph, _inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        Ok(None)
    }

    /// How it treats inputs [without padding](Graph::without_padding).
    fn rows(&self, _inputs: &[&Type]) -> Rows {
        Rows::Placed
    }

    /// Whether each example's output depends, bit for bit, on nothing but its own inputs and the parameters.
    fn treats_examples_apart(&self) -> bool {
        false
    }

    /// Its multiply-adds, if it is dominated by them.
    fn work(&self, _inputs: &[&Type]) -> usize {
        0
    }

    /// If it only picks elements of its input, where they lie.
    fn view(&self, _input: &Type) -> Option<View> {
        None
    }
}

/// How an operation treats the rows of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// It relies on their number or their places.
    Placed,
    /// Each output has a row for each of them.
    Kept,
    /// Its outputs do not depend on their number in size.
    Consumed,
    /// It packs those of its first input, by the lengths in its second.
    Packed,
}

macro_rules! ops {
    ($($(#[$attribute:meta])* $variant:ident($definition:ty),)*) => {
        /// What a node computes.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($definition), "`].")] $(#[$attribute])* $variant($definition),)*
        }

        impl Deref for Op {
            type Target = dyn Definition;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$variant(definition) => definition,)*
                }
            }
        }

        $(impl From<$definition> for Op {
            fn from(definition: $definition) -> Self {
                Self::$variant(definition)
            }
        })*
    };
}

/// Makes [`Op`] of the primitives and of the list in `composites`.
macro_rules! with_primitives {
    ($($variant:ident($module:ident::$definition:ident),)*) => {
        ops! {
            Input(sources::Input),
            Parameter(sources::Declaration),
            Constant(sources::Constant),
            Iota(sources::Iota),
            State(sources::State),
            Assign(sources::Assign),
            Observe(sources::Observe),
            Share(random::Share),
            Random(random::Random),
            Pointwise(pointwise::Pointwise),
            StopGradient(rearrange::StopGradient),
            Reshape(rearrange::Reshape),
            Broadcast(rearrange::Broadcast),
            Permute(rearrange::Permute),
            Slice(rearrange::Slice),
            Flip(rearrange::Flip),
            Pad(rearrange::Pad),
            Concatenate(rearrange::Concatenate),
            Reduce(reduce::Reduce),
            CumulativeSum(reduce::CumulativeSum),
            Gather(index::Gather),
            ScatterAdd(index::ScatterAdd),
            TopK(index::TopK),
            Matmul(matmul::Matmul),
            $($variant(composites::$module::$definition),)*
            #[serde(skip)]
            Gradient(GradientOp),
            #[serde(skip)]
            Custom(Custom),
        }

        impl Op {
            /// Whether a back end may lack a kernel for it. Some [pointwise](Self::Pointwise) functions decompose too.
            pub fn is_composite(&self) -> bool {
                matches!(self, $(Self::$variant(_))|*)
            }
        }
    };
}

composites::list!(with_primitives);

impl Op {
    /// Whether its output is its first input's memory, seen as another type.
    pub fn is_alias(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::StopGradient(_))
    }

    /// The positions of the input that is a [state](Graph::state), and of the output that overwrites it.
    pub fn overwritten_state(&self, inputs: usize) -> Option<[usize; 2]> {
        match self {
            Self::Assign(_) => Some([inputs - 1, 0]),
            Self::Attention(attention) if attention.is_cached => Some([inputs - 1, 1]),
            _ => None,
        }
    }

    /// What its operands are rounded to, if it is a matmul, a dense layer or a convolution.
    pub fn precision(&self) -> Option<Precision> {
        match self {
            Self::Matmul(matmul) => Some(matmul.precision),
            Self::Linear(linear) => Some(linear.precision),
            Self::Convolution(convolution) => Some(convolution.precision),
            _ => None,
        }
    }

    /// The same to change, also for their gradients.
    pub fn precision_mut(&mut self) -> Option<&mut Precision> {
        match self {
            Self::Matmul(matmul) => Some(&mut matmul.precision),
            Self::Linear(linear) => Some(&mut linear.precision),
            Self::Convolution(convolution) => Some(&mut convolution.precision),
            Self::Gradient(GradientOp { kernel: crate::GradientKernel::Weighted(pass), .. }) => {
                Some(&mut pass.precision)
            }
            _ => None,
        }
    }
}
