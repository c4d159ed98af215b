use std::time::Duration;

use pool_mongodb::bson::{Document, doc};
use pool_mongodb::driver::Client;
use testkit::mongodb::MongoServer;

use crate::support::Seen::Ready;
use crate::support::{Log, TEST_TIMEOUT, builder, ping, until};

/// The set `one`, whose first member alone votes, and so is its primary.
async fn replica_set<const N: usize>() -> [MongoServer; N] {
    let servers = std::array::from_fn(|_| MongoServer::start(&["--replSet=one"]));
    let member = |(server, id): (&MongoServer, i32)| {
        let (host, weight) = (format!("127.0.0.1:{}", server.port()), i32::from(id == 0));
        doc! { "_id": id, "host": host, "votes": weight, "priority": weight }
    };
    let members: Vec<Document> = servers.iter().zip(0..).map(member).collect();
    let initiate = doc! { "replSetInitiate": { "_id": "one", "members": members } };
    let first = Client::with_uri_str(servers[0].url("?directConnection=true"))
        .await
        .unwrap();
    first.database("admin").run_command(initiate).await.unwrap();
    servers
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_transaction_is_aborted_and_leaves_no_lock() {
    let [server] = replica_set().await;
    let pool = builder(&server.url("shop?replicaSet=one"))
        .max_size(1)
        .build()
        .unwrap();
    {
        let mongo = pool.acquire().await.unwrap();
        let orders = mongo.collection("orders");
        orders.insert_one(doc! { "_id": 1 }).await.unwrap();
        let mut session = mongo.start_session().await.unwrap();
        session.start_transaction().await.unwrap();
        orders
            .insert_one(doc! { "_id": 2 })
            .session(&mut session)
            .await
            .unwrap();
    }
    let mongo = pool.acquire().await.unwrap();
    let orders = mongo.collection("orders");
    assert_eq!(orders.count_documents(doc! {}).await.unwrap(), 1);
    let same_key = orders.insert_one(doc! { "_id": 2 }).into_future();
    let within = Duration::from_secs(30);
    tokio::time::timeout(within, same_key)
        .await
        .expect("still locked")
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_run_across_servers_and_a_lost_secondary_is_no_outage() {
    let [primary, secondary] = replica_set().await;
    let (pool, log) = Log::watch(
        builder(&primary.url("?replicaSet=one"))
            .max_size(1)
            .min_idle(1),
    );
    ping(&pool).await;
    until("each server has a connection", || pool.stats().idle == 2).await;
    let ready = log.only(|seen| matches!(seen, Ready(_)));
    assert!(
        ready
            .iter()
            .all(|id| log.only(|seen| seen == id).len() == 1),
        "{ready:?}"
    );

    secondary.kill();
    let noticed = || pool.stats().connect_failures > 0 && pool.stats().size == 1;
    until("the driver notices", noticed).await;
    drop(pool.try_acquire().unwrap());
    ping(&pool).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_survive_an_election() {
    let servers: [_; 3] = std::array::from_fn(|_| MongoServer::start(&["--replSet=one"]));
    let hosts = servers
        .each_ref()
        .map(|it| format!("127.0.0.1:{}", it.port()));
    let members = hosts
        .iter()
        .zip(0..)
        .map(|(host, id)| doc! { "_id": id, "host": host });
    let config = doc! { "_id": "one", "members": Vec::from_iter(members) };
    let first = Client::with_uri_str(servers[0].url("?directConnection=true"));
    let admin = first.await.unwrap().database("admin");
    admin
        .run_command(doc! { "replSetInitiate": config })
        .await
        .unwrap();

    // With the default settings, the members wait 10 s before they replace a primary that died.
    let url = format!(
        "mongodb://{}/shop?replicaSet=one&w=majority",
        hosts.join(",")
    );
    let pool = builder(&url).acquire_timeout(Duration::from_secs(5));
    let pool = pool
        .validate_after(Duration::from_millis(1))
        .build()
        .unwrap();
    pool.acquire_within(TEST_TIMEOUT).await.map(drop).unwrap();
    let insert = async |id: i32| {
        let mongo = pool.acquire().await.unwrap();
        mongo
            .collection("orders")
            .insert_one(doc! { "_id": id })
            .await
            .unwrap();
        let hello = mongo
            .database("admin")
            .run_command(doc! { "hello": 1 })
            .await;
        hello.unwrap().get_str("me").unwrap().to_owned()
    };
    let old = insert(0).await;
    servers[hosts.iter().position(|host| *host == old).unwrap()].kill();

    // One call has a handle to check, and the others have to open theirs.
    let new = tokio::join!(insert(1), insert(2), insert(3));
    assert!(new.0 != old && new.1 != old && new.2 != old);
    let mongo = pool.acquire().await.unwrap();
    let orders = mongo.collection::<Document>("orders");
    assert_eq!(orders.count_documents(doc! {}).await.unwrap(), 4);
}
