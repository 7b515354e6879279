//! The executor that runs static plans on the CPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use engine_core::Result;
use engine_data::BatchShape;
use engine_nn::kernels::replicas::Device;
use engine_nn::{Arena, Executed, Graph, Memo, Mode, Plan, Value};

use super::{Executor, Job};
use crate::metric::Targets;
use crate::model::Port;
use crate::task::{Sums, Task};
use crate::{Network, Pass};

/// Keeps a plan for each shape of shard.
pub struct CpuExecutor<'a> {
    network: &'a Network,
    task: &'a Task<'a>,
    mode: Mode,
    /// Whether examples have a second class.
    mixes: bool,
    programs: BTreeMap<BatchShape, Program<'a>>,
    memo: Option<Arc<Memo>>,
}

/// A plan, with the values in it that are filled before a run and read after.
struct Program<'a> {
    plan: Plan,
    inputs: Vec<Port<'a>>,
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

impl<'a> CpuExecutor<'a> {
    pub fn new(network: &'a Network, task: &'a Task, mode: Mode, mixes: bool) -> Self {
        Self { network, task, mode, mixes, programs: BTreeMap::new(), memo: None }
    }

    fn compile(&self, shape: BatchShape) -> Result<Program<'a>> {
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
    fn fill(&self, arena: &mut Arena, job: &Job) {
        let (plan, rows) = (&self.plan, || job.rows.clone());
        for (index, input) in self.inputs.iter().enumerate() {
            match input.lengths {
                None => job.loader.fill_floats(job.batch, rows(), index, plan.input(arena, input.values)),
                Some(lengths) => {
                    let [ids, lengths] =
                        plan.inputs(arena, [input.values, lengths]).map(bytemuck::cast_slice_mut);
                    job.loader.fill_tokens(job.batch, rows(), index, ids, lengths);
                }
            }
        }
        if self.terms.is_empty() {
            return;
        }
        match job.labels.targets(rows()) {
            Targets::Classes(classes) => plan.integer_input(arena, self.targets).copy_from_slice(classes),
            Targets::Values(values) => plan.input(arena, self.targets).copy_from_slice(values),
        }
        if let Some(mix) = self.mix {
            let (second, weights) = job.labels.mix(rows());
            plan.integer_input(arena, mix.second).copy_from_slice(second);
            let [first_shares, second_shares] = plan.inputs(arena, mix.shares);
            first_shares.copy_from_slice(weights);
            second_shares.iter_mut().zip(weights).for_each(|(share, weight)| *share = 1.0 - weight);
        }
        self.factors
            .iter()
            .zip(job.factors)
            .for_each(|(&input, &factor)| plan.input(arena, input)[0] = factor);
    }
}

impl Executor for CpuExecutor<'_> {
    fn prepare(&mut self, shape: BatchShape) -> Result<()> {
        if !self.programs.contains_key(&shape) {
            let mut program = self.compile(shape)?;
            self.memo.iter().for_each(|memo| program.plan.remember_in(memo.clone()));
            self.programs.insert(shape, program);
        }
        Ok(())
    }

    fn memory(&self, shape: BatchShape) -> usize {
        self.programs[&shape].plan.memory()
    }

    fn remember_up_to(&mut self, bytes: usize) {
        let memo = self.memo.insert(Arc::new(Memo::new(bytes)));
        self.programs.values_mut().for_each(|program| program.plan.remember_in(memo.clone()));
    }

    fn updated(&self, shape: BatchShape) -> &[usize] {
        self.programs[&shape].plan.updated()
    }

    fn run(
        &self,
        Device { team, state: arena }: &mut Device<Arena>,
        job: &Job,
        gradient: &mut [f32],
        sums: &mut Sums,
    ) {
        let program = &self.programs[&job.shape()];
        let plan = &program.plan;
        program.fill(arena, job);
        match job.watcher {
            Some((watcher, shard)) => {
                let see = |executed: Executed| watcher.see(shard, executed);
                plan.run_watched(team, arena, (job.weights, gradient), job.shard, see);
            }
            None => plan.run(team, arena, job.weights, gradient, job.shard),
        }

        sums.examples += job.rows.len() as u64;
        sums.losses
            .iter_mut()
            .zip(&program.terms)
            .for_each(|(sum, &term)| *sum += total(plan.output(arena, term)));
        match program.outputs.map(|outputs| plan.output(arena, outputs)) {
            Some(outputs) if program.terms.is_empty() => outputs.clone_into(&mut sums.outputs),
            Some(outputs) => self.task.tally(outputs, job.labels, job.rows.clone(), sums),
            None => {}
        }
    }
}

/// A sum in double precision, on several chains so that the additions overlap.
fn total(terms: &[f32]) -> f64 {
    let (groups, rest) = terms.as_chunks::<8>();
    let mut chains = [0.0; 8];
    for group in groups {
        chains.iter_mut().zip(group).for_each(|(chain, &term)| *chain += f64::from(term));
    }
    chains.into_iter().chain(rest.iter().map(|&term| term.into())).sum()
}
