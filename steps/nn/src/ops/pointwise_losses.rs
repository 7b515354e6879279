//! Losses that compare each prediction with its own target.

use crate::{Elementwise, Graph, Result, Value};

#[derive(Clone, Copy)]
enum Loss {
    Squared,
    Absolute,
    Huber { delta: f32 },
    Binary { positive_weight: f32 },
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

struct Slope(Loss);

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
        let loss = Elementwise::new("loss", loss).with_gradient(|&loss, graph, node| {
            let slope = Elementwise::new("loss gradient", Slope(loss));
            Ok(vec![Some(graph.apply_alike(slope, &[node.inputs[0], node.inputs[1], node.upstream]))])
        });
        Ok(self.apply_alike(loss, &[guess, target]))
    }
}
