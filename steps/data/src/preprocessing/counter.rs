//! Columns that only number the rows.
//!
//! They say nothing about new data, and give the answer away in a file that was sorted by it.

use crate::Dataset;
use crate::dataset::schema::Cells;
use std::ops::Range;

/// Fewer values than this may be consecutive by chance.
const LEAST_VALUES: usize = 10;
/// A count may start again this often, as it does where files were joined.
const MOST_RESTARTS: usize = 4;
/// No scale of whole degrees, nanometres or the like has this many steps.
const LONGER_THAN_A_SCALE: usize = 2000;

/// The last words of the names of identifiers.
const IDENTIFIERS: &str =
    "id idx key no nr num number row rowid rowname rownames rownum rownumber serial sno";
/// Words for what is measured in equal steps, and so may have the very values of a counter.
const AXES: &str = "x t time timestamp date year years quarter month months week weeks day days hour hours minute \
    minutes second seconds age period step epoch iteration distance depth length size temperature wavelength";

/// Whether a column of numbers only counts or identifies rows. `values` are those of the whole table, in its
/// order, with NaN where one is missing.
///
/// Whole numbers that run through a range do, in any order and under any name, unless they are years or the name
/// is that of an axis, such as `x` or `day`. Other distinct whole numbers do under a name such as `customer_id`.
pub fn is_counter(name: &str, values: impl IntoIterator<Item = f64>) -> bool {
    // Most columns show at once that they are none, and are then not read to their end.
    let (mut read, mut repeats) = (Vec::new(), 0);
    for value in values.into_iter().filter(|value| !value.is_nan()) {
        repeats += usize::from(read.iter().rev().take(8).any(|&earlier| earlier == value));
        if value.fract() != 0.0 || repeats > 8 * MOST_RESTARTS {
            return false;
        }
        read.push(value);
    }
    let restarts = read.windows(2).filter(|pair| pair[1] <= pair[0]).count();
    let count = read.len();
    read.sort_unstable_by(f64::total_cmp);
    read.dedup();
    let [least, .., most] = read[..] else { return false };

    let is_distinct = read.len() == count;
    // Some rows may have been removed since they were numbered.
    let is_dense = most - least < 1.5 * read.len() as f64;
    let is_range = is_dense && read.len() >= LEAST_VALUES && (is_distinct || restarts <= MOST_RESTARTS);
    if is_named_as_identifier(name) {
        return is_distinct || is_range;
    }
    let starts_as_counter = (0.0..=1.0 + count as f64 / 100.0).contains(&least)
        || least > 0.0 && least % 1000.0 <= 1.0 && !(1990.0..2010.0).contains(&least)
        || least > 0.0 && read.len() >= LONGER_THAN_A_SCALE
        || least >= 10_000.0;
    is_range && starts_as_counter && !words(name).iter().any(|word| is_among(word, AXES))
}

impl Dataset {
    /// Whether a column [is a counter](is_counter) of the whole table, or of each file that it was read from.
    pub(crate) fn counts_rows(&self, name: &str, cells: Cells) -> bool {
        let cell = self.cell_reader();
        let counts = |rows: Range<usize>| is_counter(name, rows.map(|row| cell(cells, row as u32)));
        let files = Vec::from_iter(self.sources().into_iter().filter(|rows| rows.len() >= LEAST_VALUES));
        counts(0..self.row_count()) || files.len() > 1 && files.into_iter().all(counts)
    }
}

/// Whether the name alone suggests an identifier.
pub fn is_named_as_identifier(name: &str) -> bool {
    let words = words(name);
    let Some(last) = words.last() else { return true };
    // As in `CUSTOMERID`, and not in `paid`, `liquid` or `thyroid`.
    let is_joined =
        last.len() > 5 && last.strip_suffix("id").is_some_and(|start| !start.ends_with(['a', 'o', 'u']));
    is_joined || is_among(last, IDENTIFIERS) || words[0] == "unnamed" || words == ["index"]
}

fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The words of a name in lower case, whether they are set apart or `RunTogether`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for c in name.chars() {
        spaced.extend((follows_lower_case && c.is_uppercase()).then_some(' '));
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
        follows_lower_case = c.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    fn is_counter(name: &str, values: impl IntoIterator<Item = i64>) -> bool {
        super::is_counter(name, values.into_iter().map(|value| value as f64))
    }

    #[test]
    fn a_counter_is_told_by_its_values_under_any_name() {
        for name in ["RowNumber", "PASSENGERID", "S.No", "#", "", "Zeile", "序号", "record"] {
            assert!(is_counter(name, 0..500) && is_counter(name, 1..500), "{name}");
            assert!(is_counter(name, 1001..1500) && is_counter(name, 48_213..48_500), "{name}");
            assert!(is_counter(name, (0..500).rev()), "{name} backwards");
            assert!(is_counter(name, (0..500).map(|row| row * 7 % 500)), "{name} shuffled");
            assert!(is_counter(name, (0..500).filter(|row| row % 5 != 0)), "{name} filtered");
            assert!(is_counter(name, (0..700).chain(0..300)), "{name} of joined files");
        }
    }

    #[test]
    fn years_axes_cycles_and_measurements_are_inputs() {
        assert!(!is_counter("Jahr", 1900..2024) && !is_counter("Jahr", 2000..2024));
        assert!(!is_counter("x", 0..500) && !is_counter("DayOfTrial", 1..500));
        assert!(!is_counter("nm", 380..780) && !is_counter("celsius", -20..40));
        assert!(!is_counter("Stunde", (0..500).map(|row| row % 24)));
        assert!(!is_counter("shop_id", (0..500).map(|row| row / 2)));
        assert!(!is_counter("rooms", 1..6));
        assert!(!super::is_counter("id", (0..500).map(|row| f64::from(row) + 0.5)));
    }

    #[test]
    fn scattered_distinct_numbers_need_the_name_of_an_identifier() {
        let scattered = || (0..500).map(|row| row * 7919 % 100_003);
        for name in ["id", "customer_id", "CustomerID", "CUSTOMERID", "account number", "Unnamed: 0"] {
            assert!(is_counter(name, scattered()), "{name}");
        }
        for name in ["income", "amount_paid", "UNPAID", "price_index", "number_of_visits"] {
            assert!(!is_counter(name, scattered()), "{name}");
        }
    }
}
