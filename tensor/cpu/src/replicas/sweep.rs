//! The pass over the parameters, which finishes adding the gradients while they are in the cache.

use smallvec::SmallVec;

use super::{Chunks, Replicas};
use engine_kernels::InstructionSet;
use engine_kernels::Shared;
use engine_kernels::map::WORK_PER_ELEMENT;
use engine_kernels::rule::add_into;

/// One piece of one parameter, during a sweep.
pub struct Chunk<'a, 'b> {
    /// The parameter's number, as given to [`Chunks::new`].
    pub parameter: usize,
    /// The gradient summed over all shards. Later sweeps of this update see what is written here.
    pub gradient: &'a mut [f32],
    /// The same piece of each of the sweep's arrays.
    pub arrays: &'b mut [&'a mut [f32]],
    /// For calling kernels on the piece.
    pub instruction_set: InstructionSet,
}

impl Replicas {
    /// Calls `task` on each chunk of the last [`differentiate`](Self::differentiate), on all threads of all ranks.
    ///
    /// `task` returns two measures of its chunk, such as sums of squares. `measured` then gets each
    /// chunk's parameter and measures, in ascending order.
    pub fn sweep(
        &mut self,
        chunks: &Chunks,
        arrays: &mut [&mut [f32]],
        task: impl Fn(Chunk) -> [f32; 2] + Sync,
        mut measured: impl FnMut(usize, [f32; 2]),
    ) {
        self.measures.resize(chunks.count(), [0.0; 2]);
        if self.slices.are_several() {
            let (own, before) = self.slices.own_chunks(chunks);
            self.sweep_here(&own, before, arrays, &task);
            self.slices.publish_measures(chunks, &mut self.measures);
        } else {
            self.sweep_here(chunks, 0, arrays, &task);
        }
        chunks.visit(1, 0, |position, parameter, _| measured(parameter, self.measures[position]));
    }

    /// Does the additions and `task` on this rank's threads. The measures go after those of `before` chunks.
    pub(super) fn sweep_here(
        &mut self,
        chunks: &Chunks,
        before: usize,
        arrays: &mut [&mut [f32]],
        task: impl Fn(Chunk) -> [f32; 2] + Sync,
    ) {
        let instruction_set = self.leaders.instruction_set();
        let measures = Shared::new(&mut self.measures[before..]);
        let arrays: SmallVec<[_; 8]> = arrays.iter_mut().map(|array| Shared::new(array)).collect();
        let terms: SmallVec<[_; 16]> =
            self.terms.iter_mut().map(|term| (term.start, Shared::new(&mut term.sum))).collect();
        let (additions, root) = (&self.additions, self.root);
        let sweep_part = |parts, part| {
            chunks.visit(parts, part, |position, parameter, range| {
                // SAFETY: chunks do not overlap and each goes to one part; an addition's two buffers differ.
                unsafe {
                    let part_of = |term: usize| {
                        let (start, sum) = &terms[term];
                        sum.part(range.start - start..range.end - start)
                    };
                    for &(to, from) in additions {
                        add_into(instruction_set, part_of(to), part_of(from));
                    }
                    let mut pieces: SmallVec<[_; 8]> =
                        arrays.iter().map(|array| array.part(range.clone())).collect();
                    let gradient = part_of(root);
                    measures.part(position..position + 1)[0] =
                        task(Chunk { parameter, gradient, arrays: &mut pieces, instruction_set });
                }
            });
        };

        let work = chunks.numbers() * WORK_PER_ELEMENT * 2;
        // Fetching another replica's gradient can cost more than the arithmetic, so more threads pay sooner.
        let leaders = self.leaders.parts_for(if terms.len() > 1 { work * 4 } else { work });
        let leaders = if self.pace.is_alone { 1 } else { leaders };
        let members = self
            .replicas
            .iter()
            .map(|replica| replica.worker.team.parts_for(work / leaders))
            .min()
            .unwrap_or(1);
        let replicas = Shared::new(&mut self.replicas);
        self.leaders.run(leaders, &|leader| {
            // SAFETY: each leader takes a replica of its own.
            let team = &unsafe { replicas.part(leader..leader + 1) }[0].worker.team;
            team.run(members, &|member| sweep_part(leaders * members, leader * members + member));
        });
        self.additions.clear();
    }
}
