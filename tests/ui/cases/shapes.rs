include!("../stubs.rs");

#[derive(Pool)]
enum Choice {
    One,
}

#[derive(Pool)]
struct Tuple(#[pool(connector)] Postgres);

#[derive(Pool)]
struct Borrowing<'a> {
    #[pool(connector)]
    server: Postgres,
    name: &'a str,
}

#[derive(Pool)]
#[pool(max_size = N)]
struct Generic<const N: usize> {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool]
#[pool = "max_size"]
#[pool("min_idle" = 1)]
#[pool(max_size = 5 max_waiters = 2)]
#[pool(read_only keepalive = "1m")]
struct Attributes {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(read_only = true)]
#[pool(max_size)]
#[pool(min_idle: 2)]
#[pool(crate = "pinjam")]
struct Flags {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(name = Same)]
struct Same {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(name = "Db")]
struct Quoted {
    #[pool(connector)]
    server: Postgres,
}

fn main() {
    // A pool is made even so, and using it adds no error.
    let _ = ChoicePool::new(Choice::One);
    let _ = GenericPool::new(Generic::<1> { server: Postgres });
    let _ = FlagsPool::new(Flags { server: Postgres }).map(|pool| pool.pinjam().map(|it| it.query()));
}
