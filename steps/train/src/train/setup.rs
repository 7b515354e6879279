//! Opening the data, fitting the preprocessing and laying out the network.

use engine_core::{Error, Part, Registry, Result, ResultExt};
use engine_data::{Dataset, Loader, Preprocessing, Pretrained, Purpose, Seen, Split};
use engine_nn::Key;

use super::config::TrainConfig;
use super::entries::Entry;
use super::init::Init;
use crate::metric::Metric;
use crate::model::StartingWeights;
use crate::scorer::Scorer;
use crate::scoring::scoring_loader;
use crate::{Head, HeadConfig, Network};

/// A config joined to its data.
pub struct Setup<'a> {
    pub config: &'a TrainConfig,
    pub network: Network,
    pub sources: Vec<TrainingSet<'a>>,
    pub init: Option<Init<'a>>,
    /// The weights of the checkpoint that the model names, if it names one.
    pub pretrained: Option<StartingWeights>,
    /// The examples that the model is trained on, here and in `init`.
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
        let (architecture, mut dictated, pretrained) = match origin {
            Some(origin) => (origin.architecture, origin.preprocessing, Some(origin.weights)),
            None => (config.model.clone(), Pretrained::default(), None),
        };
        let mut init = config.init.as_ref().map(|input| Init::open(input, registry)).transpose()?;
        let entries = config.entries();
        let open = |entry: &Entry| {
            let dataset = Dataset::open(entry.dataset.path()?).map_err(|error| entry.dataset.blame(error))?;
            dataset.split(entry.train_split).at(entry.train_split_field())
        };
        let splits = entries.iter().map(open).collect::<Result<Vec<_>>>()?;

        // Running text has a context of its own, which must not be shortened unasked.
        if splits[0].dataset().task() != Some(engine_data::Task::NextToken) {
            dictated.max_length = dictated.max_length.or(architecture.max_length());
        }
        let mut head_names: Vec<Option<&str>> = entries.iter().map(|entry| entry.head).collect();
        head_names.sort_unstable();
        head_names.dedup();
        let mut heads: Vec<HeadConfig> = Vec::new();
        let (settings, mut notes) = (&config.preprocessing, Vec::new());
        for &name in &head_names {
            let (own, others): (Vec<_>, Vec<_>) =
                entries.iter().zip(&splits).partition(|(entry, _)| entry.head == name);
            let (entry, first) = own[0];
            check_shared_target(own.iter().copied(), first)?;
            let [own, others] =
                [own, others].map(|all| Vec::from_iter(all.into_iter().map(|(_, split)| split.clone())));
            let name = name.filter(|_| head_names.len() > 1).map(str::to_owned);
            let inherited = init
                .as_mut()
                .map(|init| init.preprocessing(name.as_deref(), &own, settings))
                .transpose()?
                .flatten();
            if inherited.is_some() && heads.is_empty() && settings.concern_inputs() {
                notes.push(
                    "`init` brings the preprocessing of inputs, which `preprocessing` does not change".into(),
                );
            }
            // All heads share a backbone, so they treat inputs as the first does.
            let fitted = match (inherited, heads.first().map(|first| first.preprocessing.clone())) {
                (Some(inherited), _) => Ok(inherited),
                (None, Some(mut shared)) => shared.refit_target(&own, settings).map(|()| shared),
                (None, None) => Preprocessing::fit_jointly(&own, &others, &dictated, settings),
            };
            let mut preprocessing = fitted.map_err(|error| entry.dataset.blame(error))?;
            entry.dataloader.adapt(&mut preprocessing);
            notes.extend(preprocessing.describe());
            heads.push(HeadConfig { name, preprocessing, task: entry.task.cloned() });
        }
        if settings.transforms_target()
            && !splits.iter().any(|split| split.dataset().task() == Some(engine_data::Task::Regression))
        {
            return Err(Error::new("only a regression has a target to transform")
                .at("preprocessing.target_transform"));
        }
        let network = Network::new(architecture, heads)?;

        let mut seen =
            config.init.as_ref().map_or(Ok(Seen::default()), |init| Seen::read(init.path()?)).at("init")?;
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
            let loaders = [&source.loader].into_iter().chain(&source.validation);
            notes.extend(loaders.flat_map(|loader| loader.notes()).cloned());
            sources.push(source);
        }
        Ok(Self { config, network, sources, init, pretrained, seen, notes })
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

/// A head predicts the `first` dataset's target, so any other target of those that share it would be ignored.
fn check_shared_target<'a>(
    sharing: impl Iterator<Item = (&'a Entry<'a>, &'a Split)>,
    first: &Split,
) -> Result<()> {
    let (mut sharing, task) = (sharing.peekable(), |entry: &Entry| serde_json::to_value(entry.task).ok());
    let first_task = sharing.peek().and_then(|(entry, _)| task(entry));
    let differs =
        |split: &Split| split.dataset().task().is_some() && !split.dataset().has_target_of(first.dataset());
    let Some((entry, _)) = sharing.find(|(entry, split)| differs(split) || task(entry) != first_task) else {
        return Ok(());
    };
    let error = Error::new("this dataset has another target or task than the one whose head it shares");
    Err(entry.dataset.blame(error.hint("give it a `head` of its own")))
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
