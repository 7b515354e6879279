//! A model that is ready to use: one that `train` made, or a checkpoint as it is.

use std::path::Path;

use engine_core::{Error, Registry, Result, ResultExt};
use engine_data::{Preprocessing, Pretrained};
use engine_formats::image::MAX_PIXELS;
use engine_nn::kernels::Buffer;
use engine_train::{Head, HeadConfig, Network, TrainedModel, weights};

use crate::checkpoint::{CONFIG, Checkpoint};

/// A network with its weights, and the head to use.
pub struct ReadyModel {
    /// The architecture and the preprocessing.
    pub network: Network,
    /// The weights, in the layout of the network's parameters.
    pub weights: Buffer,
    /// The position of the head.
    pub head: usize,
}

impl ReadyModel {
    /// Opens a trained model, or a checkpoint of timm or transformers. `head` is needed if there are several.
    pub fn open(folder: &Path, head: Option<&str>, registry: &Registry) -> Result<Self> {
        let is_checkpoint = folder.join(CONFIG).exists() && !folder.join(TrainedModel::DESCRIPTION).exists();
        let (network, weights) = if is_checkpoint {
            untrained(folder, registry).context("cannot use the checkpoint")?
        } else {
            let TrainedModel { network, weights, .. } = TrainedModel::open(folder, registry)?;
            (network, weights)
        };
        Ok(Self { head: network.find_head(head)?, network, weights })
    }

    /// The head in use.
    pub fn head(&self) -> &Head {
        &self.network.heads[self.head]
    }
}

fn untrained(folder: &Path, registry: &Registry) -> Result<(Network, Buffer)> {
    let mut checkpoint = Checkpoint::open(folder)?;
    let framing = checkpoint.description.framing.take();
    let (model, labels) = (checkpoint.model(registry)?, checkpoint.labels());
    let headless = || {
        let error = Error::new("it has no head that chooses a class or a token");
        error.hint("train it first, as the `path` of a `pretrained` model")
    };
    if let Some(error) = checkpoint.description.other_task.take() {
        return Err(error.hint("train it first, as the `path` of a `pretrained` model"));
    }
    let description = &checkpoint.description;
    let has_choices = labels.as_ref().map_or(model.decoder().is_some(), |labels| labels.len() > 1);
    if !has_choices {
        return Err(headless());
    }
    if let Some([height, width]) = description.image_size
        && height.saturating_mul(width) > MAX_PIXELS
    {
        return Err(Error::new(format!("its images of {height} by {width} have over {MAX_PIXELS} pixels")));
    }
    let dictated = Pretrained { image_size: description.image_size, ..description.preprocessing.clone() };
    let preprocessing = Preprocessing::of_checkpoint(&dictated, labels)?.framing_photos(framing.transpose()?);
    let network = Network::new(model, vec![HeadConfig { name: None, preprocessing, task: None }])?;
    // The files bound the sizes that the config claims.
    network.parameters.iter().try_for_each(|parameter| checkpoint.require(parameter))?;
    let mut weights = weights::zeros(&network.parameters)?;
    weights::fill(&network.parameters, &mut weights, |parameter, place| {
        let values = checkpoint.values(&network.heads[0].signature, parameter)?;
        parameter.import(place, &values.ok_or_else(headless)?);
        Ok(())
    })?;
    Ok((network, weights))
}
