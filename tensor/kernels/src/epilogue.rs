//! Cheap per-element steps that a kernel applies to its output before storing it.

use crate::lanes::Stored;
use crate::loops::At;

/// Steps applied in the order of the fields. They give the same bits as separate passes would.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// Added to every row.
    pub bias: Option<&'a [f32]>,
    /// Added element by element; laid out like the output.
    pub addend: Option<&'a [f32]>,
    /// Whether negative values become zero.
    pub relu: bool,
    /// The output is zero wherever this is not positive, as in ReLU's gradient; laid out like the output.
    pub gate: Option<&'a [f32]>,
}

impl Epilogue<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self { bias: None, addend: None, relu: false, gate: None })
    }

    /// The epilogue of the part of the output that starts at `offset`, in column `column`.
    pub(crate) fn from(self, offset: usize, column: usize) -> Self {
        Self {
            bias: self.bias.map(|bias| &bias[column..]),
            addend: self.addend.map(|addend| &addend[offset..]),
            gate: self.gate.map(|gate| &gate[offset..]),
            relu: self.relu,
        }
    }

    #[inline(always)]
    pub(crate) fn apply<N: Stored>(&self, mut value: N, at: At<N>, column: usize) -> N {
        let zero = N::of(0.0);
        if let Some(bias) = self.bias {
            value = value + At::<N>::new(column).get(bias);
        }
        if let Some(addend) = self.addend {
            value = value + at.get(addend);
        }
        if self.relu {
            value = value.at_least(zero);
        }
        if let Some(gate) = self.gate {
            value = zero.if_below(at.get(gate), value, zero);
        }
        value
    }
}
