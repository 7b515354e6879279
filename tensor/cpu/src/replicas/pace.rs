//! Finding out whether a very short update is quicker on one core.
//!
//! That depends on how fast the cores pass cache lines to each other, which differs between machines and
//! changes as threads move. So both ways are timed now and then. The bits are the same either way.

use std::time::{Duration, Instant};

/// Longer updates outweigh what crosses between cores.
const LONGEST_UPDATE: Duration = Duration::from_micros(150);
/// The updates for which one way is timed. Their median leaves out waking up, validation and the like.
const TRIAL: usize = 32;
/// The updates from the start of one pair of trials to the next.
const PERIOD: usize = 4096;

#[derive(Default)]
pub(super) struct Pace {
    /// Whether the first replica is to do all the work.
    pub is_alone: bool,
    /// The most parameters that an update has trained. When more thaw, what was timed no longer holds.
    numbers: usize,
    updates: usize,
    last_start: Option<Instant>,
    times: Vec<Duration>,
    /// The median of the first trial, during the second.
    to_beat: Option<Duration>,
}

impl Pace {
    /// Notes that an update starts.
    pub fn start(&mut self, numbers: usize, now: impl FnOnce() -> Instant) {
        if numbers > self.numbers {
            *self = Self { numbers, ..Self::default() };
        }
        let position = self.updates % PERIOD;
        self.updates += 1;
        if position > TRIAL && self.to_beat.is_none() {
            return self.last_start = None;
        }
        let now = now();
        self.times.extend(self.last_start.replace(now).map(|start| now - start));
        if self.times.len() < TRIAL {
            return;
        }
        let median = *self.times.select_nth_unstable(TRIAL / 2).1;
        self.times.clear();
        match self.to_beat.take() {
            Some(other) => self.is_alone ^= other < median,
            None if median < LONGEST_UPDATE || self.is_alone => {
                (self.to_beat, self.is_alone) = (Some(median), !self.is_alone);
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a period's updates run alone, if they take these microseconds together and alone.
    fn alone(pace: &mut Pace, microseconds: [u64; 2]) -> usize {
        let mut now = Instant::now();
        let update = |_: &usize| {
            pace.start(1, || now);
            now += Duration::from_micros(microseconds[usize::from(pace.is_alone)]);
            pace.is_alone
        };
        (0..PERIOD).filter(update).count()
    }

    #[test]
    fn it_follows_whichever_way_is_quicker_and_leaves_long_updates_together() {
        let pace = &mut Pace::default();
        assert_eq!(alone(pace, [25, 37]), TRIAL);
        assert_eq!(alone(pace, [45, 37]), PERIOD - TRIAL);
        assert_eq!(alone(pace, [45, 37]), PERIOD - TRIAL);
        assert_eq!(alone(pace, [25, 370]), TRIAL);
        assert_eq!(alone(pace, [900, 800]), 0);
    }
}
