//! The results in the manual.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

const PAGE: &str = "performance.md";

pub(crate) fn replace_table(name: &str, table: &str) {
    let (mut page, place) = find_table(name);
    page.replace_range(place, &format!("\n{table}\n"));
    write_file(PAGE, &page);
}

/// The published lead for one load, such as `1.91`.
pub(crate) fn lead(table: &str, load: &str) -> String {
    let (page, place) = find_table(table);
    let row = page[place].split_once(&format!("\n| {load} | **"));
    let cell = row.and_then(|(_, rest)| rest.split_once('×'));
    let (lead, _) = cell.unwrap_or_else(|| panic!("`{table}` has no lead for `{load}`"));
    lead.to_owned()
}

/// The page, and where in it the table stands.
fn find_table(name: &str) -> (String, Range<usize>) {
    let page = fs::read_to_string(in_docs(PAGE)).expect("the performance page is readable");
    let opening = format!("<!-- table:{name} -->\n");
    let place = page.find(&opening).and_then(|at| {
        let start = at + opening.len();
        Some(start..start + page[start..].find("<!-- /table -->")?)
    });
    let place = place.unwrap_or_else(|| panic!("{PAGE} has no place for `{name}`"));
    (page, place)
}

pub(crate) fn write_file(name: &str, text: &str) {
    fs::write(in_docs(name), text).expect("the docs are writable");
}

fn in_docs(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../docs")
        .join(name)
}
