use std::fs;

use pool_core::ErrorKind;
use pool_mongodb::bson::{Document, doc};
use testkit::Authority;
use testkit::mongodb::MongoServer;

use crate::support::{builder, ping, shared};

#[test]
fn a_thread_needs_no_runtime() {
    let pool = builder(&MongoServer::shared().url("threads"))
        .build()
        .unwrap();
    let mongo = pool.pinjam().unwrap();
    let names = mongo.collection::<Document>("names");
    assert_eq!(names.namespace().db, "threads");
    mongo.block_on(names.insert_one(doc! { "_id": 1 })).unwrap();
    assert_eq!(
        mongo.block_on(names.find_one(doc! {})).unwrap(),
        Some(doc! { "_id": 1 })
    );
}

#[tokio::test]
async fn a_task_on_a_single_thread_is_served_and_try_acquire_lends_what_is_idle() {
    let pool = shared().max_size(1).build().unwrap();
    assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::NotReady);
    ping(&pool).await;
    drop(pool.try_acquire().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_checks_the_servers_certificate() {
    let authority = Authority::new("tests");
    let identity = authority.server();
    let bundle = identity.key.with_extension("bundle");
    let parts = [&identity.key, &identity.certificate].map(|path| fs::read(path).unwrap());
    fs::write(&bundle, parts.concat()).unwrap();
    let root = authority.root().certificate.display();
    let server = MongoServer::start(&[
        "--tlsMode=requireTLS",
        "--tlsAllowConnectionsWithoutCertificates",
        &format!("--tlsCertificateKeyFile={}", bundle.display()),
        &format!("--tlsCAFile={root}"),
    ]);

    let url = format!("mongodb://localhost:{}/?tls=true", server.port());
    let error = builder(&url).build().unwrap().warm_up().await.unwrap_err();
    assert!(error.to_string().contains("UnknownIssuer"), "{error}");
    ping(&builder(&format!("{url}&tlsCAFile={root}")).build().unwrap()).await;
}
