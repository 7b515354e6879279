//! Per-element maths as data, so that a GPU can run the formulas that the CPU does.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use engine_kernels::Number;
use engine_kernels::map::Formula;

/// One operation of an [`Expression`]. Its operands are the positions of earlier terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// The input at this position.
    Input(usize),
    /// The constant at this position.
    Constant(usize),
    /// `a + b`.
    Add([usize; 2]),
    /// `a - b`.
    Subtract([usize; 2]),
    /// `a * b`.
    Multiply([usize; 2]),
    /// `a / b`.
    Divide([usize; 2]),
    /// `-a`.
    Negate(usize),
    /// [`Number::mul_add`].
    MultiplyAdd([usize; 3]),
    /// [`Number::sqrt`].
    SquareRoot(usize),
    /// [`Number::abs`].
    Magnitude(usize),
    /// [`Number::exponential`].
    Exponential(usize),
    /// [`Number::if_below`].
    IfBelow([usize; 4]),
    /// [`Number::low_bits_as_exponent`].
    LowBitsAsExponent(usize),
}

/// What a function of [`Number`]s computes. The first terms are its inputs, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expression {
    /// The operations, in order.
    pub terms: Vec<Term>,
    /// Apart from the terms, as an optimizer's change with each update and its terms do not.
    pub constants: Vec<f32>,
    /// The positions of the terms that it returns.
    pub results: Vec<usize>,
}

thread_local! {
    /// [`Number::of`] has no receiver that could lead to the expression.
    static TRACED: RefCell<Expression> = RefCell::default();
}

impl Expression {
    /// Records what `function` does to its inputs.
    pub fn trace<const INPUTS: usize, Results: IntoIterator<Item = Symbol>>(
        function: impl FnOnce([Symbol; INPUTS]) -> Results,
    ) -> Self {
        let outer = TRACED.take();
        let results = function(std::array::from_fn(|input| Symbol::record(Term::Input(input))));
        let results = results.into_iter().map(|result| result.0).collect();
        Self { results, ..TRACED.replace(outer) }
    }

    /// Records a formula.
    pub fn of<const INPUTS: usize>(formula: &impl Formula<INPUTS>) -> Self {
        Self::trace(|inputs| [formula.at(inputs)])
    }
}

/// A number whose arithmetic is [recorded](Expression::trace) and not done.
#[derive(Clone, Copy)]
pub struct Symbol(usize);

impl Symbol {
    fn record(term: Term) -> Self {
        TRACED.with_borrow_mut(|traced| {
            traced.terms.push(term);
            Self(traced.terms.len() - 1)
        })
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $term:ident,)*) => {$(
        impl $name for Symbol {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self::record(Term::$term([self.0, other.0]))
            }
        }

        impl $name<f32> for Symbol {
            type Output = Self;
            fn $method(self, other: f32) -> Self {
                self.$method(Self::of(other))
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
}

impl Neg for Symbol {
    type Output = Self;
    fn neg(self) -> Self {
        Self::record(Term::Negate(self.0))
    }
}

impl Number for Symbol {
    fn of(value: f32) -> Self {
        Self::record(TRACED.with_borrow_mut(|traced| {
            traced.constants.push(value);
            Term::Constant(traced.constants.len() - 1)
        }))
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::record(Term::MultiplyAdd([self.0, factor.0, term.0]))
    }

    fn sqrt(self) -> Self {
        Self::record(Term::SquareRoot(self.0))
    }

    fn abs(self) -> Self {
        Self::record(Term::Magnitude(self.0))
    }

    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self::record(Term::IfBelow([self.0, bound.0, then.0, otherwise.0]))
    }

    fn low_bits_as_exponent(self) -> Self {
        Self::record(Term::LowBitsAsExponent(self.0))
    }

    /// The polynomial rounds by adding and subtracting a constant, which shader compilers may cancel.
    fn exponential(self) -> Self {
        Self::record(Term::Exponential(self.0))
    }
}
