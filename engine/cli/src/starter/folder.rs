//! What the pipelines for folders of images and of texts have in common.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use engine_core::{Error, Result, first_few, first_names};
use engine_data::survey::{self, ClassFolders, Wanted, split_word};

use super::proposal::{Fields, quoted};
use super::{Proposal, Request, Task};

/// Reading more files than this, only to look for bad ones, would take too long.
const MOST_CHECKED: usize = 20_000;
/// Folders of these names, with or without a number, sort files and do not classify them.
const NOT_CLASSES: [&str; 10] =
    ["images", "image", "imgs", "img", "jpegimages", "data", "part", "batch", "fold", "chunk"];

/// The folder that the user named.
#[derive(Clone, Copy)]
pub(super) struct Folder<'a>(pub &'a Request<'a>);

/// A dataset with a folder for each class.
pub(super) struct Classes {
    root: PathBuf,
    folders: ClassFolders,
    wanted: Wanted,
    /// The files of each split. The first is `train`.
    files: Vec<(String, Vec<PathBuf>)>,
}

impl Folder<'_> {
    /// A path inside the folder, as the pipeline is to write it.
    fn written(self, path: &Path) -> String {
        let inside = path.strip_prefix(self.0.data).unwrap_or(path).iter().map(|part| part.to_string_lossy());
        inside.fold(self.0.written.to_owned(), |path, part| format!("{}/{part}", path.trim_end_matches('/')))
    }

    /// Writes the folder of each split, or that of `train` if there is no other.
    pub fn write_splits<'a>(
        self,
        data: &mut Fields,
        field: &str,
        splits: impl Iterator<Item = (&'a str, &'a Path)>,
    ) {
        let splits = Vec::from_iter(splits.map(|(split, path)| (quoted(split), quoted(&self.written(path)))));
        let members = Vec::from_iter(splits.iter().map(|(split, path)| format!("{split}: {path}")));
        match &splits[..] {
            [(_, path)] => data.json(field, path),
            _ => data.json(field, format_args!("{{{}}}", members.join(", "))),
        };
    }

    /// Writes those `fields` that were given with `--read`. `others` may be given too, and are not written.
    pub fn pass_on(self, data: &mut Fields, fields: &[&str], others: &[&str]) -> Result<()> {
        let known = [fields, others, &["skip_unreadable"]].concat();
        for (name, value) in &self.0.reading {
            if !known.contains(&name.as_str()) {
                return Err(Error::unknown("field", name, known).context("--read"));
            }
            fields.contains(&name.as_str()).then(|| data.json(name, value));
        }
        Ok(())
    }

    fn encoding(&self) -> Option<&str> {
        self.0.reading.get("encoding").and_then(|name| name.as_str())
    }

    /// What is wrong with each of the files that cannot be read, unless there are too many to look.
    fn faults(self, files: &[PathBuf], wanted: Wanted) -> Result<Option<Vec<String>>> {
        (files.len() <= MOST_CHECKED).then(|| survey::faults(files, wanted, self.encoding())).transpose()
    }

    /// Lets the pipeline leave out those of the files that cannot be read.
    pub fn allow_for_faults(self, proposal: &mut Proposal, files: &[PathBuf], wanted: Wanted) -> Result<()> {
        let faults = self.faults(files, wanted)?;
        // A few bad files are usual. Many are a sign of a wrong encoding or format.
        if let Some(faults) = faults.as_ref().filter(|faults| 10 * faults.len() > files.len())
            && !self.0.reading.contains_key("skip_unreadable")
        {
            let cause = format!(
                "{} of {} {} cannot be read:\n  {}",
                faults.len(),
                files.len(),
                wanted.noun,
                faults.join("\n  ")
            );
            return Err(Error::new(cause).hint("set `skip_unreadable` to leave them out"));
        }
        skip_unreadable(proposal, faults);
        Ok(())
    }

    /// Adds a step that predicts for the examples that a competition left without answers.
    pub fn predict(self, proposal: &mut Proposal, unlabelled: &[PathBuf], wanted: Wanted) -> Result<()> {
        let is_split =
            |path: &&PathBuf| path.file_name().and_then(|it| split_word(it.to_str()?)) == Some("test");
        let Some(folder) = unlabelled.iter().find(is_split) else { return Ok(()) };
        let written = self.written(folder);
        proposal.summary +=
            &format!(" It predicts for the {} in {}, which have no answers.", wanted.noun, quoted(&written));
        let mut reading = serde_json::Map::new();
        reading.extend(self.encoding().map(|name| ("encoding".into(), name.into())));
        if self.faults(&survey::files(folder, wanted)?, wanted)?.is_none_or(|faults| !faults.is_empty()) {
            reading.insert("skip_unreadable".into(), true.into());
        }
        let step = proposal.predict("input", &written);
        if !reading.is_empty() {
            step.json("reading", serde_json::Value::from(reading));
        }
        Ok(())
    }

    /// The classes, or an error if the folders may well be something else and the user did not say otherwise.
    pub fn classes(self, wanted: Wanted) -> Result<Classes> {
        let chosen =
            self.0.reading.get("classes").map(engine_core::config::parse::<Vec<String>>).transpose()?;
        let (root, folders) = survey::class_folders(self.0.data, wanted, chosen.as_deref())?;
        let (data, noun) = (self.0.data.display(), wanted.noun);
        let is_train = |split: &str| split_word(split) == Some("train");
        let Some(at) = folders.splits.iter().position(|(split, _)| is_train(split)) else {
            return Err(Error::new(format!("`{data}` has folders of splits, and none named `train`")));
        };
        let train = &folders.splits[at].1;
        let names = BTreeSet::from_iter(train.classes.iter().map(|(name, _)| name));
        if names.len() < 2 {
            return Err(Error::new(format!("the {noun} in `{data}` are all in one folder")).hint(
                "give each class a folder, or put a table of labels or a folder of masks beside them",
            ));
        }
        let mut held_out = folders.splits.iter().filter(|(split, _)| split_word(split).is_some());
        if let Some((name, path)) =
            held_out.find_map(|(_, it)| it.classes.iter().find(|it| !names.contains(&it.0)))
        {
            return Err(Error::new(format!(
                "{} is a class that `{}` lacks",
                path.display(),
                train.path.display()
            ))
            .hint(format!("rename `{name}`, or set `classes` to a list of those to use")));
        }
        let mut files = vec![("train".to_owned(), folders.files(train)?)];
        for (split, folder) in folders.splits.iter().filter(|(split, _)| *split != folders.splits[at].0) {
            files.push((split.clone(), folders.files(folder)?));
        }
        let count = files[0].1.len();
        let is_generic = |name: &&String| {
            let name = name.to_lowercase();
            let mut words = name.split(|c: char| !c.is_alphabetic());
            NOT_CLASSES.contains(&words.rfind(|word| !word.is_empty()).unwrap_or_default())
        };
        let generic = names.iter().filter(|name| is_generic(name)).count();
        let is_doubtful = count < 3 * names.len()
            || 2 * generic >= names.len()
            || folders.loose_files(train)?.len() > count;
        if is_doubtful && self.0.task != Some(Task::Classification) {
            return Err(Error::new(format!("are the folders {} classes?", first_names(names, 5)))
                .hint("if so, add --task classification"));
        }
        Ok(Classes { root, folders, wanted, files })
    }
}

impl Classes {
    pub fn train(&self) -> &[PathBuf] {
        &self.files[0].1
    }

    pub fn count(&self) -> usize {
        self.folders.splits.iter().map(|(_, split)| split.classes.len()).max().unwrap_or(0)
    }

    /// A pipeline whose data is a step of `step_type`, and whose model `train` sets.
    pub fn propose(
        &self,
        folder: Folder,
        step_type: &str,
        fields: &[&str],
        train: impl FnOnce(&mut Proposal),
    ) -> Result<Proposal> {
        let mut data = Fields::of(step_type);
        if self.folders.splits.iter().any(|(split, _)| split == "train") {
            data.text("path", &folder.written(&self.root));
        } else {
            // Only a split of that very name can be divided.
            let name = |split| if self.files.iter().any(|(name, _)| name == split) { split } else { "train" };
            let splits = self.folders.splits.iter().map(|(split, it)| (name(split.as_str()), &*it.path));
            folder.write_splits(&mut data, "path", splits);
        }
        folder.pass_on(&mut data, &[&["classes"], fields].concat(), &[])?;
        let (count, noun) = (self.train().len(), self.wanted.noun);
        let mut proposal =
            Proposal::new(format!("Tells the classes of {count} {noun}, from their folders."), data);
        let files = Vec::from_iter(self.files.iter().flat_map(|(_, files)| files).cloned());
        folder.allow_for_faults(&mut proposal, &files, self.wanted)?;
        proposal.picks_by_f1 = true;
        train(&mut proposal);
        proposal.use_own_splits(
            &Vec::from_iter(self.files.iter().map(|(split, it)| (split.clone(), it.len()))),
            &[],
        )?;
        folder.predict(&mut proposal, &self.folders.unlabelled, self.wanted)?;
        Ok(proposal)
    }
}

/// Lets the pipeline run although some files have these `faults`, or nobody has looked.
pub(super) fn skip_unreadable(proposal: &mut Proposal, faults: Option<Vec<String>>) {
    if let Some(faults) = faults {
        if faults.is_empty() {
            return;
        }
        let shown = first_few(faults.iter().map(|fault| quoted(fault)), 5);
        proposal.summary += &format!(" It leaves out {} file(s): {shown}.", faults.len());
    }
    proposal.data.note("Files that cannot be used are named and left out.").json("skip_unreadable", true);
}
