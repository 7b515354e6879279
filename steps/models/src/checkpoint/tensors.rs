//! The weights of a checkpoint, in one file or several, under the names that releases have used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use engine_core::{Error, Result, ResultExt};
use engine_formats::safetensors::Reader;
use engine_nn::Parameter;

use super::{field, read_json};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub struct Tensors {
    files: Vec<(String, Reader)>,
    /// For each tensor, the position of its file.
    places: BTreeMap<String, usize>,
}

/// The whole file, or else the index and the shards that it lists. `obtain` gives a file's local path.
pub fn files_among(names: &[&str], obtain: impl FnOnce(&str) -> Result<PathBuf>) -> Result<Vec<String>> {
    if names.contains(&WHOLE) {
        return Ok(vec![WHOLE.into()]);
    }
    if !names.contains(&INDEX) {
        let is_shard = |name: &str| {
            name.starts_with("model-") && name.contains("-of-") && name.ends_with(".safetensors")
        };
        return Ok(names.iter().copied().filter(|name| is_shard(name)).map(Into::into).collect());
    }
    let places: Option<BTreeMap<String, String>> =
        field(&read_json(&obtain(INDEX)?)?, "weight_map").context(INDEX)?;
    let shards = BTreeSet::from_iter(places.unwrap_or_default().into_values());
    if let Some(missing) = shards.iter().find(|shard| !names.contains(&shard.as_str())) {
        return Err(Error::new(format!("{INDEX} lists `{missing}`, which is not there")));
    }
    Ok(shards.into_iter().chain([INDEX.into()]).collect())
}

impl Tensors {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(folder)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort();
        let names =
            files_among(&Vec::from_iter(names.iter().map(String::as_str)), |name| Ok(folder.join(name)))?;
        let mut tensors = Self { files: Vec::new(), places: BTreeMap::new() };
        for name in names.into_iter().filter(|name| name != INDEX) {
            let file = Reader::open(&folder.join(&name))?;
            for tensor in file.names() {
                if let Some(other) = tensors.places.insert(tensor.clone(), tensors.files.len()) {
                    let error =
                        Error::new(format!("`{tensor}` is in both {} and {name}", tensors.files[other].0));
                    return Err(error.hint("remove the shards of any earlier save"));
                }
            }
            tensors.files.push((name, file));
        }
        if tensors.files.is_empty() {
            let error = Error::new(format!("it has no {WHOLE}"));
            return Err(error
                .hint("pickled weights such as pytorch_model.bin are not read: save them as safetensors"));
        }
        Ok(tensors)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.find(name).and_then(|(stored, (_, file))| file.shape(&stored))
    }

    /// Whether both tensors are there, with different values.
    pub fn differ(&self, names: [&str; 2]) -> bool {
        let [Some((a, (_, ours))), Some((b, (_, theirs)))] = names.map(|name| self.find(name)) else {
            return false;
        };
        let (Ok(ours), Ok(theirs)) = (ours.pieces(&a), theirs.pieces(&b)) else { return false };
        !ours.map(|piece| piece.ok()).eq(theirs.map(|piece| piece.ok()))
    }

    /// The values of `parameter`.
    pub fn values(&self, parameter: &Parameter) -> Result<Vec<f32>> {
        let (stored, file) = self.locate(parameter)?;
        Ok(file.floats(&stored)?.into_raw_vec_and_offset().0)
    }

    /// The stored name and the file of `parameter`, which must be there in its shape.
    pub fn locate(&self, Parameter { name, shape, .. }: &Parameter) -> Result<(String, &Reader)> {
        let Some((stored, (file_name, file))) = self.find(name) else {
            let files: Vec<_> = self.files.iter().map(|(name, _)| name.as_str()).collect();
            return Err(Error::new(format!("`{name}` is not in {}", files.join(" or "))));
        };
        if !file.element(&stored)?.is_float() {
            return Err(Error::new(format!(
                "`{stored}` in {file_name} holds integers: quantised weights are not read"
            )));
        }
        if let Some(found) = file.shape(&stored).filter(|found| found != shape) {
            return Err(Error::new(format!(
                "`{stored}` has the shape {found:?} in {file_name} and {shape:?} in the model"
            )));
        }
        Ok((stored, file))
    }

    /// A model saved without a head lacks the first part of each name, and the first BERTs have TensorFlow's ends.
    fn find(&self, name: &str) -> Option<(String, &(String, Reader))> {
        let old =
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        let bare = |name| {
            ["transformer.", "model.", "bert.", "vit."].iter().find_map(|body| str::strip_prefix(name, body))
        };
        let mut spellings = [Some(name), Some(&old), bare(name), bare(&old)].into_iter().flatten();
        spellings.find_map(|stored| Some((stored.to_owned(), &self.files[*self.places.get(stored)?])))
    }
}
