include!("../stubs.rs");

use std::time::Duration;

#[derive(Pool)]
#[pool(max_size = 5)]
struct Roles {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size)]
    size: usize,
    #[pool(min_idle)]
    warm: usize,
    #[pool(min_idle)]
    ready: usize,
    #[pool(max_waiters, max_connecting)]
    queue: usize,
    #[pool(keepalive = "1m")]
    ping: Duration,
    #[pool(at_most = 3)]
    retries: usize,
}

#[derive(Pool)]
struct Types {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size)]
    size: String,
    #[pool(idle_timeout)]
    idle: u64,
    #[pool(max_lifetime)]
    life: Option<Duration>,
}

#[derive(Pool)]
struct Variables {
    #[pool(connector, default)]
    server: Postgres,
    #[pool(env = "")]
    empty: String,
    #[pool(env = "A=B")]
    assignment: String,
    #[pool(env = DB_USER)]
    unquoted: String,
    #[pool(max_size, env = "DB_SIZE")]
    size: usize,
    #[pool(min_idle, env = "DB_SIZE")]
    warm: usize,
    addr: String,
}

#[derive(Pool)]
struct VariableTypes {
    #[pool(connector, default)]
    server: Postgres,
    #[pool(env = "DB_CONN")]
    conn: Conn,
    #[pool(max_size, env = "DB_SIZE")]
    size: u32,
    #[pool(env = "DB_PORT", default = true)]
    port: u16,
}

#[derive(Pool)]
struct Defaults {
    #[pool(connector, default)]
    server: Postgres,
    #[pool(max_size, env = "DB_SIZE", default = 20, at_most = 12)]
    size: usize,
    #[pool(max_connecting, env = "DB_CONNECTING", default = 0)]
    connecting: usize,
    #[pool(idle_timeout, env = "DB_IDLE", default = never)]
    idle: Duration,
}

#[derive(Pool)]
struct IdleDefault {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size, default = 5)]
    size: usize,
}

fn main() {}
