//! Lengths of time, as people write them.
//!
//! The reader is a const function, so that `"30s"` means the same, and `"30"` is refused in the same
//! words, in an attribute, a variable and a file.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{ConfigError, Text};

const SECOND: u128 = 1_000_000_000;

/// Each unit's nanoseconds and its names, of which the first is the one to print.
const UNITS: &[(u128, &[&str])] = &[
    (86_400 * SECOND, &["d", "day", "days"]),
    (3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (
        1_000_000,
        &["ms", "msec", "millis", "millisecond", "milliseconds"],
    ),
    (1_000, &["us", "µs"]),
    (1, &["ns"]),
];

/// A length of time, or none at all, which compares as longer than any.
///
/// It parses, and with the `serde` feature deserializes, from `never` or from numbers with units:
/// `ms`, `s`, `m`, `h` and `d`, or their full names.
///
/// ```
/// # use pool_core::TimeLimit;
/// use std::time::Duration;
///
/// assert_eq!("1m 30s".parse(), Ok(TimeLimit::After(Duration::from_secs(90))));
/// assert_eq!("never".parse(), Ok(TimeLimit::Never));
/// assert!("30".parse::<TimeLimit>().is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimeLimit {
    /// This long.
    After(Duration),
    /// Switched off.
    Never,
}

impl TimeLimit {
    /// The length, unless this is [`Never`](Self::Never).
    pub const fn duration(self) -> Option<Duration> {
        match self {
            Self::After(duration) => Some(duration),
            Self::Never => None,
        }
    }

    pub(crate) const fn read(text: &str) -> Result<Self, Unreadable<'_>> {
        let mut rest = text.trim_ascii();
        if rest.eq_ignore_ascii_case("never") {
            return Ok(Self::Never);
        }
        let mut total: u128 = 0;
        loop {
            let (number, after) = take(rest, true);
            let (unit, after) = take(after, false);
            // The first digits of "1,000ms" or "00:30:00" are not a number that lacks its unit.
            if unit.is_empty() && !after.is_empty() {
                return Err(Unreadable::Malformed);
            }
            match nanoseconds(number, unit) {
                Ok(nanos) => total = total.saturating_add(nanos),
                Err(why) => return Err(why),
            }
            if total > Duration::MAX.as_nanos() {
                return Err(Unreadable::TooLong);
            } else if after.is_empty() {
                return Ok(Self::After(Duration::from_nanos_u128(total)));
            }
            rest = after;
        }
    }

    pub(crate) const fn write(self, mut text: Text) -> Text {
        let mut left = match self {
            Self::Never => return text.str("never"),
            Self::After(duration) if duration.is_zero() => return text.str("0s"),
            Self::After(duration) => duration.as_nanos(),
        };
        let mut units = UNITS;
        while let [(size, names), smaller @ ..] = units {
            if left >= *size {
                text = text.number(left / *size).str(names[0]);
                left %= *size;
                text = text.str(if left > 0 { " " } else { "" });
            }
            units = smaller;
        }
        text
    }
}

/// Splits off a leading number, or else a leading word, and the spaces after it.
const fn take(text: &str, number: bool) -> (&str, &str) {
    let mut end = 0;
    while end < text.len() {
        match text.as_bytes()[end] {
            b'0'..=b'9' | b'.' if number => end += 1,
            b'a'..=b'z' | b'A'..=b'Z' | 0x80.. if !number => end += 1,
            _ => break,
        }
    }
    let (taken, rest) = text.split_at(end);
    (taken, rest.trim_ascii_start())
}

const fn nanoseconds<'a>(number: &'a str, unit: &'a str) -> Result<u128, Unreadable<'a>> {
    if number.len() > 20 {
        return Err(Unreadable::TooLong);
    }
    let (mut digits, mut scale, mut point) = (0, 1, false);
    let mut rest = number.as_bytes();
    while let [byte, more @ ..] = rest {
        match byte {
            b'.' if point || more.is_empty() => return Err(Unreadable::Malformed),
            b'.' => point = true,
            _ => {
                digits = digits * 10 + (*byte - b'0') as u128;
                scale *= if point { 10 } else { 1 };
            }
        }
        rest = more;
    }
    match (unit.as_bytes(), size_of_unit(unit)) {
        _ if number.is_empty() => Err(Unreadable::Malformed),
        (b"", _) if digits == 0 => Err(Unreadable::BareZero),
        (b"", _) => Err(Unreadable::NoUnit(number)),
        (b"M", _) => Err(Unreadable::CapitalM(number)),
        (_, Some(size)) => Ok(digits * size / scale),
        (_, None) => Err(Unreadable::UnknownUnit(unit)),
    }
}

const fn size_of_unit(unit: &str) -> Option<u128> {
    let mut units = UNITS;
    while let [(size, names), smaller @ ..] = units {
        let mut names = *names;
        while let [name, others @ ..] = names {
            if unit.eq_ignore_ascii_case(name) {
                return Some(*size);
            }
            names = others;
        }
        units = smaller;
    }
    None
}

/// Why a text is not a duration. It quotes only text that starts with a number, so never a URL.
#[derive(Clone, Copy)]
pub(crate) enum Unreadable<'a> {
    Malformed,
    BareZero,
    NoUnit(&'a str),
    CapitalM(&'a str),
    UnknownUnit(&'a str),
    TooLong,
}

impl Unreadable<'_> {
    pub const fn write(self, text: Text) -> Text {
        match self {
            Self::Malformed => text.str("expected a duration such as \"30s\", or `never`"),
            Self::BareZero => text.str("0 is not a duration; write `never` to turn a limit off"),
            Self::NoUnit(number) => (text.str(number).str(" what? write \"").str(number))
                .str("s\" or \"")
                .str(number)
                .str("ms\""),
            Self::CapitalM(number) => (text.str("`M` may mean months; for minutes write \""))
                .str(number)
                .str("m\""),
            Self::UnknownUnit(unit) => (text.str("unknown unit "))
                .code(unit.split_at(unit.floor_char_boundary(16)).0)
                .str("; use ms, s, m, h or d"),
            Self::TooLong => text.str("too long for a duration; write `never`"),
        }
    }
}

impl From<Duration> for TimeLimit {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

impl FromStr for TimeLimit {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::read(text.trim()).map_err(|why| ConfigError::new(why.write(Text::new()).as_str()))
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(Text::new()).fmt(f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for TimeLimit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
