//! Making sure that what a running step reads is what its key counts.

use std::path::PathBuf;
use std::sync::Mutex;

use engine_workspace::{Depth, Digest, Guard, Health, Listing, Snapshot, Workspace};

use super::resolve::Resolved;
use crate::plan::{Binding, Node};
use crate::{Error, Result};

/// A step's inputs, which are checked before anything that it made is stored, be it a checkpoint or its result.
#[derive(Debug)]
pub(super) struct Watch {
    workspace: Workspace,
    counts_run_bits: bool,
    /// The results that it reads, and the inodes of their folders.
    results: Vec<(Digest, Option<u64>)>,
    /// The first fault stands, since the step may have read what is put right later.
    inputs: Mutex<Result<Vec<Watched>>>,
}

#[derive(Debug)]
struct Watched {
    path: PathBuf,
    field: Vec<String>,
    planned: Snapshot,
    /// Its files at the last check.
    listing: Option<Listing>,
}

impl Guard for Watch {
    fn objection(&self) -> Option<String> {
        self.check().err().map(|error| error.message().to_owned())
    }
}

impl Watch {
    /// It fails if something has changed since the run began.
    pub fn new(workspace: &Workspace, node: &Node, resolved: &Resolved) -> Result<Self> {
        let inputs = node.links().filter_map(|(link, binding)| match binding {
            Binding::Path { path, snapshot: Some(planned), .. } => Some(Watched {
                path: path.clone(),
                field: link.field.clone(),
                planned: *planned,
                listing: None,
            }),
            _ => None,
        });
        let watch = Watch {
            workspace: workspace.clone(),
            counts_run_bits: resolved.surroundings.is_some(),
            results: resolved.reads.iter().map(|result| (*result, workspace.result_inode(*result))).collect(),
            inputs: Mutex::new(Ok(inputs.collect())),
        };
        watch.check_since("since the run began").map(|()| watch)
    }

    /// It fails if the step may have read anything else.
    pub fn check(&self) -> Result<()> {
        self.check_since("while the step ran")
    }

    fn check_since(&self, when: &str) -> Result<()> {
        let mut state = self.inputs.lock().unwrap();
        let inputs = state.as_mut().map_err(|error| error.clone())?;
        let checked = inputs
            .iter_mut()
            .try_for_each(|input| self.check_input(input, when).map_err(|error| error.under(&input.field)))
            .and_then(|()| self.results.iter().try_for_each(|result| self.check_result(*result, when)));
        checked.inspect_err(|error| *state = Err(error.clone()))
    }

    fn check_input(&self, input: &mut Watched, when: &str) -> Result<()> {
        let Watched { path, planned, listing: earlier, .. } = input;
        let (now, listing) =
            self.workspace.snapshot_of(path, Listing::of_input(path, self.workspace.root())?)?;
        // The content cannot show an edit that was undone.
        let is_written = earlier.as_ref().is_some_and(|earlier| listing.is_written_since(earlier));
        *earlier = Some(listing);
        if is_written
            || now.content != planned.content
            || self.counts_run_bits && now.run_bits != planned.run_bits
        {
            let error = Error::new(format!("`{}` changed {when}, so no result was stored", path.display()));
            return Err(error.hint("run the pipeline again"));
        }
        Ok(())
    }

    fn check_result(&self, (result, inode): (Digest, Option<u64>), when: &str) -> Result<()> {
        let why = match self.workspace.check(result, Depth::Stamps)? {
            Health::Damaged(why) => why,
            // The step may still have the damaged files open.
            Health::Sound(_) if self.workspace.result_inode(result) != inode => {
                "another run replaced it".to_owned()
            }
            Health::Sound(_) => return Ok(()),
        };
        let error = Error::new(format!("a result that it reads was damaged {when}: {why}"));
        Err(error.hint("run the pipeline again to restore it"))
    }
}
