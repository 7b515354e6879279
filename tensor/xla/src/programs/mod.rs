//! The programs that XLA is asked to compile. Donated arguments come first, and so do the results that replace them.

mod feed;
mod rules;
mod run;
mod sweep;
mod update;

use std::sync::Arc;

use engine_backend::Result;

pub use self::feed::{Feed, Kept};
pub use self::rules::{Blend, Rules};
pub use self::run::Purpose;
pub use self::sweep::Sweep;
pub use self::update::Update;
use crate::hlo::{Element, Module, Shape, Tensor};
use crate::lower::Differentiated;

/// All that a program's text depends on.
#[derive(Clone, PartialEq)]
pub enum Form {
    Update(Update),
    Run(Feed, Purpose),
    Sweep(Sweep),
    /// `() -> arrays`.
    Zeros(Vec<Shape>),
    /// `(donated arrays) -> their sums` over this many replicas.
    AllReduce(Vec<Shape>, usize),
    /// `(donated averages, weights, constants) -> averages`.
    Blend(Vec<Shape>),
    /// `(donated table, rows, the position of the first) -> table`.
    Append([Shape; 2]),
}

impl Form {
    /// The replicas that run it together.
    pub fn replicas(&self) -> usize {
        match self {
            Self::Update(Update { replicas, .. }) | Self::AllReduce(_, replicas) => *replicas,
            _ => 1,
        }
    }

    pub fn runs(&self, program: &Arc<Differentiated>) -> bool {
        matches!(self, Self::Update(Update { feed, .. }) | Self::Run(feed, _) if Arc::ptr_eq(&feed.program, program))
    }

    /// Its StableHLO.
    pub fn text(&self) -> Result<String> {
        let module = &Module::default();
        let (name, results) = match self {
            Self::Update(update) => ("update", update.write(module)?),
            Self::Run(feed, purpose) => ("run", run::write(module, feed, *purpose)?),
            Self::Sweep(sweep) => ("sweep", sweep.write(module)),
            Self::Zeros(shapes) => ("zeros", shapes.iter().map(|shape| module.zeros(shape)).collect()),
            Self::AllReduce(shapes, replicas) => (
                "all_reduce",
                donated(module, shapes).into_iter().map(|it| it.all_reduce(*replicas)).collect(),
            ),
            Self::Blend(shapes) => {
                let (averages, weights) = (donated(module, shapes), borrowed(module, shapes));
                ("blend", Blend::write(module.argument(words(&[Blend::words()])), &averages, &weights))
            }
            Self::Append([table, rows]) => {
                let (table, rows) = (module.donated(table.clone()), module.argument(rows.clone()));
                ("append", vec![table.with_rows(module.argument(words(&[])), rows)])
            }
        };
        Ok(module.finish(name, &results))
    }
}

/// What is sent or fetched for each run lies in one array, whatever its types, as each transfer has a fixed cost.
pub fn words(axes: &[usize]) -> Shape {
    Element::I32.of(axes)
}

/// The shapes of the parameters at these positions.
pub fn shapes_of(parameters: &engine_passes::Parameters, positions: &[usize]) -> Vec<Shape> {
    positions.iter().map(|&at| Element::F32.of(&parameters[at].shape)).collect()
}

fn donated<'m>(module: &'m Module, shapes: &[Shape]) -> Vec<Tensor<'m>> {
    shapes.iter().map(|shape| module.donated(shape.clone())).collect()
}

fn borrowed<'m>(module: &'m Module, shapes: &[Shape]) -> Vec<Tensor<'m>> {
    shapes.iter().map(|shape| module.argument(shape.clone())).collect()
}

/// Some tensors as one vector of words.
fn joined<'m>(tensors: &[Tensor<'m>]) -> Tensor<'m> {
    Tensor::concatenate(&Vec::from_iter(tensors.iter().copied().map(crate::lower::to_words)), 0)
}

/// Puts each of `tensors` at its position among all parameters.
fn place<'m>(all: &mut [Option<Tensor<'m>>], positions: &[usize], tensors: &[Tensor<'m>]) {
    positions.iter().zip(tensors).for_each(|(&at, &tensor)| all[at] = Some(tensor));
}
