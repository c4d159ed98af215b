include!("../stubs.rs");

#[derive(Pool)]
#[pool(max_size = 2, read_only)]
struct DbConfig {
    #[pool(connector)]
    server: Postgres,
}

fn main() {
    // This would ignore what the attributes declare.
    let _ = Pool::builder(DbConfig { server: Postgres });

    let _ = DbPool::builder(DbConfig { server: Postgres }).setup(clean);
    let _ = Pool::builder(Postgres).validate(|_| true);
}
