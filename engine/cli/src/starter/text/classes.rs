//! A pipeline for texts in a folder for each class.

use engine_core::{Error, Result};
use engine_data::survey::{self, TEXTS};

use crate::starter::folder::Folder;
use crate::starter::{Proposal, Request, Task, table};

/// Folders with fewer texts each are as likely to be the chapters or the authors of running text.
const FEWEST_IN_A_CLASS: usize = 10;

/// None if the texts are running text.
pub(super) fn propose(request: &Request) -> Result<Option<Proposal>> {
    let is_asked_for = request.task == Some(Task::Classification);
    if request.task == Some(Task::NextToken) || !is_asked_for && !survey::has_classes(request.data, TEXTS) {
        return Ok(None);
    }
    let folder = Folder(request);
    let either =
        "add --task classification to tell the folders' texts apart, or --task next-token to continue them";
    let classes = folder.classes(TEXTS).map_err(|error| match error.message().ends_with('?') {
        true => error.hint(either),
        false => error,
    })?;
    let count = classes.train().len();
    if count < FEWEST_IN_A_CLASS * classes.count() && !is_asked_for {
        return Err(
            Error::new(format!("are the folders in `{}` classes?", request.data.display())).hint(either)
        );
    }
    if count < FEWEST_IN_A_CLASS {
        return Err(Error::new(format!("{count} text(s) are too few to train and score on")));
    }
    let train = |proposal: &mut Proposal| table::train_on_words(proposal, count, &["text"], false);
    classes.propose(folder, "data::text_folders", &["encoding"], train).map(Some)
}
