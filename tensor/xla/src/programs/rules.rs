//! What is done to the weights, as traced formulas. Their constants change with each update, and so are sent along.

use engine_backend::{MoveTowards, Scaling};
use engine_ir::{Expression, Term};

use crate::hlo::{Element, Tensor};
use crate::lower::{evaluate, term_value};

/// The rules of one optimizer step, without their constants.
#[derive(Clone, PartialEq)]
pub struct Rules {
    /// The terms and the results of each, and where its constants start among the words.
    formulas: Vec<(Vec<Term>, Vec<usize>, usize)>,
    /// For each parameter, the position of its formula, and whether its gradient counts in the norm.
    chosen: Vec<(Option<usize>, bool)>,
    /// Whether the gradient is multiplied by anything.
    is_scaled: bool,
    /// Whether a gradient that is not finite stops all later updates too, so that it can be repeated and examined.
    halts: bool,
    pub words: usize,
}

/// What a step has found.
pub struct Applied<'m> {
    /// The sum of the squares of each gradient that counts.
    pub squares: Vec<Tensor<'m>>,
    pub has_moved: Tensor<'m>,
    /// An integer.
    pub is_halted: Tensor<'m>,
}

impl Rules {
    /// With the words to send.
    pub fn new(
        expressions: Vec<Expression>,
        chosen: Vec<(Option<usize>, bool)>,
        scaling: Scaling,
    ) -> (Self, Vec<f32>) {
        let mut words = scaling.arguments().map(|argument| argument as f32).to_vec();
        let formulas = expressions.into_iter().map(|Expression { terms, constants, results }| {
            words.extend(&constants);
            (terms, results, words.len() - constants.len())
        });
        let (formulas, halts) = (formulas.collect(), scaling.loss_scale.is_none());
        (
            Self {
                formulas,
                chosen,
                is_scaled: !halts || scaling.clip_norm.is_some(),
                halts,
                words: words.len(),
            },
            words,
        )
    }

    /// How many gradients count in the norm.
    pub fn measured(&self) -> usize {
        self.chosen.iter().filter(|(_, counts)| *counts).count()
    }

    /// Changes `arrays`: the gradient, the weights and each moment, with a tensor for each parameter.
    pub fn write<'m>(
        &self,
        words: Tensor<'m>,
        is_halted: Tensor<'m>,
        arrays: &mut [Vec<Tensor<'m>>],
    ) -> Applied<'m> {
        let numbers = Vec::from_iter((0..self.words).map(|at| words.at(at).bitcast(Element::F32)));
        let [zero, one] = [0.0, 1.0].map(|value| numbers[0].like(value));
        let measured = arrays[0].iter().zip(&self.chosen).filter(|(_, (_, counts))| *counts);
        let squares = Vec::from_iter(measured.map(|(gradient, _)| gradient.sum_of_squares()));
        // A chain of additions would be repeated in each parameter's kernel.
        let terms = Vec::from_iter([zero].iter().chain(&squares).map(|sum| sum.flatten()));
        let total = Tensor::concatenate(&terms, 0).reduce("add", [0]);
        let has_moved = total.is_finite() & is_halted.equals(is_halted.like(0.0));
        let scale = if self.is_scaled {
            let formula = Expression::trace(|inputs| [Scaling::formula(inputs)]);
            let constant = |at: usize| zero.like(formula.constants[at].into());
            evaluate(&formula.terms, |at| [total, numbers[0], numbers[1]][at], constant)[formula.results[0]]
        } else {
            one
        };

        for (parameter, &(formula, _)) in self.chosen.iter().enumerate() {
            let Some((terms, results, constants)) = formula.map(|at| &self.formulas[at]) else { continue };
            let old = Vec::from_iter([scale].into_iter().chain(arrays.iter().map(|array| array[parameter])));
            let mut values = Vec::new();
            for (at, term) in terms.iter().enumerate() {
                let input = |at: usize| old.get(at).copied().unwrap_or(zero);
                let mut value = term_value(*term, &values, input, |at| numbers[constants + at]);
                // Later terms read what is stored. Were they to compute it again, XLA would copy the old moments.
                let changed = (0..arrays.len())
                    .filter(|&array| results[array] == at && *term != Term::Input(array + 1));
                for array in changed {
                    value = has_moved.select(value, old[array + 1]);
                    arrays[array][parameter] = value;
                }
                values.push(value);
            }
        }
        Applied {
            squares,
            has_moved,
            is_halted: if self.halts { (!has_moved).convert(Element::I32) } else { is_halted },
        }
    }
}

/// Moving an average towards the weights.
pub struct Blend;

impl Blend {
    /// The words to send.
    pub fn constants(share: f32) -> Vec<f32> {
        MoveTowards { share }.expression().constants
    }

    pub fn words() -> usize {
        Self::constants(0.0).len()
    }

    pub fn write<'m>(words: Tensor<'m>, averages: &[Tensor<'m>], weights: &[Tensor<'m>]) -> Vec<Tensor<'m>> {
        let Expression { terms, results, .. } = MoveTowards { share: 0.0 }.expression();
        let constants = Vec::from_iter((0..Self::words()).map(|at| words.at(at).bitcast(Element::F32)));
        let blend = |(&average, &weight)| {
            evaluate(&terms, |at| [constants[0], weight, average][at], |at| constants[at])[results[1]]
        };
        averages.iter().zip(weights).map(blend).collect()
    }
}
