//! What the first rows of a column say about its type and spelling.

use super::convert::Parser;
use super::missing::Markers;
use super::number::{Decimal, NumberFormat, Written, parse_plain, resembles_quantity};
use super::rows::{Cell, Rows};
use super::{Kind, Options, date};
use crate::Result;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

const SAMPLE_ROWS: usize = 5000;
const SAMPLE_CELLS: usize = 500_000;
/// Distinct values are counted up to here.
const MANY: usize = 101;

/// Evidence on a question with two answers, such as which of `.` and `,` is the decimal mark.
#[derive(Clone, Default)]
struct Votes {
    /// Cells that can be read in only the first way, and in only the second.
    only: [usize; 2],
    /// The first cell that can be read both ways with different results, and its line.
    doubt: Option<(u64, String)>,
}

impl Votes {
    fn add(&mut self, readings: [Option<f64>; 2], line: u64, cell: &str) -> Option<f64> {
        match readings {
            [Some(_), None] => self.only[0] += 1,
            [None, Some(_)] => self.only[1] += 1,
            [first, second] if first != second && self.doubt.is_none() => {
                self.doubt = Some((line, cell.into()))
            }
            _ => {}
        }
        readings[0].or(readings[1])
    }

    fn absorb(&mut self, other: &Self) {
        self.only = [self.only[0] + other.only[0], self.only[1] + other.only[1]];
    }

    fn second_wins(&self) -> Option<bool> {
        (self.only != [0, 0]).then_some(self.only[1] > self.only[0])
    }
}

#[derive(Clone, Default)]
pub(super) struct Profile {
    numbers: usize,
    dates: usize,
    words: usize,
    /// The words that are quantities in some other spelling.
    measures: usize,
    /// The words that are lists, and those that no column can hold.
    pub lists: usize,
    pub unreadable: usize,
    /// The cells without a value, other than `NA`.
    gaps: usize,
    zero_padded: usize,
    /// The numbers that one letter touches.
    lettered: usize,
    fractions: usize,
    distinct_numbers: BTreeSet<u64>,
    pub distinct_words: BTreeSet<String>,
    /// The first unit seen. Numbers in any other count as words.
    unit: String,
    with_unit: usize,
    point_or_comma: Votes,
    month_or_day: Votes,
    short_years: date::ShortYears,
}

impl Profile {
    /// Profiles the first rows, and goes on for any column that has shown no value yet.
    pub fn of_columns(rows: &dyn Rows, markers: &[Markers]) -> Result<Vec<Self>> {
        let mut profiles = vec![Self::default(); rows.names().len()];
        let sample = SAMPLE_ROWS.min(SAMPLE_CELLS / profiles.len().max(1)).max(100);
        let mut open: Vec<usize> = (0..profiles.len()).collect();
        let mut seen = 0;
        rows.scan(&mut |line, cells| {
            open.iter().for_each(|&column| profiles[column].add(&cells[column], line, &markers[column]));
            seen += 1;
            if seen % sample == 0 {
                open.retain(|&column| profiles[column].values() == 0);
            }
            if open.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(profiles)
    }

    /// That of a column which has one cell in all its rows.
    pub fn of_constant(cell: &str, markers: &Markers) -> Self {
        let mut profile = Self::default();
        profile.add_text(cell.trim(), 1, markers);
        profile
    }

    /// A word that most of the numbers lack is no unit: it may be the `million` in `3 million`.
    pub fn unit(&self) -> &str {
        let is_stray = self.unit.contains(char::is_alphabetic) && self.with_unit * 2 <= self.numbers;
        if is_stray { "" } else { &self.unit }
    }

    pub fn has_fractions(&self) -> bool {
        self.fractions > 0
    }

    pub fn has_decimal_commas(&self) -> Option<bool> {
        self.point_or_comma.second_wins()
    }

    pub fn has_gaps(&self) -> bool {
        self.gaps > 0
    }

    /// Whether most words are codes such as `EU` or `APAC`, so that `NA` may be one too.
    pub fn has_codes_like_na(&self) -> bool {
        let is_code = |word: &&String| {
            (2..=5).contains(&word.len())
                && word.bytes().all(|byte| byte.is_ascii_uppercase())
                && !["YES", "TRUE", "FALSE"].contains(&word.as_str())
        };
        self.distinct_words.iter().filter(is_code).count() * 2 > self.distinct_words.len()
    }

    fn values(&self) -> usize {
        self.numbers + self.dates + self.words
    }

    fn add(&mut self, cell: &Cell, line: u64, markers: &Markers) {
        match cell {
            Cell::Raw(text) => self.add_text(text.trim(), line, markers),
            Cell::Number(value) => self.add_number(*value),
            Cell::Date(_) => self.dates += 1,
            Cell::List(items) => {
                self.lists += 1;
                self.add_word(items);
            }
            Cell::Unsupported(what) => {
                self.unreadable += 1;
                self.add_word(what);
            }
        }
    }

    fn add_text(&mut self, text: &str, line: u64, markers: &Markers) {
        if markers.contain(text, Kind::Number) {
            self.gaps += usize::from(text != "NA" && markers.contain(text, Kind::Category));
            return;
        }
        if let Some(written) = Written::of_number(text)
            .filter(|cell| cell.unit.is_empty() || self.unit.is_empty() || cell.unit == self.unit)
        {
            let readings = [Decimal::Point, Decimal::Comma].map(|decimal| written.value(decimal));
            if let Some(value) = self.point_or_comma.add(readings, line, text) {
                self.zero_padded += usize::from(written.is_zero_padded());
                self.lettered += usize::from(written.is_lettered());
                self.with_unit += usize::from(!written.unit.is_empty());
                if self.unit.is_empty() {
                    self.unit = written.unit.into();
                }
                return self.add_number(value);
            }
        }
        if let Some(value) = parse_plain(text) {
            self.add_number(value);
        } else if self.words < MANY && self.add_date(text, line) {
            self.dates += 1;
        } else {
            self.measures += usize::from(resembles_quantity(text));
            self.add_word(text);
        }
    }

    /// A date in an unknown form counts too, so that reading names it and it does not become a category.
    fn add_date(&mut self, text: &str, line: u64) -> bool {
        let readings = [false, true].map(|day_first| date::parse(text, day_first));
        if self.month_or_day.add(readings, line, text).is_none() {
            return date::resembles(text);
        }
        self.short_years.add(text, line);
        true
    }

    fn add_number(&mut self, value: f64) {
        self.numbers += 1;
        self.fractions += usize::from(value.fract() != 0.0);
        if self.distinct_numbers.len() < MANY {
            self.distinct_numbers.insert(value.to_bits());
        }
    }

    fn add_word(&mut self, text: &str) {
        self.words += 1;
        if self.distinct_words.len() < MANY && !self.distinct_words.contains(text) {
            self.distinct_words.insert(text.into());
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.numbers += other.numbers;
        self.dates += other.dates;
        self.words += other.words;
        self.measures += other.measures;
        self.lists += other.lists;
        self.unreadable += other.unreadable;
        self.gaps += other.gaps;
        self.zero_padded += other.zero_padded;
        self.lettered += other.lettered;
        self.fractions += other.fractions;
        if self.distinct_numbers.len() < MANY {
            self.distinct_numbers.extend(&other.distinct_numbers);
        }
        self.distinct_words.extend(other.distinct_words.iter().cloned());
        self.point_or_comma.absorb(&other.point_or_comma);
    }

    /// A column of numbers with stray words stays numeric, so that reading it names the first stray.
    pub fn kind(&self) -> Kind {
        let others = self.words + self.dates;
        let few_words = self.distinct_words.len() <= 3;
        // Such as 0, 1, 2 and "3+": a few levels, each of them common.
        let levels = self.distinct_numbers.len() <= 10
            && self.words >= 5 * self.distinct_words.len()
            && self.words * 20 >= self.numbers;
        let strays = !levels
            && (others * 9 <= self.numbers
                || few_words && (others < self.numbers || self.distinct_numbers.len() > 10));
        // Such as `2.5 kg` beside `300 g`, or fractions among many kinds of remark.
        let quantities = (self.numbers + self.measures) * 2 > self.values()
            && !(levels && self.distinct_words.len() <= 20)
            && (self.fractions + self.measures > 0
                || self.distinct_words.len() <= 10 && self.distinct_numbers.len() > 10);
        // Such as `1980s` and `1990s`, or `4g` and `5g`.
        let lettered_levels = self.lettered * 2 > self.numbers
            && self.fractions == 0
            && self.distinct_numbers.len() + self.distinct_words.len() <= (self.values() / 3).min(20);
        let codes = self.zero_padded > self.fractions || lettered_levels;
        if self.dates > self.numbers + self.words {
            Kind::Date
        } else if !codes && (others == 0 || strays || quantities) {
            Kind::Number
        } else {
            Kind::Category
        }
    }

    /// How to read this column as `kind`, or the line and cause of a doubt. `table` pools its file's numbers.
    pub fn parser(
        &self,
        (kind, unit): (Kind, &str),
        table: &Self,
        delimiter: Option<u8>,
        options: &Options,
    ) -> std::result::Result<Parser, (u64, String)> {
        Ok(match kind {
            Kind::Number => Parser::Number(self.number_format(unit, table, delimiter, options)),
            Kind::Date => {
                let is_given = options.day_first.or(options.day_first_if_unsure).is_some();
                self.short_years.doubt().filter(|_| !is_given).map_or(Ok(()), Err)?;
                let day_first = options.day_first.or(self.month_or_day.second_wins());
                match (day_first.or(options.day_first_if_unsure), &self.month_or_day.doubt) {
                    (None, Some((line, cell))) => return Err((*line, date::either_order(cell))),
                    (day_first, _) => Parser::Date { day_first },
                }
            }
            Kind::Category => Parser::Category,
            Kind::Text => Parser::Text,
        })
    }

    fn number_format(
        &self,
        unit: &str,
        table: &Self,
        delimiter: Option<u8>,
        options: &Options,
    ) -> NumberFormat {
        let shown = self.has_decimal_commas().or(table.has_decimal_commas());
        let usual = options.decimal_comma_if_unsure.filter(|_| delimiter != Some(b','));
        let comma = options.decimal_comma.or(shown).or(usual);
        // Those who write decimal commas separate cells with semicolons, and seldom with commas.
        let doubtful_marks: &[char] = match (comma, delimiter) {
            (None, Some(b',')) if options.decimal_comma_if_unsure == Some(true) => &['.', ','],
            (Some(_), _) | (_, Some(b',')) => &[],
            (None, Some(b';')) => &['.', ','],
            (None, _) => &[','],
        };
        let decimal = if comma == Some(true) { Decimal::Comma } else { Decimal::Point };
        NumberFormat { decimal, unit: unit.into(), doubtful_marks }
    }
}
