//! `dataset_combine`.

use super::pixels::join_partial_levels;
use super::splitting::{Keep, TRAIN, place, rank, select};
use super::text::write_documents;
use crate::dataset::Clusters;
use crate::dataset::schema::{Column, Role, Storage};
use crate::wording::list;
use crate::{Dataset, DatasetFacts, DatasetKind, DatasetWriter, Split};
use engine_core::{Config, Context, Error, Ref, Result, Step};
use engine_random::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Joins datasets that have the same columns. Splits of the same name are joined in order.
///
/// Rows then move between `train`, `validation` and `test` as far as it takes to keep groups and copies
/// together, and times in order.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Combine {
    /// The datasets.
    inputs: Vec<Ref<DatasetKind>>,
    /// Whether to shuffle each joined split.
    #[serde(default)]
    shuffle: bool,
    /// Decides the shuffle.
    #[serde(default)]
    random_seed: u64,
}

impl Config for Combine {
    const NAME: &str = "dataset_combine";
    const VERSION: Option<u32> = Some(2);

    fn validate(&self) -> Result<()> {
        if self.inputs.is_empty() {
            Err(Error::new("name at least one dataset").at("inputs"))
        } else {
            Ok(())
        }
    }
}

impl Step for Combine {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::keep_preparation(context, Some(self.inputs[0].path()?))?;
        super::store(context, |writer| self.write(writer))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        let all: Vec<&DatasetFacts> = self.inputs.iter().map(|input| input.facts()).collect::<Option<_>>()?;
        Some(DatasetFacts {
            splits: BTreeSet::from_iter(all.iter().flat_map(|facts| facts.splits.clone()))
                .into_iter()
                .collect(),
        })
    }
}

impl Combine {
    fn write(&self, writer: &mut DatasetWriter) -> Result<()> {
        let datasets =
            self.inputs.iter().map(|input| Dataset::open(input.path()?)).collect::<Result<Vec<_>>>()?;
        let first = &datasets[0];
        let (mut splits, mut start) = (BTreeMap::<&str, Vec<u32>>::new(), 0u32);
        let (mut sources, mut ends) = (Vec::new(), Vec::new());
        for (index, (dataset, input)) in datasets.iter().zip(&self.inputs).enumerate() {
            check_alike(first, dataset)
                .and_then(|()| check_units(&datasets[..index], dataset))
                .map_err(|error| input.blame(error))?;
            for name in dataset.split_names() {
                splits
                    .entry(name)
                    .or_default()
                    .extend(dataset.split(name)?.rows().iter().map(|row| start.saturating_add(*row)));
            }
            let moved = |rows: Range<usize>| start as usize + rows.start..start as usize + rows.end;
            sources.extend(dataset.sources().into_iter().map(moved));
            start = start.saturating_add(dataset.row_count() as u32);
            ends.push(start);
        }
        let wholes: Vec<Split> = datasets.iter().map(Dataset::all_rows).collect();
        // A note, such as a file's name, is kept only if every dataset has it.
        for column in first
            .columns()
            .iter()
            .filter(|column| datasets.iter().all(|dataset| dataset.column(&column.name).is_ok()))
        {
            write_column(writer, column, &wholes, splits.get(TRAIN).map_or(&[], Vec::as_slice))?;
            if column.role == Role::Note {
                writer.note(&column.name)?;
            }
        }
        first
            .columns_in(Role::Input)
            .try_for_each(|column| join_partial_levels(writer, &column.name, &wholes))?;
        if let Some(task) = first.task() {
            writer.target(task, &Vec::from_iter(first.columns_in(Role::Target)))?;
        }
        writer.set_time(first.time());
        writer.set_reading(first.reading().cloned());
        writer.set_sources(sources);
        if datasets.iter().all(Dataset::has_independent_rows) {
            writer.set_independent_rows();
        }
        let moved = keep_apart(&writer.open_columns()?, &mut splits, &ends)?;
        if moved > 0 {
            writer.notes.push(format!(
                "{moved} row(s) changed their split, so that what is held out is not trained on"
            ));
        }
        for (name, mut rows) in splits {
            if rows.is_empty() {
                return Err(Error::new(format!("the split `{name}` would be empty"))
                    .hint("other inputs hold out all of its rows or groups"));
            }
            if self.shuffle {
                Key::new(self.random_seed).named(name).shuffle(&mut rows);
            }
            writer.split(name, rows);
        }
        Ok(())
    }
}

/// Moves the rows that one input trains on and another holds out, and counts them. Each input `ends` at a row.
fn keep_apart(dataset: &Dataset, splits: &mut BTreeMap<&str, Vec<u32>>, ends: &[u32]) -> Result<usize> {
    let mut ranked: Vec<_> = splits.iter_mut().filter_map(|(name, rows)| Some((rank(name)?, rows))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    if ranked.len() < 2 || ends.len() < 2 {
        return Ok(0);
    }
    let (rows, before): (Vec<u32>, Vec<usize>) = ranked
        .iter()
        .zip(0..)
        .flat_map(|((_, rows), place)| rows.iter().map(move |&row| (row, place)))
        .unzip();
    let after = match dataset.times()? {
        Some(times) => {
            let sizes = Vec::from_iter(ranked.iter().map(|(_, rows)| rows.len() as f64));
            place(&rows, &sizes, Keep::Times(&times), Key::new(0))
        }
        None => {
            let clusters = Clusters::of(&Split::new(dataset.clone(), "", rows.as_slice().into()))?;
            let input = |row: u32| ends.partition_point(|&end| end <= row);
            // For each cluster, its last split and whether it spans inputs. Each input answers for its own.
            let mut homes = vec![(0, false); dataset.row_count()];
            for (&row, &place) in rows.iter().zip(&before) {
                let home = &mut homes[clusters.first(row) as usize];
                *home = (place, home.1 || input(row) != input(clusters.first(row)));
            }
            let settle = |(&row, &place): (&u32, &usize)| match homes[clusters.first(row) as usize] {
                (home, true) => home,
                _ => place,
            };
            rows.iter().zip(&before).map(settle).collect()
        }
    };
    for (index, (_, split)) in ranked.into_iter().enumerate() {
        *split = select(&rows, &after, |place| place == index);
    }
    Ok(before.iter().zip(&after).filter(|(before, after)| before != after).count())
}

/// What must be the same in two columns for them to be joined.
fn form(column: &Column) -> String {
    let details = match &column.storage {
        Storage::Image { shape, .. } => format!(" of shape {shape:?}"),
        Storage::Mask { shape, labels, .. } => format!(" of shape {shape:?} with the labels {labels:?}"),
        Storage::Array { shape, labels, .. } if labels.is_empty() => format!(" of shape {shape:?}"),
        Storage::Doubles { shape, .. } => format!(" of shape {shape:?}"),
        Storage::Array { labels, .. } => format!(" with the labels {labels:?}"),
        Storage::Tokens { length, .. } | Storage::Document { context: length, .. } => {
            format!(" of length {length}")
        }
        _ => String::new(),
    };
    format!("{}{details} as {:?}", column.storage.noun(), column.role).replace(" as Input", "")
}

/// Bare numbers go with most units, so the first dataset alone would let two others differ.
fn check_units(earlier: &[Dataset], dataset: &Dataset) -> Result<()> {
    earlier.iter().try_for_each(|other| {
        let is_shared = |name: &str| dataset.column(name).is_ok() && other.column(name).is_ok();
        crate::Reading::check_units(dataset.reading(), other.reading(), is_shared, "an earlier dataset")
    })
}

fn check_alike(first: &Dataset, other: &Dataset) -> Result<()> {
    if first.task() != other.task() {
        return Err(Error::new("this dataset has another task than the first"));
    }
    for (one, two) in [(first, other), (other, first)] {
        for column in one.columns().iter().filter(|column| column.role != Role::Note) {
            let missing = |_| {
                Error::new(format!(
                    "only one of the datasets has the column `{}`; the other has {}",
                    column.name,
                    list(two.columns())
                ))
            };
            two.column(&column.name).map_err(missing)?;
            let (ours, theirs) = (form(first.column(&column.name)?), form(other.column(&column.name)?));
            if ours != theirs {
                return Err(Error::new(format!(
                    "`{}` holds {theirs} here, and {ours} in the first dataset",
                    column.name
                )));
            }
        }
    }
    Ok(())
}

fn write_column(writer: &mut DatasetWriter, column: &Column, parts: &[Split], train: &[u32]) -> Result<()> {
    let (name, rows) = (column.name.as_str(), parts.iter().map(Split::len).sum());
    let storages =
        parts.iter().map(|part| Ok(&part.dataset().column(name)?.storage)).collect::<Result<Vec<_>>>()?;
    let strings =
        || Ok::<_, Error>(parts.iter().map(|part| part.strings(name)).collect::<Result<Vec<_>>>()?.concat());
    // Arrays take the greater of their precisions.
    let doubles = storages.iter().find(|storage| matches!(storage, Storage::Doubles { .. }));
    let mut storage = doubles.map_or(&column.storage, |doubles| doubles).clone();
    match &mut storage {
        Storage::Doubles { values, .. } => {
            let mut rows = parts.iter().zip(&storages).flat_map(|(part, storage)| {
                (0..part.len()).map(move |example| Vec::from_iter(part.array_row(storage, example)))
            });
            *values = writer.span(|writer| rows.try_for_each(|row| writer.append(&row)))?;
        }
        Storage::Number { cells } | Storage::Date { cells } => {
            let numbers = parts.iter().map(|part| part.numbers(name)).collect::<Result<Vec<_>>>()?;
            *cells = writer.cells(&Vec::from_iter(numbers.into_iter().flatten()))?;
        }
        Storage::Category { .. } => return writer.categories(name, strings()?),
        Storage::Text { .. } => return writer.texts(name, strings()?),
        Storage::Document { context, .. } => {
            let texts: Vec<&str> = strings()?.into_iter().flatten().collect();
            let tokenizer = parts[0]
                .dataset()
                .tokenizer(column)?
                .covering(&Vec::from_iter(train.iter().map(|&row| texts[row as usize])));
            return write_documents(writer, name, &texts, &tokenizer, *context);
        }
        Storage::Image { pixels: span, .. }
        | Storage::Mask { pixels: span, .. }
        | Storage::Array { values: span, .. }
        | Storage::Tokens { ids: span, .. } => {
            let mut blocks = parts
                .iter()
                .zip(&storages)
                .filter_map(|(part, storage)| Some(part.dataset().slice::<u8>(storage.block()?.0)));
            *span = writer.span(|writer| blocks.try_for_each(|bytes| writer.append(bytes)))?;
        }
    }
    for other in storages {
        if let (Storage::Tokens { vocabulary, .. }, Storage::Tokens { vocabulary: other, .. }) =
            (&mut storage, other)
        {
            *vocabulary = (*vocabulary).max(*other);
        }
    }
    writer.add(name, rows, storage)
}
