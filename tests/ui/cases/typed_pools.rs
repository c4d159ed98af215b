include!("../stubs.rs");

use pinjam::{Lend, Loan, Writable};

#[derive(Pool)]
struct Primary {
    #[pool(connector)]
    server: Postgres,
}

#[derive(Pool)]
#[pool(read_only)]
struct Replica {
    #[pool(connector)]
    server: Postgres,
}

fn migrate(_: &mut Loan<Primary>) {}

fn insert<C: Lend + Writable>(_: &mut Loan<C>) {}

fn serve(_: &impl Writable) {}

fn main() {
    let replica = ReplicaPool::new(Replica { server: Postgres }).unwrap();
    let mut loan = replica.pinjam().unwrap();
    migrate(&mut loan);
    insert(&mut loan);
    serve(&replica);
    let _ = PrimaryPool::builder(Primary { server: Postgres }).max_size(500);
}
