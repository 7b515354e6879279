//! Damaged and odd input to each parser, made by seeded mutation of good input. It must give a value or an
//! error, and never a panic.
//!
//! Each test tries a few cases, or as many as `ENGINE_FUZZ_SECONDS` allows. A failure names its cases, and
//! `ENGINE_FUZZ_FROM` starts at one.

mod files;
mod mutation;
mod pipelines;
mod stored;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

pub use mutation::Draws;

/// The cases that have failed, which every run tries again.
const FOUND: [(&str, u64); 3] = [("parquet", 1613), ("parquet", 3547), ("parquet", 4066)];

/// Runs `case`, which says whether its input was accepted. Both answers must occur.
fn fuzz(target: &str, quick_cases: u64, mut case: impl FnMut(&mut Draws) -> bool) {
    for (_, found) in FOUND.iter().filter(|(name, _)| *name == target) {
        case(&mut Draws::new(target, *found));
    }
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (seconds, first) = (setting("ENGINE_FUZZ_SECONDS"), setting("ENGINE_FUZZ_FROM").unwrap_or(0));
    let (started, mut cases, mut accepted, mut failed) = (Instant::now(), 0, 0, Vec::new());
    while seconds.map_or(cases < quick_cases, |seconds| started.elapsed().as_secs() < seconds)
        && failed.len() < 20
    {
        match catch_unwind(AssertUnwindSafe(|| case(&mut Draws::new(target, first + cases)))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) => failed.push(first + cases),
        }
        cases += 1;
    }
    println!("{target}: {cases} cases, {accepted} accepted, in {:.0?}", started.elapsed());
    assert!(failed.is_empty(), "{target} fails on the cases {failed:?}");
    assert!(0 < accepted && accepted < cases, "{target} never reaches one of its outcomes");
}
