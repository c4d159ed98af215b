//! The server parameters that a pool gives its sessions.
//!
//! They travel in the startup packet, which makes them the values that `RESET ALL` returns to.

use std::collections::BTreeMap;

use pool_core::ConfigError;

/// Values by name. Names are in lower case, as the server ignores their case.
#[derive(Clone, Default)]
pub(crate) struct SessionSettings(BTreeMap<String, String>);

impl SessionSettings {
    pub(crate) fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0
            .insert(name.into().to_ascii_lowercase(), value.into());
    }

    pub(super) fn set_search_path(&mut self, schemas: impl IntoIterator<Item: AsRef<str>>) {
        let quote = |schema: &str| format!("\"{}\"", schema.replace('"', "\"\""));
        let quoted: Vec<String> = schemas.into_iter().map(|it| quote(it.as_ref())).collect();
        self.set("search_path", quoted.join(", "));
    }

    /// The settings in libpq's `options`, which are written `-c name=value` or `--name=value`.
    pub(crate) fn from_options(options: &str) -> Self {
        let mut words = vec![String::new()];
        let mut characters = options.chars();
        while let Some(character) = characters.next() {
            let word = words.last_mut().expect("there is always a word");
            match character {
                '\\' => word.extend(characters.next()),
                space if space.is_ascii_whitespace() => words.push(String::new()),
                other => word.push(other),
            }
        }
        let mut settings = Self::default();
        let mut words = words.iter().filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let pair = match word.strip_prefix("-c").or(word.strip_prefix("--")) {
                Some("") => words.next().map(String::as_str),
                attached => attached,
            };
            if let Some((name, value)) = pair.and_then(|pair| pair.split_once('=')) {
                settings.set(name.replace('-', "_"), value);
            }
        }
        settings
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn extend(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The startup packet's `options`: the user's own, and then these, so that these win.
    pub(crate) fn after(&self, options: &str) -> Result<String, ConfigError> {
        // A last, lone backslash would escape the space that we put after it.
        let backslashes = options.len() - options.trim_end_matches('\\').len();
        let mut all = options[..options.len() - backslashes % 2].to_owned();
        for (name, value) in self.iter() {
            check(name, value)?;
            all.push_str(&format!(" -c {name}="));
            for character in value.chars() {
                if character == '\\' || character.is_whitespace() {
                    all.push('\\');
                }
                all.push(character);
            }
        }
        Ok(all.trim_ascii_start().to_owned())
    }
}

fn check(name: &str, value: &str) -> Result<(), ConfigError> {
    let is_name = |c: char| c.is_alphanumeric() || "_.$".contains(c);
    let fault = if name.is_empty() || !name.chars().all(is_name) {
        "is not the name of a server parameter"
    } else if value.contains('\0') {
        "has a NUL character in its value"
    } else {
        return Ok(());
    };
    Err(ConfigError::new(format!("the setting {name:?} {fault}")))
}
