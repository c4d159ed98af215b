include!("../stubs.rs");

fn cores() -> usize {
    4
}

#[derive(Pool)]
#[pool(max_size = "10")]
#[pool(min_idle = -1)]
#[pool(max_connecting = 2.5)]
#[pool(max_waiters = never)]
struct Counts {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = never)]
#[pool(min_idle = 2u32)]
struct MoreCounts {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(idle_timeout = 30)]
#[pool(acquire_timeout = "30")]
#[pool(connect_timeout = 30s)]
#[pool(reset_timeout = "30 secnds")]
#[pool(max_lifetime = "5M")]
#[pool(keepalive = 0)]
#[pool(leak_threshold = None)]
#[pool(validate_after = "soon")]
#[pool(validate_timeout = -1)]
struct Durations {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = cores() * 2)]
struct NotConstant {
    #[pool(connector)]
    server: Postgres,
}

const SMALL: u8 = 4;

#[derive(Pool)]
#[pool(max_size = SMALL)]
#[pool(idle_timeout = SMALL)]
#[pool(max_lifetime = 30 * 60)]
struct WrongConstants {
    #[pool(connector)]
    server: Postgres,
}

fn main() {}
