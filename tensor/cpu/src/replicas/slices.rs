//! Replicas in several processes. Each rank computes some shards, and adds up and updates one slice.
//!
//! A rank sends each other rank that one's slice of its gradient, and later its own slice of the weights. So
//! it sends less than twice the model's size, as long as its shards make up one subtree.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use engine_ranks::Ranks;

use super::{Chunks, Home, Replicas, Term};
use engine_backend::Subtree;
use engine_kernels::Lender;
use engine_kernels::share;

/// The ranks, each with its slice of the flat arrays. The default is one rank that has everything.
#[derive(Clone, Default)]
pub struct Slices {
    ranks: Ranks,
    /// Where each slice but the first starts.
    cuts: Vec<usize>,
    trained: Chunks,
}

impl Slices {
    /// Shares out `trained`, which must hold all that any update touches: moments stay with their rank.
    pub fn new(ranks: Ranks, trained: Chunks) -> Self {
        Self { cuts: trained.cuts(ranks.count()), ranks, trained }
    }

    /// The shards that this rank computes.
    pub fn own_shards(&self, shards: usize) -> Range<usize> {
        share(shards, self.ranks.count(), self.ranks.rank())
    }

    /// Gives all ranks the weights that each has updated.
    pub fn publish(&self, chunks: &Chunks, weights: &mut [f32]) {
        if self.are_several() {
            self.send_round(weights, |rank| self.chunks_of(rank, chunks).spans());
        }
    }

    /// Brings each rank's slice of `array` to the leader.
    pub fn collect(&self, array: &mut [f32]) {
        let spans = |rank| self.chunks_of(rank, &self.trained).spans().into_iter();
        if self.ranks.is_leader() {
            let mut lender = Lender::new(array);
            let places = self.ranks.others().flat_map(|rank| spans(rank).map(move |span| (rank, span)));
            let incoming = places.map(|(rank, span)| (rank, cast_slice_mut(lender.write(span))));
            self.ranks.exchange(&[], &mut Vec::from_iter(incoming));
        } else {
            let outgoing = spans(self.ranks.rank()).map(|span| (0, cast_slice(&array[span])));
            self.ranks.exchange(&Vec::from_iter(outgoing), &mut []);
        }
    }

    pub fn are_several(&self) -> bool {
        !self.cuts.is_empty()
    }

    /// This rank's part of `chunks`, and the number of chunks before it.
    pub(super) fn own_chunks(&self, chunks: &Chunks) -> (Chunks, usize) {
        (self.chunks_of(self.ranks.rank(), chunks), self.positions(self.ranks.rank(), chunks).start)
    }

    /// Gives all ranks the measures that each has taken of its chunks.
    pub(super) fn publish_measures(&self, chunks: &Chunks, measures: &mut [[f32; 2]]) {
        self.send_round(measures.as_flattened_mut(), |rank| {
            let Range { start, end } = self.positions(rank, chunks);
            Vec::from_iter(Some(2 * start..2 * end))
        });
    }

    /// Sends this rank's `spans` of `array` to all others, and receives theirs.
    fn send_round(&self, array: &mut [f32], spans: impl Fn(usize) -> Vec<Range<usize>>) {
        let mut lender = Lender::new(array);
        let own: Vec<&[u8]> =
            spans(self.ranks.rank()).into_iter().map(|span| cast_slice(lender.read(span))).collect();
        let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
        for rank in self.ranks.others() {
            outgoing.extend(own.iter().map(|bytes| (rank, *bytes)));
            incoming.extend(spans(rank).into_iter().map(|span| (rank, cast_slice_mut(lender.write(span)))));
        }
        self.ranks.exchange(&outgoing, &mut incoming);
    }

    fn slice(&self, rank: usize) -> Range<usize> {
        let start = rank.checked_sub(1).map_or(0, |before| self.cuts[before]);
        start..self.cuts.get(rank).copied().unwrap_or(usize::MAX)
    }

    fn chunks_of(&self, rank: usize, chunks: &Chunks) -> Chunks {
        chunks.within(self.slice(rank))
    }

    fn positions(&self, rank: usize, chunks: &Chunks) -> Range<usize> {
        let Range { start, end } = self.slice(rank);
        chunks.within(0..start).count()..chunks.within(0..end).count()
    }
}

impl Replicas {
    /// After [`differentiate`](Self::differentiate), fetches this rank's slice of the other ranks' gradients.
    pub fn exchange(&mut self, chunks: &Chunks, shards: usize) {
        if !self.slices.are_several() {
            return;
        }
        if !self.additions.is_empty() {
            self.measures.resize(chunks.count(), [0.0; 2]);
            self.sweep_here(chunks, 0, &mut [], |_| [0.0; 2]);
        }
        let Self { slices, terms, inbox, additions, joins, root, .. } = self;
        let (ranks, computed) = (&slices.ranks, terms.len());
        let own: Vec<usize> = joins.0.drain(..).map(|(_, term)| term).collect();
        let spans = slices.chunks_of(ranks.rank(), chunks).spans();
        let Range { start, end } =
            spans.first().zip(spans.last()).map_or(0..0, |(first, last)| first.start..last.end);

        let mut plan_addition = |to: &mut usize, from| additions.push((*to, from));
        let mut senders = Vec::new();
        for rank in 0..ranks.count() {
            for (index, subtree) in Subtree::covering(share(shards, ranks.count(), rank)).enumerate() {
                if rank == ranks.rank() {
                    joins.push(subtree, own[index], &mut plan_addition);
                    continue;
                }
                joins.push(subtree, terms.len(), &mut plan_addition);
                let mut sum = inbox.pop().unwrap_or_default();
                sum.make_room(end - start);
                terms.push(Term { home: Home::Inbox, start, sum });
                senders.push(rank);
            }
        }
        *root = joins.finish(plan_addition).expect("there is a shard");

        let (computed, received) = terms.split_at_mut(computed);
        let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
        for rank in ranks.others() {
            let spans = slices.chunks_of(rank, chunks).spans();
            for sum in own.iter().map(|&term| &computed[term].sum) {
                outgoing.extend(spans.iter().map(|span| (rank, cast_slice(&sum[span.clone()]))));
            }
        }
        for (rank, term) in senders.into_iter().zip(received) {
            let mut lender = Lender::new(&mut term.sum);
            let places = spans.iter().map(|span| lender.write(span.start - start..span.end - start));
            incoming.extend(places.map(|place| (rank, cast_slice_mut(place))));
        }
        ranks.exchange(&outgoing, &mut incoming);
    }
}
