//! TLS, in a build where rustls cannot choose a provider by itself.

use std::process::Command;

use pool_core::ErrorKind;
use pool_mysql::{MySql, Query, SslMode};
use testkit::mysql::{MySqlServer, is_mariadb};
use testkit::{Authority, Identity, Proxy};

use crate::{builder, with_long_timeouts};

/// Whether the session is encrypted, or why there is none.
async fn encrypts(mysql: MySql) -> Result<bool, String> {
    let db = with_long_timeouts(mysql)
        .build()
        .map_err(|error| error.to_string())?;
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
            Err("cannot use `ssl-ca` (/absent.pem)"),
        ),
        (name, "", "ssl-key=/key.pem", Err("need each other")),
        (name, "", "sslcert=/ca.pem", Err("use `ssl-ca`")),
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
    let pem = |path| std::fs::read(path).unwrap();
    let in_memory = (mysql
        .clone()
        .root_certificates_pem(pem(&ours.root().certificate)))
    .client_certificate_pem(pem(&identity.certificate), pem(&identity.key));
    assert_outcome(encrypts(in_memory).await, Ok(true));
    let mysql = mysql.ssl_cert(identity.certificate, identity.key);
    assert_outcome(encrypts(mysql).await, Ok(true));
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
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
    assert_eq!(proxy.accepted(), 3, "finding that out takes no connect");
}

#[tokio::test]
async fn certificates_that_the_mysql_client_accepts_are_accepted() {
    let ours = Authority::new("ours");
    let ca = format!(
        "ssl-mode=VERIFY_CA&ssl-ca={}",
        ours.root().certificate.display()
    );
    // MySQL makes certificates like this for itself: they name no host at all.
    let nameless = ours.issue(
        "MySQL_Server_Auto_Generated_Server_Certificate",
        &["basicConstraints=CA:FALSE"],
    );
    for identity in [version_1(&ours), nameless] {
        let server = MySqlServer::builder().tls(&ours, &identity).start();
        for options in ["", &ca] {
            let mysql = format!("{}?{options}", server.url()).parse().unwrap();
            assert_outcome(encrypts(mysql).await, Ok(true));
        }
    }
    if !is_mariadb() {
        let server = MySqlServer::builder()
            .setting("ssl-session-cache-mode", "ON")
            .start();
        let mysql: MySql = server.url().parse().unwrap();
        let own_authority = server.dir().path().join("data/ca.pem");
        assert_outcome(encrypts(mysql.ssl_ca(own_authority)).await, Ok(true));
    }
}

#[tokio::test]
async fn other_tools_urls_connect_as_they_ask() {
    let ours = Authority::new("ours");
    let server = MySqlServer::builder().tls(&ours, &ours.server()).start();
    server.sql("CREATE DATABASE `test@replica`");
    let url = server
        .url()
        .replace("mysql:", "mysql2:")
        .replace("/app", "/test@replica");
    let trusting = format!("ssl-ca={}", ours.root().certificate.display());
    for (options, expected) in [
        (r#"ssl={"rejectUnauthorized":true}"#, Err("UnknownIssuer")),
        (r#"ssl={"rejectUnauthorized":false}"#, Ok(true)),
        (&format!("tls=true&{trusting}"), Err("not valid for name")),
        ("useSSL=true", Ok(true)),
        ("useSSL=false", Ok(false)),
        (
            &format!("socket=({})", server.socket().display()),
            Ok(false),
        ),
    ] {
        assert_outcome(
            encrypts(format!("{url}?{options}").parse().unwrap()).await,
            expected,
        );
    }
}

/// On MySQL this is `caching_sha2_password`. A user's first login finds the server's cache empty, and
/// so must send the password: under TLS, on the socket, or encrypted with the server's key.
#[tokio::test]
async fn a_first_and_a_later_login_work_on_every_transport() {
    let ours = Authority::new("ours");
    let server = MySqlServer::builder().tls(&ours, &ours.server()).start();
    let socket = format!("socket={}", server.socket().display());
    for (index, options) in ["ssl-mode=DISABLED", "ssl-mode=REQUIRED", &socket]
        .iter()
        .enumerate()
    {
        for password in ["", "longer than the nonce of twenty bytes, é"] {
            let user = format!("user{index}_{}", password.len());
            server.create_user(&user, password);
            let mysql = format!("{}?{options}", server.url())
                .parse::<MySql>()
                .unwrap()
                .user(user);
            assert_outcome(
                encrypts(mysql.clone().password("wrong")).await,
                Err("Access denied"),
            );
            for _ in 0..2 {
                assert_outcome(
                    encrypts(mysql.clone().password(password)).await,
                    Ok(index == 1),
                );
            }
        }
    }
}

/// A certificate of X.509 version 1, as `openssl x509 -req` made by default before OpenSSL 3.2.
fn version_1(authority: &Authority) -> Identity {
    let (identity, root) = (authority.server(), authority.root());
    let request = identity.certificate.with_extension("csr");
    let mut openssl = Command::new("openssl");
    openssl
        .args(["req", "-new", "-subj", "/CN=old", "-key"])
        .arg(&identity.key);
    testkit::run(openssl.arg("-out").arg(&request));
    let mut openssl = Command::new("openssl");
    openssl
        .args(["x509", "-req", "-set_serial", "9", "-in"])
        .arg(&request);
    openssl
        .arg("-CA")
        .arg(&root.certificate)
        .arg("-CAkey")
        .arg(&root.key);
    testkit::run(openssl.arg("-out").arg(&identity.certificate));
    identity
}
