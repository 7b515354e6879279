//! Cross-entropy without smoothing or class weights. Its decomposition would pass over the logits twice as often.

use crate::hlo::{Element, Tensor};

/// The losses, and their derivatives by the logits.
pub fn cross_entropy<'m>(logits: Tensor<'m>, labels: Tensor<'m>) -> Vec<Tensor<'m>> {
    let (axes, last) = (logits.axes(), labels.axes().len());
    let is_class = super::index::is_inside(labels, axes[last]);
    let is_label = logits.module.iota(Element::I32.of(&axes), last).equals(labels.spread(&axes, 0..last));
    let shifted = logits - logits.reduce_keeping("maximum", last..last + 1);
    let powers = shifted.unary("exponential");
    let totals = powers.reduce("add", [last]);
    let losses = totals.unary("log") - shifted.masked(is_label).reduce("add", [last]);
    let slopes = powers / totals.spread(&axes, 0..last) - is_label.convert(Element::F32);
    vec![losses.masked(is_class), slopes.masked(is_class.spread(&axes, 0..last))]
}
