//! TLS, beyond what `like_psql` compares.

use std::fs;
use std::path::Path;

use pool_postgres::Postgres;
use testkit::postgres::PostgresServer;
use testkit::{Authority, Identity, Scratch, run};

use crate::{ask, assert_says, at, pool, refusal, shared};

const ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

fn serve(authority: &Authority, identity: &Identity) -> PostgresServer {
    PostgresServer::builder().tls(authority, identity).start()
}

/// Verifies the server as `name`, with channel binding.
fn verified(server: &PostgresServer, name: &str, root: &Path) -> Postgres {
    let root = root.display();
    let keys = "hostaddr=127.0.0.1 sslmode=verify-full channel_binding=require";
    at(
        &[server.port()],
        &format!("{keys} host={name} sslrootcert={root}"),
    )
}

fn openssl(dir: &Scratch, arguments: &str) {
    run(dir.command("openssl").args(arguments.split(' ')));
}

/// With no extensions, as in the PostgreSQL manual. Before OpenSSL 3.2 that makes it version 1.
fn signed_by_hand(dir: &Scratch, name: &str, signer: &str) -> Identity {
    let key = "-newkey rsa:2048 -nodes -keyout hand.key";
    openssl(
        dir,
        &format!("req -new {key} -subj /CN={name} -out hand.csr"),
    );
    openssl(
        dir,
        &format!("x509 -req -in hand.csr -out hand.crt {signer}"),
    );
    Identity {
        certificate: dir.path().join("hand.crt"),
        key: dir.path().join("hand.key"),
    }
}

#[tokio::test]
async fn a_server_without_tls_is_refused_where_tls_is_required() {
    for (key, cause) in [
        ("sslmode", "does not offer TLS"),
        ("channel_binding", "channel binding"),
    ] {
        let strict = pool(shared().param(key, "require").unwrap());
        assert_says(&refusal(&strict).await, cause);
    }
}

#[tokio::test]
async fn a_common_name_counts_only_where_there_is_no_alternative_name() {
    let authority = Authority::new("ours");
    let root = &authority.root().certificate;
    let plain = serve(
        &authority,
        &authority.issue("*.db.test", &["extendedKeyUsage=serverAuth"]),
    );
    assert_eq!(
        ask(&pool(verified(&plain, "One.DB.test", root)), ENCRYPTED).await,
        "true"
    );
    for other in ["db.test", "a.b.db.test", "one.other.test"] {
        assert_says(
            &refusal(&pool(verified(&plain, other, root))).await,
            "not valid for name",
        );
    }

    let names = ["subjectAltName=DNS:other.test,IP:127.0.0.1"];
    let both = serve(&authority, &authority.issue("db.test", &names));
    assert_says(
        &refusal(&pool(verified(&both, "db.test", root))).await,
        "not valid for name",
    );
    assert_eq!(
        ask(&pool(verified(&both, "127.0.0.1", root)), ENCRYPTED).await,
        "true"
    );
}

#[tokio::test]
async fn a_common_name_does_not_slip_past_an_authoritys_constraints() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    let extensions = [
        "basicConstraints=critical,CA:TRUE",
        "nameConstraints=critical,permitted;DNS:branch.test",
    ];
    let branch = authority.issue("branch", &extensions).copy_to(&dir, "ca");
    dir.write("extensions", "extendedKeyUsage=serverAuth\n");
    let identity = signed_by_hand(
        &dir,
        "db.test",
        "-CA ca.crt -CAkey ca.key -extfile extensions",
    );
    let server = serve(&authority, &identity);
    let db = pool(verified(&server, "db.test", &branch.certificate));
    assert_says(&refusal(&db).await, "not valid for name");
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_root_and_no_other() {
    let (own, lookalike) = (Authority::new("db.test"), Authority::new("db.test"));
    let server = serve(&own, own.root());
    let connect = |name, by: &Authority| pool(verified(&server, name, &by.root().certificate));
    assert_eq!(ask(&connect("db.test", &own), ENCRYPTED).await, "true");
    assert_says(
        &refusal(&connect("other.test", &own)).await,
        "not valid for name",
    );
    assert_says(
        &refusal(&connect("db.test", &lookalike)).await,
        "invalid peer certificate",
    );
}

#[tokio::test]
async fn a_lapsed_certificate_encrypts_but_does_not_verify() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    let lapsed = signed_by_hand(&dir, "db.test", "-key hand.key -days 0");
    let server = serve(&authority, &lapsed);
    let unverified = at(&[server.port()], "sslmode=require channel_binding=require");
    assert_eq!(ask(&pool(unverified), ENCRYPTED).await, "true");

    // It was valid for the second in which it was made.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    let pinned = pool(verified(&server, "db.test", &lapsed.certificate));
    assert_says(&refusal(&pinned).await, "Expired");
}

#[tokio::test]
async fn a_revoked_certificate_is_refused() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    let identity = authority.server();
    let server = serve(&authority, &identity);
    authority.root().copy_to(&dir, "ca");
    identity.copy_to(&dir, "server");
    dir.write("index", "");
    dir.write("number", "01\n");
    dir.write(
        "ca.cnf",
        "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n",
    );
    let ca = "ca -config ca.cnf -cert ca.crt -keyfile ca.key";
    let connect = || {
        openssl(&dir, &format!("{ca} -gencrl -crldays 1 -out list.crl"));
        let postgres = verified(&server, "localhost", &authority.root().certificate);
        pool(
            postgres
                .param("sslcrl", &dir.path().join("list.crl").to_string_lossy())
                .unwrap(),
        )
    };
    assert_eq!(ask(&connect(), ENCRYPTED).await, "true");
    openssl(&dir, &format!("{ca} -revoke server.crt"));
    assert_says(&refusal(&connect()).await, "Revoked");
}

#[tokio::test]
async fn a_renewed_client_certificate_is_used_without_a_restart() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    let server = PostgresServer::builder()
        .tls(&authority, &authority.server())
        .access("hostssl all all 127.0.0.1/32 cert")
        .start();
    let files = Authority::new("theirs")
        .client("pinjam")
        .copy_to(&dir, "hand");
    let (certificate, key) = (files.certificate.display(), files.key.display());
    let keys = format!("sslmode=require sslcert={certificate} sslkey={key}");
    let db = pool(at(&[server.port()], &keys));
    assert_says(
        &db.warm_up().await.unwrap_err().to_string(),
        "cannot connect",
    );

    authority.root().copy_to(&dir, "ca");
    signed_by_hand(&dir, "pinjam", "-CA ca.crt -CAkey ca.key");
    assert_eq!(ask(&db, ENCRYPTED).await, "true");
}

#[tokio::test]
async fn a_named_file_that_is_of_no_use_is_an_error_and_not_a_downgrade() {
    let authority = Authority::new("ours");
    let server = serve(&authority, &authority.server());
    let client = authority.client("pinjam");
    let with = |key: &str, value: &str| {
        let keys = format!("sslcert={}", client.certificate.display());
        pool(at(&[server.port()], &keys).param(key, value).unwrap())
    };
    assert_says(
        &refusal(&with("sslrootcert", "/no/such/file")).await,
        "`sslrootcert` (/no/such/file)",
    );
    assert_says(
        &refusal(&with("sslkey", &client.certificate.to_string_lossy())).await,
        "unencrypted PEM",
    );

    let key = fs::read_to_string(&client.key).unwrap();
    let words = refusal(&with("sslkey", &key)).await;
    assert!(words.contains("not a path") && !words.contains(key.lines().nth(1).unwrap()));
}

#[tokio::test]
async fn a_direct_handshake_works_with_the_servers_that_know_it() {
    let authority = Authority::new("ours");
    let server = serve(&authority, &authority.server());
    let keys = "sslmode=require sslnegotiation=direct channel_binding=require";
    let outcome = pool(at(&[server.port()], keys)).warm_up().await;
    let knows = server.sql("SELECT current_setting('server_version_num')::int >= 170000");
    assert_eq!(outcome.is_ok(), knows == "t", "{outcome:?}");
}

#[tokio::test]
async fn a_key_that_the_tls_library_lacks_is_an_error_and_not_a_downgrade() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -keyout big.key";
    openssl(&dir, &format!("req -x509 {key} -subj /CN=db -out big.crt"));
    let identity = Identity {
        certificate: dir.path().join("big.crt"),
        key: dir.path().join("big.key"),
    };
    let server = serve(&authority, &identity);
    for keys in ["", "ssl_max_protocol_version=TLSv1.2"] {
        let words = refusal(&pool(at(&[server.port()], keys))).await;
        assert_says(&words, "P-521");
        assert_says(&words, "sslmode=disable");
    }
}

#[tokio::test]
async fn a_certificate_of_version_1_is_verified_against_the_root_file() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    authority.root().copy_to(&dir, "ca");
    let identity = signed_by_hand(&dir, "db.test", "-CA ca.crt -CAkey ca.key");
    let server = serve(&authority, &identity);
    let root = &authority.root().certificate;
    for keys in ["", "ssl_max_protocol_version=TLSv1.2"] {
        let keys = format!("{keys} sslrootcert={}", root.display());
        let db = pool(at(&[server.port()], &keys));
        assert_eq!(ask(&db, ENCRYPTED).await, "true");
    }
    let connect = |name, root| pool(verified(&server, name, root));
    assert_eq!(ask(&connect("db.test", root), ENCRYPTED).await, "true");
    refusal(&connect("other.test", root)).await;
    let lookalike = Authority::new("ours");
    refusal(&connect("db.test", &lookalike.root().certificate)).await;
}

#[tokio::test]
async fn a_certificate_of_version_1_needs_an_issuer_that_may_sign() {
    let (dir, authority) = (Scratch::new(), Authority::new("ours"));
    let leaf = authority.issue("leaf", &["basicConstraints=CA:FALSE"]);
    let leaf = leaf.copy_to(&dir, "ca");
    let identity = signed_by_hand(&dir, "db.test", "-CA ca.crt -CAkey ca.key");
    let server = serve(&authority, &identity);
    // With extensions the certificate is of version 3, where any root is taken for an authority.
    let fields = run(dir
        .command("openssl")
        .args(["x509", "-text", "-in", "hand.crt"]));
    let outcome = pool(verified(&server, "db.test", &leaf.certificate))
        .warm_up()
        .await;
    assert_eq!(outcome.is_err(), fields.contains("Version: 1"));
}

#[tokio::test]
async fn certificates_and_keys_can_be_given_as_text() {
    let authority = Authority::new("ours");
    let server = PostgresServer::builder()
        .tls(&authority, &authority.server())
        .access("hostssl all all 127.0.0.1/32 cert")
        .start();
    let read = |path| fs::read_to_string(path).unwrap();
    let (client, stranger) = (authority.client("pinjam"), Authority::new("theirs"));
    let (root, key) = (read(&authority.root().certificate), read(&client.key));
    let connector = |host: &str, root: &str, key: &str| {
        at(&[server.port()], &format!("host={host} hostaddr=127.0.0.1"))
            .root_certificates_pem(root)
            .client_certificate_pem(read(&client.certificate), key)
    };
    let good = connector("localhost", &root, &key);
    assert!(!format!("{good:?}").contains(key.lines().nth(1).unwrap()));
    assert_eq!(ask(&pool(good), ENCRYPTED).await, "true");

    let other_root = read(&stranger.root().certificate);
    for (bad, cause) in [
        (connector("other.test", &root, &key), "not valid for name"),
        (connector("localhost", &other_root, &key), "UnknownIssuer"),
        (connector("localhost", "", &key), "`sslrootcert`"),
        (connector("localhost", &root, &root), "`sslkey`"),
    ] {
        assert_says(&refusal(&pool(bad)).await, cause);
    }
}
