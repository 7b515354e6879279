//! Operations that are a formula applied to each element.

use engine_kernels::map::{Formula, map};

use crate::operation::no_gradient;
use crate::{Backward, Call, Description, Fusion, Gradients, Graph, Operation, Result, Rows};

/// A formula as an operation. It needs no gradient if it is a node of the backward pass.
pub struct Elementwise<F, const INPUTS: usize> {
    name: &'static str,
    formula: F,
    fusion: Fusion,
    gradient: Option<Gradient<F>>,
}

type Gradient<F> = fn(&F, &mut Graph, &Backward) -> Result<Gradients>;

impl<F: Formula<INPUTS>, const INPUTS: usize> Elementwise<F, INPUTS> {
    /// The operation `name`, which applies `formula`.
    pub fn new(name: &'static str, formula: F) -> Self {
        Self { name, formula, fusion: Fusion::None, gradient: None }
    }

    /// With a function that does what [`Operation::gradient`] does.
    pub fn with_gradient(self, gradient: Gradient<F>) -> Self {
        Self { gradient: Some(gradient), ..self }
    }

    pub(super) fn fusing_as(self, fusion: Fusion) -> Self {
        Self { fusion, ..self }
    }
}

impl<F: Formula<INPUTS> + Send + 'static, const INPUTS: usize> Operation for Elementwise<F, INPUTS> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::map(&self.formula))
    }

    fn run(&self, call: Call) {
        call.map(&self.formula);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let gradient = self.gradient.ok_or_else(|| no_gradient(graph, self.name))?;
        gradient(&self.formula, graph, node)
    }

    fn fusion(&self) -> Fusion {
        self.fusion
    }

    fn rows(&self) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

impl Call<'_, '_> {
    /// Writes `formula` of the inputs' elements to the output. A shorter input repeats.
    pub fn map<const INPUTS: usize>(mut self, formula: &impl Formula<INPUTS>) {
        let (inputs, [output]) = self.operands();
        map(self.team, formula, inputs, output);
    }
}

/// `formula!(Type, INPUTS, |this, [x, y]| body)` implements `Formula`; `body` is generic over `N`.
macro_rules! formula {
    ($name:ty, $count:literal, |$this:pat_param, $inputs:pat_param| $body:expr) => {
        impl engine_kernels::map::Formula<$count> for $name {
            #[inline(always)]
            fn at<N: engine_kernels::Number>(&self, $inputs: [N; $count]) -> N {
                let $this = self;
                $body
            }
        }
    };
}
