//! Which commit a pipeline is run from, and whether that is all there is to it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use engine_workspace::Commit;

/// The commit of the repository that holds `pipeline`, if git can tell.
///
/// Untracked files count only if the run reads them, and ignored ones, which are usually data, only if it is the
/// pipeline itself.
pub(super) fn commit<'a>(pipeline: &Path, inputs: impl Iterator<Item = &'a Path>) -> Option<Commit> {
    let pipeline = pipeline.canonicalize().ok()?;
    let root = pipeline.ancestors().find(|folder| folder.join(".git").exists())?;
    let output = Command::new("git")
        // The lock would get in the way of the user's own commands.
        .args(["--no-optional-locks", "status", "--porcelain=v2", "--branch", "-z"])
        .args(["--untracked-files=normal", "--ignored=matching", "--ignore-submodules=untracked"])
        .current_dir(root)
        .stdin(Stdio::null())
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    let status = String::from_utf8_lossy(&output.stdout);
    let hash = status.split('\0').find_map(|entry| entry.strip_prefix("# branch.oid "));
    let hash = hash.filter(|hash| *hash != "(initial)")?.to_owned();

    let mut inputs = Vec::from_iter(inputs);
    inputs.sort_unstable();
    inputs.dedup();
    let inputs: Vec<PathBuf> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
    let is_change = |entry: &str| match entry.split_once(' ').map(|(kind, rest)| (kind, root.join(rest))) {
        None | Some(("#", _)) => false,
        Some(("!", ignored)) => pipeline.starts_with(ignored),
        Some(("?", untracked)) => {
            pipeline.starts_with(&untracked)
                || inputs.iter().any(|input| input.starts_with(&untracked) || untracked.starts_with(input))
        }
        Some(_) => true,
    };
    Some(Commit { hash, is_dirty: status.split('\0').any(is_change) })
}
