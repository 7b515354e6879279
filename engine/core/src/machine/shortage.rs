//! Refusing work that does not fit in memory, with the name of what takes it.

use bytesize::ByteSize;

use crate::{Error, Result};

/// One of the things that some work needs memory for.
#[derive(Clone, Debug)]
pub struct MemoryUse {
    /// What it is, as in "the metric `roc_auc`".
    pub what: String,
    /// How much it takes.
    pub bytes: u64,
    /// How to make it smaller.
    pub cure: String,
}

impl MemoryUse {
    /// `what` takes `bytes`, and less with `cure`.
    pub fn new(what: impl Into<String>, bytes: usize, cure: impl Into<String>) -> Self {
        Self { what: what.into(), bytes: bytes as u64, cure: cure.into() }
    }

    /// The bytes of all `uses`.
    pub fn total(uses: &[Self]) -> u64 {
        uses.iter().fold(0, |sum, it| sum.saturating_add(it.bytes))
    }
}

/// Refuses `work`, such as "scoring", if its `uses` take more than `limit` bytes. The error names the largest.
pub fn require_memory(work: &str, uses: &[MemoryUse], limit: u64) -> Result<()> {
    let total = MemoryUse::total(uses);
    let Some(largest) = uses.iter().max_by_key(|it| it.bytes).filter(|_| total > limit) else {
        return Ok(());
    };
    let within = super::tightest_limit().1.map_or(String::new(), |name| format!(" within {name}"));
    let [total, limit, bytes] = [total, limit, largest.bytes].map(|bytes| ByteSize(bytes).to_string());
    let share = if bytes == total { "it" } else { &bytes };
    let problem = format!(
        "{work} needs {total} of memory, and there is {limit}{within}; {share} is for {}",
        largest.what
    );
    Err(Error::new(problem).hint(&largest.cure))
}
