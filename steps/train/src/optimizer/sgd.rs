//! Stochastic gradient descent.

use engine_core::{Error, Result};

use super::{Moment, Number, Optimizer, Piece, Rule};
use crate::range;

settings! {
    /// Gradient descent with optional momentum, as in PyTorch. The weight decay is added to the gradient.
    Sgd, "sgd", weight_decay = 0.0;
    /// The share of the last update's velocity that is kept.
    momentum: f64 = 0.0,
    /// Whether to look ahead along the velocity, as Nesterov does.
    nesterov: bool = false,
}

impl Sgd {
    fn check(&self) -> Result<()> {
        if self.nesterov && self.momentum == 0.0 {
            return Err(Error::new("Nesterov's method needs a `momentum` above 0").at("nesterov"));
        }
        range::fraction_below_one("momentum", self.momentum)
    }
}

impl Optimizer for Sgd {
    fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    fn moments(&self) -> &[Moment] {
        if self.momentum > 0.0 { const { &[Moment::zero("velocity")] } } else { &[] }
    }

    fn update(&self, piece: Piece) -> [f32; 2] {
        let momentum = self.momentum as f32;
        let rule = Descent { rate: piece.rate, decay: self.decay(&piece), momentum, nesterov: self.nesterov };
        if self.momentum > 0.0 { piece.apply::<2>(rule) } else { piece.apply::<1>(rule) }
    }
}

struct Descent {
    rate: f32,
    decay: f32,
    momentum: f32,
    nesterov: bool,
}

impl Rule<1> for Descent {
    #[inline(always)]
    fn update<N: Number>(&self, [weight]: [N; 1], gradient: N) -> [N; 1] {
        [weight - (gradient + weight * self.decay) * self.rate]
    }
}

impl Rule<2> for Descent {
    #[inline(always)]
    fn update<N: Number>(&self, [weight, velocity]: [N; 2], gradient: N) -> [N; 2] {
        let gradient = gradient + weight * self.decay;
        let velocity = (velocity * self.momentum + gradient).flush_tiny();
        let direction = if self.nesterov { velocity * self.momentum + gradient } else { velocity };
        [weight - direction * self.rate, velocity]
    }
}
