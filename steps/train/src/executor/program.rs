//! The plan for one shape of shard: a forward pass, the losses and, in training, the gradient.

use engine_core::Result;
use engine_data::BatchShape;
use engine_nn::{Graph, Plan, Value};

use super::{Executor, Job};
use crate::Pass;
use crate::metric::Targets;
use crate::model::Port;

/// A plan, with the values in it that are filled before a run and read after.
pub struct Program<'a> {
    pub plan: Plan,
    pub inputs: Vec<Port<'a>>,
    targets: Value,
    mix: Option<Mix>,
    factors: Vec<Value>,
    outputs: Option<Value>,
    terms: Vec<Value>,
}

#[derive(Clone, Copy)]
struct Mix {
    second: Value,
    /// The weights of the first and of the second class.
    shares: [Value; 2],
}

impl<'a> Executor<'a> {
    pub(super) fn compile(&self, shape: BatchShape) -> Result<Program<'a>> {
        let (task, parameters) = (self.task, &self.network.parameters);
        let Pass { mut graph, inputs, outputs } =
            self.network.forward(task.position, shape, self.mode.clone())?;
        let targets = graph.input(&task.head.target_shape(shape));
        let mut per_example = || graph.input(&[shape.rows]);
        let mix = self.mixes.then(|| Mix { second: per_example(), shares: [per_example(), per_example()] });

        let mut terms = Vec::new();
        for term in &task.terms {
            let build = |graph: &mut Graph, targets| {
                term.loss
                    .build(graph, outputs, targets, &task.head.signature.target)
                    .map_err(|error| term.loss.blame(error))
            };
            let mut losses = build(&mut graph, targets)?;
            if let Some(Mix { second, shares }) = mix {
                let others = build(&mut graph, second)?;
                let weighted = [graph.scale_rows(losses, shares[0])?, graph.scale_rows(others, shares[1])?];
                losses = graph.add(weighted[0], weighted[1])?;
            }
            terms.push(losses);
        }

        let outputs = task.reads_outputs().then_some(outputs);
        let kept: Vec<Value> = terms.iter().copied().chain(outputs).collect();
        let mut factors = Vec::new();
        let plan = if self.mode.training {
            factors.extend(task.losses().iter().map(|_| graph.input(&[])));
            let objective = weighted_sum(&mut graph, &terms, &factors)?;
            Plan::training(graph, parameters, objective, &kept)?
        } else {
            Plan::inference(graph, parameters, &kept)?
        };
        Ok(Program { plan, inputs, targets, mix, factors, outputs, terms })
    }
}

/// A value whose elements add up to the sum of each term's elements times its factor.
fn weighted_sum(graph: &mut Graph, terms: &[Value], factors: &[Value]) -> engine_nn::Result<Value> {
    let mut sum = graph.scale_rows(terms[0], factors[0])?;
    for (&term, &factor) in terms.iter().zip(factors).skip(1) {
        let term = graph.scale_rows(term, factor)?;
        let totals = [graph.sum_after(sum, 0)?, graph.sum_after(term, 0)?];
        sum = graph.add(totals[0], totals[1])?;
    }
    Ok(sum)
}

impl Program<'_> {
    /// Fills the plan's inputs. `fill_floats` does so for features and images, given their position.
    pub fn fill(&self, inputs: &mut [f32], job: &Job, mut fill_floats: impl FnMut(usize, &mut [f32])) {
        let (place, rows) = (|value| self.plan.input_range(value), || job.rows.clone());
        for (index, input) in self.inputs.iter().enumerate() {
            match input.lengths {
                None => fill_floats(index, &mut inputs[place(input.values)]),
                Some(lengths) => {
                    let both = inputs.get_disjoint_mut([input.values, lengths].map(place));
                    let [ids, lengths] = both.expect("different values").map(bytemuck::cast_slice_mut);
                    job.loader.fill_tokens(job.batch, rows(), index, ids, lengths);
                }
            }
        }
        if self.terms.is_empty() {
            return;
        }
        inputs[place(self.targets)].copy_from_slice(match job.labels.targets(rows()) {
            Targets::Classes(classes) => bytemuck::cast_slice(classes),
            Targets::Values(values) => values,
        });
        if let Some(mix) = self.mix {
            let (second, weights) = job.labels.mix(rows());
            inputs[place(mix.second)].copy_from_slice(bytemuck::cast_slice(second));
            inputs[place(mix.shares[0])].copy_from_slice(weights);
            inputs[place(mix.shares[1])]
                .iter_mut()
                .zip(weights)
                .for_each(|(share, weight)| *share = 1.0 - weight);
        }
        self.factors
            .iter()
            .zip(job.factors)
            .for_each(|(&input, &factor)| inputs[place(input).start] = factor);
    }

    /// What is read after a run: each term's losses, and then the outputs if they are needed.
    pub fn results(&self) -> impl Iterator<Item = Value> {
        self.terms.iter().copied().chain(self.outputs)
    }
}
