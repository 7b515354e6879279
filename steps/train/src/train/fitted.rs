//! Opening the data and fitting the preprocessing.

use engine_core::{Error, Registry, Result, ResultExt};
use engine_data::{Dataset, Preprocessing, Pretrained, Split};

use super::config::TrainConfig;
use super::entries::Entry;
use super::init::Init;
use super::teacher::Teacher;
use crate::HeadConfig;

/// What a step knows before it builds its model.
pub struct Fitted<'a> {
    pub entries: Vec<Entry<'a>>,
    /// Each entry's split to train on.
    pub splits: Vec<Split>,
    /// Sorted, as the heads are.
    pub head_names: Vec<Option<&'a str>>,
    pub heads: Vec<HeadConfig>,
    pub init: Option<Init<'a>>,
    pub teacher: Option<Teacher>,
    /// What the user should know about the data.
    pub notes: Vec<String>,
}

impl<'a> Fitted<'a> {
    /// `max_length` is the most tokens that the model's config allows.
    pub fn new(
        config: &'a TrainConfig,
        registry: &Registry,
        mut dictated: Pretrained,
        max_length: Option<usize>,
    ) -> Result<Self> {
        let mut init = config.init.as_ref().map(|input| Init::open(input, registry)).transpose()?;
        let teacher = config.teacher.as_ref().map(|input| Teacher::open(input, registry)).transpose()?;
        let is_dictated = dictated.tokenizer.is_some() || dictated.image_statistics.is_some();
        let taught = teacher.as_ref().map(Teacher::preprocessing).filter(|_| !is_dictated);
        let entries = config.entries();
        let open = |entry: &Entry| {
            let dataset = Dataset::open(entry.dataset.path()?).map_err(|error| entry.dataset.blame(error))?;
            dataset.split(entry.train_split).at(entry.train_split_field())
        };
        let splits = entries.iter().map(open).collect::<Result<Vec<_>>>()?;

        // Running text has a context of its own, which must not be shortened unasked.
        if splits[0].dataset().task() != Some(engine_data::Task::NextToken) {
            dictated.max_length = dictated.max_length.or(max_length);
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
                .flatten()
                .or_else(|| taught.cloned());
            if inherited.is_some() && heads.is_empty() && settings.concern_inputs() {
                notes.push(format!(
                    "`{}` brings the preprocessing of inputs, which `preprocessing` does not change",
                    if init.is_some() { "init" } else { "teacher" }
                ));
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
        Ok(Self { entries, splits, head_names, heads, init, teacher, notes })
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
