//! Runs each example, as `cargo test` has built it. To pick tests, write `cargo test -- NAME`:
//! without the `--`, Cargo does not build the examples.

#[cfg(feature = "servers")]
mod mysql;
#[cfg(feature = "servers")]
mod postgres;

use std::process::Command;

use serde_json::Value;

fn example(name: &str, arguments: &[&str]) -> Command {
    let tests = std::env::current_exe().unwrap();
    let mut command = Command::new(
        tests
            .parent()
            .unwrap()
            .with_file_name("examples")
            .join(name),
    );
    command.args(arguments).env_remove("DATABASE_URL");
    command
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .expect("`cargo test` builds the examples first, unless it is given a target or a name");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_says(output: &str, texts: &[&str]) {
    for text in texts {
        assert!(output.contains(text), "no {text:?} in:\n{output}");
    }
}

/// Runs a short sweep, and gives its output and each size's throughput.
fn sweep(arguments: &[&str]) -> (String, Vec<(u64, u64)>) {
    let directory = tempfile::tempdir().unwrap();
    let mut command = example("sweep", &["--time", "300ms", "--callers", "8"]);
    let output = output(command.args(arguments).current_dir(&directory));
    let chart = std::fs::read_to_string(directory.path().join("sweep.svg")).unwrap();
    assert_says(&chart, &["<svg", "Recommended: max_size", "p95"]);
    let row = |line: &str| {
        let mut cells = line.split_whitespace().map(|cell| cell.parse().ok());
        Some((cells.next()??, cells.next()??))
    };
    let rows = output.lines().filter_map(row).collect();
    (output, rows)
}

#[test]
fn custom_gives_each_borrower_a_cleared_session() {
    let output = output(&mut example("custom", &[]));
    for job in 1..=6 {
        assert_says(
            &output,
            &[&format!("{job} + {job} = {},", 2 * job), "6 loans"],
        );
    }
}

#[test]
fn events_shows_the_third_checkout_after_a_check_in() {
    let output = output(&mut example("events", &[]));
    assert_eq!(output.matches(" created").count(), 2, "{output}");
    let (third, _) = output.match_indices("checked out").nth(2).unwrap();
    assert!(output.find("checked in").unwrap() < third, "{output}");
}

#[test]
fn service_serves_its_own_burst_from_a_few_connections() {
    let output = output(&mut example("service", &["--timeout", "1m"]));
    assert_says(
        &output,
        &[
            "SQLite",
            "24 got 200",
            "24 loans from 4 connections, 0 timed out",
        ],
    );
    assert_eq!(output.matches("median").count(), 1, "{output}");
}

#[test]
fn service_answers_503_when_no_connection_comes_in_time() {
    let arguments = ["--size", "2", "--timeout", "1s", "--hold", "4s"];
    let output = output(&mut example("service", &arguments));
    assert_says(&output, &[" 2 got 200", "22 got 503"]);
    let report = output
        .lines()
        .find_map(|line| line.strip_prefix("/report: "));
    let report: Value = serde_json::from_str(report.unwrap()).unwrap();
    assert_eq!(report["timed_out"], 22);
    assert!(report["wait_ms"]["median"].as_f64().unwrap() >= 990.0);
}

#[test]
fn bad_options_are_refused_with_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    for (name, arguments, cause) in [
        ("service", ["--size", "0"], "must be at least 1"),
        ("service", ["--url", "postgre://db"], "`postgres://`"),
        // Taken for a path, this would make a file named after the password.
        ("service", ["--url", "password=a?b pool=1"], "`max_size`"),
        (
            "service",
            ["--url", "mysql://localhost"],
            "PostgreSQL or SQLite",
        ),
        ("sweep", ["--time", "0s"], "above zero"),
    ] {
        let mut command = example(name, &arguments);
        let output = command.current_dir(&directory).output().unwrap();
        assert!(!output.status.success(), "{arguments:?}");
        assert_says(&String::from_utf8_lossy(&output.stderr), &[cause]);
    }
}

#[cfg(unix)]
#[test]
fn service_has_metrics_and_finishes_its_requests_before_it_stops() {
    use std::io::{BufRead, BufReader};
    use std::process::{Child, Stdio};

    struct Service(Child);
    impl Drop for Service {
        fn drop(&mut self) {
            let _ = self.0.kill();
        }
    }

    let arguments = ["--serve", "--size", "1", "--hold", "2s", "--timeout", "1m"];
    let mut service = Service(
        example("service", &arguments)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut lines = BufReader::new(service.0.stdout.take().unwrap()).lines();
    let url = lines.next().unwrap().unwrap().replace("listening on ", "");
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let get = |path: &str| {
        let mut response = client.get(format!("{url}{path}")).call().unwrap();
        response.body_mut().read_to_string().unwrap()
    };

    std::thread::scope(|scope| {
        let requests = [(); 2].map(|()| scope.spawn(|| get("/")));
        let arrived = || {
            let report: Value = serde_json::from_str(&get("/report")).unwrap();
            report["served"].as_u64().unwrap() + report["waiting"].as_u64().unwrap()
        };
        while arrived() < 2 {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert_says(
            &get("/metrics"),
            &[
                "db_client_connection_count{",
                "db_client_connection_wait_time",
            ],
        );
        output(Command::new("sh").args(["-c", &format!("kill -TERM {}", service.0.id())]));
        for request in requests {
            assert_says(&request.join().unwrap(), &["waited_ms"]);
        }
    });
    assert_says(&lines.next().unwrap().unwrap(), &["pool closed: 2 loans"]);
    assert!(service.0.wait().unwrap().success());
}

#[test]
fn sweep_recommends_the_smallest_size_near_the_best() {
    let (output, rows) = sweep(&["--sizes", "4,1,2"]);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.0)), [1, 2, 4]);
    assert_says(&output, &["on a new one"]);
    let (_, after) = output.split_once("max_size = ").unwrap();
    let recommended: u64 = after[..1].parse().unwrap();
    let best = rows.iter().map(|row| row.1).max().unwrap();
    // The table rounds.
    for (size, per_second) in rows {
        assert!(
            size != recommended || (per_second + 1) * 100 >= best * 90,
            "{output}"
        );
        assert!(
            size >= recommended || per_second * 100 < (best + 2) * 90,
            "{output}"
        );
    }
}
