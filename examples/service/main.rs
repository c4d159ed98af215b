//! An HTTP service that borrows a connection for each request, from SQLite in memory or from the
//! database that `DATABASE_URL` names.
//!
//!     cargo run --release --example service               # sends itself 24 requests, and exits
//!     cargo run --release --example service -- --serve    # stays up
//!
//! `/` does the work, `/report` gives the pool's figures as JSON, and `/metrics` is for Prometheus.

mod burst;
mod db;
#[path = "../url.rs"]
mod url;

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use clap::Parser;
use humantime::parse_duration;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use pinjam::{ErrorKind, Stats};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::db::Db;

/// An HTTP service that borrows a connection for each request.
#[derive(Parser)]
struct Options {
    /// A PostgreSQL URL, or a SQLite URL or path [default: SQLite in memory]
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: Option<String>,
    /// The pool's size
    #[arg(long, default_value_t = 4)]
    size: usize,
    /// How long a request may wait for a connection
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,
    /// How long a request holds its connection
    #[arg(long, default_value = "40ms", value_parser = parse_duration)]
    hold: Duration,
    /// Stay up until interrupted
    #[arg(long)]
    serve: bool,
    /// The port on loopback [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    // A pool reports to the recorder that is installed when it is built.
    let metrics = install_metrics()?;
    let db = Db::open(options.url.as_deref(), options.size, options.timeout).await?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port.unwrap_or(0))).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let server = axum::serve(listener, routes(&db, options.hold, metrics));

    if options.serve {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .init();
        let stop = stop_signal()?;
        println!("listening on {url}");
        server.with_graceful_shutdown(stop).await?;
    } else {
        tokio::spawn(server.into_future());
        let Options { size, hold, .. } = options;
        println!(
            "{}, a pool of {size}, each request holds a connection for {hold:?}",
            db.name()
        );
        tokio::task::spawn_blocking(move || burst::send(&url)).await??;
    }

    // After the server, so that the requests in the queue are served and not turned away.
    db.close(Duration::from_secs(5)).await?;
    let Stats {
        served,
        created,
        timed_out,
        ..
    } = db.stats();
    println!("pool closed: {served} loans from {created} connections, {timed_out} timed out");
    Ok(())
}

fn routes(db: &Db, hold: Duration, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/", get(move |State(db)| work(db, hold)))
        .route(
            "/report",
            get(async |State(db): State<Db>| report(&db.stats())),
        )
        .route("/metrics", get(move || async move { metrics.render() }))
        .with_state(db.clone())
}

async fn work(db: Db, hold: Duration) -> Result<Json<Value>, StatusCode> {
    match db.work(hold).await {
        Ok(waited) => Ok(Json(json!({ "waited_ms": millis(waited) }))),
        Err(error) => Err(match error.downcast_ref().map(pinjam::Error::kind) {
            Some(ErrorKind::TimedOut | ErrorKind::QueueFull) => {
                // The text says why, and names call sites: it is for the log, not for clients.
                tracing::warn!("{error}");
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => {
                eprintln!("request failed: {error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        }),
    }
}

fn report(stats: &Stats) -> Json<Value> {
    Json(json!({
        "max_size": stats.max_size,
        "size": stats.size,
        "idle": stats.idle,
        "in_use": stats.in_use,
        "waiting": stats.waiting,
        "created": stats.created,
        "closed": stats.closed,
        "served": stats.served,
        "timed_out": stats.timed_out,
        "rejected": stats.rejected,
        "wait_ms": {
            "median": millis(stats.wait.median),
            "p95": millis(stats.wait.p95),
            "p99": millis(stats.wait.p99),
            "max": millis(stats.wait.max),
        },
    }))
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().install_recorder()?;
    let upkeep = handle.clone();
    // Samples pile up until they are scraped or this runs.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

/// Ends at Ctrl-C, or at the SIGTERM with which a supervisor stops a service.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}
