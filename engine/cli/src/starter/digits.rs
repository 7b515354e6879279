//! The example for someone who has no data at hand.

use std::io::Read;
use std::path::Path;

use engine_core::Result;

use super::{Proposal, Request, Task, table};

pub(crate) const FILE: &str = "digits.csv";
const CREDIT: &str = "The table is from \"Optical Recognition of Handwritten Digits\" by E. Alpaydin and C. Kaynak, \
                      in the UCI Machine Learning Repository, under CC BY 4.0.";

/// The bytes of `examples/data/digits.csv`, of which this crate has a copy so that it can be packaged alone.
pub(crate) fn table() -> Vec<u8> {
    let mut table = Vec::new();
    let mut packed = flate2::read::GzDecoder::new(&include_bytes!("digits.csv.gz")[..]);
    packed.read_to_end(&mut table).expect("the built-in table is sound");
    table
}

/// The pipeline for the table at `data`, which lies beside it.
pub(crate) fn propose(data: &Path) -> Result<Proposal> {
    let targets = &["digit".to_owned()];
    let task = Some(Task::Classification);
    let mut proposal =
        table::propose(&Request { data, written: FILE, targets, task, reading: Default::default() })?;
    proposal.summary = format!("{}\n{CREDIT}", proposal.summary);
    Ok(proposal)
}
