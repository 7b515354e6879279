//! `data::idx`.

use super::arrays::write_classes;
use super::files::{by_split, entries, file_name};
use super::splitting::{Keep, Splitting, TRAIN, consecutive};
use crate::dataset::schema::{IMAGE, LABEL, Storage};
use crate::{DatasetFacts, DatasetKind, DatasetWriter};
use engine_core::{Config, Context, Error, Input, OneOrMap, Result, ResultExt, Step};
use engine_formats::{idx, map_in_order};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Reads images and labels in MNIST's format, plain or gzipped.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Idx {
    /// A folder with `train-images-idx3-ubyte`, `train-labels-idx1-ubyte` and, for `test`, the same names
    /// with `t10k`; or an object from split name to a folder with one such pair.
    path: OneOrMap<Input>,
    #[serde(flatten)]
    splitting: Splitting,
}

impl Config for Idx {
    const NAME: &str = "data::idx";
    const VERSION: Option<u32> = Some(2);

    fn validate(&self) -> Result<()> {
        self.splitting.validate()
    }
}

impl Step for Idx {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::store(context, |writer| self.write(writer))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        self.splitting.facts(self.pairs())
    }

    fn max_cores(&self) -> usize {
        2
    }
}

impl Idx {
    /// Each split's file of images and file of labels.
    fn pairs(&self) -> Result<Vec<(String, [PathBuf; 2])>> {
        if let OneOrMap::One(folder) = &self.path {
            return pairs_in(folder.path()?).at("path");
        }
        let pair = |(split, folder): (String, PathBuf)| {
            let mut pairs = pairs_in(&folder)?;
            let position =
                if pairs.len() == 1 { Some(0) } else { pairs.iter().position(|(name, _)| *name == split) };
            let position = position
                .ok_or_else(|| Error::unknown("split", &split, pairs.iter().map(|(name, _)| name)))?;
            Ok((split, pairs.swap_remove(position).1))
        };
        by_split(&self.path)?.into_iter().map(pair).collect::<Result<_>>().at("path")
    }

    fn write(&self, writer: &mut DatasetWriter) -> Result<()> {
        let (pairs, scratch) = (self.pairs()?, writer.scratch().to_owned());
        let (mut labels, mut sizes, mut common) = (Vec::new(), Vec::new(), None);
        let pixels = writer.span(|writer| {
            let read = |index: usize| {
                (&pairs[index], pairs[index].1.each_ref().map(|file| idx::read(file, &scratch)))
            };
            map_in_order(0..pairs.len(), 1, read, |((split, [image_file, label_file]), [images, classes])| {
                let (images, classes) = (images?, classes?);
                let wrong =
                    |file: &Path, cause: String| Err(Error::new(format!("{}: {cause}", file.display())));
                let (Some(bytes), &[count, height, width] | &[count, height, width, 1 | 3]) =
                    (images.as_bytes(), images.shape())
                else {
                    return wrong(
                        image_file,
                        format!(
                            "expected images of bytes, found {:?} of shape {:?}",
                            images.element(),
                            images.shape()
                        ),
                    );
                };
                let shape = [height, width, images.shape().get(3).copied().unwrap_or(1)];
                if *common.get_or_insert(shape) != shape {
                    return wrong(
                        image_file,
                        format!("its images are {width}x{height}, unlike those of the other splits"),
                    );
                }
                if classes.shape() != [count] || classes.element().is_float() {
                    return wrong(
                        label_file,
                        format!(
                            "expected {count} whole numbers, one for each image, found the shape {:?}",
                            classes.shape()
                        ),
                    );
                }
                labels.extend(classes.integers());
                sizes.push((split, count));
                writer.append(bytes.as_slice().unwrap_or_default())
            })
        })?;
        writer.add(IMAGE, labels.len(), Storage::Image { shape: common.unwrap_or_default(), pixels })?;
        let classes = write_classes(writer, LABEL, &labels)?;
        self.splitting.write(writer, consecutive(sizes), Keep::Classes(&classes))
    }
}

fn pairs_in(folder: &Path) -> Result<Vec<(String, [PathBuf; 2])>> {
    // A plain file sorts before its gzipped twin, and so is the one that is found.
    let files: Vec<(String, PathBuf)> = entries(folder)?
        .into_iter()
        .filter(|path| path.is_file())
        .map(|path| (file_name(&path), path))
        .collect();
    let mut pairs: Vec<(String, [PathBuf; 2])> = Vec::new();
    for (name, images) in &files {
        let Some((prefix, _)) = name.split_once("images").filter(|(_, rest)| rest.contains("idx")) else {
            continue;
        };
        let split = match prefix.trim_end_matches(['-', '_', '.']).rsplit(['-', '_']).next() {
            Some("t10k") => "test",
            None | Some("") => TRAIN,
            Some(split) => split,
        };
        let labels = files.iter().find(|(name, _)| name.starts_with(&format!("{prefix}labels")));
        let (_, labels) = labels.ok_or_else(|| {
            Error::new(format!("{} has no {prefix}labels-idx1-ubyte beside it", images.display()))
        })?;
        match pairs.iter().find(|(other, _)| other == split) {
            None => pairs.push((split.into(), [images.clone(), labels.clone()])),
            Some((_, [_, first])) if first == labels => {}
            Some(_) => {
                return Err(Error::new(format!(
                    "{} has several files for the split `{split}`",
                    folder.display()
                )));
            }
        }
    }
    if pairs.is_empty() {
        return Err(Error::new(format!(
            "{} has no train-images-idx3-ubyte, plain or gzipped",
            folder.display()
        )));
    }
    Ok(pairs)
}
