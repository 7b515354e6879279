//! Adam and AdamW.

use engine_core::Result;

use super::{Moment, Number, Optimizer, Piece, Rule};
use crate::range;

/// The settings of Adam's running averages, which LAMB shares.
pub(super) struct Averaging {
    pub betas: [f64; 2],
    pub eps: f64,
}

/// Defines the config of an optimizer that keeps Adam's averages.
macro_rules! averaging_settings {
    ($(#[$doc:meta])* $optimizer:ident, $name:literal, weight_decay = $decay:literal, eps = $eps:literal) => {
        settings! {
            $(#[$doc])*
            $optimizer, $name, weight_decay = $decay;
            /// The share that the averages of the gradient and of its square keep at each update.
            betas: [f64; 2] = [0.9, 0.999],
            /// What is added to the root of the average square before dividing by it.
            eps: f64 = $eps,
        }

        impl $optimizer {
            fn averaging(&self) -> Averaging {
                Averaging { betas: self.betas, eps: self.eps }
            }

            fn check(&self) -> engine_core::Result<()> {
                self.averaging().validate()
            }
        }
    };
}
pub(super) use averaging_settings;

pub(super) const MOMENTS: &[Moment] = &[Moment::zero("mean"), Moment::zero("square")];

impl Averaging {
    pub fn validate(&self) -> Result<()> {
        range::fraction_below_one("betas.0", self.betas[0])?;
        range::fraction_below_one("betas.1", self.betas[1])?;
        range::positive("eps", self.eps)
    }

    /// What the mean, and the root of the square, are multiplied by to undo their start at zero.
    pub fn corrections(&self, count: u64) -> [f32; 2] {
        let [first, second] = self.betas.map(|beta| 1.0 - power(beta, count));
        [(1.0 / first) as f32, (1.0 / second.sqrt()) as f32]
    }

    pub fn for_piece(&self, piece: &Piece) -> Averages {
        Averages {
            kept: self.betas.map(|beta| beta as f32),
            taken: self.betas.map(|beta| (1.0 - beta) as f32),
            corrections: piece.corrections,
            eps: self.eps as f32,
        }
    }
}

/// By squaring, which is quicker than `pow` and the same everywhere. It stops short of denormals.
fn power(mut base: f64, mut exponent: u64) -> f64 {
    let mut product = 1.0;
    while exponent > 0 {
        if base < 1e-30 {
            return 0.0;
        }
        product *= if exponent % 2 == 1 { base } else { 1.0 };
        (base, exponent) = (base * base, exponent / 2);
    }
    product
}

pub(super) struct Averages {
    kept: [f32; 2],
    taken: [f32; 2],
    corrections: [f32; 2],
    eps: f32,
}

impl Averages {
    /// The direction to move against, and the new mean and square.
    #[inline(always)]
    pub fn advance<N: Number>(&self, mean: N, square: N, gradient: N) -> [N; 3] {
        let mean = mean.mul_add(N::of(self.kept[0]), gradient * self.taken[0]).flush_tiny();
        let square = square.mul_add(N::of(self.kept[1]), gradient * self.taken[1] * gradient).flush_tiny();
        let spread = square.sqrt().mul_add(N::of(self.corrections[1]), N::of(self.eps));
        [mean * self.corrections[0] / spread, mean, square]
    }
}

/// `DECOUPLED` is whether the decay shrinks the weights directly, and not through the gradient.
struct Step<const DECOUPLED: bool> {
    averages: Averages,
    rate: f32,
    decay: f32,
}

impl<const DECOUPLED: bool> Rule<3> for Step<DECOUPLED> {
    #[inline(always)]
    fn update<N: Number>(&self, [weight, mean, square]: [N; 3], gradient: N) -> [N; 3] {
        let (weight, gradient) = match DECOUPLED {
            true => (weight * (1.0 - self.rate * self.decay), gradient),
            false => (weight, weight.mul_add(N::of(self.decay), gradient)),
        };
        let [direction, mean, square] = self.averages.advance(mean, square, gradient);
        [direction.mul_add(N::of(-self.rate), weight).flush_tiny(), mean, square]
    }
}

macro_rules! adam {
    (
        $(#[$doc:meta])* $optimizer:ident, $name:literal,
        weight_decay = $decay:literal, decoupled = $decoupled:literal
    ) => {
        averaging_settings!($(#[$doc])* $optimizer, $name, weight_decay = $decay, eps = 1e-8);

        impl Optimizer for $optimizer {
            fn learning_rate(&self) -> f64 {
                self.learning_rate
            }

            fn moments(&self) -> &[Moment] {
                MOMENTS
            }

            fn corrections(&self, count: u64) -> [f32; 2] {
                self.averaging().corrections(count)
            }

            fn update(&self, piece: Piece) -> [f32; 2] {
                let (averages, decay) = (self.averaging().for_piece(&piece), self.decay(&piece));
                let step = Step::<$decoupled> { averages, rate: piece.rate, decay };
                piece.apply(step)
            }
        }
    };
}

adam! {
    /// Adam, as in PyTorch. The weight decay is added to the gradient.
    Adam, "adam", weight_decay = 0.0, decoupled = false
}

adam! {
    /// Adam with a weight decay that shrinks the weights directly, as in PyTorch.
    AdamW, "adamw", weight_decay = 0.01, decoupled = true
}
