//! RMSprop, as PyTorch and as TensorFlow have it.

use engine_core::Result;

use super::{Moment, Number, Optimizer, Piece, Rule};
use crate::range;

macro_rules! rmsprop {
    (
        $(#[$doc:meta])* $optimizer:ident, $name:literal,
        alpha = $alpha:literal, eps = $eps:literal, tensorflow = $tensorflow:literal
    ) => {
        settings! {
            $(#[$doc])*
            $optimizer, $name, weight_decay = 0.0;
            /// The share that the average of the squared gradient keeps at each update.
            alpha: f64 = $alpha,
            /// What keeps the divisor above zero.
            eps: f64 = $eps,
            /// The share of the last update's velocity that is kept.
            momentum: f64 = 0.0,
            /// Whether to divide by the gradient's standard deviation, and not by its root mean square.
            centered: bool = false,
        }

        impl $optimizer {
            fn check(&self) -> Result<()> {
                range::fraction_below_one("alpha", self.alpha)?;
                range::fraction_below_one("momentum", self.momentum)?;
                range::positive("eps", self.eps)
            }
        }

        impl Optimizer for $optimizer {
            fn learning_rate(&self) -> f64 {
                self.learning_rate
            }

            fn moments(&self) -> &[Moment] {
                const ALL: [Moment; 3] = [
                    Moment { name: "square", initial: if $tensorflow { 1.0 } else { 0.0 } },
                    Moment::zero("velocity"),
                    Moment::zero("mean"),
                ];
                &ALL[..if self.centered { 3 } else { 1 + usize::from(self.momentum > 0.0) }]
            }

            fn update(&self, piece: Piece) -> [f32; 2] {
                let step = Step::<$tensorflow> {
                    rate: piece.rate,
                    decay: self.decay(&piece),
                    taken: (1.0 - self.alpha) as f32,
                    eps: self.eps as f32,
                    momentum: self.momentum as f32,
                };
                match self.moments().len() {
                    1 => piece.apply::<2>(step),
                    2 => piece.apply::<3>(step),
                    _ => piece.apply::<4>(step),
                }
            }
        }
    };
}

rmsprop! {
    /// RMSprop as in PyTorch. The weight decay is added to the gradient.
    RmsProp, "rmsprop", alpha = 0.99, eps = 1e-8, tensorflow = false
}

rmsprop! {
    /// RMSprop as in TensorFlow and timm: the average starts at 1, `eps` is under the root, and the
    /// velocity includes the learning rate.
    RmsPropTf, "rmsprop_tf", alpha = 0.9, eps = 1e-10, tensorflow = true
}

struct Step<const TENSORFLOW: bool> {
    rate: f32,
    decay: f32,
    taken: f32,
    eps: f32,
    momentum: f32,
}

/// The arrays are the weight, the average square and, as far as they go, the velocity and the mean.
impl<const TENSORFLOW: bool, const ARRAYS: usize> Rule<ARRAYS> for Step<TENSORFLOW> {
    #[inline(always)]
    fn update<N: Number>(&self, mut values: [N; ARRAYS], gradient: N) -> [N; ARRAYS] {
        let [weight, square, rest @ ..] = &mut values[..] else {
            unreachable!("there are two arrays at least")
        };
        let gradient = gradient + *weight * self.decay;
        *square = (*square + (gradient * gradient - *square) * self.taken).flush_tiny();
        let mut variance = *square;
        if let Some(mean) = rest.get_mut(1) {
            *mean = (*mean + (gradient - *mean) * self.taken).flush_tiny();
            variance = (variance - *mean * *mean).at_least(N::of(0.0));
        }
        let (mut change, rate) = match TENSORFLOW {
            true => (gradient * self.rate / (variance + self.eps).sqrt(), 1.0),
            false => (gradient / (variance.sqrt() + self.eps), self.rate),
        };
        if let Some(velocity) = rest.first_mut() {
            *velocity = (*velocity * self.momentum + change).flush_tiny();
            change = *velocity;
        }
        *weight = (*weight - change * rate).flush_tiny();
        values
    }
}
