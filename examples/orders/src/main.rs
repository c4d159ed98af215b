//! Starts the service, and stops it in good order.
//!
//!     DATABASE_URL=postgres://... cargo run --package orders
//!
//! It makes its tables in that database, and the role `orders_tenant` on that server.

use std::time::Duration;

use orders::db::{self, DbPool};
use orders::{http, worker};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();

    let db = DbPool::from_env()?;
    // A wrong URL or password stops the program here, and not at its first request.
    db.warm_up().await?;
    db::migrate(&db).await?;
    let worker = tokio::spawn(worker::run(db.clone()));

    let address = std::env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    let stop = stop_signal()?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, http::routes(&db))
        .with_graceful_shutdown(stop)
        .await?;

    // The pool closes after the server, so that the requests under way can finish. Closing it also
    // stops the worker, and waits for the worker's transaction.
    db.close(Duration::from_secs(10)).await?;
    Ok(worker.await?)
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
