//! Choosing the instruction set at run time.

use fearless_simd::Level;

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// AVX2, with AVX-VNNI for products of integers.
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Scalar,
    /// Scalar arithmetic in AVX-512's tile shapes and bfloat16 pairs, so that any machine tests those.
    #[cfg(test)]
    WideTiles,
}

/// `ENGINE_SIMD` names an instruction set that is unknown, or that this CPU lacks.
#[derive(Debug, thiserror::Error)]
#[error("ENGINE_SIMD is `{requested}`, but this CPU offers only: {offered}")]
pub struct UnusableInstructionSet {
    requested: String,
    offered: String,
}

impl InstructionSet {
    /// All that this CPU has, fastest first.
    pub fn available() -> Vec<Self> {
        let level = Level::new();
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(|_| Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().filter(|_| is_x86_feature_detected!("avxvnni")).map(|_| Kind::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(|_| Kind::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(|_| Kind::Neon),
            Some(Kind::Scalar),
            #[cfg(test)]
            Some(Kind::WideTiles),
        ];
        kinds.into_iter().flatten().map(Self).collect()
    }

    /// The fastest that this CPU has.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// The one that `ENGINE_SIMD` names, or else the fastest.
    pub fn from_environment() -> Result<Self, UnusableInstructionSet> {
        let Some(requested) = std::env::var_os("ENGINE_SIMD").filter(|name| !name.is_empty()) else {
            return Ok(Self::best());
        };
        let available = Self::available();
        available.iter().copied().find(|set| requested.eq_ignore_ascii_case(set.name())).ok_or_else(|| {
            UnusableInstructionSet {
                requested: requested.to_string_lossy().into_owned(),
                offered: available.iter().map(|set| set.name()).collect::<Vec<_>>().join(", "),
            }
        })
    }

    /// Whether products in bfloat16 take two terms at once.
    pub(crate) fn multiplies_pairs(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => {
                static HAS_PAIRS: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
                *HAS_PAIRS.get_or_init(crate::matmul::bf16::x86::has_pairs)
            }
            #[cfg(test)]
            Kind::WideTiles => true,
            _ => false,
        }
    }

    /// Its name in `ENGINE_SIMD`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Kind::AvxVnni => "avx-vnni",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => "neon",
            Kind::Scalar => "scalar",
            #[cfg(test)]
            Kind::WideTiles => "wide tiles",
        }
    }
}

/// `simd!(set, |V| body)` compiles `body` once per instruction set, with `V` as its vector type, and
/// runs the copy for `set`. Whatever `body` calls with vectors must be `#[inline(always)]`, or it is
/// compiled without the instructions.
macro_rules! simd {
    ($set:expr, |$vector:ident| $body:expr) => {
        match $set.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::instruction_set::Kind::Avx512 => simd!(@with fearless_simd::Avx512, 4, $vector, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::instruction_set::Kind::Avx2 | $crate::instruction_set::Kind::AvxVnni => {
                simd!(@with fearless_simd::Avx2, 1, $vector, $body)
            }
            #[cfg(target_arch = "aarch64")]
            $crate::instruction_set::Kind::Neon => simd!(@with fearless_simd::Neon, 1, $vector, $body),
            $crate::instruction_set::Kind::Scalar => simd!(@with fearless_simd::Fallback, 1, $vector, $body),
            #[cfg(test)]
            $crate::instruction_set::Kind::WideTiles => simd!(@with fearless_simd::Fallback, 4, $vector, $body),
        }
    };
    (@with $token:ty, $tile_width:literal, $vector:ident, $body:expr) => {{
        type $vector = $crate::lanes::Vector<$token, $tile_width>;
        <$vector as $crate::lanes::Lanes>::with_instructions(#[inline(always)] || $body)
    }};
}
