//! Filling a configuration from environment variables.

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::env::{self, VarError};
use std::fmt::Display;
use std::str::FromStr;

use super::{Config, Field, Options, PoolOption, Provenance, Value};
use crate::{ConfigError, TimeLimit};

/// A field type that can be parsed from a variable. Limits have a parser of their own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from an environment variable",
    label = "needs `FromStr`, with an error that is `Display`",
    note = "`TimeLimit` reads a length of time, and `String` reads anything"
)]
pub trait FromVariable: Sized {
    /// Parses `text`, or says why not without quoting any of it.
    fn from_variable(text: &str) -> Result<Self, String>;
}

#[diagnostic::do_not_recommend]
impl<T: FromStr<Err: Display + 'static> + 'static> FromVariable for T {
    fn from_variable(text: &str) -> Result<Self, String> {
        let parsed = if TypeId::of::<T>() == TypeId::of::<bool>() {
            text.to_ascii_lowercase().parse()
        } else {
            text.parse()
        };
        parsed.map_err(|error: T::Err| {
            let message = error.to_string();
            if (&error as &dyn Any).is::<ConfigError>() || !quotes(&message, text) {
                return message;
            }
            let kind = std::any::type_name::<T>();
            format!("not a valid `{kind}`; the reason is withheld, as it repeats part of the value")
        })
    }
}

/// Whether another crate's error message shows a word of `value`, which may be a password.
fn quotes(message: &str, value: &str) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        (text.split(|c: char| !c.is_alphanumeric())).filter(|word| !word.is_empty())
    }
    let (message, value) = (&message.to_lowercase(), &value.to_lowercase());
    let said: HashSet<&str> = words(message).collect();
    (value.len() > 2 && message.contains(value)) || words(value).any(|word| said.contains(word))
}

/// One run of `from_env`. Each method gives `None` after a mistake, and all are reported together.
pub struct Environment {
    options: Options,
    errors: Vec<String>,
}

impl Environment {
    /// Starts to fill the configuration `C`.
    pub fn of<C: Config>() -> Self {
        Self {
            options: C::POOL_OPTIONS.for_connector::<C>(),
            errors: Vec::new(),
        }
    }

    /// A limit: from its variable, or else its `default`.
    pub fn limit<T>(
        &mut self,
        field: &Field<T>,
        option: PoolOption,
        variable: Option<&'static str>,
    ) -> Option<T> {
        let fallback = match self.options.value(option) {
            Value::Pending => Value::Unset,
            default => default,
        };
        let Some(variable) = variable else {
            self.options = self.options.with(option, fallback);
            return (field.from_value)(fallback);
        };
        let source = Provenance::Variable(variable);
        self.options = self.options.with(option, Value::Pending);
        let Some(text) = self.text(variable)? else {
            let field = (field.from_value)(fallback).or_else(|| self.missing(variable))?;
            self.options = self.options.with(option, fallback);
            return Some(field);
        };
        let value = self.accept(source, parse_limit(option, &text, field.is_time))?;
        let field = (field.from_value)(value).ok_or_else(|| {
            let name = option.name();
            format!("`{name}` cannot be `never`, as its field is a `Duration`, not a `TimeLimit`")
        });
        let field = self.accept(source, field)?;
        self.options = self.options.supplied(option, value, source);
        Some(field)
    }

    /// Any other field: `Some(None)` if its variable is unset.
    pub fn optional<T: FromVariable>(&mut self, variable: &'static str) -> Option<Option<T>> {
        let parsed = self.text(variable)?.map(|text| T::from_variable(&text));
        self.accept(Provenance::Variable(variable), parsed.transpose())
    }

    /// A field whose `default` is text.
    pub fn parse_default<T: FromVariable>(&mut self, field: &'static str, text: &str) -> Option<T> {
        let parsed = T::from_variable(text).map_err(|why| format!("bad `default`: {why}"));
        self.accept(Provenance::Field(field), parsed)
    }

    /// Reports a variable that is unset and has no default.
    pub fn missing<T>(&mut self, variable: &str) -> Option<T> {
        (self.errors).push(format!("variable `{variable}` is not set"));
        None
    }

    /// Applies the rules. `config` gives `None` only after a mistake.
    pub fn finish<C>(mut self, config: impl FnOnce() -> Option<C>) -> Result<C, ConfigError> {
        self.errors.extend(self.options.errors());
        (config().filter(|_| self.errors.is_empty()))
            .ok_or_else(|| ConfigError::from_lines(&self.errors))
    }

    /// A variable without the spaces around it. One that is empty counts as unset.
    fn text(&mut self, variable: &'static str) -> Option<Option<String>> {
        let text = match env::var(variable) {
            Ok(text) => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
            Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => Err("the value is not valid Unicode".to_owned()),
        };
        self.accept(Provenance::Variable(variable), text)
    }

    fn accept<T>(&mut self, source: Provenance, result: Result<T, String>) -> Option<T> {
        let report = |message| {
            self.errors
                .push(Provenance::append_sources(message, &[source]))
        };
        result.map_err(report).ok()
    }
}

fn parse_limit(option: PoolOption, text: &str, is_time: bool) -> Result<Value, String> {
    // Some readers of `.env` files keep the quotes, which are never part of a limit.
    let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquote('"')
        .or_else(|| unquote('\''))
        .unwrap_or(text)
        .trim();
    let name = option.name();
    if is_time {
        let limit = text.parse::<TimeLimit>();
        return (limit.map(Value::Time)).map_err(|why| format!("`{name}`: {why}"));
    }
    text.parse().map(Value::Count).map_err(|_| {
        // Only numeric text is quoted, because a misnamed variable may hold a secret.
        let numeric = |c: char| c.is_ascii_digit() || "+-.,_ ".contains(c);
        if text.len() <= 24 && text.chars().all(numeric) {
            format!("`{name}` must be a whole number, not `{text}`")
        } else {
            format!("`{name}` must be a whole number")
        }
    })
}
