//! Temporary directories.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// The user and group `nobody`.
const NOBODY: u32 = 65534;

/// Its input closes when the guard is dropped or this process dies. The second try is for a server
/// that was still writing.
const JANITOR: &str = r#"read -r _; rm -rf "$1" || { sleep 2; rm -rf "$1"; }"#;

/// A temporary directory that is removed even if it is held in a `static`, or the process is killed.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    /// Set where the directory belongs to another user than this process.
    owner: Option<u32>,
    janitor: Child,
}

impl Scratch {
    /// A directory of the current user's.
    #[expect(clippy::new_without_default, reason = "it does I/O")]
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("pinjam-").tempdir();
        let path = directory.expect("a temporary directory").keep();
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("a shell");
        Self {
            path,
            owner: None,
            janitor,
        }
    }

    /// A directory for a program that refuses to run as root: under root it belongs to `nobody`,
    /// as do the files written and the commands run through it.
    pub fn unprivileged() -> Self {
        let mut scratch = Self::new();
        if scratch.path.metadata().expect("a new directory").uid() == 0 {
            scratch.owner = Some(NOBODY);
            scratch.hand_over(&scratch.path);
        }
        scratch
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file that only the directory's owner can read, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::write(&path, contents).expect("a writable directory");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("our own file");
        self.hand_over(&path);
        path
    }

    /// A command that runs in the directory, as its owner, with no variables of the developer's
    /// but `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &self.path).env("LC_ALL", "C");
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }

    fn hand_over(&self, path: &Path) {
        chown(path, self.owner, self.owner).expect("our own file");
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.janitor.wait();
    }
}
