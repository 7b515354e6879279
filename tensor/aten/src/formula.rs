//! Functions of each element, written with Rust's operators.

use std::cell::RefCell;

use engine_ir::{Activation, DType, Graph, GraphError, Mode, Pointwise, Result, Value, count};

use crate::tensor::{Tensor, shaped};

/// A graph that terms share, with the first error in it.
struct Formula(RefCell<(Graph, Option<GraphError>)>);

/// A value in a formula.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    formula: &'a Formula,
    value: Value,
}

/// A term, or a number that takes the type of the term beside it.
pub(crate) trait Operand<'a>: Copy {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.derive(|graph| Ok(graph.full(graph.dtype(other.value), &[], self)))
    }
}

macro_rules! unary {
    ($($method:ident = $function:expr;)*) => {$(
        pub fn $method(self) -> Self {
            self.apply($function, &[])
        }
    )*};
}

macro_rules! binary {
    ($($method:ident = $function:ident;)*) => {$(
        pub fn $method(self, other: impl Operand<'a>) -> Self {
            self.apply(Pointwise::$function, &[other.beside(self)])
        }
    )*};
}

impl<'a> Term<'a> {
    unary! {
        abs = Pointwise::Abs;
        sign = Pointwise::Sign;
        floor = Pointwise::Floor;
        sqrt = Pointwise::Sqrt;
        rsqrt = Pointwise::InverseSqrt(0.0);
        exp = Pointwise::Exp;
        log = Pointwise::Log;
        sin = Pointwise::Sin;
        cos = Pointwise::Cos;
        erf = Pointwise::Erf;
        tanh = Pointwise::Activation(Activation::Tanh);
        sigmoid = Pointwise::Activation(Activation::Sigmoid);
    }

    binary! {
        pow = Power;
        max = Maximum;
        min = Minimum;
        equals = Equal;
        below = Less;
        at_most = LessOrEqual;
    }

    pub fn above(self, other: impl Operand<'a>) -> Self {
        other.beside(self).below(self)
    }

    pub fn at_least(self, other: impl Operand<'a>) -> Self {
        other.beside(self).at_most(self)
    }

    pub fn number(self, number: f64) -> Self {
        number.beside(self)
    }

    pub fn dtype(self) -> DType {
        self.formula.0.borrow().0.dtype(self.value)
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.derive(|graph| graph.cast(self.value, dtype))
    }

    pub fn detach(self) -> Self {
        self.derive(|graph| graph.stop_gradient(self.value))
    }

    pub fn scale(self, factor: f64) -> Self {
        match self.dtype() {
            _ if factor == 1.0 => self,
            DType::F32 => self.apply(Pointwise::Scale(factor as f32), &[]),
            _ => self * factor,
        }
    }

    /// `other` where `condition` holds, and itself elsewhere.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        condition.apply(Pointwise::Select, &[other.beside(self), self])
    }

    pub fn apply(self, function: Pointwise, others: &[Self]) -> Self {
        let inputs = Vec::from_iter([&self].into_iter().chain(others).map(|term| term.value));
        self.derive(|graph| graph.push(function, &inputs))
    }

    fn derive(self, build: impl FnOnce(&mut Graph) -> Result<Value>) -> Self {
        let (graph, failure) = &mut *self.formula.0.borrow_mut();
        let value = build(graph).map_err(|error| _ = failure.get_or_insert(error)).unwrap_or(self.value);
        Self { value, ..self }
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident = $function:ident;)*) => {$(
        impl<'a, T: Operand<'a>> std::ops::$operator<T> for Term<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.apply(Pointwise::$function, &[other.beside(self)])
            }
        }

        impl<'a> std::ops::$operator<Term<'a>> for f64 {
            type Output = Term<'a>;
            fn $method(self, other: Term<'a>) -> Term<'a> {
                self.beside(other).apply(Pointwise::$function, &[other])
            }
        }
    )*};
}

operators! {
    Add::add = Add;
    Sub::sub = Subtract;
    Mul::mul = Multiply;
    Div::div = Divide;
    Rem::rem = Remainder;
    BitAnd::bitand = And;
    BitOr::bitor = Or;
}

impl std::ops::Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply(Pointwise::Negate, &[])
    }
}

impl std::ops::Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.apply(Pointwise::Not, &[])
    }
}

/// Computes `formula` of each element of the operands, which broadcast. The result lies as the largest does.
pub(crate) fn map<const N: usize>(
    graph: &mut Graph,
    operands: [&Tensor; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Tensor> {
    let rank = operands.iter().map(|it| it.rank()).max().unwrap_or(0);
    let operands = operands.map(|it| it.with_rank(rank));
    // By its axes and not its elements, so that the nodes are the same for every batch size.
    let axes = |it: &&Tensor| it.held().iter().filter(|&&len| len > 1).count();
    let largest = operands.iter().rev().max_by_key(axes).expect("a formula has an operand");
    let result = largest.holding(largest.value, &operands);
    operands.iter().try_for_each(|it| it.expand(graph, &result.shape).map(drop))?;

    // Where each is whole, a number or a row, the largest need not be reshaped.
    let (own, whole) = (graph.shape(largest.value), count(result.held()));
    let innermost = result.order().iter().rfind(|&&axis| result.held()[axis] > 1);
    let plain_shape = |it: &Tensor| match count(it.held()) {
        len if len == whole => Some(own.clone()),
        1 => Some(Vec::new()),
        len => (Some(&len) == own.last() && it.held()[*innermost?] == len).then(|| vec![len]),
    };
    let shapes: Option<Vec<_>> = operands.iter().map(plain_shape).collect();
    let shapes = shapes.filter(|_| count(largest.held()) == whole);
    let mut values = [largest.value; N];
    for (position, operand) in operands.iter().enumerate() {
        let operand = operand.reordered(graph, result.order())?;
        values[position] = match &shapes {
            Some(shapes) => shaped(graph, operand.value, &shapes[position])?,
            None => operand.stored(graph)?,
        };
    }

    let shared = Formula(RefCell::new((std::mem::replace(graph, Graph::new(Mode::Evaluation)), None)));
    let value = formula(values.map(|value| Term { formula: &shared, value })).value;
    let failure;
    (*graph, failure) = shared.0.into_inner();
    failure.map_or(Ok(()), Err)?;
    // A formula need not read each operand.
    let full = shapes.map_or_else(|| crate::tensor::pick(result.held(), result.order()), |_| own);
    Ok(result.with(if graph.len(value) == whole { value } else { graph.broadcast(value, &full)? }))
}
