//! Which of a column's categories a model tells apart.
//!
//! Each has an index, and the rare ones share the last. A dense layer on their one-hot inputs is an embedding,
//! and skips the zeros.

use super::features::Encoding;
use super::pooled::Pooled;
use super::settings::PreprocessingSettings;
use crate::dataset::schema::Storage;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// With more categories than this, those of a single row share an input, which unseen ones then get too.
const FEW_CATEGORIES: usize = 64;
/// In a column of names or serial numbers, fewer rows than this have the same value by chance.
const COMMON: usize = 5;

/// The encoding, which may have no category, and the number of cells that are not missing.
pub(super) fn fit(
    column: &Pooled,
    settings: &PreprocessingSettings,
    notes: &mut Vec<String>,
) -> (Encoding, usize) {
    let mut counts = BTreeMap::<&str, usize>::new();
    for &(split, part) in &column.parts {
        let Storage::Category { cells, names, .. } = &part.storage else { continue };
        for (name, count) in split.dataset().strings(names).zip(split.category_counts(*cells, names)) {
            if count > 0 {
                *counts.entry(name).or_default() += count;
            }
        }
    }
    let (distinct, values) = (counts.len(), counts.values().sum::<usize>());
    let least = match settings.min_category_count.given() {
        Some(least) => least.get(),
        None if distinct > 2 * COMMON && distinct * 2 > values => COMMON,
        None => 1 + usize::from(distinct > FEW_CATEGORIES),
    };
    let common = counts.into_iter().filter(|&(_, count)| count >= least);
    let mut kept = Vec::from_iter(common.map(|(name, count)| (Reverse(count), name)));
    let most = settings.max_categories.get();
    let limit = match kept.len() > most {
        true => format!("`preprocessing.max_categories` is {most}"),
        false => format!("`preprocessing.min_category_count` is {least}"),
    };
    kept.sort_unstable();
    kept.truncate(most);

    let rare = distinct - kept.len();
    if rare > 0 && !kept.is_empty() {
        let rows = values - kept.iter().map(|(Reverse(count), _)| count).sum::<usize>();
        notes.push(format!(
            "column `{}`: the {rare} rarest of its {distinct} categories, in {rows} row(s), share one input, as {limit}",
            column.name()
        ));
    }
    let mut categories = Vec::from_iter(kept.into_iter().map(|(_, name)| name.to_owned()));
    categories.sort_unstable();
    (Encoding::Category { categories, other: rare > 0 }, values)
}
