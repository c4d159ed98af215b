use std::net::TcpStream;

use pool_core::{Budget, ErrorKind};
use pool_mongodb::MongoDb;
use pool_mongodb::bson::doc;
use testkit::mongodb::MongoServer;

use crate::support::{builder, until, with_long_timeouts};

fn budget(server: usize, instances: usize) -> Budget {
    Budget::server(server).instances(instances)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_servers_counts_are_reported_against_the_budget() {
    let server = MongoServer::start(&["--maxConns=20"]);
    let pool = |budget| {
        builder(&server.url("test"))
            .max_size(3)
            .budget(budget)
            .build()
            .unwrap()
    };

    let error = pool(budget(100, 4)).warm_up().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OverBudget);
    assert!(error.to_string().contains("allows 20"), "{error}");

    let pool = pool(budget(20, 4));
    pool.warm_up().await.unwrap();
    let mongo = pool.acquire().await.unwrap();
    let before = mongo.server_connections().await.unwrap();
    assert_eq!(
        (before.limit(), before.budgeted(), before.rejected),
        (20, Some(4 * 5), 0)
    );
    assert!(before.current >= 2 && before.total_created >= before.current);
    assert!(
        before
            .to_string()
            .ends_with("0 rejected; the budget takes 20 of 20"),
        "{before}"
    );

    let connect = |_| TcpStream::connect(("127.0.0.1", server.port())).unwrap();
    let _crowd: Vec<TcpStream> = (0..25).map(connect).collect();
    until("the server is full", || {
        let now = mongo.block_on(mongo.server_connections()).unwrap();
        now.available == 0 && now.rejected >= 5
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_who_may_not_ask_for_the_counts_still_starts() {
    let server = MongoServer::start(&["--auth"]);
    let password = "p@ss/w:rd?";
    let first = builder(&server.url("admin")).build().unwrap();
    let roles = [doc! { "role": "readWriteAnyDatabase", "db": "admin" }];
    let create = doc! { "createUser": "app", "pwd": password, "roles": roles.as_slice() };
    first
        .acquire()
        .await
        .unwrap()
        .database("admin")
        .run_command(create)
        .await
        .unwrap();

    let login = MongoDb::new()
        .host("127.0.0.1")
        .port(server.port())
        .user("app");
    let login = login
        .password(password)
        .database("shop")
        .auth_source("admin");
    let pool = with_long_timeouts(login)
        .budget(budget(100, 1))
        .build()
        .unwrap();
    pool.warm_up().await.unwrap();
    let mongo = pool.acquire().await.unwrap();
    mongo
        .collection("orders")
        .insert_one(doc! {})
        .await
        .unwrap();
    let error = mongo.server_connections().await.unwrap_err();
    assert!(error.to_string().contains("Unauthorized"), "{error}");

    // The URL says where the user is kept, though it names none.
    let login: MongoDb = server.url("shop?authSource=admin").parse().unwrap();
    let pool = with_long_timeouts(login.user("app").password(password)).build();
    pool.unwrap().warm_up().await.unwrap();
}
