//! `from_env`, on variables as people really set them.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use pinjam::TimeLimit;
use pinjam::prelude::*;

use crate::fake::Fake;
use crate::process::with_variables;

#[derive(Debug, Pool)]
#[pool(min_idle = 2, budget(server = 100, reserved = 3))]
struct AppConfig {
    #[pool(connector, env = "APP_URL")]
    server: Fake,
    #[pool(max_size, env = "APP_SIZE", default = 5, at_most = 12)]
    size: usize,
    #[pool(instances, env = "APP_REPLICAS", default = 1)]
    replicas: usize,
    #[pool(max_waiters, env = "APP_WAITERS")]
    waiters: Option<usize>,
    #[pool(acquire_timeout, env = "APP_WAIT", default = "2s")]
    wait: Duration,
    #[pool(idle_timeout, env = "APP_IDLE", default = Duration::from_secs(60))]
    idle: TimeLimit,
    #[pool(env = "APP_PEER", default = "127.0.0.1:80")]
    peer: SocketAddr,
    #[pool(env = "APP_TOKEN")]
    token: Option<Token>,
    #[pool(env = "APP_VERBOSE", default)]
    verbose: bool,
    #[pool(default = "orders")]
    service: &'static str,
}

/// Its errors repeat what it was given, as many parsers' do.
#[derive(Debug, PartialEq)]
struct Token(String);

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((_, secret)) => Err(format!("unexpected {secret:?}")),
            None => Ok(Self(text.to_owned())),
        }
    }
}

const URL: (&str, &str) = ("APP_URL", "fake://app:hunter2@db");

fn assert_refused(variables: &[(&str, &str)], lines: &[&str]) {
    with_variables(variables, || {
        let error = AppPool::from_env().unwrap_err();
        assert_eq!(error.to_string(), lines.join("\n"));
        assert_eq!(format!("{error:?}"), error.to_string());
    });
}

#[test]
fn an_unset_or_empty_variable_leaves_the_default() {
    with_variables(
        &[
            URL,
            ("APP_SIZE", ""),
            ("APP_WAIT", " \r"),
            ("APP_TOKEN", ""),
        ],
        || {
            let pool = AppPool::from_env().unwrap();
            let config = pool.connector();
            assert_eq!((pool.stats().max_size, config.waiters), (5, None));
            assert_eq!(config.wait, Duration::from_secs(2));
            assert_eq!(config.idle, Duration::from_secs(60).into());
            assert_eq!((config.peer.port(), &config.token), (80, &None));
            assert_eq!((config.verbose, config.service), (false, "orders"));
        },
    );
}

#[test]
fn stray_spaces_line_ends_quotes_and_capitals_read_as_meant() {
    let variables = [
        ("APP_URL", " fake://db\r"),
        ("APP_SIZE", " 12 \r\n"),
        ("APP_WAITERS", "'0'"),
        ("APP_WAIT", "\"30 S\"\r"),
        ("APP_IDLE", "NEVER\r"),
        ("APP_TOKEN", "abc "),
        ("APP_VERBOSE", "TRUE"),
    ];
    with_variables(&variables, || {
        let config = AppConfig::from_env().unwrap();
        assert_eq!(config.server.url, "fake://db");
        assert_eq!((config.size, config.waiters), (12, Some(0)));
        assert_eq!(
            (config.wait, config.idle),
            (Duration::from_secs(30), TimeLimit::Never)
        );
        assert_eq!(
            (config.token, config.verbose),
            (Some(Token("abc".into())), true)
        );
    });
}

#[test]
fn every_bad_variable_is_reported_at_once() {
    assert_refused(
        &[
            ("APP_SIZE", "0"),
            ("APP_WAITERS", "-1"),
            ("APP_WAIT", "never"),
            ("APP_IDLE", "30"),
            ("APP_PEER", "here"),
        ],
        &[
            "variable `APP_URL` is not set",
            "`max_waiters` must be a whole number, not `-1` (from variable `APP_WAITERS`)",
            "`acquire_timeout` cannot be `never`, as its field is a `Duration`, not a `TimeLimit` (from variable `APP_WAIT`)",
            "`idle_timeout`: 30 what? write \"30s\" or \"30ms\" (from variable `APP_IDLE`)",
            "invalid socket address syntax (from variable `APP_PEER`)",
            "`max_size` must be at least 1 (from variable `APP_SIZE`)",
        ],
    );
}

#[test]
fn a_fixed_limit_that_a_variable_breaks_names_the_variable() {
    let line = "`min_idle` (2) is above `max_size` (1) (from variable `APP_SIZE`)";
    assert_refused(&[URL, ("APP_SIZE", "1")], &[line]);
}

#[test]
fn a_variable_may_not_pass_its_ceiling() {
    let line = "`max_size` (13) is above `at_most` (12) (from variable `APP_SIZE`)";
    assert_refused(&[URL, ("APP_SIZE", "13")], &[line]);
}

#[test]
fn a_fleet_from_variables_must_fit_the_budget() {
    let line = "9 instances x 12 = 108 connections, but 97 are available (100 - 3); use `max_size` \
                10 or less (from variable `APP_SIZE` and variable `APP_REPLICAS`)";
    assert_refused(&[URL, ("APP_SIZE", "12"), ("APP_REPLICAS", "9")], &[line]);
}

#[test]
fn a_url_is_never_shown_whichever_variable_holds_it() {
    let names = ["APP_URL", "APP_SIZE", "APP_WAIT", "APP_PEER", "APP_TOKEN"];
    with_variables(&names.map(|name| (name, "other://app:hunter2@db")), || {
        let error = AppPool::from_env().unwrap_err().to_string();
        assert!(names.iter().all(|name| error.contains(name)), "{error}");
        assert!(error.contains("must start with fake://"), "{error}");
        assert!(
            !error.contains("hunter2") && !error.contains("other"),
            "{error}"
        );
    });
}

#[cfg(unix)]
#[test]
fn a_variable_that_is_not_unicode_is_refused() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    with_variables(&[("APP_URL", OsStr::from_bytes(b"fake://\xff"))], || {
        let error = AppPool::from_env().unwrap_err().to_string();
        assert_eq!(
            error,
            "the value is not valid Unicode (from variable `APP_URL`)"
        );
    });
}
