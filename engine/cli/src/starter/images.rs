//! A pipeline for a folder of images: in classes, with masks, or in MNIST's layout.

mod masks;
mod photos;
mod versions;

use engine_core::{Error, Result};
use engine_data::survey::{self, IMAGES};

use super::folder::Folder;
use super::proposal::Fields;
use super::{Proposal, Request, Task};
pub(super) use photos::Photos;

/// None if the folder holds no images, or only illustrates its texts with a few.
pub(super) fn propose(request: &Request) -> Result<Option<Proposal>> {
    let (data, has) = (request.data, |name: &str| request.data.join(name).exists());
    if has("train-images-idx3-ubyte") || has("train-images-idx3-ubyte.gz") {
        return of_idx(request).map(Some);
    }
    let count = survey::files(data, IMAGES)?.len();
    let is_for_texts =
        request.task == Some(Task::NextToken) || 10 * count < survey::files(data, survey::TEXTS)?.len();
    if request.task != Some(Task::Segmentation) && (count == 0 || is_for_texts) {
        return Ok(None);
    }
    let chosen = request.reading.get("masks").and_then(|name| name.as_str());
    let found =
        if request.task == Some(Task::Classification) { None } else { survey::find_masks(data, chosen)? };
    match (found, request.task) {
        (Some(found), None) if !found.is_certain => {
            let masks = found.splits[0].1[1].display();
            Err(Error::new(format!("are there masks in {masks}, or classes?"))
                .hint("add --task segmentation or --task classification"))
        }
        (Some(found), _) => masks::propose(request, &found).map(Some),
        (None, Some(Task::Segmentation)) => {
            Err(Error::new(format!("nothing in `{}` looks like masks", data.display()))
                .hint("name their folder, as in --read masks=annotations"))
        }
        (None, _) => of_classes(request).map(Some),
    }
}

fn of_classes(request: &Request) -> Result<Proposal> {
    let classes = Folder(request).classes(IMAGES)?;
    let photos = Photos::of(classes.train())?;
    if request.task.is_none() {
        versions::refuse(classes.train())?;
    }
    classes.propose(Folder(request), "data::images", &[], |proposal| train(proposal, &photos))
}

fn of_idx(request: &Request) -> Result<Proposal> {
    if let Some(name) = request.reading.keys().next() {
        return Err(Error::new(format!("`--read {name}` is not for MNIST's layout")));
    }
    let mut data = Fields::of("data::idx");
    data.text("path", request.written);
    let mut proposal = Proposal::new("Tells the classes of images in MNIST's layout.".to_owned(), data);
    proposal.model.json("model", Photos { count: 60_000, side: 28 }.model());
    proposal.optimize(0.003, 128).json("train_epochs", 4);
    proposal.use_splits(None, "test");
    Ok(proposal)
}

fn train(proposal: &mut Proposal, photos: &Photos) {
    proposal.model.json("model", photos.model());
    if photos.is_pretrained() {
        proposal
            .model
            .note("Only the last layer learns. Without this line all do, at several times the cost.");
        proposal.model.json("freeze", r#"{"parameters": "backbone"}"#);
    }
    photos.train(proposal);
}
