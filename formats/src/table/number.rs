//! Numbers as people write them: `1,234.5`, `1.234,5`, `$12`, `40%`, `3 kg`, `(7)`.

/// The character before a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Decimal {
    Point = b'.',
    Comma = b',',
}

/// How the numbers of one column are written.
#[derive(Clone, Debug)]
pub(super) struct NumberFormat {
    pub decimal: Decimal,
    /// The currency or unit that cells may carry. Any other is an error, as it would change the scale.
    pub unit: String,
    /// If the first rows did not show the decimal mark: the marks that could be read in either way.
    pub doubtful_marks: &'static [char],
}

/// The cause to give for a cell that can be read with either decimal mark.
pub(super) fn either_mark(cell: &str) -> String {
    format!("`{cell}` may have a fraction or a thousands separator; set `decimal` to \".\" or \",\"")
}

impl NumberFormat {
    /// Whether a decimal comma, which nothing has ruled out, would give the cell another value.
    pub fn is_doubtful(&self, cell: &str) -> bool {
        let differs = |cell: Written| {
            cell.value(Decimal::Comma).is_some_and(|value| Some(value) != cell.value(self.decimal))
        };
        !self.doubtful_marks.is_empty()
            && cell.contains(self.doubtful_marks)
            && Written::split(cell).is_some_and(differs)
    }

    /// The mark in cells that need no closer look. No text has the byte 0xff.
    pub fn plain_mark(&self) -> u8 {
        if self.doubtful_marks.contains(&'.') { 0xff } else { self.decimal as u8 }
    }

    #[inline]
    pub fn parse(&self, cell: &str) -> Option<f64> {
        let plain = match self.decimal {
            Decimal::Point => parse_plain(cell),
            Decimal::Comma => None,
        };
        let value = plain.or_else(|| {
            let written = Written::split(cell)?;
            written.value(self.decimal).filter(|_| written.unit.is_empty() || written.unit == self.unit)
        });
        value.filter(|value| !is_scale(&self.unit) || *value == 0.0 || cell.contains(&self.unit))
    }
}

/// Whether a unit is a factor, which a bare number cannot be taken to have: beside `50%`, `0.4` may be
/// 0.4% or 40%.
#[inline]
pub fn is_scale(unit: &str) -> bool {
    matches!(unit, "%" | "‰" | "k" | "K" | "M" | "mn" | "bn" | "thousand" | "million" | "billion")
}

/// Whether a cell is a quantity, if not one that its column can take: `300 g`, `<0.5`, `$2M`. A word with
/// a capital makes a name, as in `11 AM` and `12 Broadway`, and `1 year` goes with `2 years`.
pub(super) fn resembles_quantity(cell: &str) -> bool {
    let start = cell.trim_start_matches(|c: char| !c.is_alphanumeric());
    let after = start.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == ',');
    let digits = start[..start.len() - after.len()].trim_end_matches(['.', ',']);
    let is_clear = digits.matches('.').count() == 1
        || cell.starts_with(is_symbol)
        || Written::of_number(cell).is_some_and(|Written { unit, .. }| {
            is_known_unit(unit)
                || CURRENCIES.contains(&unit)
                || unit.starts_with(|c: char| !c.is_uppercase()) && digits != "1"
                || unit.ends_with(is_symbol)
        });
    !digits.is_empty() && is_word(after.trim_start()) && is_clear
}

/// A finite number as a program writes it.
#[inline]
pub(super) fn parse_plain(cell: impl AsRef<[u8]>) -> Option<f64> {
    fast_float2::parse::<f64, _>(cell).ok().filter(|value| value.is_finite())
}

/// A cell taken apart into sign, digits and unit.
pub(super) struct Written<'a> {
    negative: bool,
    digits: &'a str,
    pub unit: &'a str,
    /// Whether the unit is letters that touch the digits.
    is_attached: bool,
}

const MINUS: [char; 3] = ['-', '\u{2212}', '\u{2013}'];
const SPACES: [char; 3] = [' ', '\u{a0}', '\u{202f}'];
/// Codes that stand before an amount. Other capitals there make a name, as in `ISO 9001`.
const CURRENCIES: [&str; 12] =
    ["AUD", "BRL", "CAD", "CHF", "CNY", "DKK", "EUR", "GBP", "INR", "JPY", "SEK", "USD"];
/// Units that may touch their number. Other letters there make a name, as in `3A` and `3rd`.
const ATTACHED_UNITS: [&str; 44] = [
    "mg", "g", "kg", "lb", "lbs", "oz", "µm", "mm", "cm", "m", "km", "ft", "in", "px", "m²", "ml", "mL", "L",
    "cc", "ms", "s", "sec", "min", "h", "mph", "km/h", "rpm", "Hz", "kHz", "MHz", "GHz", "kW", "kWh", "mAh",
    "hp", "dB", "kcal", "kB", "KB", "MB", "GB", "TB", "°C", "°F",
];

fn is_known_unit(unit: &str) -> bool {
    is_scale(unit) || ATTACHED_UNITS.contains(&unit)
}

fn is_symbol(c: char) -> bool {
    matches!(c, '%' | '‰' | '°' | '℃' | '$' | '£' | '¥' | '\u{20a0}'..='\u{20c0}')
}

/// Whether it is short enough for a unit, and in one piece.
fn is_word(text: &str) -> bool {
    text.chars().enumerate().all(|(index, c)| index < 8 && !c.is_ascii_digit() && !SPACES.contains(&c))
}

/// What follows a minus, or stands in an accountant's brackets.
fn negated(text: &str) -> Option<&str> {
    match text.as_bytes() {
        [b'(', .., b')'] => Some(&text[1..text.len() - 1]),
        _ => text.strip_prefix(MINUS),
    }
}

/// What follows any currency at the start: `$`, `R$` or `USD`.
fn after_currency(text: &str) -> &str {
    let (letters, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count());
    match rest.trim_start_matches(is_symbol) {
        bare if bare.len() < rest.len() && letters.len() <= 2 => bare,
        _ if rest.starts_with(SPACES) && CURRENCIES.contains(&letters) => rest,
        _ => text,
    }
}

impl<'a> Written<'a> {
    /// [`split`](Self::split), for a column whose unit is not known: it declines what may be a name.
    pub fn of_number(cell: &'a str) -> Option<Self> {
        Self::split(cell).filter(|cell| !cell.is_attached || is_known_unit(cell.unit))
    }

    pub fn split(cell: &'a str) -> Option<Self> {
        if let [b'0'..=b'9', .., b'0'..=b'9'] | [b'0'..=b'9'] = cell.as_bytes() {
            return Some(Self { negative: false, digits: cell, unit: "", is_attached: false });
        }
        let signed = negated(cell);
        let rest = signed.or_else(|| cell.strip_prefix('+')).unwrap_or(cell);
        let bare = if rest.starts_with(|c: char| c.is_ascii_digit()) { rest } else { after_currency(rest) };
        let prefix = &rest[..rest.len() - bare.len()];
        let bare = bare.trim_start_matches(SPACES);
        let inner_sign = negated(bare).filter(|_| signed.is_none());
        let bare = inner_sign.unwrap_or(bare);

        let last_digit = bare.rfind(|c: char| c.is_ascii_digit())?;
        let (digits, suffix) = bare.split_at(last_digit + 1);
        let unit = suffix.trim_start_matches(SPACES);
        let is_attached = unit.len() == suffix.len() && !unit.chars().all(is_symbol);
        let unit = match (prefix, unit) {
            (prefix, "") => prefix,
            ("", unit) if is_word(unit) => unit,
            _ => return None,
        };
        Some(Self { negative: signed.or(inner_sign).is_some(), digits, unit, is_attached })
    }

    /// Whether one letter touches the digits, as in `30s`, `4K` and `5g`, which are often names.
    pub fn is_lettered(&self) -> bool {
        self.is_attached && self.unit.len() == 1
    }

    /// Whether the digits start with a zero that a number would lose, as in `007`.
    pub fn is_zero_padded(&self) -> bool {
        self.digits.len() > 1
            && self.digits.starts_with('0')
            && self.digits.bytes().all(|b| b.is_ascii_digit())
    }

    pub fn value(&self, decimal: Decimal) -> Option<f64> {
        let (mark, grouping) = (decimal as u8, if decimal == Decimal::Point { ',' } else { '.' });
        let fraction_at = self.digits.bytes().position(|b| b == mark || b == b'e' || b == b'E');
        let (whole, fraction) = self.digits.split_at(fraction_at.unwrap_or(self.digits.len()));

        let mut plain = [0; 64];
        let mut length = 0;
        let mut push = |bytes: &[u8]| {
            plain.get_mut(length..length + bytes.len())?.copy_from_slice(bytes);
            length += bytes.len();
            Some(())
        };
        let groups = whole.split(|c| c == grouping || c == '\'' || SPACES.contains(&c));
        let mut groups = groups.enumerate().peekable();
        while let Some((index, group)) = groups.next() {
            let fits = match index {
                0 => group.len() == whole.len() || (1..=3).contains(&group.len()) && !group.starts_with('0'),
                // India groups by two above the thousands: 12,34,567.
                _ => group.len() == 3 || group.len() == 2 && groups.peek().is_some() && whole.contains(','),
            };
            if !fits || !group.bytes().all(|b| b.is_ascii_digit()) {
                return None;
            }
            push(group.as_bytes())?;
        }
        match fraction.as_bytes() {
            [first, rest @ ..] if *first == mark => push(b".").and_then(|()| push(rest))?,
            exponent => push(exponent)?,
        }
        let value = parse_plain(&plain[..length])?;
        Some(if self.negative { -value } else { value })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(cell: &str, decimal: Decimal, unit: &str) -> Option<f64> {
        NumberFormat { decimal, unit: unit.into(), doubtful_marks: &[] }.parse(cell)
    }

    #[test]
    fn separators_signs_and_units_are_understood() {
        for (cell, decimal, unit, value) in [
            ("1,234,567.5", Decimal::Point, "", 1_234_567.5),
            ("1.234,5", Decimal::Comma, "", 1234.5),
            ("1\u{202f}234,5e1", Decimal::Comma, "", 12345.0),
            ("12,34,567", Decimal::Point, "", 1_234_567.0),
            ("1'234", Decimal::Point, "", 1234.0),
            ("\u{2212}2", Decimal::Point, "", -2.0),
            ("($1,200)", Decimal::Point, "$", -1200.0),
            ("$-3", Decimal::Point, "$", -3.0),
            ("12,5 €", Decimal::Comma, "€", 12.5),
            ("40%", Decimal::Point, "%", 40.0),
            ("3.5 kg", Decimal::Point, "kg", 3.5),
            ("3.5kg", Decimal::Point, "kg", 3.5),
            ("$(5.00)", Decimal::Point, "$", -5.0),
            ("R$ 1.200,5", Decimal::Comma, "R$", 1200.5),
            ("USD 12", Decimal::Point, "USD", 12.0),
        ] {
            assert_eq!(parse(cell, decimal, unit), Some(value), "{cell}");
        }
    }

    #[test]
    fn what_only_resembles_a_number_is_refused() {
        for cell in [
            "1,23", "0,123", "1234,567", "1.2.3", "3rd", "3 g", "--3", "1-2", "inf", "1e999", "e5", "$",
            "1 2",
        ] {
            assert_eq!(parse(cell, Decimal::Point, "kg"), None, "{cell}");
        }
    }
}
