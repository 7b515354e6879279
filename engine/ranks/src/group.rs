//! The ranks that share one piece of work, and their meetings.
//!
//! All make the same calls in the same order. A rank that fails cannot keep to that, so it goes to the next
//! meeting instead and says that it is leaving. No rank is left waiting for one that has given up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Transport, Wait};

/// A meeting opens with the length of each rank's contribution and the start of its topic.
type Header = [u8; 24];
const LEAVING: &str = "leaving";

/// The ranks that share some work. The default is this process alone, for which every call is free.
#[derive(Clone, Default)]
pub struct Ranks {
    rank: usize,
    others: Option<Arc<Others>>,
}

struct Others {
    transport: Arc<dyn Transport>,
    /// With this one.
    count: usize,
    have_parted: AtomicBool,
    bytes_sent: AtomicU64,
}

/// Why the ranks cannot go on together.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Parting {
    /// A rank has left.
    #[error("rank {rank} {reason}")]
    Left {
        /// The first that did.
        rank: usize,
        /// What it said.
        reason: String,
    },
    /// They came to different meetings.
    #[error("the ranks have gone different ways, so some part does not act the same on all of them")]
    Strayed,
}

impl Ranks {
    /// The first `count` of the ranks that `transport` connects, of which this process is one.
    pub fn first(count: usize, transport: Arc<dyn Transport>) -> Self {
        let rank = transport.rank();
        let others = Others { transport, count, have_parted: false.into(), bytes_sent: 0.into() };
        Self { rank, others: (count > 1).then(|| Arc::new(others)) }
    }

    /// This process's number.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn count(&self) -> usize {
        self.others.as_ref().map_or(1, |others| others.count)
    }

    /// Whether this is rank 0, which alone writes files and talks to the user.
    #[inline]
    pub fn is_leader(&self) -> bool {
        self.rank == 0
    }

    /// The number of each other rank, from the next one on, so that they do not all turn to rank 0 first.
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.count()).chain(0..self.rank)
    }

    /// All bytes that this rank has handed to the transport.
    pub fn bytes_sent(&self) -> u64 {
        self.others.as_ref().map_or(0, |others| others.bytes_sent.load(Relaxed))
    }

    /// Meets the others about `topic`, gives each `bytes`, and returns what each gave. Its own place is empty.
    pub fn all_gather(&self, topic: &str, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Parting> {
        let mut headers = vec![header(topic, bytes.len()); self.count()];
        self.swap(&header(topic, bytes.len()), &mut headers, Wait::Patient);
        let room = |(rank, header): (usize, &Header)| {
            let length = u64::from_le_bytes(*header.first_chunk().expect("it starts with the length"));
            vec![0; if rank == self.rank { 0 } else { length as usize }]
        };
        let mut given: Vec<_> = headers.iter().enumerate().map(room).collect();
        self.swap(bytes, &mut given, Wait::Busy);

        let is_about = |theirs: &Header, topic| theirs[8..] == header(topic, 0)[8..];
        let parting = match headers.iter().position(|header| is_about(header, LEAVING)) {
            Some(rank) => Parting::Left { rank, reason: String::from_utf8_lossy(&given[rank]).into() },
            None if headers.iter().all(|header| is_about(header, topic)) => return Ok(given),
            None => Parting::Strayed,
        };
        self.others.iter().for_each(|others| others.have_parted.store(true, Relaxed));
        Err(parting)
    }

    /// Meets the others, and says whether any rank's `flag` is set.
    #[inline]
    pub fn any(&self, topic: &str, flag: bool) -> Result<bool, Parting> {
        if self.others.is_none() {
            return Ok(flag);
        }
        Ok(self.all_gather(topic, &[1][..flag.into()])?.iter().any(|given| !given.is_empty()) || flag)
    }

    /// A [`Transport::exchange`]. It cannot tell of a failure, so nothing may fail between it and the last meeting.
    pub fn exchange(&self, outgoing: &[(usize, &[u8])], incoming: &mut [(usize, &mut [u8])]) {
        self.carry(outgoing, incoming, Wait::Busy);
    }

    /// Ends this rank's part. Ranks that expect more of it fail with `reason`, which completes "rank 1 ...".
    pub fn leave(&self, reason: &str) {
        if self.others.as_ref().is_some_and(|others| !others.have_parted.load(Relaxed)) {
            let _ = self.all_gather(LEAVING, reason.as_bytes());
        }
    }

    /// Sends `own` to all, and fills each other rank's place with what it sends.
    fn swap(&self, own: &[u8], places: &mut [impl AsMut<[u8]>], wait: Wait) {
        let outgoing: Vec<_> = self.others().map(|rank| (rank, own)).collect();
        let incoming =
            places.iter_mut().map(AsMut::as_mut).enumerate().filter(|(rank, _)| *rank != self.rank);
        self.carry(&outgoing, &mut Vec::from_iter(incoming), wait);
    }

    fn carry(&self, outgoing: &[(usize, &[u8])], incoming: &mut [(usize, &mut [u8])], wait: Wait) {
        let Some(others) = &self.others else { return };
        others.bytes_sent.fetch_add(outgoing.iter().map(|(_, bytes)| bytes.len() as u64).sum(), Relaxed);
        others.transport.exchange(outgoing, incoming, wait);
    }
}

fn header(topic: &str, length: usize) -> Header {
    let mut bytes = (length as u64).to_le_bytes().into_iter().chain(topic.bytes());
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::in_process;

    fn on_three<T: Send>(work: impl Fn(&Ranks) -> T + Sync) -> [T; 3] {
        let run = |transport| {
            let ranks = Ranks::first(3, transport);
            let outcome = work(&ranks);
            ranks.leave("is done");
            outcome
        };
        let all = in_process(3);
        std::thread::scope(|scope| {
            let threads = [&all[0], &all[1], &all[2]].map(|transport| scope.spawn(|| run(transport.clone())));
            threads.map(|thread| thread.join().unwrap())
        })
    }

    #[test]
    fn each_rank_hears_the_others() {
        let heard = on_three(|ranks| {
            let votes = [2, 3].map(|voter| ranks.any("vote", ranks.rank() == voter).unwrap());
            (ranks.all_gather("words", &b"ab"[..ranks.rank()]).unwrap().concat(), votes)
        });
        assert_eq!(heard, ["aab", "ab", "a"].map(|words| (words.into(), [true, false])));
    }

    #[test]
    fn nobody_waits_for_a_rank_that_has_left_or_strayed() {
        let left =
            on_three(|ranks| (ranks.rank() != 1).then(|| ranks.any("vote", true).unwrap_err().to_string()));
        assert_eq!(left, [Some("rank 1 is done".into()), None, Some("rank 1 is done".into())]);
        let strayed = on_three(|ranks| ranks.any(if ranks.is_leader() { "this" } else { "that" }, false));
        assert_eq!(strayed, [const { Err(Parting::Strayed) }; 3]);
    }
}
