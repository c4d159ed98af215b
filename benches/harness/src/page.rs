//! Writing results into the manual.

use std::fs;
use std::path::{Path, PathBuf};

const PAGE: &str = "performance.md";

pub(crate) fn replace_table(name: &str, table: &str) {
    let page = fs::read_to_string(in_docs(PAGE)).expect("the performance page is readable");
    let opening = format!("<!-- table:{name} -->\n");
    let closing = "<!-- /table -->";
    let parts = page.split_once(&opening).and_then(|(before, rest)| {
        let (_, after) = rest.split_once(closing)?;
        Some((before, after))
    });
    let (before, after) = parts.unwrap_or_else(|| panic!("{PAGE} has no place for `{name}`"));
    write_file(
        PAGE,
        &format!("{before}{opening}\n{table}\n{closing}{after}"),
    );
}

pub(crate) fn write_file(name: &str, text: &str) {
    fs::write(in_docs(name), text).expect("the docs are writable");
}

fn in_docs(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../docs")
        .join(name)
}
