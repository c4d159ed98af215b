//! What the compiler says of each misuse. After a change, `TRYBUILD=overwrite` rewrites the
//! snapshots; read them as a newcomer would.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The compiler that made the snapshots.
const RUSTC: &str = "rustc 1.95.";

/// Names a copy of the cases, in the process that compiles the copy.
const COPY: &str = "PINJAM_UI_COPY";

/// The notes around an error change with the compiler, so under another one only the first line of
/// each error is compared.
#[test]
fn each_misuse_is_refused_in_the_words_of_its_snapshot() {
    let cases = env::var(COPY).ok();
    if cases.is_some() || is_the_snapshots_compiler() {
        let cases = cases.as_deref().unwrap_or("cases");
        trybuild::TestCases::new().compile_fail(format!("{cases}/*.rs"));
    } else {
        compare_headlines();
    }
}

fn is_the_snapshots_compiler() -> bool {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let version = Command::new(rustc).arg("--version").output().unwrap();
    version.stdout.starts_with(RUSTC.as_bytes())
}

fn compare_headlines() {
    let cases = Path::new("cases");
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ui/cases");
    let _ = fs::remove_dir_all(&copy);
    fs::create_dir_all(&copy).unwrap();
    fs::copy("stubs.rs", copy.with_file_name("stubs.rs")).unwrap();
    let names = fs::read_dir(cases)
        .unwrap()
        .map(|it| it.unwrap().file_name());
    let (snapshots, sources): (Vec<_>, Vec<_>) =
        names.partition(|name| name.to_string_lossy().ends_with(".stderr"));
    for name in sources {
        fs::copy(cases.join(&name), copy.join(&name)).unwrap();
    }

    let mut compile = Command::new(env::current_exe().unwrap());
    compile.env(COPY, &copy).env("TRYBUILD", "overwrite");
    let compiled = compile.output().unwrap();
    assert!(
        compiled.status.success(),
        "{}",
        String::from_utf8_lossy(&compiled.stderr)
    );

    for name in snapshots {
        let said = fs::read_to_string(copy.join(&name)).unwrap();
        let snapshot = fs::read_to_string(cases.join(&name)).unwrap();
        for headline in snapshot.lines().filter_map(lasting_part) {
            assert!(
                said.contains(headline),
                "{name:?} lacks {headline:?}:\n{said}"
            );
        }
    }
}

/// Our words in the first line of an error, or else the compiler's code for it.
fn lasting_part(line: &str) -> Option<&str> {
    let (code, words) = line.strip_prefix("error")?.split_once(": ")?;
    Some(match code {
        "" | "[E0080]" | "[E0277]" => words.trim_start_matches("evaluation panicked: "),
        _ => code,
    })
}
