//! `dataset_remix`.

use super::splitting::{Keep, Parts, Splitting, TRAIN, rank};
use crate::dataset::Clusters;
use crate::{Dataset, DatasetFacts, DatasetKind, DatasetWriter, Split};
use engine_core::{Config, Context, Error, Ref, Result, Step};
use engine_random::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Makes new splits from those of a dataset. Training fits its preprocessing anew, so nothing leaks.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Remix {
    /// The dataset.
    input: Ref<DatasetKind>,
    /// An expression for each new split, such as `train + validation` or `train[:1000] + test[-10%:]`. A slice
    /// never parts a group, a moment or copies of a row.
    #[serde(default)]
    new_splits: BTreeMap<String, String>,
    /// Whether the old splits stay, where no new one has their name.
    #[serde(default = "yes")]
    keep_old_splits: bool,
    /// Whether to shuffle each old split before it is sliced.
    #[serde(default)]
    shuffle_before: bool,
    /// Whether to shuffle each new split.
    #[serde(default)]
    shuffle_after: bool,
    /// Decides the shuffles.
    #[serde(default)]
    random_seed: u64,
    #[serde(flatten)]
    splitting: Splitting,
}

fn yes() -> bool {
    true
}

impl Config for Remix {
    const NAME: &str = "dataset_remix";
    const VERSION: Option<u32> = Some(2);

    fn validate(&self) -> Result<()> {
        if self.new_splits.is_empty() && !self.keep_old_splits {
            return Err(Error::new("no split would be left").at("keep_old_splits"));
        }
        let keeps_train = self.keep_old_splits && !self.new_splits.contains_key(TRAIN);
        self.each_expression(|name, terms| {
            if keeps_train && rank(name) > rank(TRAIN) && terms.iter().any(|term| term.split == TRAIN) {
                return Err(Error::new(
                    "these rows would also stay in `train`, so their scores would be too good",
                )
                .hint(r#"give `new_splits` a `train` of the other rows, such as "train[:80%]""#));
            }
            Ok(())
        })?;
        self.splitting.validate()
    }
}

impl Step for Remix {
    type Output = DatasetKind;

    fn run(&self, context: &Context) -> Result<()> {
        super::keep_preparation(context, Some(self.input.path()?))?;
        super::store(context, |writer| self.write(writer))
    }

    fn check(&self) -> Result<()> {
        let Some(facts) = self.input.facts() else { return Ok(()) };
        self.each_expression(|_, terms| terms.iter().try_for_each(|term| facts.check_split(term.split)))
    }

    fn facts(&self) -> Option<DatasetFacts> {
        let old = if self.keep_old_splits { &self.input.facts()?.splits[..] } else { &[] };
        let names =
            old.iter().filter(|name| !self.new_splits.contains_key(*name)).chain(self.new_splits.keys());
        self.splitting.facts(Ok(names.map(|name| (name.clone(), ())).collect()))
    }
}

impl Remix {
    /// Gives `visit` each new split's name and terms, and points any error at its expression.
    fn each_expression(&self, mut visit: impl FnMut(&str, Vec<Term>) -> Result<()>) -> Result<()> {
        self.new_splits.iter().try_for_each(|(name, expression)| {
            let terms = expression.split('+').map(Term::parse).collect::<Result<_>>();
            terms.and_then(|terms| visit(name, terms)).map_err(|error| error.at_key(name).at("new_splits"))
        })
    }

    fn write(&self, writer: &mut DatasetWriter) -> Result<()> {
        let input = Dataset::open(self.input.path()?)?;
        writer.copy(&input)?;
        self.splitting.declare(writer);
        let dataset = writer.open_columns()?;
        let (times, classes) = (dataset.times()?, dataset.classes());
        let mut parts = Parts::new();
        for split in
            input.split_names().filter(|name| self.keep_old_splits && !self.new_splits.contains_key(*name))
        {
            parts.push((split.into(), input.split(split)?.rows().into()));
        }
        self.each_expression(|name, terms| {
            let mut rows = Vec::new();
            for term in terms {
                let cuts_train = term.split == TRAIN && term.bounds != [None, None];
                if times.is_some() && self.shuffle_before && cuts_train && rank(name) > rank(TRAIN) {
                    return Err(Error::new(
                        "shuffled rows of `train` would be held out, and later ones trained on",
                    )
                    .hint("the table has a `time`, so remove `shuffle_before`"));
                }
                let old = Split::new(dataset.clone(), term.split, input.split(term.split)?.rows().into());
                rows.extend(self.take(&term, &old, times.as_deref())?);
            }
            if self.shuffle_after {
                self.key("after", name).shuffle(&mut rows);
            }
            parts.push((name.into(), rows));
            Ok(())
        })?;
        let keep = times.as_deref().map(Keep::Times).or(classes.as_deref().map(Keep::Classes));
        self.splitting.write(writer, parts, keep.unwrap_or(Keep::Nothing))
    }

    /// The rows of an `old` split that a term names.
    fn take(&self, term: &Term, old: &Split, times: Option<&[f64]>) -> Result<Vec<u32>> {
        let mut rows = old.rows().to_vec();
        if self.shuffle_before {
            self.key("before", term.split).shuffle(&mut rows);
        }
        if term.bounds == [None, None] {
            return Ok(rows);
        } else if old.dataset().is_running_text() {
            return Err(
                Error::new("running text cannot be sliced here").hint("cut it with `splits` in `data::text`")
            );
        }
        if let Some(times) = times.filter(|_| !self.shuffle_before) {
            rows.sort_by(|&a, &b| times[a as usize].total_cmp(&times[b as usize]));
            return Ok(term.slice(&rows, |a, b| times[a as usize] == times[b as usize]).into());
        }
        let clusters = Clusters::of(old)?;
        clusters.gather(&mut rows);
        Ok(term.slice(&rows, |a, b| clusters.first(a) == clusters.first(b)).into())
    }

    fn key(&self, purpose: &str, split: &str) -> Key {
        Key::new(self.random_seed).named(purpose).named(split)
    }
}

/// `split` or `split[start:end]`.
#[derive(Debug, PartialEq)]
struct Term<'a> {
    split: &'a str,
    bounds: [Option<Bound>; 2],
}

/// A place in a split. A negative one counts from the end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Rows(i64),
    Percent(f64),
}

impl<'a> Term<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let text = text.trim();
        let fault = || {
            Error::new(format!("cannot read `{text}`"))
                .hint("write `train`, `train[:1000]` or `train[-10%:]`, joined by `+`")
        };
        let bound = |text: &str| match (text.trim(), text.trim().strip_suffix('%')) {
            ("", _) => Ok(None),
            (_, Some(percent)) => percent
                .trim()
                .parse()
                .ok()
                .filter(|percent| (-100.0..=100.0).contains(percent))
                .map(|percent| Some(Bound::Percent(percent)))
                .ok_or_else(fault),
            (rows, None) => rows.parse().map(|rows| Some(Bound::Rows(rows))).map_err(|_| fault()),
        };
        let (split, slice) = text.split_once('[').unwrap_or((text, ":]"));
        let (start, end) = slice
            .strip_suffix(']')
            .and_then(|slice| slice.split_once(':'))
            .filter(|_| !split.is_empty())
            .ok_or_else(fault)?;
        Ok(Self { split: split.trim_end(), bounds: [bound(start)?, bound(end)?] })
    }

    /// As in Python, bounds beyond the ends are moved to them. One between rows that `belong_together` moves past them.
    fn slice<'r>(&self, rows: &'r [u32], belong_together: impl Fn(u32, u32) -> bool) -> &'r [u32] {
        let length = rows.len() as i64;
        let place = |bound| match bound {
            Bound::Rows(count) => (if count < 0 { length + count } else { count }).clamp(0, length) as usize,
            Bound::Percent(percent) => {
                ((if percent < 0.0 { 100.0 + percent } else { percent }) * length as f64 / 100.0).round()
                    as usize
            }
        };
        let is_gap = |&at: &usize| at == 0 || !belong_together(rows[at - 1], rows[at]);
        let place = |bound| (place(bound)..rows.len()).find(is_gap).unwrap_or(rows.len());
        rows.get(self.bounds[0].map_or(0, place)..self.bounds[1].map_or(rows.len(), place))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: [u32; 10] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

    #[test]
    fn slices_count_rows_or_percent_from_either_end() {
        for (text, rows) in [
            ("a", 0..10),
            (" a [ 2 : 4 ] ", 2..4),
            ("a[-3:]", 7..10),
            ("a[:75%]", 0..8),
            ("a[-25%:]", 8..10),
            ("a[5:99]", 5..10),
            ("a[6:2]", 0..0),
        ] {
            let term = Term::parse(text).unwrap();
            assert_eq!((term.split, term.slice(&ROWS, |_, _| false)), ("a", &ROWS[rows]), "{text}");
        }
    }

    #[test]
    fn any_expression_is_an_error_or_a_slice() {
        let pieces = ["a", "[", "]", ":", "%", "-", "7", "9223372036854775808", " ", "é", "nan"];
        let mut parsed = 0;
        for key in (0..20_000).map(Key::new) {
            let text: String = (0..=key.below(0, 6))
                .map(|index| pieces[key.below(index + 1, pieces.len() as u64) as usize])
                .collect();
            if let Ok(term) = Term::parse(&format!("a[{text}]")) {
                assert!(term.slice(&ROWS, |a, b| a / 3 == b / 3).len() <= ROWS.len());
                parsed += 1;
            }
        }
        assert!(parsed > 100);
        assert!(
            ["", "[1:2]", "a[1]", "a[1:2", "a[x:]", "a[200%:]"].iter().all(|text| Term::parse(text).is_err())
        );
    }
}
