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

/// Seconds since 1970. A time without an offset counts as UTC, so that no host's zone matters.
pub(super) fn parse(cell: &str, day_first: bool) -> Option<f64> {
    if !(6..=40).contains(&cell.len()) || !cell.ends_with(|c: char| c.is_ascii_digit() || "ZMmC".contains(c))
    {
        return None;
    }
    let moment = |date: Date, rest: &str| {
        let midnight = date.duration_since(civil::date(1970, 1, 1)).as_secs_f64();
        match rest {
            _ if date.year() < 1000 => None,
            "" => Some(midnight),
            time => Some(midnight + seconds_past_midnight(time.strip_prefix(['T', ' '])?)?),
        }
    };
    // The ISO parser is several times as fast as a format, and a format that fails is slower still.
    if let [_, _, _, _, b'-', _, _, b'-', _, _, ..] = cell.as_bytes()
        && let Some((date, rest)) = cell.split_at_checked(10)
        && let Ok(date) = date.parse()
    {
        return moment(date, rest);
    }
    let may_fit = |format: &&&str| match format.as_bytes()[2] {
        b' ' => cell.bytes().any(|byte| byte.is_ascii_alphabetic()),
        separator => cell.as_bytes().contains(&separator),
    };
    let ordered = if day_first { DAY_FIRST } else { MONTH_FIRST };
    UNAMBIGUOUS.iter().chain(&ordered).filter(may_fit).find_map(|format| {
        let (fields, used) = BrokenDownTime::parse_prefix(format, cell).ok()?;
        moment(fields.to_date().ok()?, &cell[used..])
    })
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
            "" | "Z" | "UTC" => 0,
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
        ] {
            assert_eq!(parse(cell, true), Some(midnight), "{cell}");
        }
        for cell in [
            "2024-03-01T13:30:00Z",
            "2024-03-01 19:00+05:30",
            "2024-03-01T08:30:00.0-0500",
            "3/1/2024 1:30 PM",
        ] {
            assert_eq!(parse(cell, false), Some(midnight + 13.5 * 3600.0), "{cell}");
        }
    }

    #[test]
    fn impossible_dates_are_refused() {
        for cell in ["2023-02-29", "13/13/2024", "2024-03-01x1", "1.2.300", "20240301"] {
            assert_eq!(parse(cell, true), None, "{cell}");
        }
    }
}
