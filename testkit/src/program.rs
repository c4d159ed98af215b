//! Finding and running a server's programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Finds a program in the directory that `variable` names. If that is not set, looks in `places`,
/// on `PATH` and in `/usr/sbin`.
///
/// # Panics
///
/// If it is not there.
pub fn find_program(name: &str, variable: &str, places: &[&Path]) -> PathBuf {
    let directories: Vec<PathBuf> = match env::var_os(variable) {
        Some(chosen) => vec![chosen.into()],
        None => (places.iter().map(PathBuf::from))
            .chain(env::split_paths(&env::var_os("PATH").unwrap_or_default()))
            .chain(["/usr/sbin".into()])
            .collect(),
    };
    let mut candidates = directories.iter().map(|directory| directory.join(name));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| {
        panic!("`{name}` not found: scripts/test installs it, or set {variable} to its directory")
    })
}

/// Runs a command to its end, and gives what it printed, trimmed.
///
/// # Panics
///
/// If it fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.stdin(Stdio::null()).output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    };
    let printed = String::from_utf8_lossy(&output.stdout);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?} failed:\n{printed}{complaint}"
    );
    printed.trim().to_owned()
}
