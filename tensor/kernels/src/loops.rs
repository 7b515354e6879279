//! Loops whose body is written once, for whole vectors and for the numbers left over.

use std::marker::PhantomData;

use crate::lanes::Stored;

/// A position in a loop, and whether a vector or a single number is handled there.
#[derive(Clone, Copy)]
pub(crate) struct At<N>(pub usize, PhantomData<N>);

impl<N: Stored> At<N> {
    #[inline(always)]
    pub fn new(index: usize) -> Self {
        Self(index, PhantomData)
    }
    #[inline(always)]
    pub fn plus(self, offset: usize) -> Self {
        Self::new(self.0 + offset)
    }
    #[inline(always)]
    pub fn of(self, value: f32) -> N {
        N::of(value)
    }
    #[inline(always)]
    pub fn get(self, from: &[f32]) -> N {
        N::load(&from[self.0..self.0 + N::WIDTH])
    }
    #[inline(always)]
    pub fn set(self, to: &mut [f32], value: N) {
        value.store(&mut to[self.0..self.0 + N::WIDTH]);
    }
}

/// `each!(V, len, |at| body)` runs `body` on whole vectors, then on half of one, then on the numbers left.
macro_rules! each {
    ($vector:ty, $len:expr, |$at:ident| $body:expr) => {{
        let len: usize = $len;
        for vector in 0..len / $crate::LANES {
            let $at = $crate::loops::At::<$vector>::new(vector * $crate::LANES);
            $body;
        }
        if len % $crate::LANES >= $crate::lanes::HALF {
            let $at =
                $crate::loops::At::<<$vector as $crate::lanes::Lanes>::Half>::new(len - len % $crate::LANES);
            $body;
        }
        for index in len - len % $crate::lanes::HALF..len {
            let $at = $crate::loops::At::<f32>::new(index);
            $body;
        }
    }};
}

/// `sum!(V, len, |at| term)` adds whole vectors lane by lane, then the lanes, then the numbers left.
macro_rules! sum {
    ($vector:ty, $len:expr, |$at:ident| $term:expr) => {{
        let len: usize = $len;
        let mut total = 0.0;
        if len >= $crate::LANES {
            let mut lanes = <$vector as $crate::Number>::of(0.0);
            for vector in 0..len / $crate::LANES {
                let $at = $crate::loops::At::<$vector>::new(vector * $crate::LANES);
                lanes = lanes + $term;
            }
            total = $crate::lanes::Lanes::sum(lanes);
        }
        for index in len - len % $crate::LANES..len {
            let $at = $crate::loops::At::<f32>::new(index);
            total += $term;
        }
        total
    }};
}
