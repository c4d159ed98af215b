//! A configuration that also derives `Deserialize`.

use std::time::Duration;

use pinjam::TimeLimit;
use pinjam::prelude::*;
use serde::Deserialize;

use crate::fake::Fake;

#[derive(Debug, Deserialize, Pool)]
struct FileConfig {
    #[pool(connector)]
    url: Fake,
    #[pool(max_size)]
    size: Option<usize>,
    #[pool(acquire_timeout)]
    wait: TimeLimit,
    #[pool(idle_timeout)]
    idle: Option<TimeLimit>,
}

/// The same settings as TOML, JSON and YAML. The values are written as all three write them.
fn load(settings: &[(&str, &str)]) -> [Result<FileConfig, String>; 3] {
    let join = |between: &str, separator: &str| {
        let line = |(key, value): &(&str, &str)| format!("\"{key}\"{between}{value}");
        settings
            .iter()
            .map(line)
            .collect::<Vec<_>>()
            .join(separator)
    };
    [
        toml::from_str(&join(" = ", "\r\n")).map_err(|it| it.message().to_owned()),
        serde_json::from_str(&format!("{{{}}}", join(": ", ","))).map_err(|it| it.to_string()),
        serde_norway::from_str(&join(": ", "\n")).map_err(|it| it.to_string()),
    ]
}

const URL: (&str, &str) = ("url", "\" fake://db \"");

#[test]
fn a_file_gives_the_connector_and_the_limits() {
    for config in load(&[URL, ("wait", "\"30s\""), ("idle", "\"Never\"")]) {
        let pool = FilePool::new(config.unwrap()).unwrap();
        let connector = &pool.connector().url;
        let limits = connector.settings.as_ref().unwrap().limits;
        assert_eq!((connector.url.as_str(), limits.max_size), ("fake://db", 10));
        assert_eq!(limits.acquire_timeout, Duration::from_secs(30).into());
        assert_eq!(limits.idle_timeout, TimeLimit::Never);
    }
}

#[test]
fn a_duration_without_its_unit_is_refused() {
    for wait in ["30", "\"30\""] {
        for config in load(&[URL, ("wait", wait)]) {
            let error = config.unwrap_err();
            assert!(error.contains("\"30s\""), "{error}");
        }
    }
}

#[test]
fn what_a_file_gives_obeys_the_rules() {
    for config in load(&[URL, ("size", "0"), ("wait", "\"1s\"")]) {
        let error = FilePool::new(config.unwrap()).unwrap_err().to_string();
        assert_eq!(
            error,
            "`max_size` must be at least 1 (from field `FileConfig::size`)"
        );
    }
}

#[test]
fn a_time_limit_is_saved_as_it_is_read() {
    let limits = [Duration::from_millis(90_500).into(), TimeLimit::Never];
    assert_eq!(
        serde_json::to_string(&limits).unwrap(),
        r#"["1m 30s 500ms","never"]"#
    );
}
