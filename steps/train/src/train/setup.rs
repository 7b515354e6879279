//! Opening the data, fitting the preprocessing and laying out the network.

use engine_core::{Error, Part, Registry, Result, ResultExt};
use engine_data::{Dataset, Loader, Preprocessing, Pretrained, Purpose, Seen, Split};
use engine_nn::Key;

use super::entries::Entry;
use super::init::Init;
use super::recipe::Recipe;
use crate::metric::{self, Metric};
use crate::model::StartingWeights;
use crate::scoring::scoring_loader;
use crate::task::Task;
use crate::{Head, Network, loss};

/// A recipe joined to its data.
pub struct Setup<'a> {
    pub recipe: &'a Recipe,
    pub network: Network,
    pub sources: Vec<Source<'a>>,
    pub init: Option<Init<'a>>,
    /// The weights of the checkpoint that the model names, if it names one.
    pub pretrained: Option<StartingWeights>,
    /// The examples that the model is trained on, here and in `init`.
    pub seen: Seen,
    /// What the user should know about the data.
    pub notes: Vec<String>,
}

/// One dataset's batches.
pub struct Source<'a> {
    pub entry: Entry<'a>,
    /// Its head's position in the network.
    pub head: usize,
    pub loader: Box<dyn Loader>,
    /// A loader for each of the entry's validation splits.
    pub validation: Vec<Box<dyn Loader>>,
}

/// What is computed from one source's outputs. The two differ in their metrics.
pub struct Tasks<'a> {
    pub training: Task<'a>,
    pub validation: Task<'a>,
}

impl<'a> Setup<'a> {
    pub fn new(recipe: &'a Recipe, registry: &Registry) -> Result<Self> {
        let origin = recipe.model.origin(registry).map_err(|error| recipe.model.blame(error))?;
        let (architecture, mut dictated, pretrained) = match origin {
            Some(origin) => (origin.architecture, origin.preprocessing, Some(origin.weights)),
            None => (recipe.model.clone(), Pretrained::default(), None),
        };
        let mut init = recipe.init.as_ref().map(|input| Init::open(input, registry)).transpose()?;
        let entries = recipe.entries();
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
        let mut heads: Vec<(Option<String>, Preprocessing)> = Vec::new();
        let (settings, mut notes) = (&recipe.preprocessing, Vec::new());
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
            let fitted = match (inherited, heads.first().map(|(_, first)| first.clone())) {
                (Some(inherited), _) => Ok(inherited),
                (None, Some(mut shared)) => shared.refit_target(&own, settings).map(|()| shared),
                (None, None) => Preprocessing::fit_jointly(&own, &others, &dictated, settings),
            };
            let mut preprocessing = fitted.map_err(|error| entry.dataset.blame(error))?;
            entry.dataloader.adapt(&mut preprocessing);
            notes.extend(preprocessing.describe());
            heads.push((name, preprocessing));
        }
        if settings.transforms_target()
            && !splits.iter().any(|split| split.dataset().task() == Some(engine_data::Task::Regression))
        {
            return Err(Error::new("only a regression has a target to transform")
                .at("preprocessing.target_transform"));
        }
        let network = Network::new(architecture, heads)?;

        let mut seen =
            recipe.init.as_ref().map_or(Ok(Seen::default()), |init| Seen::read(init.path()?)).at("init")?;
        if recipe.train_steps != Some(0) {
            splits.iter().try_for_each(|split| seen.add(split))?;
        }
        notes.extend(splits.iter().filter_map(Split::describe_untrained_classes));
        let mut sources = Vec::new();
        for (entry, split) in entries.into_iter().zip(splits) {
            let head = head_names.binary_search(&entry.head).expect("each entry's head is listed");
            let hold_out = |name: &String| {
                let held_out = seen.hold_out(split.dataset().split(name)?, recipe.seen_rows)?;
                notes.extend(held_out.note);
                notes.extend((name == "test").then(|| {
                    "`test` is used for validation, so a model that is chosen by it scores too well there"
                        .into()
                }));
                Ok(held_out.split)
            };
            let validation = entry.validation_splits.iter().map(hold_out).collect::<Result<Vec<_>>>();
            let validation = validation.at(entry.validation_split_field())?;
            let source = Source::new(recipe, entry, (&split, validation), (head, &network.heads[head]))?;
            let loaders = [&source.loader].into_iter().chain(&source.validation);
            notes.extend(loaders.flat_map(|loader| loader.notes()).cloned());
            sources.push(source);
        }
        Ok(Self { recipe, network, sources, init, pretrained, seen, notes })
    }

    /// The tasks of each source.
    pub fn tasks(&self) -> Result<Vec<Tasks<'_>>> {
        let tasks = self.sources.iter().map(|source| {
            let target = &self.network.heads[source.head].signature.target;
            let losses = source.entry.loss.map_or_else(|| vec![loss::default_for(target)], <[_]>::to_vec);
            let scored = source.entry.metrics.map_or_else(|| metric::defaults_for(target), <[_]>::to_vec);
            let recorded: Vec<Part<dyn Metric>> = match self.recipe.train_metrics.given() {
                // Of several tasks, each records those that suit it.
                Some(given) => given
                    .iter()
                    .filter(|metric| self.sources.len() == 1 || metric.sums(target).is_ok())
                    .cloned()
                    .collect(),
                None => metric::defaults_in_training(target),
            };
            let task = |metrics| Task::new(&self.network, source.head, &losses, metrics);
            Ok(Tasks { training: task(&recorded)?, validation: task(&scored)? })
        });
        tasks.collect()
    }
}

/// A head predicts the `first` dataset's target, so any other target of those that share it would be ignored.
fn check_shared_target<'a>(
    mut sharing: impl Iterator<Item = (&'a Entry<'a>, &'a Split)>,
    first: &Split,
) -> Result<()> {
    let differs =
        |split: &Split| split.dataset().task().is_some() && !split.dataset().has_target_of(first.dataset());
    let Some((entry, _)) = sharing.find(|(_, split)| differs(split)) else { return Ok(()) };
    let error = Error::new("this dataset has another target than the one whose head it shares");
    Err(entry.dataset.blame(error.hint("give it a `head` of its own")))
}

impl<'a> Source<'a> {
    fn new(
        recipe: &Recipe,
        entry: Entry<'a>,
        (split, validation): (&Split, Vec<Split>),
        (position, head): (usize, &Head),
    ) -> Result<Self> {
        let seed = entry.name.map_or(recipe.seed, |name| Key::new(recipe.seed).named(name).bits(0));
        let built = entry.dataloader.build(split, &head.preprocessing, Purpose::Train { seed });
        let loader = built.map_err(|error| entry.dataloader.blame(error))?;
        if loader.batches_per_epoch() == Some(0) {
            return Err(entry.dataloader.blame(Error::new("the dataloader gives no batches")));
        }

        let batch_size = recipe.validation_dataloader.as_ref().unwrap_or(entry.dataloader).batch_size();
        let validation_loader = |mut split: Split| {
            if let Some(steps) = recipe.validation_steps {
                split = split.sample(steps.get().saturating_mul(batch_size), recipe.seed);
            }
            scoring_loader(recipe.validation_dataloader.as_ref(), &split, head)
        };
        let validation = validation.into_iter().map(validation_loader).collect::<Result<_>>();
        Ok(Self { validation: validation.at(entry.validation_split_field())?, entry, head: position, loader })
    }
}
