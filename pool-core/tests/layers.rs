//! Each folder of this crate imports only from the layers below it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest to the highest.
const LAYERS: [&str; 8] = [
    "config", "types", "observe", "state", "runtime", "pool", "adapter", "derive",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let expand = |path: PathBuf| {
        if path.is_dir() {
            files_in(&path)
        } else {
            vec![path]
        }
    };
    paths.flat_map(expand).collect()
}

/// A file without its comments and its inline tests.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    let lines: Vec<_> = lines
        .filter(|line| !line.trim().starts_with("//"))
        .collect();
    lines.join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    words.filter(|word| !word.is_empty())
}

/// The layer of each name that can follow `crate::`, including those that `lib.rs` re-exports.
fn layer_of_each_name() -> HashMap<String, usize> {
    let mut names: HashMap<_, _> = LAYERS.map(String::from).into_iter().zip(0..).collect();
    for item in code_of(&src().join("lib.rs")).split("\npub use ").skip(1) {
        let (path, exported) = item.split(';').next().unwrap().rsplit_once("::").unwrap();
        let layer = names[words(path).next().unwrap()];
        names.extend(words(exported).map(|name| (name.to_owned(), layer)));
    }
    names.insert("blocking".to_owned(), names["pool"]);
    names
}

#[test]
fn no_layer_imports_from_a_higher_one() {
    let names = layer_of_each_name();
    assert_eq!(
        fs::read_dir(src()).unwrap().count(),
        LAYERS.len() + 1,
        "a folder has no layer"
    );
    for (layer, folder) in LAYERS.iter().enumerate() {
        // The loom models are tests, and borrow as a user would.
        let files = files_in(&src().join(folder)).into_iter();
        for file in files.filter(|file| !file.ends_with("models.rs")) {
            for path in code_of(&file).split("crate::").skip(1) {
                let imported: Vec<_> = match path.starts_with('{') {
                    true => words(path.split(';').next().unwrap()).collect(),
                    false => words(path).take(1).collect(),
                };
                for name in imported {
                    let is_above = names.get(name).is_some_and(|&other| other > layer);
                    assert!(!is_above, "{} imports `{name}`", file.display());
                }
            }
        }
    }
}

#[test]
fn the_state_machine_reads_no_clock() {
    for file in files_in(&src().join("state")) {
        let code = code_of(&file);
        let reads = code.contains("::now()") || code.contains("Now::read");
        assert!(!reads, "{} reads a clock", file.display());
    }
}
