//! The requests that the service sends itself.

use std::sync::Barrier;
use std::time::Instant;

use anyhow::Context;
use serde_json::Value;
use ureq::Agent;

const REQUESTS: usize = 24;

enum Outcome {
    Served { waited_ms: f64 },
    Refused { after_ms: f64 },
}

/// Sends all the requests at once, and prints how they fared.
pub fn send(url: &str) -> anyhow::Result<()> {
    let client: Agent = Agent::config_builder().proxy(None).build().into();
    let start = Barrier::new(REQUESTS);
    let outcomes = std::thread::scope(|scope| {
        let requests = [(); REQUESTS].map(|()| {
            scope.spawn(|| {
                start.wait();
                request(&client, url)
            })
        });
        requests.map(|request| request.join().expect("a request panicked"))
    });

    let (mut waits, mut refusals) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome? {
            Outcome::Served { waited_ms } => waits.push(waited_ms),
            Outcome::Refused { after_ms } => refusals.push(after_ms),
        }
    }
    println!("{REQUESTS} requests at once");
    print("got 200, after waiting", waits);
    print("got 503, after", refusals);
    println!(
        "/report: {}",
        client
            .get(format!("{url}/report"))
            .call()?
            .body_mut()
            .read_to_string()?
    );
    Ok(())
}

fn request(client: &Agent, url: &str) -> anyhow::Result<Outcome> {
    let sent = Instant::now();
    match client.get(url).call() {
        Err(ureq::Error::StatusCode(503)) => Ok(Outcome::Refused {
            after_ms: crate::millis(sent.elapsed()),
        }),
        response => {
            let body: Value = serde_json::from_reader(response?.body_mut().as_reader())?;
            let waited_ms = body["waited_ms"].as_f64().context("no `waited_ms`")?;
            Ok(Outcome::Served { waited_ms })
        }
    }
}

fn print(what: &str, mut times: Vec<f64>) {
    times.sort_by(f64::total_cmp);
    if let [least, .., most] | [least @ most] = times[..] {
        println!("  {} {what} {least:.0} to {most:.0} ms", times.len());
    }
}
