//! The server's notices, as log lines under the target `pinjam::postgres`.

#[cfg(not(feature = "tracing"))]
use log::{debug, info, warn};
use tokio_postgres::error::{DbError, Severity};
#[cfg(feature = "tracing")]
use tracing::{debug, info, warn};

const TARGET: &str = "pinjam::postgres";

/// Logs a notice at its own severity. Its `DETAIL` is left out, because that may quote a row.
pub(crate) fn log(notice: &DbError) {
    // Escaping keeps a message with line breaks from looking like several log lines.
    let (message, code) = (notice.message().replace('\n', "\\n"), notice.code().code());
    let line = format_args!("{}: {message} (SQLSTATE {code})", notice.severity());
    match notice.parsed_severity() {
        Some(Severity::Warning) => warn!(target: TARGET, "{line}"),
        Some(Severity::Debug) => debug!(target: TARGET, "{line}"),
        _ => info!(target: TARGET, "{line}"),
    }
}
