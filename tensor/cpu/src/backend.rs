//! The CPU behind the trait.

use std::collections::BTreeMap;

use engine_backend::{
    Array, ArrayRef, Backend, Executable, Gradient, Handle, MoveTowards, Piece, Position, Result, State,
    Step, Ticket, Work,
};
use engine_kernels::map::WORK_PER_ELEMENT;
use engine_kernels::reduce::sum_of_squares;
use engine_kernels::{InstructionSet, rule};
use engine_passes::{Parameters, Program};
use engine_ranks::Ranks;
use smallvec::SmallVec;

use crate::plan::Plan;
use crate::replicas::{Chunk, Chunks, Replicas, Slices};
use crate::run::Flat;
use crate::stem::Memo;

/// Below this many numbers, a pass over an array is over before another replica has woken.
const LEAST_SHARED_NUMBERS: usize = 1 << 15;

/// Replicas, each with its share of the cores and its own working memory. All its work is done when it is asked for.
pub struct Cpu {
    replicas: Replicas,
    instruction_set: InstructionSet,
    plans: Vec<Option<Plan>>,
    /// By what [`Work::repeats`] says.
    memos: BTreeMap<usize, Memo>,
    memo_bytes: usize,
    /// For each parameter that the last step reached, the sum of the squares of its gradient.
    squares: Vec<(usize, f64)>,
    /// For each parameter, the sums that its optimizer asked for.
    totals: Vec<[f64; 2]>,
}

impl Cpu {
    /// `replicas` replicas that share `cores` threads; each has one at least.
    pub fn new(instruction_set: InstructionSet, replicas: usize, cores: usize) -> Self {
        let (plans, memos, squares, totals) = Default::default();
        let replicas = Replicas::new(instruction_set, replicas, cores);
        Self { replicas, instruction_set, plans, memos, memo_bytes: 0, squares, totals }
    }

    /// The same as one of several ranks, which share out the shards and the parameters at the positions `trained`.
    /// Those must be all that any update reaches, since their moments stay with their rank.
    pub fn among(
        mut self,
        ranks: Ranks,
        parameters: &Parameters,
        trained: impl IntoIterator<Item = usize>,
    ) -> Self {
        let trained = trained.into_iter().map(|at| (at, parameters[at].range.clone()));
        self.replicas.slices = Slices::new(ranks, Chunks::new(trained));
        self
    }

    /// Lets it keep up to `bytes` of what frozen layers made of examples, for each kind of work that repeats.
    pub fn remembering(self, bytes: usize) -> Self {
        Self { memo_bytes: bytes, ..self }
    }

    /// Calls `task` on matching pieces of two arrays of one length, on all threads.
    fn in_pieces(&mut self, source: &[f32], target: &mut [f32], task: impl Fn(&[f32], &mut [f32]) + Sync) {
        if source.len() < LEAST_SHARED_NUMBERS {
            return task(source, target);
        }
        let piece = source.len().div_ceil(self.width());
        let mut pieces: SmallVec<[_; 16]> = source.chunks(piece).zip(target.chunks_mut(piece)).collect();
        self.replicas.evaluate(&mut pieces, |worker, _, (source, target)| {
            let (len, source) = (source.len(), *source);
            worker
                .team
                .split(len, len * WORK_PER_ELEMENT, [target], |range, [target]| task(&source[range], target));
        });
    }
}

fn plan(plans: &[Option<Plan>], executable: Executable) -> &Plan {
    plans[executable.0].as_ref().expect("a program that was discarded does not run")
}

impl Backend for Cpu {
    fn hardware(&self) -> Option<&str> {
        None
    }

    fn width(&self) -> usize {
        self.replicas.count()
    }

    fn lookahead(&self) -> usize {
        0
    }

    fn grow(&mut self, replicas: usize, cores: usize) {
        let slices = self.replicas.slices.clone();
        self.replicas = Replicas::new(self.instruction_set, replicas, cores);
        self.replicas.slices = slices;
    }

    fn compile(&mut self, program: &Program) -> Result<Executable> {
        self.plans.push(Some(Plan::new(program)?));
        Ok(Executable(self.plans.len() - 1))
    }

    fn missing_memory(&self, executable: Executable) -> usize {
        let plan = plan(&self.plans, executable);
        if self.replicas.first().holds(plan) { 0 } else { plan.memory().saturating_add(plan.table_bytes()) }
    }

    fn discard(&mut self, executable: Executable) {
        self.plans[executable.0] = None;
    }

    fn upload(&mut self, _: &[f32], _: Option<Handle>) -> Result<Handle> {
        Ok(Handle::default())
    }

    fn download(&mut self, array: &mut Array) -> Result<()> {
        if std::mem::take(&mut array.is_stale) {
            self.replicas.slices.collect(&mut array.host);
        }
        Ok(())
    }

    fn read(&mut self, array: ArrayRef, copy: &mut [f32]) -> Result<()> {
        self.copy(array.host, copy);
        Ok(())
    }

    fn copy(&mut self, from: &[f32], to: &mut [f32]) {
        self.in_pieces(from, to, |from, to| to.copy_from_slice(from));
    }

    fn evaluate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<Ticket> {
        self.replicas.evaluate(&mut vec![(); work.shards()], |worker, shard, ()| {
            let at = Position { shard, batch: 0 };
            let Some(run) = work.run(at) else { return };
            let flat = Flat { weights: weights.host, gradient: &mut [] };
            worker.run((plan(&self.plans, run.executable), run.shard), flat, (work, at), None);
        });
        Ok(Ticket(0))
    }

    fn differentiate(&mut self, weights: ArrayRef, work: &dyn Work) -> Result<(Gradient, Ticket)> {
        let Self { replicas, plans, memos, memo_bytes, .. } = self;
        let of = work.run(Position { shard: 0, batch: 0 }).expect("a batch has a shard").executable;
        let (first, shards) = (plan(plans, of), work.shards());
        let memo = work.repeats().filter(|_| *memo_bytes > 0);
        let memo = memo.map(|number| &*memos.entry(number).or_insert_with(|| Memo::new(*memo_bytes)));
        replicas.differentiate(
            (&first.chunks, first.flat_len),
            [shards, work.batches()],
            |worker, at, gradient| {
                let Some(run) = work.run(at) else { return gradient.fill(0.0) };
                worker.run(
                    (plan(plans, run.executable), run.shard),
                    Flat { weights: weights.host, gradient },
                    (work, at),
                    memo,
                );
            },
        );
        Ok((Gradient { of, shards }, Ticket(0)))
    }

    fn collect(&mut self, _: Ticket, _: &dyn Work) -> Result<()> {
        Ok(())
    }

    /// Each sweep finishes adding the shards' gradients while they are in the cache. One is enough unless the
    /// gradient's norm must be known before any weight moves.
    fn apply(&mut self, mut state: State, gradient: Gradient, step: &Step) -> Result<(State, Ticket)> {
        let Self { replicas, plans, squares, totals, .. } = self;
        let plan = plan(plans, gradient.of);
        let chunks = &plan.chunks;
        replicas.exchange(chunks, gradient.shards);
        let needs_norms = plan.updated().iter().any(|&parameter| step.needs_norms(parameter));
        let measures_first =
            needs_norms || step.scaling.clip_norm.is_some() || step.scaling.loss_scale.is_some();
        let measure = |chunk: &Chunk| match step.is_learned(chunk.parameter) {
            true => sum_of_squares(chunk.instruction_set, chunk.gradient),
            false => 0.0,
        };
        squares.clear();
        let mut scale = 1.0;
        if measures_first {
            replicas.sweep(
                chunks,
                &mut [],
                |chunk| [measure(&chunk), 0.0],
                |parameter, [sum, _]| add(squares, parameter, sum),
            );
            let total: f64 = squares.iter().map(|(_, sum)| sum).sum();
            if !total.is_finite() {
                return Ok((state, Ticket(0)));
            }
            scale = step.scaling.factor(total);
        }

        let arrays = [&mut state.weights].into_iter().chain(&mut state.moments);
        let mut arrays: SmallVec<[&mut [f32]; 4]> = arrays.map(|array| &mut array.host[..]).collect();
        let update = |chunk: Chunk| {
            let sum = if measures_first { 0.0 } else { measure(&chunk) };
            let Chunk { parameter, gradient, arrays, instruction_set } = chunk;
            // Weights that stay finite let the update be repeated, to find what went wrong.
            let sums = sum
                .is_finite()
                .then(|| step.update(parameter, Piece::new(arrays, gradient, scale, instruction_set)));
            sums.filter(|_| measures_first).unwrap_or([sum, 0.0])
        };
        totals.clear();
        totals.resize(if measures_first { step.parameters.len() } else { 0 }, [0.0; 2]);
        replicas.sweep(chunks, &mut arrays, update, |parameter, sums| match totals.get_mut(parameter) {
            Some(total) => *total = [0, 1].map(|which| total[which] + f64::from(sums[which])),
            None => add(squares, parameter, sums[0]),
        });
        if needs_norms {
            let finish = |Chunk { parameter, gradient, arrays, instruction_set }: Chunk| {
                if step.needs_norms(parameter) {
                    step.finish(
                        parameter,
                        Piece::new(arrays, gradient, scale, instruction_set),
                        totals[parameter],
                    );
                }
                [0.0; 2]
            };
            replicas.sweep(chunks, &mut arrays, finish, |_, _| ());
        }
        replicas.slices.publish(chunks, arrays[0]);
        drop(arrays);
        state.moments.iter_mut().for_each(|moment| moment.is_stale = replicas.slices.are_several());
        Ok((state, Ticket(0)))
    }

    fn norms(&mut self, _: Ticket, squares: &mut [f64]) -> Result<bool> {
        self.squares.iter().for_each(|&(parameter, sum)| squares[parameter] = sum);
        Ok(self.squares.iter().all(|(_, sum)| sum.is_finite()))
    }

    fn blend(&mut self, average: &mut Array, weights: ArrayRef, share: f32) -> Result<()> {
        let set = self.instruction_set;
        self.in_pieces(weights.host, &mut average.host, |weights, average| {
            rule::apply(set, &MoveTowards { share }, [average], weights);
        });
        Ok(())
    }
}

/// Chunks come in the order of their parameters.
fn add(sums: &mut Vec<(usize, f64)>, parameter: usize, term: f32) {
    let earlier = sums.pop_if(|(last, _)| *last == parameter).map_or(0.0, |(_, sum)| sum);
    sums.push((parameter, earlier + f64::from(term)));
}
