//! An optimizer's step on its own: `(donated gradient, weights, moments and halt; words) -> (those, sums)`.

use super::{Rules, donated, joined, words};
use crate::hlo::{Module, Shape, Tensor};

#[derive(Clone, PartialEq)]
pub struct Sweep {
    /// Of each parameter.
    pub shapes: Vec<Shape>,
    pub moments: usize,
    pub rules: Rules,
    /// The places among the parameters of those whose optimizers need norms.
    pub unfinished: Vec<usize>,
}

impl Sweep {
    /// The sums are the squares of each gradient, whether anything has moved, and the two sums of each unfinished
    /// parameter.
    pub(super) fn write<'m>(&self, module: &'m Module) -> Vec<Tensor<'m>> {
        let mut arrays = Vec::from_iter((0..2 + self.moments).map(|_| donated(module, &self.shapes)));
        let is_halted = module.donated(words(&[]));
        let applied = self.rules.write(module.argument(words(&[self.rules.words])), is_halted, &mut arrays);
        let totals =
            self.unfinished.iter().flat_map(|&at| [arrays[1][at], arrays[0][at]].map(Tensor::sum_of_squares));
        let sums = Vec::from_iter(applied.squares.into_iter().chain([applied.has_moved]).chain(totals));
        [arrays.concat(), vec![applied.is_halted, joined(&sums)]].concat()
    }
}
