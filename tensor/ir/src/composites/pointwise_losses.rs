//! Losses that compare each prediction with its own target.

use serde::{Deserialize, Serialize};

use self::PointwiseLoss as Loss;
use crate::{Backward, Graph, Pointwise, Result, Value};

/// A loss of each element.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PointwiseLoss {
    /// See [`Graph::squared_error`].
    Squared,
    /// See [`Graph::absolute_error`].
    Absolute,
    /// See [`Graph::huber_error`].
    Huber {
        /// Where it turns linear.
        delta: f32,
    },
    /// See [`Graph::binary_cross_entropy`].
    Binary {
        /// The weight of positives.
        positive_weight: f32,
    },
}

formula!(Loss, 2, |this, [guess, target]| {
    let error = (guess - target).abs();
    match *this {
        Loss::Squared => error * error,
        Loss::Absolute => error,
        Loss::Huber { delta } => {
            error.if_below(N::of(delta), error * error * 0.5, (error - 0.5 * delta) * delta)
        }
        Loss::Binary { positive_weight } => {
            target * positive_weight * (-guess).softplus() + (N::of(1.0) - target) * guess.softplus()
        }
    }
});

pub(crate) struct Slope(pub Loss);

formula!(Slope, 3, |this, [guess, target, upstream]| {
    let (error, zero, one) = (guess - target, N::of(0.0), N::of(1.0));
    upstream
        * match this.0 {
            Loss::Squared => error * 2.0,
            Loss::Absolute => error.if_below(zero, -one, zero.if_below(error, one, zero)),
            Loss::Huber { delta } => error.at_least(N::of(-delta)).at_most(N::of(delta)),
            Loss::Binary { positive_weight } => {
                guess.sigmoid() * (target * positive_weight + (one - target)) - target * positive_weight
            }
        }
});

impl Loss {
    /// The gradient of the guess, or at `position` 1 that of the target, which may come from another model.
    pub(crate) fn chain(self, graph: &mut Graph, node: &Backward, position: usize) -> Result<Value> {
        let (guess, target) = (node.inputs[0], node.inputs[1]);
        if let (Self::Binary { positive_weight }, 1) = (self, position) {
            let [positive, negative] = surprises(graph, guess, positive_weight)?;
            return graph.subtract(positive, negative).and_then(|slope| graph.multiply(node.upstream, slope));
        }
        let by_guess = graph.push(Pointwise::LossGradient(self), &[guess, target, node.upstream])?;
        if position == 0 { Ok(by_guess) } else { graph.negate(by_guess) }
    }

    pub(crate) fn decompose(self, graph: &mut Graph, guess: Value, target: Value) -> Result<Value> {
        let error = graph.subtract(guess, target).and_then(|error| graph.abs(error))?;
        let square = graph.multiply(error, error)?;
        match self {
            Self::Squared => Ok(square),
            Self::Absolute => Ok(error),
            Self::Huber { delta } => {
                let [bound, half] = [delta, 0.5 * delta].map(|value| graph.scalar(value));
                let linear = graph.subtract(error, half).map(|beyond| graph.scale(beyond, delta))?;
                let (is_small, curved) = (graph.less(error, bound)?, graph.scale(square, 0.5));
                graph.select(is_small, curved, linear)
            }
            Self::Binary { positive_weight } => {
                let [positive, negative] = surprises(graph, guess, positive_weight)?;
                let more =
                    graph.subtract(positive, negative).and_then(|more| graph.multiply(target, more))?;
                graph.add(negative, more)
            }
        }
    }
}

/// The losses of a logit if its target is 1, and if that is 0.
fn surprises(graph: &mut Graph, logits: Value, positive_weight: f32) -> Result<[Value; 2]> {
    let [zero, one] = [0.0, 1.0].map(|value| graph.scalar(value));
    let small = graph.abs(logits).and_then(|size| graph.negate(size)).and_then(|power| graph.exp(power))?;
    let bend = graph.add(small, one).and_then(|sum| graph.log(sum))?;
    let negative = graph.maximum(logits, zero).and_then(|line| graph.add(line, bend))?;
    Ok([graph.subtract(negative, logits).map(|positive| graph.scale(positive, positive_weight))?, negative])
}

impl Graph {
    /// `(guess - target)^2` for each element.
    pub fn squared_error(&mut self, guess: Value, target: Value) -> Result<Value> {
        self.compare(Loss::Squared, guess, target)
    }

    /// `|guess - target|` for each element.
    pub fn absolute_error(&mut self, guess: Value, target: Value) -> Result<Value> {
        self.compare(Loss::Absolute, guess, target)
    }

    /// Half the squared error up to `delta`, and linear beyond, for each element.
    pub fn huber_error(&mut self, guess: Value, target: Value, delta: f32) -> Result<Value> {
        self.compare(Loss::Huber { delta }, guess, target)
    }

    /// The cross-entropy of each logit against a target from 0 to 1, with positives weighted.
    pub fn binary_cross_entropy(
        &mut self,
        logits: Value,
        target: Value,
        positive_weight: f32,
    ) -> Result<Value> {
        self.compare(Loss::Binary { positive_weight }, logits, target)
    }

    fn compare(&mut self, loss: Loss, guess: Value, target: Value) -> Result<Value> {
        let (guessed, wanted) = (self.shape(guess), self.shape(target));
        self.require(guessed == wanted, || {
            format!("outputs of shape {guessed:?} do not fit targets of shape {wanted:?}")
        })?;
        self.push(Pointwise::Loss(loss), &[guess, target])
    }
}
