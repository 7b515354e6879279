//! Threads in the place of processes, for testing code that runs on several ranks.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use crate::{Transport, Wait};

/// `None` tells of an abort.
type Letter = Option<Vec<u8>>;

struct Channels {
    rank: usize,
    to: Vec<Sender<Letter>>,
    from: Mutex<Vec<Receiver<Letter>>>,
}

/// A transport for each of `count` threads. Where MPI would end the job, they panic.
pub fn in_process(count: usize) -> Vec<Arc<dyn Transport>> {
    let mut senders = vec![Vec::new(); count];
    let mut connect = |sender: usize| {
        let (to, from) = mpsc::channel();
        senders[sender].push(to);
        from
    };
    let receivers: Vec<Vec<_>> = (0..count).map(|_| (0..count).map(&mut connect).collect()).collect();
    let ends = senders.into_iter().zip(receivers).enumerate();
    ends.map(|(rank, (to, from))| Arc::new(Channels { rank, to, from: Mutex::new(from) }) as _).collect()
}

impl Transport for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.to.len()
    }

    fn exchange(&self, outgoing: &[(usize, &[u8])], incoming: &mut [(usize, &mut [u8])], _: Wait) {
        for (rank, bytes) in outgoing.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            self.to[*rank].send(Some(bytes.to_vec())).expect("the other rank lives");
        }
        let from = self.from.lock().expect("this rank lives");
        for (rank, bytes) in incoming.iter_mut().filter(|(_, bytes)| !bytes.is_empty()) {
            bytes.copy_from_slice(&from[*rank].recv().ok().flatten().expect("the other rank lives"));
        }
    }

    fn abort(&self) {
        self.to.iter().for_each(|to| drop(to.send(None)));
    }
}
