//! Answers "how large should my pool be?" by running one query at a range of sizes.
//!
//!     cargo run --release --example sweep
//!     cargo run --release --example sweep -- --url postgres://... --query "select ..."

mod chart;
mod db;
#[path = "../url.rs"]
mod url;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use indicatif::ProgressBar;
use pinjam::Latency;
use tokio::task::JoinSet;

use crate::db::Db;

/// Throughput has stopped growing once it is this near its best.
const ENOUGH: f64 = 0.9;

/// Runs one query at a range of pool sizes, and recommends one.
#[derive(Parser)]
struct Options {
    /// A PostgreSQL or MySQL URL, or a SQLite URL or path [default: a sample SQLite database]
    #[arg(long, requires = "query")]
    url: Option<String>,
    /// The statement to run, many thousands of times
    #[arg(long)]
    query: Option<String>,
    /// The sizes to try
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,6,8,12,16,24,32")]
    sizes: Vec<usize>,
    /// How many callers ask at once
    #[arg(long, default_value = "64")]
    callers: std::num::NonZeroUsize,
    /// How long to run each size
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// How many instances of your program will share the server
    #[arg(long, default_value = "1")]
    instances: std::num::NonZeroUsize,
    /// Where to write the chart
    #[arg(long, default_value = "sweep.svg")]
    chart: PathBuf,
}

/// What one size did.
struct Point {
    size: usize,
    per_second: f64,
    wait: Latency,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    anyhow::ensure!(!options.time.is_zero(), "`--time` must be above zero");
    let scratch = tempfile::tempdir()?;
    let url = match options.url {
        Some(url) => url,
        None => db::create_sample(scratch.path())?,
    };
    let query: &'static str = options.query.map_or(db::SAMPLE_QUERY, |query| query.leak());
    let mut sizes = options.sizes;
    sizes.sort_unstable();
    sizes.dedup();

    let single = Db::open(&url, 1).await?;
    let reused = mean_time(options.time / 2, async || single.run(query).await).await?;
    let opened = mean_time(options.time / 2, async || {
        single.run_and_discard(query).await
    })
    .await?;
    let ratio = opened.div_duration_f64(reused);
    println!(
        "One request takes {reused:.1?} on a pooled connection, and {opened:.1?} on a new one ({ratio:.1} times)."
    );

    if let Some(free) = single.free_connections().await? {
        let most = free / options.instances;
        println!("The server has {free} connections free: at most {most} for each instance.");
        sizes.retain(|&size| size <= most);
    }
    single.close().await?;

    let progress = ProgressBar::new(sizes.len() as u64);
    let mut points = Vec::new();
    for size in progress.wrap_iter(sizes.into_iter()) {
        let db = Db::open(&url, size).await?;
        points.push(load(&db, query, options.callers.get(), options.time).await?);
        db.close().await?;
    }
    progress.finish_and_clear();

    let best = recommend(&points).context("no size fits the server's free connections")?;
    print(&points);
    chart::draw(&points, best, &options.chart)
        .with_context(|| format!("cannot write {}", options.chart.display()))?;
    println!(
        "\nRecommended: max_size = {}, the smallest within 10% of the best throughput.",
        best.size
    );
    if points.last().is_some_and(|last| last.size == best.size) {
        println!("That is the largest size tried, so throughput may still be growing.");
    }
    println!("The chart is in {}.", options.chart.display());
    Ok(())
}

async fn mean_time(
    time: Duration,
    request: impl AsyncFn() -> anyhow::Result<()>,
) -> anyhow::Result<Duration> {
    request().await?;
    let (started, mut requests) = (Instant::now(), 0);
    while requests == 0 || started.elapsed() < time {
        request().await?;
        requests += 1;
    }
    Ok(started.elapsed() / requests)
}

async fn load(
    db: &Db,
    query: &'static str,
    callers: usize,
    time: Duration,
) -> anyhow::Result<Point> {
    let started = Instant::now();
    let caller = |db: Db| async move {
        while started.elapsed() < time {
            db.run(query).await?;
        }
        anyhow::Ok(())
    };
    let callers: JoinSet<_> = (0..callers).map(|_| caller(db.clone())).collect();
    callers
        .join_all()
        .await
        .into_iter()
        .collect::<anyhow::Result<()>>()?;
    let stats = db.stats();
    Ok(Point {
        size: stats.max_size,
        per_second: stats.served as f64 / started.elapsed().as_secs_f64(),
        wait: stats.wait,
    })
}

fn recommend(points: &[Point]) -> Option<&Point> {
    let best = points.iter().map(|it| it.per_second).fold(0.0, f64::max);
    points.iter().find(|it| it.per_second >= best * ENOUGH)
}

fn print(points: &[Point]) {
    println!("\nsize   requests/s   median wait      p95 wait    worst wait");
    for Point {
        size,
        per_second,
        wait,
    } in points
    {
        let Latency {
            median, p95, max, ..
        } = wait;
        println!("{size:>4} {per_second:>12.0} {median:>13.1?} {p95:>13.1?} {max:>13.1?}");
    }
}
