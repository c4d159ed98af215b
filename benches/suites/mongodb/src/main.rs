//! A point query through the pool, against the bare driver. Both have ten connections at most.

use harness::{Contender, Load, Table, on_tasks, runtime};
use pinjam::Pool;
use pinjam::mongodb::MongoDb;
use pinjam::mongodb::bson::{Document, doc};
use pinjam::mongodb::driver::{Client, Collection};
use testkit::mongodb::MongoServer;

const ROWS: i64 = 1000;

async fn find(rows: &Collection<Document>, turn: u64) {
    let found = rows.find_one(doc! { "_id": turn as i64 % ROWS }).await;
    found.expect("the query runs").expect("the row exists");
}

fn main() {
    let (server, runtime) = (MongoServer::start(&[]), runtime());
    let url = server.url("bench");
    let connector: MongoDb = url.parse().expect("a valid URL");
    let pool = Pool::builder(connector).build().expect("valid limits");
    let bare: Collection<Document> = runtime.block_on(async {
        let client = Client::with_uri_str(&url).await.expect("a valid URL");
        let rows = client.database("bench").collection("rows");
        let documents = (0..ROWS).map(|id| doc! { "_id": id, "name": format!("row {id}") });
        rows.insert_many(documents).await.expect("the rows go in");
        rows
    });

    let mut table = Table::new("mongodb");
    for (name, tasks) in [("1 task", 1), ("8 tasks", 8), ("64 tasks", 64)] {
        let ours = |operations| {
            on_tasks(&runtime, tasks, operations, |share| {
                let pool = pool.clone();
                async move {
                    for turn in 0..share {
                        let mongo = pool.acquire().await.expect("a loan");
                        find(&mongo.collection("rows"), turn).await;
                    }
                }
            })
        };
        let theirs = |operations| {
            on_tasks(&runtime, tasks, operations, |share| {
                let rows = bare.clone();
                async move {
                    for turn in 0..share {
                        find(&rows, turn).await;
                    }
                }
            })
        };
        let load = Load::new(format!("find_one by id, {name}, size 10"));
        table.compare(load.at_least(2000), || {
            vec![
                Contender::new("pinjam", ours),
                Contender::new("the bare driver", theirs),
            ]
        });
    }
    table.finish();
}
