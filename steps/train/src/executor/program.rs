//! The program for one shape of shard: a forward pass, the losses and, in training, what to differentiate.

use std::collections::BTreeSet;

use engine_core::Result;
use engine_core::machine::MemoryUse;
use engine_cpu::Plan;
use engine_data::BatchShape;
use engine_nn::composites::dropout::Dropout;
use engine_nn::primitives::random::{Random, Seeding};
use engine_nn::{DType, Graph, Mode, Objective, Op, Precision, Program, Value, passes};

use crate::network::by_example;
use crate::scorer::Scorer;
use crate::{Network, Pass};

/// Each shape has tables of its own: a full shard's, a shorter one's, and that of an epoch's last batch.
const USUAL_SHAPES: usize = 3;

/// The inputs that follow the model's own and the target. Under mixup there is a second class, and the weight of each.
pub const SECOND: &str = "mixup.second";
pub const SHARES: [&str; 2] = ["mixup.first_share", "mixup.second_share"];
/// In training, each loss has one: what its sum is multiplied by before it is differentiated.
pub const FACTOR: &str = "factor";

/// Builds the programs of one head of a network, in training or in evaluation.
#[derive(Clone)]
pub struct Programs<'a> {
    pub network: &'a Network,
    pub scorer: &'a Scorer<'a>,
    pub precision: Precision,
    pub training: Option<Training>,
}

#[derive(Clone)]
pub struct Training {
    pub frozen: BTreeSet<String>,
    /// Whether examples have a second class.
    pub mixes: bool,
}

impl<'a> Programs<'a> {
    /// The model alone.
    pub fn forward(&self, shape: BatchShape) -> Result<Pass<'a>> {
        let (network, head) = (self.network, self.scorer.position);
        let pass = match &self.training {
            Some(Training { frozen, .. }) => {
                let pass = network.scored(head, shape, Mode::Training)?;
                Pass { graph: passes::freeze(pass.graph, frozen)?, ..pass }
            }
            None if self.scorer.terms.is_empty() => network.forward(head, shape, Mode::Evaluation)?,
            None => network.scored(head, shape, Mode::Evaluation)?,
        };
        Ok(Pass { graph: passes::set_precision(pass.graph, self.precision)?, ..pass })
    }

    /// Its outputs are each term's losses, and then the model's outputs if they are needed.
    pub fn program(&self, shape: BatchShape) -> Result<Program<'a>> {
        let (Pass { mut graph, outputs, targets, .. }, scorer) = (self.forward(shape)?, self.scorer);
        let Some(targets) = targets else {
            let readout = scorer.head.readout(&mut graph, outputs)?;
            return Ok(Program::new(graph, &self.network.parameters, &[readout], &[])?);
        };
        let terms = self.losses(&mut graph, [outputs, targets], shape)?;
        let trained = terms.iter().take(if self.training.is_some() { scorer.losses().len() } else { 0 });
        let objectives = Vec::from_iter(
            trained.map(|&terms| Objective { terms, factor: graph.input(FACTOR, DType::F32, &[]) }),
        );
        let kept = Vec::from_iter(terms.into_iter().chain(scorer.reads_outputs().then_some(outputs)));
        Ok(Program::new(graph, &self.network.parameters, &kept, &objectives)?)
    }

    fn losses(
        &self,
        graph: &mut Graph,
        [outputs, targets]: [Value; 2],
        shape: BatchShape,
    ) -> Result<Vec<Value>> {
        let target = &self.scorer.head.signature.target;
        let mix = self.training.as_ref().is_some_and(|training| training.mixes).then(|| {
            (
                graph.input(SECOND, DType::I32, &[shape.rows]),
                SHARES.map(|name| graph.input(name, DType::F32, &[shape.rows])),
            )
        });
        let losses = self.scorer.terms.iter().map(|term| {
            let mut build = |targets| {
                let built = term.loss.build(graph, outputs, targets, target);
                let checked = built.and_then(|terms| by_example(graph, terms, shape.rows, "the loss"));
                checked.map_err(|error| term.loss.blame(error))
            };
            let losses = build(targets)?;
            let Some((second, shares)) = mix else { return Ok(losses) };
            let others = build(second)?;
            let weighted = [graph.scale_rows(losses, shares[0])?, graph.scale_rows(others, shares[1])?];
            Ok(graph.add(weighted[0], weighted[1])?)
        });
        losses.collect()
    }

    /// Whether texts give the same results, with the same random numbers, at both of these padded lengths.
    pub fn are_alike(&self, shapes: [BatchShape; 2]) -> Result<bool> {
        if self.network.architecture.reads_padding() || !self.scorer.head.task.is_plain() {
            return Ok(false);
        }
        // An example's random numbers are counted along its axes, and batch statistics would count the padding.
        let sensitive = |shape| {
            let graph = self.forward(shape)?.graph;
            let axes = graph.nodes().iter().filter_map(|node| match &node.op {
                Op::Random(Random { stream, .. }) | Op::Dropout(Dropout { stream, .. }) => {
                    let axes = graph.shape(node.outputs[0]).into_iter().skip(2);
                    (stream.per == Seeding::Example).then(|| axes.collect())
                }
                Op::BatchNorm(norm) if norm.training => Some(graph.shape(node.outputs[0])),
                _ => None,
            });
            Ok::<_, engine_core::Error>(Vec::from_iter(axes))
        };
        Ok(sensitive(shapes[0])? == sensitive(shapes[1])?)
    }

    /// What the CPU would make of a program. It tells the memory and the parameters that a run takes.
    pub fn plan(&self, shape: BatchShape) -> Result<Plan> {
        Ok(Plan::new(&self.program(shape)?)?)
    }
}

/// What a replica needs for a plan, beyond weights and gradients.
pub fn activations(plan: &Plan, cure: &str) -> MemoryUse {
    let what = match plan.largest_value() {
        Some(("", shape)) => {
            format!("the activations of a batch, of which the largest has the shape {shape:?}")
        }
        Some((layer, shape)) => {
            format!("the activations of a batch, of which the largest is {shape:?} in layer `{layer}`")
        }
        None => "the inputs of a batch".to_owned(),
    };
    MemoryUse::new(what, plan.memory().saturating_add(plan.table_bytes().saturating_mul(USUAL_SHAPES)), cure)
}
