//! Which rows are the same example, and so must stay in one split.
//!
//! Rows with identical inputs are copies only if chance would hardly have made them so. Two sales of one shop
//! on a Monday are two examples, and two rows that agree in twenty measurements are one.
//!
//! A copy may also differ in a column such as the time of loading. So the telling parts of rows are compared too.

use super::fingerprint::{Clue, Fingerprinter, identifying_columns, telling_parts};
use super::sources::Origins;
use crate::Split;
use engine_core::Result;
use engine_random::Key;
use rayon::prelude::*;

/// How readily a row's twins are taken for its copies.
struct Suspicion {
    /// The most twins that the row may expect by chance.
    twins: f64,
    /// The largest share of repeated inputs that may come with different targets. Copies agree on theirs,
    /// so beyond this the repeats are observations.
    disagreement: f64,
}

/// Splitting is the quicker to suspect a copy, so that scoring does not refuse the splits that it made.
const IN_SPLITTING: Suspicion = Suspicion { twins: 0.1, disagreement: 0.2 };
const IN_SCORING: Suspicion = Suspicion { twins: 0.01, disagreement: 0.05 };
/// For that reason it also keeps together a phrase that is up to this many times too common for scoring.
const STOCK_MARGIN: usize = 4;
/// The values from which frequencies are estimated.
const SAMPLED_CLUES: usize = 1 << 17;
const ROWS_PER_TASK: usize = 256;

/// The rows of a split by their inputs.
pub(super) struct Copies<'a> {
    fingerprinter: &'a Fingerprinter<'a>,
    origins: Origins,
    /// Sorted, so identical inputs are neighbours.
    rows: Vec<(u64, u32)>,
    /// Whether those are only some of the inputs.
    is_part: bool,
    /// Inputs that more rows have are a stock phrase.
    most: usize,
}

impl<'a> Copies<'a> {
    pub fn new(fingerprinter: &'a Fingerprinter, split: &Split) -> Self {
        let hashed = split.rows().par_iter().with_min_len(ROWS_PER_TASK);
        let mut rows: Vec<_> = hashed.map(|&row| (fingerprinter.inputs(row), row)).collect();
        rows.par_sort_unstable();
        rows.dedup();
        Self { fingerprinter, origins: Origins::new(fingerprinter), rows, is_part: false, most: usize::MAX }
    }

    /// For one of the [`telling_parts`]. Many rows may share a product's description or a shop's figures, so
    /// it tells copies only where it fixes the target, and a stock phrase tells none.
    pub fn of_part(fingerprinter: &'a Fingerprinter, split: &Split) -> Self {
        let all = Self::new(fingerprinter, split);
        let most = most_copies(all.rows.len(), all.identical().count());
        let rows =
            all.identical().filter(|rows| rows.len() <= STOCK_MARGIN * most).flatten().copied().collect();
        Self { rows, is_part: true, most, ..all }
    }

    /// A hash for each example: of its content if that is distinctive, and else of its origin. A part has no origin.
    pub fn identities(&self) -> Vec<u64> {
        let is_distinctive = self.judge(IN_SCORING);
        let identify = |&(inputs, row): &(u64, u32)| {
            let content = inputs.wrapping_add(self.fingerprinter.target(row));
            if is_distinctive(row) {
                Some(content)
            } else {
                (!self.is_part).then(|| self.origins.of(row, content))
            }
        };
        let rows = Vec::from_iter(self.identical().filter(|rows| rows.len() <= self.most).flatten());
        rows.into_par_iter().with_min_len(ROWS_PER_TASK).filter_map(identify).collect()
    }

    /// Pairs of rows that are one example.
    fn pairs(&self) -> Vec<[u32; 2]> {
        let repeated: Vec<_> = self.identical().filter(|rows| rows.len() > 1).collect();
        if repeated.is_empty() {
            return Vec::new();
        }
        let is_distinctive = self.judge(IN_SPLITTING);
        let identify = |&(inputs, row): &(u64, u32)| {
            (if is_distinctive(row) { inputs } else { self.origins.of(row, inputs) }, row)
        };
        let mut identified: Vec<_> = repeated.into_par_iter().flatten_iter().map(identify).collect();
        identified.par_sort_unstable();
        let same = identified.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        same.map(|pair| [pair[0].1, pair[1].1]).collect()
    }

    fn identical(&self) -> impl Iterator<Item = &[(u64, u32)]> {
        self.rows.chunk_by(|a, b| a.0 == b.0)
    }

    /// The repeats that show whether repeats agree on their targets.
    fn repeated(&self) -> impl Iterator<Item = &[(u64, u32)]> {
        self.identical().filter(|rows| (2..=self.most).contains(&rows.len()))
    }

    /// How many repeated inputs would have several targets if those were dealt at random. With a rare class, few would.
    fn disagreeing_by_chance(&self) -> usize {
        let target = |rows: &[(u64, u32)]| self.fingerprinter.target(rows[0].1);
        let mut dealt = self.identical().map(target).collect::<Vec<_>>().into_iter().cycle();
        let disagrees = |rows: &&[(u64, u32)]| {
            let first = dealt.next();
            dealt.by_ref().take(rows.len() - 1).filter(|&other| Some(other) != first).count() > 0
        };
        self.repeated().filter(disagrees).count()
    }

    /// Tells whether a row's inputs are so distinctive that any twin of it is a copy.
    fn judge(&self, suspicion: Suspicion) -> impl Fn(u32) -> bool + Sync {
        let (fingerprinter, frequencies) = (self.fingerprinter, Frequencies::new(self));
        let target = |&(_, row): &(u64, u32)| fingerprinter.target(row);
        let disagrees =
            |rows: &&[(u64, u32)]| rows[1..].iter().any(|other| target(other) != target(&rows[0]));
        let disagreeing = self.repeated().filter(disagrees).count();
        let could_disagree =
            if self.is_part { self.disagreeing_by_chance() } else { self.repeated().count() };
        let are_observations = disagreeing as f64 > suspicion.disagreement * could_disagree as f64;
        move |row| {
            let mut twins = frequencies.distinct_rows as f64;
            let settles = |(clue, position)| match clue {
                Clue::Value { hash, rarest } => {
                    twins *= frequencies.share(position, hash).max(rarest);
                    twins < suspicion.twins && !are_observations
                }
                Clue::Conclusive => true,
            };
            !fingerprinter.dataset().has_independent_rows() && fingerprinter.clues(row).zip(0..).any(settles)
        }
    }
}

/// The size beyond which one of some `clusters` of `rows` rows is far larger than the others.
fn most_copies(rows: usize, clusters: usize) -> usize {
    (4 * rows.div_ceil(clusters.max(1))).max(rows / 100)
}

/// How common each input's values are among the distinct rows, so that copying rows changes nothing.
struct Frequencies {
    distinct_rows: usize,
    sampled_rows: usize,
    /// By a hash of position and value. Sharing a slot makes a value seem more common, never rarer.
    counts: Vec<u16>,
}

impl Frequencies {
    fn new(copies: &Copies) -> Self {
        let clues = |rows: &[(u64, u32)]| copies.fingerprinter.clues(rows[0].1);
        let width = copies.identical().next().map_or(0, |rows| clues(rows).count()).max(1);
        let distinct_rows = copies.identical().count();
        let sampled_rows = (SAMPLED_CLUES / width).clamp(32, 4096).min(distinct_rows);
        let counts = vec![0; (sampled_rows * width * 16).next_power_of_two()];
        let mut frequencies = Self { distinct_rows, sampled_rows, counts };
        // The order of hashes is a random one.
        for (clue, position) in copies.identical().take(sampled_rows).flat_map(|rows| clues(rows).zip(0..)) {
            if let Clue::Value { hash, .. } = clue {
                let slot = frequencies.slot(position, hash);
                frequencies.counts[slot] = frequencies.counts[slot].saturating_add(1);
            }
        }
        frequencies
    }

    fn slot(&self, position: u64, value: u64) -> usize {
        Key::new(value).below(position, self.counts.len() as u64) as usize
    }

    fn share(&self, position: u64, value: u64) -> f64 {
        let count = usize::from(self.counts[self.slot(position, value)]);
        count.clamp(1, self.sampled_rows) as f64 / self.sampled_rows as f64
    }
}

/// The rows that no split may part: copies, and the members of a group.
pub(crate) struct Clusters {
    /// For each row of the dataset, the first of its cluster.
    first: Vec<u32>,
    /// The rows that repeat an earlier one.
    pub copies: usize,
}

impl Clusters {
    /// Finds the clusters among the rows of `split`.
    pub fn of(split: &Split) -> Result<Self> {
        let dataset = split.dataset();
        let columns = identifying_columns(split);
        let mut pairs = Copies::new(&Fingerprinter::new(dataset, &columns)?, split).pairs();
        for part in telling_parts(split, &columns) {
            pairs.extend(Copies::of_part(&Fingerprinter::new(dataset, &part)?, split).pairs());
        }
        let mut clusters = Self { first: (0..dataset.row_count() as u32).collect(), copies: 0 };
        pairs.into_iter().for_each(|pair| clusters.join(pair));
        clusters.copies = clusters.first.iter().zip(0..).filter(|&(&first, row)| first != row).count();
        if let Some((_, cells, names)) = dataset.groups() {
            let mut members = vec![None; dataset.list_count(names)];
            for (&row, group) in split.rows().iter().zip(split.cells(cells)) {
                if let Some(member) = members.get_mut(group as usize).filter(|_| !group.is_nan()) {
                    clusters.join([*member.get_or_insert(row), row]);
                }
            }
        }
        // Each row points at an earlier one, which is settled by then.
        (0..clusters.first.len())
            .for_each(|row| clusters.first[row] = clusters.first[clusters.first[row] as usize]);
        Ok(clusters)
    }

    /// The first row of a row's cluster.
    pub fn first(&self, row: u32) -> u32 {
        self.first[row as usize]
    }

    /// The first row of each cluster among `rows`, in their order.
    pub fn firsts(&self, rows: &[u32]) -> Vec<u32> {
        let mut is_met = vec![false; self.first.len()];
        let firsts = rows.iter().map(|&row| self.first(row));
        firsts.filter(|&first| !std::mem::replace(&mut is_met[first as usize], true)).collect()
    }

    /// Those of `rows` whose cluster is among `firsts`.
    pub fn members(&self, rows: &[u32], firsts: &[u32]) -> Vec<u32> {
        let mut is_wanted = vec![false; self.first.len()];
        firsts.iter().for_each(|&first| is_wanted[first as usize] = true);
        rows.iter().copied().filter(|&row| is_wanted[self.first(row) as usize]).collect()
    }

    /// Those of `rows` whose cluster is far larger than the others, as a stock phrase is among reviews.
    pub fn oversized(&self, rows: &[u32]) -> Vec<u32> {
        let mut sizes = vec![0u32; self.first.len()];
        rows.iter().for_each(|&row| sizes[self.first(row) as usize] += 1);
        let most = most_copies(rows.len(), sizes.iter().filter(|&&size| size > 0).count());
        rows.iter().copied().filter(|&row| sizes[self.first(row) as usize] as usize > most).collect()
    }

    /// Moves each of `rows` up to the first that is in its cluster.
    pub fn gather(&self, rows: &mut [u32]) {
        let mut places = vec![0; self.first.len()];
        self.firsts(rows).into_iter().zip(0u32..).for_each(|(first, place)| places[first as usize] = place);
        rows.sort_by_key(|&row| places[self.first(row) as usize]);
    }

    fn join(&mut self, pair: [u32; 2]) {
        let [a, b] = pair.map(|mut row| {
            while self.first(row) != row {
                self.first[row as usize] = self.first(self.first(row));
                row = self.first(row);
            }
            row
        });
        self.first[a.max(b) as usize] = a.min(b);
    }
}
