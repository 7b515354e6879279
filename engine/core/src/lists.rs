//! Long lists in messages.

use std::fmt::Display;

/// Up to `most` of `items`, and how many more there are: "a, b and 3 more".
pub fn first_few(items: impl IntoIterator<Item: Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// [`first_few`] with each name in backticks.
pub fn first_names(names: impl IntoIterator<Item: AsRef<str>>, most: usize) -> String {
    first_few(names.into_iter().map(|name| format!("`{}`", name.as_ref())), most)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_is_left_out_is_counted() {
        let shown = [3, 2].map(|most| super::first_names(["a", "b", "c"], most));
        assert_eq!(shown, ["`a`, `b`, `c`", "`a`, `b` and 1 more"]);
    }
}
