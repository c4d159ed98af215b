//! Tests that need a process to themselves.

use std::ffi::OsStr;
use std::process::Command;

/// Runs `body` in a process of its own, as setting a variable in this one is not safe.
pub fn with_variables(variables: &[(&str, impl AsRef<OsStr>)], body: impl FnOnce()) {
    const CHILD: &str = "PINJAM_TEST_HAS_VARIABLES";
    if std::env::var_os(CHILD).is_some() {
        return body();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]);
    child
        .env(CHILD, "1")
        .envs(variables.iter().map(|(name, value)| (name, value)));
    let said = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}
