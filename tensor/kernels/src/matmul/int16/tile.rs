//! The innermost loop of an integer product.
//!
//! Winograd's inner product trades a multiplication for two additions: `(a0 + b1)(a1 + b0)` is
//! `a0 b0 + a1 b1`, plus a surplus `a0 a1 + b0 b1` that each panel knows for its lines. Where a CPU has
//! adders that cannot multiply, some rows of a tile go that way and the others the plain way, to keep all busy.

use super::quantise::HEADER;
use crate::instruction_set::Kind;
use crate::lanes::Lanes;
use crate::matmul::target::Target;
use crate::{InstructionSet, LANES};

/// The ways in which CPUs multiply integers.
#[derive(Clone, Copy)]
pub(super) enum Multiplier {
    /// A multiplication and an addition.
    Separate,
    /// `vpdpwssd`, on all of the vector units.
    Fused,
    /// `vpdpwssd`, on some of them.
    FusedBesideAdders,
}

impl Multiplier {
    pub fn of(set: InstructionSet) -> Self {
        match set.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 if !is_amd() => Self::Fused,
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 | Kind::AvxVnni => Self::FusedBesideAdders,
            _ => Self::Separate,
        }
    }

    /// The panels of the right factor that a tile takes.
    pub const fn width<V: Lanes>() -> usize {
        if V::TILE_WIDTH > 1 { 2 } else { 1 }
    }

    /// Multiplies a panel of the left factor, whose lines go to `rows`, by a strip of the right.
    ///
    /// # Safety
    /// As for [`Target::store`], and this is the multiplier of `V`'s instruction set.
    #[inline(always)]
    pub unsafe fn multiply<V: Lanes>(self, factors: [&[f32]; 2], target: &Target, rows: &[usize]) {
        let is_narrow = factors[0].len() == factors[1].len();
        // SAFETY: as the caller vouches.
        unsafe {
            match (self, const { V::TILE_WIDTH > 1 }) {
                (Self::Separate, false) => tiles::<V, 4, 1, 0, false>(factors, target, rows),
                (_, false) => tiles::<V, 4, 1, 1, true>(factors, target, rows),
                (Self::Separate, _) if is_narrow => tiles::<V, 8, 1, 3, false>(factors, target, rows),
                (Self::Separate, _) => tiles::<V, 8, 2, 3, false>(factors, target, rows),
                (Self::Fused, _) if is_narrow => tiles::<V, 8, 1, 8, true>(factors, target, rows),
                (Self::Fused, _) => tiles::<V, 8, 2, 8, true>(factors, target, rows),
                _ if is_narrow => tiles::<V, 8, 1, 0, true>(factors, target, rows),
                _ => tiles::<V, 8, 2, 3, true>(factors, target, rows),
            }
        }
    }
}

/// With AVX-512, AMD's cores have four vector units of which two multiply, and Intel's have two.
#[cfg(target_arch = "x86_64")]
fn is_amd() -> bool {
    static IS_AMD: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth");
    *IS_AMD
}

/// Repeats `body` for each row of a tile. As a loop it would be too long for the compiler to unroll.
macro_rules! each_row {
    ($height:expr, |$row:ident| $body:expr) => {
        each_row!(@ $height, $row, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $height:expr, $row:ident, $body:expr, $($index:literal)*) => {
        $(if $index < $height {
            let $row: usize = $index % $height;
            $body;
        })*
    };
}

/// Tiles of `HEIGHT` rows by `WIDTH` vectors, with `PLAIN` rows spread among those that take Winograd's way.
///
/// # Safety
/// As for [`Target::store`], and the CPU has VNNI if that is asked for.
#[inline(never)]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, which keeps the sums in registers")]
unsafe fn tiles<V: Lanes, const HEIGHT: usize, const WIDTH: usize, const PLAIN: usize, const VNNI: bool>(
    [left, right]: [&[f32]; 2],
    target: &Target,
    rows: &[usize],
) {
    assert!(right.len() == WIDTH * left.len() && rows.len() <= LANES);
    let is_plain = |row: usize| (row + 1) * PLAIN / HEIGHT > row * PLAIN / HEIGHT;
    V::with_instructions(
        #[inline(always)]
        || {
            let (header, words) = left.as_chunks::<LANES>().0.split_at(HEADER);
            let steps = words.as_chunks::<2>().0;
            let panels: [_; WIDTH] = std::array::from_fn(|panel| {
                let (header, words) = right[panel * left.len()..].as_chunks::<LANES>().0.split_at(HEADER);
                (header, &words.as_chunks::<2>().0[..steps.len()])
            });
            macro_rules! add_products {
                ($sum:expr, $left:expr, $right:expr) => {
                    if VNNI {
                        // SAFETY: as the caller vouches.
                        unsafe { $sum.add_products_by_vnni($left, $right) }
                    } else {
                        $sum.add_products($left, $right)
                    }
                };
            }
            for (tile, rows) in rows.chunks(HEIGHT).enumerate() {
                let first = tile % (LANES / HEIGHT) * HEIGHT;
                if steps.len() >= 16 {
                    target.prefetch::<WIDTH>(rows);
                }
                let mut sums = [[V::of(0.0); WIDTH]; HEIGHT];
                each_row!(HEIGHT, |row| if !is_plain(row) {
                    for panel in 0..WIDTH {
                        sums[row][panel] =
                            V::of(header[1][first + row]).add_sums(V::load(&panels[panel].0[1]));
                    }
                });
                for step in 0..steps.len() {
                    let mut columns = [[V::of(0.0); 2]; WIDTH];
                    for panel in 0..WIDTH {
                        let [b0, b1] = &panels[panel].1[step];
                        columns[panel] = [V::load(b0), V::load(b1)];
                    }
                    each_row!(HEIGHT, |row| {
                        let (a0, a1) =
                            (V::of(steps[step][0][first + row]), V::of(steps[step][1][first + row]));
                        for panel in 0..WIDTH {
                            let ([b0, b1], sum) = (columns[panel], &mut sums[row][panel]);
                            if is_plain(row) {
                                *sum = add_products!(sum, a0, b0);
                                *sum = add_products!(sum, a1, b1);
                            } else {
                                let (one, other) = (a0.add_halves(b1), a1.add_halves(b0));
                                *sum = add_products!(sum, one, other);
                            }
                        }
                    });
                }
                each_row!(HEIGHT, |row| for panel in 0..WIDTH {
                    let unit = V::load(&panels[panel].0[0]) * header[0][first + row];
                    sums[row][panel] = sums[row][panel].sums_to_floats() * unit;
                });
                // SAFETY: as the caller vouches.
                unsafe { target.store(sums, rows) };
            }
        },
    );
}
