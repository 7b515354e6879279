//! Dates and times as people write them.

use jiff::civil::{self, Date, Time};
use jiff::fmt::strtime::BrokenDownTime;

const UNAMBIGUOUS: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%b %d, %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"];
/// These are tried last, as a format that fails takes time.
const RARE: [&str; 4] = ["%Y.%m.%d", "%B %d %Y", "%b %d %Y", "%b-%d-%Y"];
/// These need two digits in each part, or a version such as `1.2.10` would pass.
const PADDED_DAY_FIRST: [&str; 2] = ["%d.%m.%y", "%d-%m-%y"];
const PADDED_MONTH_FIRST: [&str; 2] = ["%d.%m.%y", "%m-%d-%y"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// The cause to give for a cell that can be read in either order.
pub(super) fn either_order(cell: &str) -> String {
    format!("in `{cell}` the day or the month may come first; set `day_first`")
}

/// Whether a cell that is not month first, or that means another day then, can be read day first.
pub(super) fn needs_order(cell: &str) -> bool {
    cell.bytes().take(3).any(|byte| byte == b'/' || byte == b'-')
        && parse(cell, true).is_some_and(|moment| Some(moment) != parse(cell, false))
}

/// Whether a word is one of `names`, or three or more of its first letters.
fn abbreviates(word: &str, names: &[&str]) -> bool {
    let starts = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    word.len() >= 3 && names.iter().any(starts)
}

fn without_weekday(cell: &str) -> &str {
    let (word, rest) = cell.split_at(cell.bytes().take_while(u8::is_ascii_alphabetic).count());
    if abbreviates(word, &WEEKDAYS) { rest.trim_start_matches([',', ' ']) } else { cell }
}

/// Whether a cell is like `2024.1.3`. As a date it would have two digits for the month and the day.
fn is_version(cell: &str) -> bool {
    cell.len() < "2024.01.03".len() && cell.find('.') == Some(4)
}

/// Whether a cell is a year, a month and a day in any order and spelling, with at most a time after them.
pub(super) fn resembles(cell: &str) -> bool {
    let mut parts = without_weekday(cell).split([' ', ',', '.', '/', '-']).filter(|part| !part.is_empty());
    let (mut years, mut others, mut has_month) = (0, 0, false);
    for part in parts.by_ref().take(3) {
        match part.split_at(part.bytes().take_while(u8::is_ascii_digit).count()) {
            (digits, "") if digits.len() == 4 && ("1800".."2200").contains(&digits) => years += 1,
            (digits, "" | "st" | "nd" | "rd" | "th") if (1..=2).contains(&digits.len()) => {
                let Ok(number @ 1..=31) = digits.parse::<u8>() else { return false };
                (others, has_month) = (others + 1, has_month || number <= 12);
            }
            ("", word) if abbreviates(word, &MONTHS) => (others, has_month) = (others + 1, true),
            _ => return false,
        }
    }
    (years, others) == (1, 2)
        && has_month
        && !is_version(cell)
        && parts.next().is_none_or(|time| time.contains(':'))
}

/// The cause to give for a year of two digits that was read as 2030 to 2068. Spreadsheets disagree on those.
pub(super) fn either_century(cell: &str, moment: f64) -> Option<String> {
    const FROM_2030_TO_2068: std::ops::Range<f64> = 1_893_456_000.0..3_124_224_000.0;
    let has_century =
        || cell.as_bytes().windows(4).any(|run| matches!(run, [b'2', b'0', b'2'..=b'6', b'0'..=b'9']));
    (FROM_2030_TO_2068.contains(&moment) && !has_century())
        .then(|| format!("`{cell}` does not show its century; write years with four digits"))
}

/// The numbers of dates such as `24/03/01`, which tell whether the year comes first.
#[derive(Clone, Default)]
pub(super) struct ShortYears {
    /// A bit for each number that has stood first, in the middle and last.
    seen: [u128; 3],
    first_cell: Option<(u64, String)>,
}

impl ShortYears {
    pub fn add(&mut self, cell: &str, line: u64) {
        let date = cell.split([' ', 'T']).next().filter(|date| date.len() == 8);
        let number = |at: usize| date?.get(at..at + 2)?.parse::<u8>().ok();
        if let ([Some(first), Some(middle), Some(last)], Some("/" | "-" | ".")) =
            ([0, 3, 6].map(number), cell.get(2..3))
        {
            self.seen = [self.seen[0] | 1 << first, self.seen[1] | 1 << middle, self.seen[2] | 1 << last];
            self.first_cell.get_or_insert_with(|| (line, cell.into()));
        }
    }

    /// The line and the cause, if months are in the middle, and the last numbers run through a month's days
    /// while the first ones do not.
    pub fn doubt(&self) -> Option<(u64, String)> {
        let ((line, cell), [first, middle, last]) = (self.first_cell.as_ref()?, self.seen);
        let are_days = (27..=31).contains(&last.ilog2()) && last.count_ones() > first.count_ones().max(3);
        let cure = "write years with four digits, or set `day_first` if the year comes last";
        (are_days && middle.ilog2() <= 12)
            .then(|| (*line, format!("in `{cell}` the year seems to come first; {cure}")))
    }
}

/// Seconds since 1970. A time without an offset counts as UTC, so that no host's zone matters.
pub(super) fn parse(cell: &str, day_first: bool) -> Option<f64> {
    let cell = without_weekday(cell);
    if !(6..=40).contains(&cell.len()) || !cell.ends_with(|c: char| c.is_ascii_digit() || "ZMmCT".contains(c))
    {
        return None;
    }
    let moment = |date: Date, rest: &str| {
        let midnight = date.duration_since(civil::date(1970, 1, 1)).as_secs_f64();
        match rest {
            _ if date.year() < 1000 => None,
            "" => Some(midnight),
            time => {
                let time = time.strip_prefix(['T', ' ']).or_else(|| time.strip_prefix(", "))?;
                Some(midnight + seconds_past_midnight(time)?)
            }
        }
    };
    // The ISO parser is several times as fast as a format, and a format that fails is slower still.
    if let [_, _, _, _, b'-', _, _, b'-', _, _, ..] = cell.as_bytes()
        && let Some((date, rest)) = cell.split_at_checked(10)
        && let Ok(date) = date.parse()
    {
        return moment(date, rest);
    }
    if is_version(cell) {
        return None;
    }
    let may_fit = |format: &&&str| match format.as_bytes()[2] {
        b' ' => cell.bytes().any(|byte| byte.is_ascii_alphabetic()),
        separator => cell.as_bytes().contains(&separator),
    };
    let read = |format: &str, least: usize| {
        let (fields, used) =
            BrokenDownTime::parse_prefix(format, cell).ok().filter(|read| read.1 >= least)?;
        moment(fields.to_date().ok()?, &cell[used..])
    };
    let (ordered, padded) =
        if day_first { (DAY_FIRST, PADDED_DAY_FIRST) } else { (MONTH_FIRST, PADDED_MONTH_FIRST) };
    let usual =
        UNAMBIGUOUS.iter().chain(&ordered).chain(&RARE).filter(may_fit).find_map(|format| read(format, 0));
    usual.or_else(|| padded.iter().filter(may_fit).find_map(|format| read(format, "01.03.24".len())))
}

fn seconds_past_midnight(text: &str) -> Option<f64> {
    if let [_, _, b':', _, _, b':', _, _] | [_, _, b':', _, _, b':', _, _, b'Z'] = text.as_bytes()
        && let Ok(time) = text.trim_end_matches('Z').parse::<Time>()
    {
        return Some(time.duration_since(Time::midnight()).as_secs_f64());
    }
    let twelve_hour = text.ends_with(['M', 'm']);
    TIMES[if twelve_hour { 0..2 } else { 2..4 }].iter().find_map(|format| {
        let (fields, used) = BrokenDownTime::parse_prefix(format, text).ok()?;
        let offset = match text[used..].trim_start() {
            "" | "Z" | "UTC" | "GMT" => 0,
            zone => ["%:z", "%z", "%:::z"]
                .iter()
                .find_map(|format| BrokenDownTime::parse(format, zone).ok()?.offset())?
                .seconds(),
        };
        Some(fields.to_time().ok()?.duration_since(Time::midnight()).as_secs_f64() - f64::from(offset))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_moment_agree() {
        let midnight = 1_709_251_200.0;
        for cell in [
            "2024-03-01",
            "2024/03/01",
            "01.03.2024",
            "1 March 2024",
            "Mar 1, 2024",
            "1/3/2024",
            "01/03/24",
            "1-Mar-24",
            "01.03.24",
            "01-03-24",
            "2024.03.01",
            "Mar 1 2024",
            "Mar-1-2024",
            "Friday, March 1, 2024",
        ] {
            assert_eq!(parse(cell, true), Some(midnight), "{cell}");
        }
        for cell in [
            "2024-03-01T13:30:00Z",
            "2024-03-01 19:00+05:30",
            "2024-03-01T08:30:00.0-0500",
            "3/1/2024 1:30 PM",
            "3/1/2024, 13:30",
            "Fri, 01 Mar 2024 13:30:00 GMT",
        ] {
            assert_eq!(parse(cell, false), Some(midnight + 13.5 * 3600.0), "{cell}");
        }
    }

    #[test]
    fn impossible_dates_are_refused() {
        for cell in
            ["2023-02-29", "13/13/2024", "2024-03-01x1", "1.2.300", "1.2.10", "10.11.12.13", "20240301"]
        {
            assert_eq!(parse(cell, true), None, "{cell}");
        }
    }
}
