include!("../stubs.rs");

const WORKERS: usize = 20_000;

#[derive(Pool)]
#[pool(max_size = 0)]
struct Empty {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = WORKERS * 5)]
struct Huge {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = 4, min_idle = 8)]
struct TooWarm {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(min_idle = 20)]
struct TooWarmByDefault {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_connecting = 0)]
#[pool(acquire_timeout = "0s")]
#[pool(keepalive = std::time::Duration::ZERO)]
#[pool(validate_after = "0ms")]
#[pool(idle_timeout = "1h", max_lifetime = "30m")]
#[pool(leak_treshold = "1m")]
struct ManyAtOnce {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_lifetime = "1h")]
#[pool(read_only)]
#[pool(setup = clean)]
struct Refused {
    #[pool(connector)]
    server: Mongo,
}

fn main() {
    let _ = EmptyPool::new(Empty { server: Postgres });
}
