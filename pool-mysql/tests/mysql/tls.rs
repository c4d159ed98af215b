//! TLS, in a build where rustls cannot choose a provider by itself.

use pool_core::ErrorKind;
use pool_mysql::{MySql, Query, SslMode};
use testkit::mysql::MySqlServer;
use testkit::{Authority, Proxy};

use crate::{builder, patient};

/// Whether the session is encrypted, or why there is none.
async fn encrypts(mysql: MySql) -> Result<bool, String> {
    let db = patient(mysql).build().map_err(|error| error.to_string())?;
    match db
        .query_one("SHOW SESSION STATUS LIKE 'Ssl_cipher'", ())
        .await
    {
        Ok::<(String, String), _>((_, cipher)) => Ok(!cipher.is_empty()),
        Err(error) => {
            let kind = error.as_pool_error().unwrap().kind();
            assert_eq!(kind, ErrorKind::ConnectFailed, "{error}");
            Err(error.to_string())
        }
    }
}

#[track_caller]
fn assert_outcome(outcome: Result<bool, String>, expected: Result<bool, &str>) {
    match (&outcome, expected) {
        (Err(error), Err(words)) => assert!(error.contains(words), "{error}"),
        _ => assert_eq!(outcome, expected.map_err(String::from)),
    }
}

#[tokio::test]
async fn each_mode_checks_what_it_says() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let server = MySqlServer::builder().tls(&ours, &ours.server()).start();
    let trust =
        |authority: &Authority| format!("ssl-ca={}", authority.root().certificate.display());
    let (good, bad) = (trust(&ours), trust(&theirs));
    // The certificate is for `localhost` alone.
    let (name, address) = ("localhost", "127.0.0.1");
    for (host, mode, authority, expected) in [
        (address, "", "", Ok(true)),
        (address, "ssl-mode=DISABLED", "", Ok(false)),
        (address, "ssl-mode=REQUIRED", "", Ok(true)),
        (address, "ssl-mode=REQUIRED", &*bad, Err("UnknownIssuer")),
        (address, "", &*bad, Err("UnknownIssuer")),
        (address, "ssl-mode=VERIFY_CA", &*good, Ok(true)),
        (address, "ssl-mode=VERIFY_CA", &*bad, Err("UnknownIssuer")),
        (address, "ssl-mode=VERIFY_CA", "", Err("needs `ssl-ca`")),
        (
            address,
            "ssl-mode=VERIFY_IDENTITY",
            &*good,
            Err("not valid for name"),
        ),
        (name, "ssl-mode=VERIFY_IDENTITY", &*good, Ok(true)),
        (name, "ssl-mode=VERIFY_IDENTITY", "", Err("UnknownIssuer")),
        (
            name,
            "",
            "ssl-ca=/absent.pem",
            Err("cannot read /absent.pem"),
        ),
        (name, "", "ssl-key=/key.pem", Err("need each other")),
    ] {
        let mysql: MySql = format!("{}?{mode}&{authority}", server.url())
            .parse()
            .unwrap();
        assert_outcome(encrypts(mysql.host(host)).await, expected);
    }

    server.create_user("certified", "pw");
    server.sql("ALTER USER certified REQUIRE X509");
    let mysql: MySql = server.url().parse().unwrap();
    let mysql = mysql.user("certified").password("pw");
    assert_outcome(encrypts(mysql.clone()).await, Err("Access denied"));
    let identity = ours.client("certified");
    let mysql = mysql.ssl_cert(identity.certificate, identity.key);
    assert_outcome(encrypts(mysql).await, Ok(true));
}

#[tokio::test]
async fn a_server_without_tls_is_accepted_only_if_tls_was_merely_preferred() {
    let server = MySqlServer::shared();
    let mysql: MySql = server.url().parse().unwrap();
    assert_outcome(encrypts(mysql.clone()).await, Ok(false));
    let required = mysql.ssl_mode(SslMode::Required);
    assert_outcome(
        encrypts(required).await,
        Err("does not have this capability"),
    );

    let proxy = Proxy::start(server.port());
    let db = builder(&testkit::mysql::url(proxy.port(), "app"))
        .build()
        .unwrap();
    for _ in 0..3 {
        db.acquire().await.unwrap().discard();
    }
    assert_eq!(proxy.accepted(), 4, "only the first connect asks for TLS");
}
