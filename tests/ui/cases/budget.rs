include!("../stubs.rs");

#[derive(Pool)]
#[pool(max_size = 100)]
#[pool(budget(server = 409, instances = 12))]
struct Fleet {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = 20)]
#[pool(budget(server = 100, reserved = 3, instances = 8))]
struct Reserved {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(budget(server = 100, instances = 12))]
struct DefaultSize {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = 1)]
#[pool(budget(server = 100, instances = 200))]
struct TooManyInstances {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = 10)]
#[pool(budget(server = 100, instances = 10))]
struct Monitored {
    #[pool(connector)]
    server: Mongo,
}

#[derive(Pool)]
#[pool(budget(server = 97, instances = 8))]
struct Ceiling {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size, at_most = 20)]
    size: usize,
}

#[derive(Pool)]
#[pool(max_size = 10, budget(server = 97))]
struct Autoscaled {
    #[pool(connector)]
    server: Postgres,
    #[pool(instances, at_most = 12)]
    replicas: usize,
}

#[derive(Pool)]
#[pool(budget(server = 100, reserved = 100, instances = 1))]
struct AllReserved {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(budget(server = 100, instances = 0))]
struct Nobody {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(budget(server = 100))]
struct Incomplete {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
struct NoServer {
    #[pool(connector)]
    server: Postgres,
    #[pool(instances)]
    replicas: usize,
}

#[derive(Pool)]
#[pool(budget(server = 100, instance = 8))]
struct Mistyped {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(budget = 100)]
struct NoList {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = 10)]
struct Api {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(max_size = 10)]
struct Jobs {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
struct Unbounded {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size)]
    size: usize,
}

const _: pinjam::Budget = pinjam::Budget::server(97).fleet::<Api>(8).fleet::<Jobs>(2);
const _: pinjam::Budget = pinjam::Budget::server(97).fleet::<Unbounded>(1);
const _: pinjam::Budget = pinjam::Budget::server(97).fleet::<Conn>(1);

fn main() {}
