//! A batch as named, typed tensors, and the examples that it is made from.

use std::ops::Range;

use engine_data::{BatchShape, InputKind, Loader, Signature};
use engine_nn::DType;
use engine_nn::kernels::Team;
use smallvec::SmallVec;

/// Preparing a number of a batch takes about as long as this many multiply-adds.
const WORK_PER_INPUT: usize = 48;

/// Tensors to be filled, by name. They lie where the device will read them.
///
/// Each input of the signature is `inputs.NAME`, and one of tokens also has `lengths.NAME`.
#[derive(Default)]
pub struct Batch<'a>(SmallVec<[(&'a str, DType, &'a mut [f32]); 4]>);

impl<'a> Batch<'a> {
    /// The name of what the model has to predict.
    pub const TARGET: &'static str = "target";

    pub(crate) fn add(&mut self, name: &'a str, dtype: DType, tensor: &'a mut [f32]) {
        self.0.push((name, dtype, tensor));
    }

    /// The tensor of `f32` of this name. Panics if there is none.
    pub fn floats(&mut self, name: &str) -> &mut [f32] {
        self.find(name, DType::F32)
    }

    /// The tensor of integers of this name. Panics if there is none.
    pub fn integers(&mut self, name: &str) -> &mut [u32] {
        bytemuck::cast_slice_mut(self.find(name, DType::I32))
    }

    fn find(&mut self, name: &str, dtype: DType) -> &mut [f32] {
        let found = self.0.iter_mut().find(|tensor| (tensor.0, tensor.1) == (name, dtype));
        found.unwrap_or_else(|| panic!("the batch has no `{name}` of {dtype}")).2
    }
}

/// Some rows of one of a dataloader's batches.
pub struct Examples<'a> {
    /// Gives the data's own inputs and target.
    pub loader: &'a dyn Loader,
    /// Their types and sizes.
    pub data: &'a Signature,
    /// The batch's number.
    pub batch: u64,
    /// The rows.
    pub rows: Range<usize>,
    /// The length to which the batch's tokens are padded.
    pub length: usize,
    /// The threads that fill features and images, unless the device has those already.
    pub(crate) team: Option<&'a Team>,
}

impl Examples<'_> {
    /// Their number, and the length of their tokens.
    pub fn shape(&self) -> BatchShape {
        BatchShape { rows: self.rows.len(), length: self.length }
    }

    /// Fills the batch with the data's own inputs.
    pub fn fill_inputs(&self, batch: &mut Batch) {
        let (Self { loader, batch: number, rows, .. }, mut tensors) =
            (self, batch.0.iter_mut().map(|it| &mut *it.2));
        let mut next = || tensors.next().expect("the batch has the signature's inputs, in order");
        for (position, input) in self.data.inputs.iter().enumerate() {
            let values = next();
            if let InputKind::Tokens { .. } = input.kind {
                let [ids, lengths] = [values, next()].map(bytemuck::cast_slice_mut);
                loader.fill_tokens(*number, rows.clone(), position, ids, lengths);
            } else if let Some(team) = self.team {
                team.split(rows.len(), values.len() * WORK_PER_INPUT, [values], |part, [values]| {
                    loader.fill_floats(
                        *number,
                        rows.start + part.start..rows.start + part.end,
                        position,
                        values,
                    );
                });
            }
        }
    }

    /// Fills the batch with the data's own target.
    pub fn fill_target(&self, batch: &mut Batch) {
        let dtype = if self.data.target.has_classes() { DType::I32 } else { DType::F32 };
        let fits = |(name, own, tensor): &(&str, DType, &mut [f32])| {
            (*name, *own, tensor.len())
                == (Batch::TARGET, dtype, self.data.target.shape(self.shape()).product())
        };
        assert!(batch.0.iter().any(fits), "a task that changes the target must implement `fill_target`");
        if self.data.target.has_classes() {
            self.loader.fill_classes(self.batch, self.rows.clone(), batch.integers(Batch::TARGET));
        } else {
            self.loader.fill_values(self.batch, self.rows.clone(), batch.floats(Batch::TARGET));
        }
    }

    /// The data's own target, if that is classes. Some may be [`IGNORED`](engine_data::IGNORED).
    pub fn classes(&self) -> Vec<u32> {
        let mut classes = vec![0; self.data.target.shape(self.shape()).product()];
        self.loader.fill_classes(self.batch, self.rows.clone(), &mut classes);
        classes
    }
}
