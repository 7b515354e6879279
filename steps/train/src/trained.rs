//! The folder of a trained model.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use engine_core::{Digest, Error, Kind, Part, Registry, Result, ResultExt};
use engine_data::Preprocessing;
use engine_nn::kernels::Buffer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Model;
use crate::{Attachment, HeadConfig, Network, weights};

/// It rises when an earlier engine would misread a model. This one reads all earlier formats.
const FORMAT: u32 = 2;

/// The kind of result that `train` makes.
pub enum ModelKind {}

impl Kind for ModelKind {
    const NAME: &str = "trained model";
    type Facts = ModelFacts;
}

/// What a training step's config tells before it runs.
#[derive(Clone, Debug)]
pub struct ModelFacts {
    /// Whether the optimizer's state is stored with the weights.
    pub saves_optimizer: bool,
}

/// A network with its weights.
pub struct TrainedModel {
    /// The architecture, the preprocessing and the layout of the weights.
    pub network: Network,
    /// The weights, in the layout of the network's parameters.
    pub weights: Buffer,
}

/// How a model was trained, as far as later steps and readers need it.
#[derive(Clone)]
pub(crate) struct Provenance {
    /// For each head, the loss and metrics that it was trained with. They are parsed only for scoring,
    /// so that a model trained with a plugin's loss predicts without that plugin.
    pub criteria: Vec<Criteria>,
    /// What `shards` came to.
    pub shards: usize,
    /// The files that the architecture and the losses need.
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Criteria {
    pub loss: Value,
    pub metrics: Value,
}

/// `model.json`.
#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    architecture: Value,
    parameters: usize,
    shards: usize,
    #[serde(flatten)]
    only_head: Option<HeadDescription>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    heads: BTreeMap<String, HeadDescription>,
}

#[derive(Serialize, Deserialize)]
struct HeadDescription {
    labels: Vec<String>,
    preprocessing: Value,
    /// Unless it is the usual one for the data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    task: Option<Value>,
    /// It has the task's version, so that a change to its predictions reaches the keys of later steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    task_digest: Option<Digest>,
    #[serde(flatten)]
    criteria: Criteria,
}

impl TrainedModel {
    /// The name of the file of weights.
    pub const WEIGHTS: &str = "model.safetensors";
    /// The name of the file with the architecture, the preprocessing and the labels.
    pub const DESCRIPTION: &str = "model.json";

    /// Opens the result of a training step.
    pub fn open(folder: &Path, registry: &Registry) -> Result<Self> {
        let (network, _) = Self::describe(folder, registry)?;
        let weights = weights::read(&folder.join(Self::WEIGHTS), &network.parameters)?;
        Ok(Self { network, weights })
    }

    /// Reads all but the weights.
    pub(crate) fn describe(folder: &Path, registry: &Registry) -> Result<(Network, Provenance)> {
        let path = folder.join(Self::DESCRIPTION);
        let text = fs::read(&path)
            .context(format!("`{}` is not a trained model: cannot read its model.json", folder.display()))?;
        let damaged = || format!("cannot use `{}`", path.display());
        let description: Description = serde_json::from_slice(&text).context(damaged())?;
        if !(1..=FORMAT).contains(&description.format) {
            let error =
                Error::new(format!("it has format {}, and this engine reads {FORMAT}", description.format));
            return Err(error.context(damaged()));
        }
        // The place of an error is in the file, and not in the pipeline.
        let in_file = |error: Error| Error::new(error).context(damaged());
        let architecture: Part<dyn Model> = registry.parse(&description.architecture).map_err(in_file)?;
        architecture.attachment().map_or(Ok(()), |attachment| attachment.locate(folder)).map_err(in_file)?;

        let named = description.heads.into_iter().map(|(name, head)| (Some(name), head));
        let (mut heads, mut criteria) = (Vec::new(), Vec::new());
        for (name, head) in description.only_head.map(|head| (None, head)).into_iter().chain(named) {
            let task = head.task.map(|task| registry.parse(&task)).transpose().map_err(in_file)?;
            heads.push(HeadConfig {
                name,
                preprocessing: Preprocessing::load(head.preprocessing, folder)?,
                task,
            });
            criteria.push(head.criteria);
        }
        if heads.is_empty() {
            return Err(Error::new("it has no labels or no preprocessing").context(damaged()));
        }
        Ok((
            Network::new(architecture, heads).map_err(in_file)?,
            Provenance { criteria, shards: description.shards, attachments: Attachment::all_in(folder)? },
        ))
    }

    /// Writes the files that [`open`](Self::open) reads.
    pub(crate) fn write(
        folder: &Path,
        network: &Network,
        weights: &[f32],
        provenance: &Provenance,
    ) -> Result<()> {
        let mut description = Description {
            format: FORMAT,
            architecture: serde_json::to_value(&network.architecture)?,
            parameters: network.own_parameters().map(|parameter| parameter.count()).sum(),
            shards: provenance.shards,
            only_head: None,
            heads: BTreeMap::new(),
        };
        for (head, criteria) in network.heads.iter().zip(&provenance.criteria) {
            head.preprocessing.write_files(folder)?;
            let described = HeadDescription {
                labels: head.signature.target.labels().to_vec(),
                preprocessing: serde_json::to_value(&head.preprocessing)?,
                task: head.own_task().map(serde_json::to_value).transpose()?,
                task_digest: head.own_task().map(Part::digest).transpose()?,
                criteria: criteria.clone(),
            };
            match &head.name {
                Some(name) => drop(description.heads.insert(name.clone(), described)),
                None => description.only_head = Some(described),
            }
        }
        let path = folder.join(Self::DESCRIPTION);
        fs::write(&path, serde_json::to_string_pretty(&description)? + "\n")
            .context(format!("cannot write `{}`", path.display()))?;
        provenance.attachments.iter().try_for_each(|attachment| attachment.store_in(folder))?;
        weights::write(
            &folder.join(Self::WEIGHTS),
            &*network.architecture,
            &weights::tensors(network, weights),
        )
    }

    /// Where the weights after `update` are kept, if they are a snapshot.
    pub fn snapshot_path(folder: &Path, update: u64) -> PathBuf {
        folder.join("snapshots").join(format!("{update}.safetensors"))
    }

    /// The updates after which the model in `folder` has a snapshot, in order.
    pub fn snapshots(folder: &Path) -> Result<Vec<u64>> {
        let update = |path: PathBuf| path.file_stem()?.to_str()?.parse().ok();
        let mut updates = Vec::new();
        for entry in fs::read_dir(folder.join("snapshots")).into_iter().flatten() {
            updates.extend::<Option<u64>>(update(entry?.path()));
        }
        if updates.is_empty() {
            return Err(Error::new("the model has no snapshots")
                .hint("add `snapshots` to the `callbacks` of its step"));
        }
        updates.sort_unstable();
        Ok(updates)
    }
}
