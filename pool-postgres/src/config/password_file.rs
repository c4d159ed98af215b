//! The password file, `~/.pgpass`.

use std::io;
use std::path::Path;

use pool_core::adapter::Secret;

use super::{Endpoint, Host, ResolvedConfig};

/// Lines of `host:port:database:user:password`.
pub(crate) struct PasswordFile(String);

impl PasswordFile {
    /// Reads the file, unless others than its owner can.
    pub(crate) async fn read(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            if tokio::fs::metadata(path).await?.permissions().mode() & 0o077 != 0 {
                return Err(io::Error::other(
                    "others have access to it, so it is ignored: `chmod 600` it",
                ));
            }
        }
        let bytes = tokio::fs::read(path).await?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The password on the first line that matches.
    pub(crate) fn find(&self, host: &Host, config: &ResolvedConfig) -> Option<Secret> {
        let name = match &host.endpoint {
            Endpoint::Network { name, .. } => name,
            default if *default == super::resolved::default_endpoint() => "localhost",
            Endpoint::Directory(path) | Endpoint::Unix(path) => path.to_str()?,
        };
        let port = host.port.to_string();
        let wanted = [name, &port, &config.database, &config.user];
        let lines = self.0.trim_start_matches('\u{feff}').lines();
        lines
            .filter(|line| !line.starts_with('#'))
            .find_map(|line| {
                let password = wanted.into_iter().try_fold(line, skip_matching_field)?;
                Some(split_field(password).0.into())
            })
    }
}

fn skip_matching_field<'a>(line: &'a str, wanted: &str) -> Option<&'a str> {
    let (field, rest) = split_field(line);
    rest.filter(|_| field == wanted || line.starts_with("*:"))
}

/// The first field without its escapes, and what follows its colon if it has one.
fn split_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut chars = line.chars();
    loop {
        match chars.next() {
            Some('\\') => field.push(chars.next().unwrap_or('\\')),
            Some(':') => return (field, Some(chars.as_str())),
            Some(other) => field.push(other),
            None => return (field, None),
        }
    }
}
