//! The transforms of F(4x4, 3x3), for the interpolation points 0, ±A, ±B and infinity.
//!
//! These points lose about a quarter of the accuracy that the textbook ±1 and ±2 do, and their powers are
//! exact in `f32`.

use crate::Number;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// One over the product of a point's distances to the other finite points.
const AT_ZERO: f32 = 1.0 / (A2 * B2);
const AT_A: f32 = 1.0 / (2.0 * A2 * (A2 - B2));
const AT_B: f32 = 1.0 / (2.0 * B2 * (B2 - A2));

/// A loop of up to six rounds, written out. The compiler declines to, and then keeps the tile in memory.
macro_rules! unrolled {
    ($count:expr, |$index:ident| $body:expr) => {
        unrolled!($count, $index, $body, 0 1 2 3 4 5)
    };
    ($count:expr, $index:ident, $body:expr, $($round:literal)*) => {{
        $(if const { $round < $count } {
            let $index = $round % $count;
            $body;
        })*
    }};
}

/// A linear map along one axis of a tile.
pub(super) trait Transform<const FROM: usize, const TO: usize> {
    fn along<N: Number>(values: [N; FROM]) -> [N; TO];

    /// Applies it along both axes. Cells are numbered row by row.
    #[inline(always)]
    fn apply<N: Number>(load: impl Fn(usize) -> N, mut store: impl FnMut(usize, N)) {
        let mut halfway = [[N::of(0.0); FROM]; TO];
        unrolled!(FROM, |x| {
            let mut column = [N::of(0.0); FROM];
            unrolled!(FROM, |y| column[y] = load(y * FROM + x));
            let column = Self::along(column);
            unrolled!(TO, |y| halfway[y][x] = column[y]);
        });
        unrolled!(TO, |y| {
            let row = Self::along(halfway[y]);
            unrolled!(TO, |x| store(y * TO + x, row[x]));
        });
    }
}

#[inline(always)]
fn scaled<N: Number>(factor: f32, value: N, term: N) -> N {
    value.mul_add(N::of(factor), term)
}

/// Six input pixels to the six points.
pub(super) struct FromInput;

impl Transform<6, 6> for FromInput {
    #[inline(always)]
    fn along<N: Number>([d0, d1, d2, d3, d4, d5]: [N; 6]) -> [N; 6] {
        let (even_a, odd_a) = (scaled(-B2, d2, d4), scaled(-B2, d1, d3));
        let (even_b, odd_b) = (scaled(-A2, d2, d4), scaled(-A2, d1, d3));
        [
            scaled(A2 * B2, d0, scaled(-(A2 + B2), d2, d4)),
            scaled(A, odd_a, even_a),
            scaled(-A, odd_a, even_a),
            scaled(B, odd_b, even_b),
            scaled(-B, odd_b, even_b),
            scaled(A2 * B2, d1, scaled(-(A2 + B2), d3, d5)),
        ]
    }
}

/// Three taps to the six points.
pub(super) struct FromTaps;

impl Transform<3, 6> for FromTaps {
    #[inline(always)]
    fn along<N: Number>([g0, g1, g2]: [N; 3]) -> [N; 6] {
        let (even_a, even_b) = (scaled(A2, g2, g0) * AT_A, scaled(B2, g2, g0) * AT_B);
        let (odd_a, odd_b) = (A * AT_A, B * AT_B);
        [
            g0 * AT_ZERO,
            scaled(odd_a, g1, even_a),
            scaled(-odd_a, g1, even_a),
            scaled(odd_b, g1, even_b),
            scaled(-odd_b, g1, even_b),
            g2,
        ]
    }
}

/// The six points to four output pixels.
pub(super) struct ToOutput;

impl Transform<6, 4> for ToOutput {
    #[inline(always)]
    fn along<N: Number>([zero, a, minus_a, b, minus_b, infinity]: [N; 6]) -> [N; 4] {
        let (even_a, odd_a, even_b, odd_b) = (a + minus_a, a - minus_a, b + minus_b, b - minus_b);
        [
            zero + even_a + even_b,
            scaled(A, odd_a, odd_b * B),
            scaled(A2, even_a, even_b * B2),
            scaled(A2 * A, odd_a, scaled(B2 * B, odd_b, infinity)),
        ]
    }
}

/// The transpose of [`ToOutput`], for the weights' gradient.
pub(super) struct FromUpstream;

impl Transform<4, 6> for FromUpstream {
    #[inline(always)]
    fn along<N: Number>([y0, y1, y2, y3]: [N; 4]) -> [N; 6] {
        let (even_a, odd_a) = (scaled(A2, y2, y0), scaled(A2, y3, y1));
        let (even_b, odd_b) = (scaled(B2, y2, y0), scaled(B2, y3, y1));
        [
            y0,
            scaled(A, odd_a, even_a),
            scaled(-A, odd_a, even_a),
            scaled(B, odd_b, even_b),
            scaled(-B, odd_b, even_b),
            y3,
        ]
    }
}

/// The transpose of [`FromTaps`], for the weights' gradient.
pub(super) struct ToTaps;

impl Transform<6, 3> for ToTaps {
    #[inline(always)]
    fn along<N: Number>([zero, a, minus_a, b, minus_b, infinity]: [N; 6]) -> [N; 3] {
        let (even_a, odd_a, even_b, odd_b) = (a + minus_a, a - minus_a, b + minus_b, b - minus_b);
        [
            scaled(AT_A, even_a, scaled(AT_B, even_b, zero * AT_ZERO)),
            scaled(A * AT_A, odd_a, odd_b * (B * AT_B)),
            scaled(A2 * AT_A, even_a, scaled(B2 * AT_B, even_b, infinity)),
        ]
    }
}
