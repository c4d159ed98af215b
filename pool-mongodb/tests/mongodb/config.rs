use std::time::Duration;

use pool_core::{ErrorKind, Pool};
use pool_mongodb::MongoDb;
use testkit::mongodb::MongoServer;

use crate::support::{builder, with_long_timeouts};

fn refusal(url: &str) -> String {
    url.parse::<MongoDb>().unwrap_err().to_string()
}

#[test]
fn a_url_is_read_as_people_type_it() {
    let server: MongoDb = " MongoDB://a,b:1/shop?w=majority\r\n".parse().unwrap();
    let expected = r#"MongoDb { hosts: "a:27017,b:1", database: Some("shop"), .. }"#;
    assert_eq!(format!("{server:?}"), expected);
    let quoted: MongoDb = "\"mongodb://a,b:1/shop\"\n".parse().unwrap();
    assert_eq!(format!("{quoted:?}"), expected);
    assert!(refusal("localhost:27017").contains("starts with `mongodb://`"));
    assert!(refusal("postgres://localhost").contains("scheme"));
}

#[test]
fn a_pool_option_in_the_url_is_refused_with_our_name_for_it() {
    for (theirs, ours) in [
        ("maxPoolSize", "max_size"),
        ("MINPOOLSIZE", "min_idle"),
        ("maxConnecting", "max_connecting"),
        ("maxIdleTimeMS", "idle_timeout"),
        ("waitQueueTimeoutMS", "acquire_timeout"),
    ] {
        let error = refusal(&format!("mongodb://localhost/?w=1&{theirs}=5"));
        assert!(error.contains(theirs) && error.contains(ours), "{error}");
    }
}

#[test]
fn a_connect_timeout_in_the_url_must_agree_with_the_pools() {
    let builder = || builder("mongodb://localhost/?connectTimeoutMS=3000");
    assert!(
        builder()
            .build()
            .unwrap_err()
            .to_string()
            .contains("`connect_timeout`")
    );
    builder()
        .connect_timeout(Duration::from_secs(3))
        .build()
        .unwrap();
}

#[test]
fn a_url_that_could_never_connect_is_a_configuration_error() {
    for (url, cause) in [
        (
            "mongodb://localhost/?socketTimeoutMS=5000",
            "socketTimeoutMS",
        ),
        (
            "mongodb+srv://db.example.invalid/?SOCKETTIMEOUTMS=0",
            "socketTimeoutMS",
        ),
        (
            "mongodb://localhost/?heartbeatFrequencyMS=100",
            "at least 500ms",
        ),
        (
            "mongodb://localhost:1,localhost:2/?directConnection=true",
            "directConnection",
        ),
        ("mongodb://localhost/?w=0&journal=true", "w=0"),
    ] {
        let error = refusal(url);
        assert!(error.contains(cause), "{error}");
    }
    "mongodb+srv://db.example.invalid/"
        .parse::<MongoDb>()
        .unwrap();
}

#[test]
fn serde_reads_a_url() {
    use serde::de::value::{Error, StrDeserializer};
    let read = |url| serde::Deserialize::deserialize(StrDeserializer::<Error>::new(url));
    let server: MongoDb = read("mongodb://db/shop").unwrap();
    assert!(format!("{server:?}").contains("db:27017"));
    assert!(read("mongodb://db/?maxPoolSize=1").is_err());
}

#[test]
fn a_password_needs_a_user() {
    let error = Pool::builder(MongoDb::new().password("hunter2"))
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("needs a `user`"));
}

#[tokio::test]
async fn the_drivers_options_cannot_override_a_limit() {
    let server: MongoDb = MongoServer::shared().url("test").parse().unwrap();
    let server = server.options(|options| options.max_pool_size = Some(100));
    let error = with_long_timeouts(server)
        .build()
        .unwrap()
        .acquire()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    assert!(error.to_string().contains("`max_size`"), "{error}");
}

#[test]
fn no_part_of_a_password_is_echoed() {
    for url in [
        "mongodb://app:hunter2@localhost:x",
        "mongodb://app:hunter2?hunter2@localhost",
        "mongodb://app:1?hunter2=hunter2@localhost",
        "mongodb://app:hunter2/hunter2@localhost",
        "mongodb://app:hunter2@hunter2@localhost",
        "mongodb://app:hunter2%zz@localhost",
        "mongodb://app:hunter2",
        "app:hunter2@localhost",
        "mongodb://app:hunter2@localhost",
        "mongodb://localhost/?password=hunter2",
    ] {
        let shown = format!("{:?}", url.parse::<MongoDb>());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
