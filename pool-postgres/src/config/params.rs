//! The keys of a connection string, and where their values come from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use pool_core::ConfigError;
use pool_core::adapter::{Secret, refuse_pool_option, unquote};

use super::{ResolvedConfig, user_file};

/// Each key, and the variable that stands in for it.
const KEYS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("datestyle", Some("PGDATESTYLE")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("geqo", Some("PGGEQO")),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", None),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("timezone", Some("PGTZ")),
    ("user", Some("PGUSER")),
    // This key is our own.
    ("pooler", None),
    // Hosted services add these keys for other drivers.
    ("pgbouncer", None),
    ("schema", None),
    ("supa", None),
    ("uselibpqcompat", None),
    ("workaround", None),
];

/// Whether the value of this key is never printed. `options` can carry an application's secrets.
pub(super) fn is_secret(key: &str) -> bool {
    matches!(find(key), Some("options" | "password" | "sslpassword"))
}

/// The key that `written` spells, in any letter case.
pub(super) fn find(written: &str) -> Option<&'static str> {
    let mut keys = KEYS.iter().map(|(key, _)| *key);
    keys.find(|key| key.eq_ignore_ascii_case(written.trim_ascii()))
}

/// Known keys and their values, as text.
#[derive(Clone, Default)]
pub(super) struct Params(BTreeMap<&'static str, String>);

impl Params {
    /// Sets a key that the user wrote, if it is known and takes this value.
    pub(super) fn insert(&mut self, written: &str, value: &str) -> Result<(), ConfigError> {
        let is = |text: &str, word: &str| text.trim_ascii().eq_ignore_ascii_case(word);
        let (key, value) = match find(written) {
            Some(key) => (key, value),
            None if is(written, "ssl") && is(value, "true") => ("sslmode", "require"),
            None if is(written, "requiressl") && is(value, "1") => ("sslmode", "require"),
            None if is(written, "requiressl") && is(value, "0") => ("sslmode", "prefer"),
            None => return Err(unknown(written.trim_ascii())),
        };
        ResolvedConfig::check(key, value)?;
        self.set(key, value.to_owned());
        Ok(())
    }

    pub(super) fn set(&mut self, key: &'static str, value: String) {
        self.0.insert(key, value);
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(key, value)| (*key, value.as_str()))
    }

    pub(super) fn show(&self, out: &mut fmt::DebugStruct<'_, '_>) {
        for (key, value) in self.iter().filter(|(_, value)| !value.is_empty()) {
            // Someone may have given a private key in place of its path.
            if is_secret(key) || value.contains("-----") {
                out.field(key, &Secret::default());
            } else {
                out.field(key, &value);
            }
        }
    }

    /// Fills the missing keys from the service file, and then from the environment.
    pub(super) fn with_defaults(&self) -> Result<Self, ConfigError> {
        let service = (self.0.get("service").cloned()).or(variable("PGSERVICE")?);
        let mut all = match service.as_deref().map(str::trim_ascii) {
            None | Some("") => Self::default(),
            Some(name) => Self::of_service(name)?,
        };
        all.0.extend(self.0.clone());

        let variables = KEYS.iter().filter_map(|(key, name)| Some((*key, (*name)?)));
        for (key, name) in variables {
            if !all.has(key)
                && let Some(value) = variable(name)?
            {
                all.insert(key, &value)
                    .map_err(|error| within(name, error))?;
            }
        }
        if !all.has("sslmode") && variable("PGREQUIRESSL")?.is_some_and(|it| it.starts_with('1')) {
            all.set("sslmode", "require".to_owned());
        }
        Ok(all)
    }

    fn of_service(name: &str) -> Result<Self, ConfigError> {
        let own = (variable("PGSERVICEFILE")?.map(PathBuf::from))
            .or_else(|| user_file(".pg_service.conf", ".pg_service.conf"));
        let system = variable("PGSYSCONFDIR")?.map(|dir| Path::new(&dir).join("pg_service.conf"));
        for path in [own, system].into_iter().flatten() {
            let section = match fs::read_to_string(&path) {
                Ok(text) => Self::of_section(&text, name),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(ConfigError::new(error.to_string())),
            };
            if let Some(params) = section.map_err(|error| within(path.display(), error))? {
                return Ok(params);
            }
        }
        Err(ConfigError::new(format!(
            "no service file defines the service {name:?}"
        )))
    }

    fn of_section(file: &str, name: &str) -> Result<Option<Self>, ConfigError> {
        let header = format!("[{name}]");
        let mut lines = file
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim_ascii)
            .zip(1..);
        if !lines.any(|(line, _)| line.starts_with(&header)) {
            return Ok(None);
        }
        let entries: Vec<(&str, usize)> = lines
            .take_while(|(line, _)| !line.starts_with('['))
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            .collect();
        let mut params = Self::default();
        // In a service file, the first of two values for a key is the one that counts.
        for (line, number) in entries.into_iter().rev() {
            let inserted = match line.split_once('=') {
                Some((key, _)) if find(key) == Some("service") => {
                    Err(ConfigError::new("a service cannot name another"))
                }
                Some((key, value)) => params.insert(key, value.trim_ascii_start()),
                None => Err(ConfigError::new("expected `key=value`")),
            };
            inserted.map_err(|error| within(format_args!("line {number}"), error))?;
        }
        Ok(Some(params))
    }
}

/// A variable's value, without what an `.env` file leaves around it. An empty one is not set.
fn variable(name: &str) -> Result<Option<String>, ConfigError> {
    let value = env::var_os(name).unwrap_or_default();
    let text = (value.to_str()).ok_or_else(|| ConfigError::new(format!("{name} is not UTF-8")))?;
    let text = match name {
        // Quotes and spaces may be part of a password.
        "PGPASSWORD" => text.trim_end_matches(['\r', '\n']),
        _ => unquote(text),
    };
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

fn within(source: impl fmt::Display, error: ConfigError) -> ConfigError {
    ConfigError::new(format!("{source}: {error}"))
}

fn unknown(key: &str) -> ConfigError {
    if let Err(refusal) = refuse_pool_option(key) {
        return refusal;
    }
    // Anything but a plain word is more likely a mangled URL, password and all.
    let is_word = (1..64).contains(&key.len())
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    ConfigError::new(if is_word {
        format!("unknown key `{key}` in a PostgreSQL connection string")
    } else {
        "a key in a PostgreSQL connection string is not a plain word".to_owned()
    })
}
