//! The kinds of value that the keys take.

use std::net::IpAddr;
use std::time::Duration;

use pool_core::ConfigError;
use pool_net::TlsFile;

use super::resolved::DEFAULT_PORT;

/// A key's value. Errors name the key and never the value, where a stray password may have landed.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub key: &'a str,
    pub text: &'a str,
}

impl<'a> Value<'a> {
    pub(super) fn expected(self, what: &str) -> ConfigError {
        ConfigError::new(format!("`{}` must be {what}", self.key))
    }

    /// The text, unless it is empty, which asks for the default.
    pub(super) fn given(self) -> Option<&'a str> {
        Some(self.text).filter(|text| !text.is_empty())
    }

    pub(super) fn is(self, word: &str) -> bool {
        self.text.trim_ascii().eq_ignore_ascii_case(word)
    }

    pub(super) fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        let chosen = choices.iter().find(|(word, _)| self.is(word));
        chosen.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            self.expected(&format!("one of: {}", words.join(", ")))
        })
    }

    pub(super) fn flag(self) -> Result<bool, ConfigError> {
        let yes = ["1", "true", "on", "yes"].map(|word| (word, true));
        let no = ["0", "false", "off", "no"].map(|word| (word, false));
        self.one_of(&[yes, no].concat())
    }

    /// A number, or `None` for zero or less.
    pub(super) fn positive(self) -> Result<Option<u32>, ConfigError> {
        match self.text.trim_ascii().parse::<i32>() {
            Ok(number) => Ok((number > 0).then_some(number.unsigned_abs())),
            Err(_) => Err(self.expected("a whole number, with no unit")),
        }
    }

    pub(super) fn duration(
        self,
        unit: fn(u64) -> Duration,
    ) -> Result<Option<Duration>, ConfigError> {
        Ok(self.positive()?.map(|count| unit(count.into())))
    }

    pub(super) fn name_file(self, file: &mut TlsFile) {
        if let Some(path) = self.given() {
            *file = TlsFile::Named(path.into());
        }
    }

    pub(super) fn list<T>(
        self,
        read: fn(Self) -> Result<T, ConfigError>,
    ) -> Result<Vec<T>, ConfigError> {
        let entries = self.given().into_iter().flat_map(|text| text.split(','));
        entries
            .map(|text| {
                read(Self {
                    text: text.trim_ascii(),
                    ..self
                })
            })
            .collect()
    }

    pub(super) fn host(self) -> Result<String, ConfigError> {
        let bracketed = self
            .text
            .strip_prefix('[')
            .and_then(|it| it.strip_suffix(']'));
        let host = bracketed.unwrap_or(self.text);
        // A single colon would be followed by a port. Several make an IPv6 address.
        let is_name = !host.contains(['@', '/', '=']) && host.matches(':').count() != 1;
        if is_name || std::path::Path::new(host).has_root() {
            Ok(host.to_owned())
        } else {
            Err(self.expected("a name or an IP address without a port, or an absolute directory"))
        }
    }

    pub(super) fn address(self) -> Result<Option<IpAddr>, ConfigError> {
        let address = self.given().map(str::parse).transpose();
        address.map_err(|_| self.expected("an IP address"))
    }

    pub(super) fn port(self) -> Result<u16, ConfigError> {
        match self.given().map_or(Ok(DEFAULT_PORT), str::parse) {
            Ok(port @ 1..) => Ok(port),
            _ => Err(self.expected("a number from 1 to 65535")),
        }
    }
}
