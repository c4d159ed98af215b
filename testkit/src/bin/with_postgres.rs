//! Runs a command with `DATABASE_URL` naming a throw-away PostgreSQL server.

use std::process::{Command, ExitCode};

use testkit::postgres::PostgresServer;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let mut command = Command::new(arguments.next().expect("a command to run"));
    let server = PostgresServer::start();
    let status = command
        .args(arguments)
        .env("DATABASE_URL", server.url())
        .status();
    ExitCode::from(u8::from(!status.expect("the command starts").success()))
}
