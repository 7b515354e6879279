//! PyTorch's ATen operations as nodes of a [`Graph`](engine_ir::Graph). It knows no Python and no pipelines.
//!
//! A [`Trace`] is what `torch.export` made of a module, with sizes as formulas of the batch size and the length.
//! [`Trace::lower`] builds its graph for one batch. A [`Tensor`] on the way remembers transposes, reshapes and
//! broadcasts without doing them, so images stay channels-last between convolutions, and heads stay where they lie.

mod argument;
mod call;
mod file;
mod formula;
mod lower;
mod ops;
mod tensor;

pub use file::{Entry, Kind, Site, Trace};
pub use lower::{LoweringError, Tensors};
pub use ops::names as operations;
pub use tensor::Tensor;
