include!("../stubs.rs");

#[derive(Pool)]
#[pool(max_size = 4)]
struct Nothing;

#[derive(Pool)]
#[pool(blocking, connect = open, reset = clean)]
struct NoResource;

#[derive(Pool)]
#[pool(blocking, resource = Conn, reset = clean)]
struct NoConnect;

#[derive(Pool)]
#[pool(connect = open)]
struct Both {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
struct TwoConnectors {
    #[pool(connector)]
    server: Postgres,
    #[pool(connector)]
    other: Postgres,
}

#[derive(Pool)]
struct NotAConnector {
    #[pool(connector)]
    server: String,
}

#[derive(Pool)]
struct ForgotBlocking {
    #[pool(connector)]
    server: Sqlite,
}

#[derive(Pool)]
#[pool(blocking)]
struct NeedlessBlocking {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(blocking, resource = Conn, connect = open)]
struct NoReset;

#[derive(Pool)]
struct NoResetOnABridge {
    #[pool(connector)]
    server: Bridge,
}

struct NotDerived;

fn borrow(_: pinjam::Loan<NotDerived>) {}

#[derive(Pool)]
#[pool(min_idle = 11)]
struct MaybeAConnector {
    #[pool(connector)]
    server: Option<Postgres>,
}

#[derive(Pool)]
#[pool(max_size = 0)]
struct TwoMistakes {
    #[pool(connector)]
    server: Sqlite,
}

fn main() {
    // Using these pools adds no error.
    let _ = NothingPool::new(Nothing).map(|pool| pool.pinjam().map(|it| it.query()));
    let _ = NotAConnectorPool::new(NotAConnector { server: String::new() });
    let _ = MaybeAConnectorPool::new(MaybeAConnector { server: None }).map(|it| it.pinjam());
    let _ = ForgotBlockingPool::new(ForgotBlocking { server: Sqlite }).map(|pool| pool.pinjam());
}
