include!("../stubs.rs");

#[derive(Pool)]
struct Db {
    #[pool(connector)]
    server: Postgres,
}

fn transaction_outlives_its_loan(db: &DbPool) {
    let tx = {
        let mut conn = db.pinjam().unwrap();
        conn.transaction()
    };
    tx.commit();
}

fn loan_returned_during_a_transaction(db: &DbPool) {
    let mut conn = db.pinjam().unwrap();
    let tx = conn.transaction();
    drop(conn);
    tx.commit();
}

fn loan_used_beside_its_transaction(db: &DbPool) {
    let mut conn = db.pinjam().unwrap();
    let tx = conn.transaction();
    conn.query();
    tx.commit();
}

fn loan_used_after_its_return(db: &DbPool) {
    let conn = db.pinjam().unwrap();
    drop(conn);
    conn.query();
}

fn main() {}
