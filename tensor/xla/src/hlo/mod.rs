//! Writing StableHLO as text, in MLIR's generic syntax, which does not change between versions.

mod arithmetic;
mod control;
mod moves;
mod shape;

use std::cell::RefCell;
use std::fmt::{Display, Write};

pub use shape::{Element, Shape};

/// A module with one function.
#[derive(Default)]
pub struct Module {
    /// The operations of the innermost region that is being written.
    text: RefCell<String>,
    shapes: RefCell<Vec<Shape>>,
    /// Each argument's number, and the position of the result that may take its memory.
    arguments: RefCell<Vec<(usize, Option<usize>)>>,
}

/// A value of a module.
#[derive(Clone, Copy)]
pub struct Tensor<'m> {
    pub module: &'m Module,
    number: usize,
}

impl Tensor<'_> {
    pub fn shape(self) -> Shape {
        self.module.shapes.borrow()[self.number].clone()
    }

    pub fn axes(self) -> Vec<usize> {
        self.shape().axes
    }

    pub fn element(self) -> Element {
        self.module.shapes.borrow()[self.number].element
    }

    pub fn len(self) -> usize {
        self.module.shapes.borrow()[self.number].len()
    }
}

/// `a, b, c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// An attribute that is a list of integers.
pub fn integers(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = list(items);
    if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") }
}

fn names(tensors: &[Tensor]) -> String {
    list(tensors.iter().map(|tensor| format!("%{}", tensor.number)))
}

fn types(tensors: &[Tensor]) -> String {
    list(tensors.iter().map(|tensor| tensor.shape()))
}

impl Module {
    fn value(&self, shape: Shape) -> Tensor<'_> {
        let mut shapes = self.shapes.borrow_mut();
        shapes.push(shape);
        Tensor { module: self, number: shapes.len() - 1 }
    }

    /// The function's next argument.
    pub fn argument(&self, shape: Shape) -> Tensor<'_> {
        let tensor = self.value(shape);
        self.arguments.borrow_mut().push((tensor.number, None));
        tensor
    }

    /// The same for one that the caller gives up. The nth of those lends its memory to the nth result.
    pub fn donated(&self, shape: Shape) -> Tensor<'_> {
        let (tensor, mut arguments) = (self.value(shape), self.arguments.borrow_mut());
        let result = arguments.iter().filter(|(_, result)| result.is_some()).count();
        arguments.push((tensor.number, Some(result)));
        tensor
    }

    /// An operation with one result and no region.
    pub fn op(&self, name: &str, operands: &[Tensor], attributes: &str, result: Shape) -> Tensor<'_> {
        self.op_with(name, operands, (&[], attributes), vec![result])[0]
    }

    /// Any operation, with its [regions](Self::region) and attributes.
    pub fn op_with(
        &self,
        name: &str,
        operands: &[Tensor],
        (regions, attributes): (&[String], &str),
        results: Vec<Shape>,
    ) -> Vec<Tensor<'_>> {
        let results = Vec::from_iter(results.into_iter().map(|shape| self.value(shape)));
        let defined = if results.is_empty() { String::new() } else { names(&results) + " = " };
        let regions = if regions.is_empty() { String::new() } else { format!("({})", regions.join(", ")) };
        let (from, to) = (types(operands), types(&results));
        let (mut text, operands) = (self.text.borrow_mut(), names(operands));
        _ = writeln!(
            text,
            "{defined}\"stablehlo.{name}\"({operands}) {regions} {{{attributes}}} : ({from}) -> ({to})"
        );
        results
    }

    /// A region with arguments of these shapes, which returns what `body` does.
    pub fn region<'m>(
        &'m self,
        shapes: impl IntoIterator<Item = Shape>,
        body: impl FnOnce(&[Tensor<'m>]) -> Vec<Tensor<'m>>,
    ) -> String {
        let (outer, arguments) =
            (self.text.take(), Vec::from_iter(shapes.into_iter().map(|it| self.value(it))));
        self.op_with("return", &body(&arguments), (&[], ""), Vec::new());
        let arguments = list(arguments.iter().map(|it| format!("%{}: {}", it.number, it.shape())));
        format!("{{\n^bb0({arguments}):\n{}}}", self.text.replace(outer))
    }

    /// The text of the module, whose function returns `results`.
    pub fn finish(&self, name: &str, results: &[Tensor]) -> String {
        let (shapes, arguments) = (self.shapes.borrow(), self.arguments.borrow());
        let arguments = list(arguments.iter().map(|&(number, result)| {
            let alias = result.map(|result| format!(" {{tf.aliasing_output = {result} : i32}}"));
            format!("%{number}: {}{}", shapes[number], alias.unwrap_or_default())
        }));
        let (body, names, types) = (self.text.borrow(), names(results), types(results));
        format!(
            "module @{name} {{\nfunc.func @main({arguments}) -> ({types}) {{\n{body}\
             \"func.return\"({names}) : ({types}) -> ()\n}}\n}}\n"
        )
    }
}
