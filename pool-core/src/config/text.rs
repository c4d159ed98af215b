//! `format!` for const functions.

use std::fmt;

/// A message in a fixed buffer. What does not fit is cut off.
#[derive(Clone, Copy)]
pub(crate) struct Text {
    bytes: [u8; 384],
    len: usize,
}

impl Text {
    pub const fn new() -> Self {
        Self {
            bytes: [0; _],
            len: 0,
        }
    }

    pub const fn str(mut self, text: &str) -> Self {
        let (_, free) = self.bytes.split_at_mut(self.len);
        let fits = text.floor_char_boundary(free.len());
        (free.split_at_mut(fits).0).copy_from_slice(text.as_bytes().split_at(fits).0);
        self.len += fits;
        self
    }

    /// Adds `name` between backticks.
    pub const fn code(self, name: &str) -> Self {
        self.str("`").str(name).str("`")
    }

    pub const fn count(self, count: usize) -> Self {
        self.number(count as u128)
    }

    pub const fn number(mut self, number: u128) -> Self {
        if number >= 10 {
            self = self.number(number / 10);
        }
        let (_, from_digit) = "0123456789".split_at((number % 10) as usize);
        self.str(from_digit.split_at(1).0)
    }

    pub const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => panic!("only whole characters are stored"),
        }
    }

    /// Panics with this text. In a constant, that is a compile error at the caller's location.
    #[track_caller]
    pub const fn panic(self) -> ! {
        panic!("{}", self.as_str())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
