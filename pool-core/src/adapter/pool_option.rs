//! Other pools' options, as they turn up in connection strings.

use crate::ConfigError;

/// Each option of ours, and its names elsewhere, in lower case and without separators.
const OPTIONS: &[(&str, &str)] = &[
    (
        "max_size",
        "connectionlimit maxconnections maximumpoolsize maxpoolsize pool poolmax poolmaxconns poolsize",
    ),
    (
        "min_idle",
        "minconnections minimumidle minimumpoolsize minpoolsize poolmin poolminconns poolminidleconns",
    ),
    ("max_waiters", "queuelimit"),
    ("max_connecting", ""),
    (
        "acquire_timeout",
        "checkouttimeout pooltimeout waitqueuetimeoutms",
    ),
    ("validate_after", ""),
    ("validate_timeout", ""),
    ("reset_timeout", ""),
    (
        "idle_timeout",
        "inactiveconnectionttl maxidleconnectionlifetime maxidletimems poolmaxconnidletime",
    ),
    (
        "max_lifetime",
        "absconnttl absconnttljitter connttl maxconnectionlifetime poolmaxconnlifetime poolmaxconnlifetimejitter poolrecycle",
    ),
    ("keepalive", "poolhealthcheckperiod ttlcheckinterval"),
    ("leak_threshold", ""),
    ("slow_statement", ""),
    ("reset", "resetconnection"),
    ("read_only", ""),
];

/// Refuses a key of a connection string that sets a limit of the pool, in this pool's words or in
/// another's. There the compiler could not check it.
///
/// # Errors
///
/// If `key` is such a key. The error names the option to use.
pub fn refuse_pool_option(key: &str) -> Result<(), ConfigError> {
    let fold = |name: &str| name.replace(['_', '-', ' '], "").to_ascii_lowercase();
    let folded = fold(key);
    let mut options = OPTIONS.iter();
    match options.find(|(ours, theirs)| {
        fold(ours) == folded || theirs.split_terminator(' ').any(|it| it == folded)
    }) {
        Some((ours, _)) => Err(ConfigError::new(format!(
            "`{key}` is an option of the pool: remove it from the connection string, and set \
             `{ours}` in `#[pool(..)]` or on the builder"
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_option_is_refused_with_our_name_for_it() {
        for key in ["pool_max_conns", "maxPoolSize", "max_size"] {
            let error = refuse_pool_option(key).unwrap_err().to_string();
            assert!(error.contains(key) && error.contains("set `max_size`"));
        }
        assert_eq!(refuse_pool_option("keepalives"), Ok(()));
    }
}
