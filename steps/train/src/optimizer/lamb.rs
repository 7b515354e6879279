//! LAMB, from "Large Batch Optimization for Deep Learning" (You et al., 2020).

use super::adam::{Averages, Averaging, MOMENTS, averaging_settings};
use super::{Moment, Number, Optimizer, Piece, Rule};

averaging_settings! {
    /// AdamW in which each parameter moves in proportion to its own norm. As in timm, parameters
    /// without weight decay move as in Adam.
    Lamb, "lamb", weight_decay = 0.01, eps = 1e-6
}

impl Optimizer for Lamb {
    fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    fn moments(&self) -> &[Moment] {
        MOMENTS
    }

    fn corrections(&self, count: u64) -> [f32; 2] {
        self.averaging().corrections(count)
    }

    /// Leaves the direction in the gradient's place.
    fn update(&self, piece: Piece) -> [f32; 2] {
        let (averages, decay) = (self.averaging().for_piece(&piece), self.decay(&piece));
        let rule = Direction { averages, decay, gradient_scale: piece.gradient_scale };
        piece.prepare(rule)
    }

    fn needs_norms(&self) -> bool {
        true
    }

    fn finish(&self, piece: Piece, [weights, direction]: [f64; 2]) {
        let adapts = self.decay(&piece) > 0.0 && weights > 0.0 && direction > 0.0;
        let trust = if adapts { (weights / direction).sqrt() as f32 } else { 1.0 };
        let size = Move(piece.rate * trust);
        Piece { gradient_scale: 1.0, ..piece }.apply(size);
    }
}

struct Direction {
    averages: Averages,
    decay: f32,
    gradient_scale: f32,
}

impl Rule<3> for Direction {
    #[inline(always)]
    fn update<N: Number>(&self, [gradient, mean, square]: [N; 3], weight: N) -> [N; 3] {
        let [direction, mean, square] = self.averages.advance(mean, square, gradient * self.gradient_scale);
        [weight.mul_add(N::of(self.decay), direction), mean, square]
    }
}

struct Move(f32);

impl Rule<1> for Move {
    #[inline(always)]
    fn update<N: Number>(&self, [weight]: [N; 1], direction: N) -> [N; 1] {
        [weight - direction * self.0]
    }
}
