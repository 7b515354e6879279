//! `data::table`.

mod cells;
mod images;
mod new_rows;
mod shards;
mod spellings;
mod splits;
pub mod survey;
mod target;

use crate::Reading;
use cells::Written;
pub(super) use new_rows::{holds_table, read_new_rows};

use super::pixels::store_images;
use super::splitting::{Keep, Parts, Splitting, TRAIN, consecutive};
use super::unreadable::Unreadable;
use crate::image_size::Size;
use crate::wording::list;
use crate::{DatasetFacts, DatasetKind, DatasetWriter};
use engine_core::{Config, Context, Error, Input, OneOrMany, OneOrMap, Result, Step, near_miss};
use engine_formats::image::Fit;
use engine_formats::table::{Kind, NameIndex, Table};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use splits::SplitFiles;
use std::collections::BTreeMap;
use target::Targeting;

const EXTENSIONS: [&str; 5] = ["csv", "tsv", "jsonl", "ndjson", "parquet"];

/// Reads a table from CSV, TSV, JSON Lines or Parquet. Text formats may be gzipped.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct TableStep {
    /// A file, a folder of shards, an object from split name to either, or a folder in which files or folders are
    /// named after their splits.
    path: OneOrMap<Input>,
    #[serde(flatten)]
    targeting: Targeting,
    /// Columns to leave out.
    #[serde(default)]
    drop: OneOrMany<String>,
    /// Types by column, in place of the inferred ones.
    #[serde(default)]
    types: BTreeMap<String, ColumnType>,
    /// Columns of prose, which a model reads as tokens.
    #[serde(default)]
    text: OneOrMany<String>,
    /// Columns that name images, with or without their extension, each with the folder that holds them.
    #[serde(default)]
    images: BTreeMap<String, Input>,
    /// The size at which those images are stored, as in `data::images`.
    size: Option<Size>,
    #[serde(flatten)]
    splitting: Splitting,
    /// A column, such as a patient's ID, whose equal values stay in one split. The model does not see it.
    group: Option<String>,
    /// A column of dates or numbers by which splits follow one another: train, validation, test.
    time: Option<String>,
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ColumnType {
    /// A quantity, which is standardised.
    Number,
    /// One of several names or codes.
    Category,
    /// A date, with or without a time.
    Date,
    /// Prose.
    Text,
}

impl Config for TableStep {
    const NAME: &str = "data::table";
    const VERSION: Option<u32> = Some(4);

    fn validate(&self) -> Result<()> {
        self.targeting.validate()?;
        self.splitting.validate()?;
        self.reading.validate()?;
        if self.group.is_some() && self.time.is_some() {
            return Err(Error::new("rows are split by `group` or by `time`, not both").at("time"));
        }
        self.reading.columns.as_ref().map_or(Ok(()), |names| self.resolve(names).map(drop))
    }
}

impl Step for TableStep {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        // Code from anywhere else must not pass for the user's own.
        let first = match &self.path {
            OneOrMap::One(input) => Some(input),
            OneOrMap::Map(inputs) => inputs.get("train").or(inputs.values().next()),
        };
        super::keep_preparation(context, first.filter(|it| it.is_reference()).map(Input::path).transpose()?)?;
        super::store(context, |writer| self.write(writer, &splits::of_step(&self.path)?, Some(context)))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        let splits = splits::of_step(&self.path);
        self.splitting.facts(splits.map(|splits| splits.into_iter().map(|split| (split.name, ())).collect()))
    }

    fn max_cores(&self) -> usize {
        usize::MAX
    }
}

/// The columns that the config names, spelled as the table has them.
struct Named<'a> {
    targets: Vec<String>,
    dropped: Vec<String>,
    kinds: BTreeMap<String, Kind>,
    images: BTreeMap<String, &'a Input>,
    /// The column of groups or of times.
    divider: Option<String>,
}

impl TableStep {
    fn resolve(&self, names: &[String]) -> Result<Named<'_>> {
        let index = NameIndex::new(names);
        let find = |name: &str| {
            index.find(name).map(|at| names[at].clone()).ok_or_else(|| self.unknown_column(name, names))
        };
        let all = |wanted: &[String], field: &str| {
            wanted.iter().map(|name| find(name).map_err(|error| error.at(field))).collect::<Result<Vec<_>>>()
        };
        let key = |name: &str, field: &str| find(name).map_err(|error| error.at_key(name).at(field));
        let mut named = Named {
            targets: all(&self.targeting.target, "target")?,
            dropped: all(&self.drop, "drop")?,
            kinds: all(&self.text, "text")?.into_iter().map(|name| (name, Kind::Text)).collect(),
            images: self
                .images
                .iter()
                .map(|(name, folder)| Ok((key(name, "images")?, folder)))
                .collect::<Result<_>>()?,
            divider: all(self.group.as_slice(), "group")?.pop().or(all(self.time.as_slice(), "time")?.pop()),
        };
        for (name, column_type) in &self.types {
            let kind = match column_type {
                ColumnType::Number => Kind::Number,
                ColumnType::Category => Kind::Category,
                ColumnType::Date => Kind::Date,
                ColumnType::Text => Kind::Text,
            };
            named.kinds.insert(key(name, "types")?, kind);
        }
        self.reading.named_columns().try_for_each(|(name, field)| key(name, field).map(drop))?;
        named.kinds.extend(named.images.keys().map(|name| (name.clone(), Kind::Text)));
        let is_input =
            |name: &String| named.dropped.contains(name) || named.kinds.get(name) == Some(&Kind::Text);
        match named.targets.iter().find(|name| is_input(name)) {
            Some(name) => {
                Err(Error::new(format!("the target `{name}` cannot also be dropped, text or images"))
                    .at("target"))
            }
            None => Ok(named),
        }
    }

    /// A name that is like none of the table's may be a sign that its header was not found.
    fn unknown_column(&self, name: &str, names: &[String]) -> Error {
        let error = Error::unknown("column", name, names);
        if self.reading.columns.is_some() || near_miss(name, names).is_some() {
            return error;
        }
        let cure = if names.len() == 1 { "`delimiter`" } else { "`skip_rows` or `columns`" };
        error.hint(format!("the table has {}; if that is not its header, set {cure}", list(names)))
    }

    /// The columns to read, and as what.
    fn plan(&self, table: &mut Table, named: &Named) -> Result<Vec<(String, Kind)>> {
        let is_divider = |name: &String| named.divider.as_ref() == Some(name);
        let wanted = table.names().iter().filter(|name| !named.dropped.contains(name) || is_divider(name));
        let mut columns = Vec::new();
        for name in Vec::from_iter(wanted.cloned()) {
            let (is_group, is_target) =
                (self.group.is_some() && is_divider(&name), named.targets.contains(&name));
            let kind = match named.kinds.get(&name) {
                // A remix finds the groups by this type.
                _ if is_group => Kind::Category,
                Some(kind) => *kind,
                None => table
                    .infer(&name)
                    .map_err(|error| Error::new(format!("{error}; `drop` a column that some files lack")))?,
            };
            let kind = if is_target { self.targeting.kind(kind) } else { kind };
            let is_stated = named.kinds.contains_key(&name) || is_target && self.targeting.has_task();
            match kind {
                Kind::Number if !is_stated => table.refuse_late_codes(&name)?,
                // An input's gaps get an input of their own, as a category does.
                Kind::Category => table.refuse_doubtful_na(&name, !is_target && !is_group)?,
                _ => {}
            }
            columns.push((name, kind));
        }
        Ok(columns)
    }

    /// Without a `context` this is a survey, which leaves the images' paths in place of their pixels.
    fn write(
        &self,
        writer: &mut DatasetWriter,
        splits: &[SplitFiles],
        context: Option<&Context>,
    ) -> Result<()> {
        let notice = |text: String| context.iter().for_each(|context| context.notice(&text));
        let mut table = Table::open_shards(splits, &self.reading.options())?;
        table.notes().into_iter().chain(splits.iter().filter_map(SplitFiles::warning)).for_each(notice);
        let named = self.resolve(table.names())?;
        table.allow_absent(&named.targets);
        let is_divider = |name: &str| named.divider.as_deref() == Some(name);
        let is_target = |name: &str| named.targets.iter().any(|target| target == name);
        let keep = |name: &str| is_target(name) || is_divider(name) || named.images.contains_key(name);
        let columns = self.plan(&mut table, &named)?;
        let mut written = Written::new(writer, &table, columns, keep, context)?;

        let mut unreadable = Unreadable::default();
        for name in written.names().filter(|name| !is_target(name)) {
            if let (Some(folder), Some(context)) = (named.images.get(name), context) {
                let files = written.files(name, splits.iter().map(|split| &*split.name), folder.path()?)?;
                store_images(writer, name, &files, self.size, Fit::Crop, context, &mut unreadable)?;
                continue;
            }
            written.add(writer, name)?;
            if written.kind(name) == Kind::Category {
                spellings::warning(name, written.labels(name).iter()).into_iter().for_each(notice);
            }
            if is_divider(name)
                && (self.group.is_some() || named.dropped.iter().any(|dropped| dropped == name))
            {
                writer.note(name)?;
            }
        }
        let outcome = self.targeting.write(writer, &mut written, &named.targets)?;
        writer.set_time(self.time.as_ref().and(named.divider.as_deref()));
        let mut reading = self.reading.clone();
        // A model's new input may be too short to show its decimal mark.
        reading.decimal = reading.decimal.or(table.has_decimal_commas().then_some(','));
        // That input, and the tables that score the model, must be in the same units.
        for name in written.names().filter(|name| written.kind(name) == Kind::Number) {
            let unit = Some(table.unit(name)?).filter(|unit| !unit.is_empty());
            reading.units.extend(unit.map(|unit| (name.into(), unit.into())));
        }
        writer.set_reading(Some(reading));

        let mut parts = consecutive(splits.iter().map(|split| &split.name).zip(written.rows.iter().copied()));
        if !named.targets.is_empty() {
            leave_out_unlabelled(&mut parts, &outcome.labelled, notice)?;
        }
        if let Some(context) = context {
            unreadable.settle(self.reading.skip_unreadable, context, &mut parts)?;
        }
        let keep = match &named.divider {
            Some(name) if self.time.is_some() => Keep::Times(times(&written, name)?),
            _ => outcome.classes.as_deref().map_or(Keep::Nothing, Keep::Classes),
        };
        self.splitting.write(writer, parts, keep)
    }
}

/// Leaves out the rows that have no target, but keeps a split in which none has, as it can still be predicted.
fn leave_out_unlabelled(parts: &mut Parts, labelled: &[bool], notice: impl Fn(String)) -> Result<()> {
    let mut left_out = 0;
    for (name, rows) in parts {
        match rows.iter().filter(|&&row| !labelled[row as usize]).count() {
            count if count < rows.len() => {
                left_out += count;
                rows.retain(|&row| labelled[row as usize]);
            }
            _ if name == TRAIN => return Err(Error::new("no row of `train` has a target").at("target")),
            _ => notice(format!("the split `{name}` has no labels, so it can be predicted but not scored")),
        }
    }
    if left_out > 0 {
        notice(format!("left out {left_out} row(s) without a target"));
    }
    Ok(())
}

fn times<'a>(written: &'a Written, name: &str) -> Result<&'a [f64]> {
    if !matches!(written.kind(name), Kind::Date | Kind::Number) {
        return Err(Error::new(format!("`{name}` holds neither dates nor numbers")).at("time"));
    }
    match written.cells(name).iter().position(|cell| cell.is_nan()) {
        Some(row) => {
            Err(Error::new(format!("row {} has no `{name}`, so it belongs to no split", row + 1)).at("time"))
        }
        None => Ok(written.cells(name)),
    }
}
