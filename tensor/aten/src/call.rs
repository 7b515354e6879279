//! One node on its way into a graph: its arguments, and what PyTorch says of its results.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_ir::{DType, Graph, Result, Role, Sizes, Value};

use crate::Tensor;
use crate::argument::Argument;
use crate::file::{Expected, Node};

/// What is known of earlier values, so that a node can choose a faster kernel.
#[derive(Default)]
pub(crate) struct Origins {
    /// The parameters, and whether each is a statistic that its batch norm is to move.
    pub parameters: BTreeMap<Value, (Role, bool)>,
    /// For a value that is some columns of another's rows: that, the columns and the width of a row.
    pub columns: BTreeMap<Value, (Value, Range<usize>, usize)>,
}

pub(crate) struct Call<'a> {
    pub graph: &'a mut Graph,
    pub origins: &'a mut Origins,
    pub node: &'a Node,
    pub tensors: &'a [Option<Tensor>],
    pub sizes: Sizes,
}

impl<'a> Call<'a> {
    pub fn has(&self, name: &str) -> bool {
        self.node.args.contains_key(name)
    }

    pub fn unsupported<T>(&self, what: &str) -> Result<T> {
        Err(self.graph.error(format!("`{}` {what} is not supported", self.node.op)))
    }

    fn argument(&self, name: &str) -> Result<&'a Argument> {
        self.node.args.get(name).map_or_else(|| self.unsupported(&format!("without `{name}`")), Ok)
    }

    fn items(&self, name: &str) -> Result<&'a [Argument]> {
        self.argument(name)
            .map(|it| if let Argument::List(items) = it { items } else { std::slice::from_ref(it) })
    }

    fn evaluate(&self, argument: &Argument) -> Result<f64> {
        argument.number(self.sizes).map_err(|problem| self.graph.error(problem))
    }

    fn find(&self, argument: &Argument) -> Option<Tensor> {
        if let Argument::Tensor { tensor } = argument { self.tensors.get(*tensor)?.clone() } else { None }
    }

    pub fn optional(&self, name: &str) -> Option<Tensor> {
        self.find(self.node.args.get(name)?)
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.optional(name).map_or_else(|| self.unsupported(&format!("without a tensor `{name}`")), Ok)
    }

    /// Its first tensor, by either name that schemas have for that.
    pub fn input(&self) -> Result<Tensor> {
        self.tensor(if self.has("input") { "input" } else { "self" })
    }

    /// The same, with at least this many axes.
    pub fn input_of_rank(&self, least: usize) -> Result<Tensor> {
        let input = self.input()?;
        self.graph.require(input.rank() >= least, || format!("{:?} has too few axes", input.shape))?;
        Ok(input)
    }

    /// A list, in which some may be missing.
    pub fn tensors(&self, name: &str) -> Result<Vec<Option<Tensor>>> {
        Ok(self.items(name)?.iter().map(|item| self.find(item)).collect())
    }

    /// A tensor or a number, as a tensor of this type.
    pub fn operand(&mut self, name: &str, dtype: DType) -> Result<Tensor> {
        match self.optional(name) {
            Some(tensor) => tensor.cast(self.graph, dtype),
            None => self.number(name).map(|number| Tensor::full(self.graph, dtype, &[], number)),
        }
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.evaluate(self.argument(name)?)
    }

    pub fn number_or(&self, name: &str, default: f64) -> Result<f64> {
        if self.has(name) { self.number(name) } else { Ok(default) }
    }

    /// The number, unless it is missing or a tensor.
    pub fn scalar(&self, name: &str) -> Option<f64> {
        self.number(name).ok()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.scalar(name).is_some_and(|truth| truth != 0.0)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.node.args.get(name)?.text()
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        self.items(name)?.iter().map(|item| self.evaluate(item)).collect()
    }

    /// A setting for each of `N` axes, of which one may stand for all.
    pub fn each(&self, name: &str, axes: usize) -> Result<Vec<usize>> {
        let given = self.numbers(name)?;
        self.graph.require(given.len() == 1 || given.len() == axes, || {
            format!("`{name}` is not for {axes} axes")
        })?;
        Ok((0..axes).map(|axis| given[axis % given.len()] as usize).collect())
    }

    /// Axes may count from the end. A number counts as having one.
    pub fn axis_among(&self, given: f64, rank: usize) -> Result<usize> {
        let axis = if given < 0.0 { given + rank.max(1) as f64 } else { given };
        self.graph
            .require((0.0..rank.max(1) as f64).contains(&axis), || format!("there is no axis {given}"))?;
        Ok(axis as usize)
    }

    /// Its input, with an axis at least, and its `dim`.
    pub fn input_and_axis(&self) -> Result<(Tensor, usize)> {
        let input = self.input()?.with_rank(1);
        self.axis_among(self.number("dim")?, input.rank()).map(|axis| (input, axis))
    }

    pub fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        self.numbers(name)?.into_iter().map(|axis| self.axis_among(axis, rank)).collect()
    }

    fn expected(&self) -> Result<&'a Expected> {
        self.node.results.iter().flatten().next().map_or_else(|| self.unsupported("without a result"), Ok)
    }

    /// That of the first result that is read.
    pub fn dtype(&self) -> Result<DType> {
        self.expected().map(|it| it.dtype)
    }

    pub fn require_floats(&self) -> Result<()> {
        if self.dtype()? == DType::F32 { Ok(()) } else { self.unsupported("of integers") }
    }

    /// The same, but that truths are computed with as integers.
    pub fn arithmetic(&self) -> Result<DType> {
        self.dtype().map(|dtype| if dtype == DType::Bool { DType::I32 } else { dtype })
    }

    /// That of the first result that is read.
    pub fn shape(&self) -> Result<Vec<usize>> {
        self.shape_of(self.expected()?)
    }

    pub fn shape_of(&self, expected: &Expected) -> Result<Vec<usize>> {
        let length = |len| {
            let len = self.evaluate(len)?;
            self.graph.require(len >= 0.0, || format!("an axis cannot have the length {len}"))?;
            Ok(len as usize)
        };
        expected.shape.iter().map(length).collect()
    }

    /// Whether anything reads the result at this position.
    pub fn wants(&self, result: usize) -> bool {
        self.node.results.get(result).is_some_and(Option::is_some)
    }

    /// A value of the graph as it is.
    pub fn wrap(&self, value: Value) -> Tensor {
        Tensor::new(self.graph, value)
    }
}
