include!("../stubs.rs");

#[derive(Pool)]
#[pool(min_idel = 2)]
#[pool(maxSize = 4)]
#[pool(colour = "red")]
struct Typos {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(maxPoolSize = 10)]
#[pool(connectionLimit = 10)]
#[pool(minimumIdle = 2)]
#[pool(idleTimeoutMillis = 30000)]
#[pool(maxLifetime = 0)]
#[pool(waitQueueTimeoutMS = 250)]
#[pool(queueLimit = 0)]
#[pool(connectionTimeout = 5000)]
#[pool(testOnBorrow = true)]
#[pool(after_release = clean)]
struct OtherPools {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(blocking, resource = Conn, connect = open, rest = clean)]
struct TypoForReset;

#[derive(Pool)]
#[pool(blocking, resource = Conn, conect = open, reset = clean)]
struct TypoForConnect;

#[derive(Pool)]
struct TypoForConnector {
    #[pool(conector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(min_idle = 20)]
struct OnAField {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_connections)]
    size: usize,
}

#[derive(Pool)]
#[pool(max_size = 5)]
#[pool(max_size = 6)]
struct Twice {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(env = "DATABASE_URL")]
#[pool(instances = 8)]
struct Misplaced {
    #[pool(connector)]
    server: Postgres,
    #[pool(reset = clean)]
    retries: usize,
}

#[derive(Pool)]
#[pool(label = "orders")]
#[pool(budget(max_connections = 100, instances = 2))]
struct Elsewhere {
    #[pool(connector)]
    server: Postgres,
    #[pool(server)]
    limit: usize,
    #[pool(reserved)]
    spare: usize,
}

fn main() {}
