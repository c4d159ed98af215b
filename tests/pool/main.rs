//! The pool's promises, each tested on both pool types against a scripted server.

/// Runs each test once on each pool type.
macro_rules! on_both_pools {
    ($(async fn $name:ident($server:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn test($server: Server) $body

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn with_async_hooks() {
                test(Server::new(crate::mock::Kind::Async)).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn with_plain_hooks() {
                test(Server::new(crate::mock::Kind::Plain)).await;
            }
        }
    )*};
}

/// Builds a pool of the server's kind from these builder calls.
macro_rules! pool {
    ($server:ident $($settings:tt)*) => {
        match $server.kind {
            crate::mock::Kind::Async => pinjam::Lender::clone(
                &pinjam::Pool::builder($server.clone())$($settings)*.build().unwrap(),
            ),
            crate::mock::Kind::Plain => pinjam::Lender::clone(
                &pinjam::blocking::Pool::builder($server.clone())$($settings)*.build().unwrap(),
            ),
        }
    };
}

mod cancellation;
mod errors;
mod events;
mod faults;
mod health;
mod hooks;
mod lifecycle;
mod mock;
mod operations;
mod order;
mod overload;
mod runtimes;
mod scopes;
mod stats;
mod support;
mod unseen_deaths;
