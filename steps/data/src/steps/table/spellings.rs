//! Names such as `Yes` and `yes.`, which are one thing or two. Only the user knows which.

use std::collections::BTreeMap;

/// Each name that differs from an earlier one only in letter case or a final full stop, after that one.
pub(super) fn lookalikes<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = [&'a str; 2]> {
    let mut seen = BTreeMap::new();
    let words = names.filter(|name| name.chars().count() > 1);
    words.filter_map(move |name| Some([seen.insert(name.trim_end_matches('.').to_lowercase(), name)?, name]))
}
