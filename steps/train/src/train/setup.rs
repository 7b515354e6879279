//! Laying out the network, and building the loaders of its data.

use engine_core::{Error, Part, Registry, Result, ResultExt};
use engine_data::{Loader, Pretrained, Purpose, Seen, Split};
use engine_formats::safetensors::Reader;
use engine_nn::Key;

use super::config::TrainConfig;
use super::entries::Entry;
use super::fitted::Fitted;
use super::init::Init;
use crate::metric::Metric;
use crate::model::StartingWeights;
use crate::scorer::Scorer;
use crate::scoring::scoring_loader;
use crate::{Head, Network};

/// A config joined to its data.
pub struct Setup<'a> {
    pub config: &'a TrainConfig,
    pub network: Network,
    pub sources: Vec<TrainingSet<'a>>,
    pub init: Option<Init<'a>>,
    /// The weights of the checkpoint that the model names, if it names one.
    pub pretrained: Option<StartingWeights>,
    pub teacher_weights: Option<Reader>,
    /// The examples that the model is trained on, here and through `init` and `teacher`.
    pub seen: Seen,
    /// What the user should know about the data.
    pub notes: Vec<String>,
}

/// One dataset's batches.
pub struct TrainingSet<'a> {
    pub entry: Entry<'a>,
    /// Its head's position in the network.
    pub head: usize,
    pub loader: Box<dyn Loader>,
    /// A loader for each of the entry's validation splits.
    pub validation: Vec<Box<dyn Loader>>,
}

/// What is computed from one source's outputs. The two differ in their metrics.
pub struct Scorers<'a> {
    pub training: Scorer<'a>,
    pub validation: Scorer<'a>,
}

impl<'a> Setup<'a> {
    pub fn new(config: &'a TrainConfig, registry: &Registry) -> Result<Self> {
        let origin = config.model.origin(registry).map_err(|error| config.model.blame(error))?;
        let (architecture, dictated, pretrained) = match origin {
            Some(origin) => (origin.architecture, origin.preprocessing, Some(origin.weights)),
            None => (config.model.clone(), Pretrained::default(), None),
        };
        let Fitted { entries, splits, head_names, heads, init, teacher, mut notes } =
            Fitted::new(config, registry, dictated, architecture.max_length())?;
        let (mut network, mut teacher_weights) = (Network::new(architecture, heads)?, None);
        if let Some(teacher) = teacher {
            (network, teacher_weights) =
                (network.taught_by(teacher.network).at("teacher")?, Some(teacher.weights));
        }

        let mut seen =
            config.init.as_ref().map_or(Ok(Seen::default()), |init| Seen::read(init.path()?)).at("init")?;
        if let Some(teacher) = &config.teacher {
            seen.absorb(Seen::read(teacher.path()?).at("teacher")?);
        }
        if config.train_steps != Some(0) {
            splits.iter().try_for_each(|split| seen.add(split))?;
        }
        notes.extend(splits.iter().filter_map(Split::describe_untrained_classes));
        let mut sources = Vec::new();
        for (entry, split) in entries.into_iter().zip(splits) {
            let head = head_names.binary_search(&entry.head).expect("each entry's head is listed");
            let hold_out = |name: &String| {
                let held_out = seen.hold_out(split.dataset().split(name)?, config.seen_rows)?;
                notes.extend(held_out.note);
                notes.extend((name == "test").then(|| {
                    "`test` is used for validation, so a model that is chosen by it scores too well there"
                        .into()
                }));
                Ok(held_out.split)
            };
            let validation = entry.validation_splits.iter().map(hold_out).collect::<Result<Vec<_>>>();
            let validation = validation.at(entry.validation_split_field())?;
            let source = TrainingSet::new(config, entry, (&split, validation), (head, &network.heads[head]))?;
            if source.loader.mixes() && network.architecture.reads_targets() {
                return Err(source
                    .entry
                    .dataloader
                    .blame(Error::new("the model reads the targets, which cannot be mixed")));
            }
            let loaders = [&source.loader].into_iter().chain(&source.validation);
            notes.extend(loaders.flat_map(|loader| loader.notes()).cloned());
            sources.push(source);
        }
        Ok(Self { config, network, sources, init, pretrained, teacher_weights, seen, notes })
    }

    /// What judges each dataset's outputs.
    pub fn scorers(&self) -> Result<Vec<Scorers<'_>>> {
        let tasks = self.sources.iter().map(|source| {
            let Head { task, signature, .. } = &self.network.heads[source.head];
            let target = &signature.target;
            let losses = source.entry.loss.map_or_else(|| vec![task.loss()], <[_]>::to_vec);
            let scored = source.entry.metrics.map_or_else(|| task.metrics(), <[_]>::to_vec);
            let recorded: Vec<Part<dyn Metric>> = match self.config.train_metrics.given() {
                // Of several tasks, each records those that suit it.
                Some(given) => given
                    .iter()
                    .filter(|metric| self.sources.len() == 1 || metric.sums(target).is_ok())
                    .cloned()
                    .collect(),
                None => task.metrics_in_training(),
            };
            let scorer = |metrics| Scorer::new(&self.network, source.head, &losses, metrics);
            Ok(Scorers { training: scorer(&recorded)?, validation: scorer(&scored)? })
        });
        tasks.collect()
    }
}

impl<'a> TrainingSet<'a> {
    fn new(
        config: &TrainConfig,
        entry: Entry<'a>,
        (split, validation): (&Split, Vec<Split>),
        (position, head): (usize, &Head),
    ) -> Result<Self> {
        let seed = entry.name.map_or(config.seed, |name| Key::new(config.seed).named(name).bits(0));
        let built = entry.dataloader.build(split, &head.preprocessing, Purpose::Train { seed });
        let loader = built.map_err(|error| entry.dataloader.blame(error))?;
        if loader.mixes() && !head.task.is_plain() {
            return Err(entry
                .dataloader
                .blame(Error::new("this task makes its own targets, which cannot be mixed")));
        }
        if loader.batches_per_epoch() == Some(0) {
            return Err(entry.dataloader.blame(Error::new("the dataloader gives no batches")));
        }

        let batch_size = config.validation_dataloader.as_ref().unwrap_or(entry.dataloader).batch_size();
        let validation_loader = |mut split: Split| {
            if let Some(steps) = config.validation_steps {
                split = split.sample(steps.get().saturating_mul(batch_size), config.seed);
            }
            scoring_loader(config.validation_dataloader.as_ref(), &split, head)
        };
        let validation = validation.into_iter().map(validation_loader).collect::<Result<_>>();
        Ok(Self { validation: validation.at(entry.validation_split_field())?, entry, head: position, loader })
    }
}
