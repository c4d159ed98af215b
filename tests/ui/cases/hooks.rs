include!("../stubs.rs");

use std::rc::Rc;

async fn dial<C>(_: &C) -> std::io::Result<Conn> {
    Ok(Conn)
}

fn open_surely<C>(_: &C) -> Conn {
    Conn
}

fn open_shared<C>(_: &C) -> std::io::Result<Rc<Conn>> {
    Ok(Rc::new(Conn))
}

async fn scrub(_: &mut Conn) {}

fn is_alive(_: &mut Conn) -> bool {
    true
}

fn no_arguments() {}

fn other_argument(_: &mut String) {}

async fn not_send(conn: &mut Conn) {
    let shared = Rc::new(());
    scrub(conn).await;
    drop(shared);
}

#[derive(Pool)]
#[pool(setup = "clean")]
#[pool(validate = clean())]
#[pool(reset = false)]
struct Syntax {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(setup = |conn| conn.query())]
#[pool(validate = none)]
struct MoreSyntax {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(blocking, reset = scrub)]
struct AsyncInBlocking {
    #[pool(connector)]
    server: Sqlite,
}

#[derive(Pool)]
#[pool(blocking, resource = Conn, connect = dial, reset = clean)]
struct AsyncConnect;

#[derive(Pool)]
#[pool(resource = Conn, connect = open, reset = clean)]
struct PlainConnect;

#[derive(Pool)]
#[pool(blocking, resource = Conn, connect = open_surely, reset = clean)]
struct Infallible;

#[derive(Pool)]
#[pool(validate = is_alive)]
#[pool(setup = no_arguments)]
#[pool(reset = other_argument)]
struct Signatures {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(reset = Self::reset)]
struct Undefined {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(reset = not_send)]
struct NotSend {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(blocking, resource = Rc<Conn>, connect = open_shared, reset = none)]
struct ResourceNotSend;

fn main() {}
