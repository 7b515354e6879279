//! The weights of a checkpoint, in one file or several, under the names that releases have used.

use std::collections::BTreeMap;
use std::path::Path;

use engine_core::{Error, Result};
use engine_formats::safetensors::Reader;
use engine_nn::Parameter;

const WHOLE: &str = "model.safetensors";

pub struct Tensors {
    files: Vec<(String, Reader)>,
    /// For each tensor, the position of its file.
    places: BTreeMap<String, usize>,
}

/// The whole file, or else the shards, which are named like `model-00001-of-00002.safetensors`.
pub fn files_among<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let is_shard =
        |name: &&str| name.starts_with("model-") && name.contains("-of-") && name.ends_with(".safetensors");
    if names.contains(&WHOLE) { vec![WHOLE] } else { names.iter().copied().filter(is_shard).collect() }
}

impl Tensors {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(folder)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort();
        let mut tensors = Self { files: Vec::new(), places: BTreeMap::new() };
        for name in files_among(&names.iter().map(String::as_str).collect::<Vec<_>>()) {
            let file = Reader::open(&folder.join(name))?;
            tensors.places.extend(file.names().into_iter().map(|tensor| (tensor, tensors.files.len())));
            tensors.files.push((name.to_owned(), file));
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

    /// The values of `parameter`, which must be there in its shape.
    pub fn values(&self, Parameter { name, shape, .. }: &Parameter) -> Result<Vec<f32>> {
        let Some((stored, (file_name, file))) = self.find(name) else {
            let files: Vec<_> = self.files.iter().map(|(name, _)| name.as_str()).collect();
            return Err(Error::new(format!("`{name}` is not in {}", files.join(" or "))));
        };
        let array = file.array(&stored)?;
        if !array.element().is_float() {
            return Err(Error::new(format!(
                "`{stored}` in {file_name} holds integers: quantised weights are not read"
            )));
        }
        if array.shape() != shape {
            let found = array.shape();
            return Err(Error::new(format!(
                "`{stored}` has the shape {found:?} in {file_name} and {shape:?} in the model"
            )));
        }
        Ok(array.floats().into_raw_vec_and_offset().0)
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
