//! Names such as `Yes` and `yes.`, which are one thing or two. Only the user knows which.

use crate::wording::list;
use engine_formats::table::plain_spelling;
use std::collections::{BTreeMap, BTreeSet};

/// What to tell the user of an input whose first categories have lookalikes.
pub(super) fn warning<'a>(column: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let alike = BTreeSet::from_iter(lookalikes(names.take(1000)).take(3).flatten());
    (!alike.is_empty()).then(|| {
        format!(
            "warning: in column `{column}`, {} look alike and stay different categories; where they mean the \
             same, list the column in `merge_spellings`",
            list(alike)
        )
    })
}

/// Each name that differs from an earlier one only in letter case, width or a final full stop, after that one.
pub fn lookalikes<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = [&'a str; 2]> {
    let mut seen = BTreeMap::new();
    let words = names.filter(|name| name.chars().count() > 1);
    words.filter_map(move |name| Some([seen.insert(plain_spelling(name), name)?, name]))
}
