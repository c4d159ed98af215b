//! Connection strings, without a server.

use pool_core::Pool;
use pool_postgres::Postgres;

use crate::{TEST_TIMEOUT, assert_says, builder, parse};

fn error(text: &str) -> String {
    text.parse::<Postgres>().unwrap_err().to_string()
}

fn build_error(postgres: Postgres) -> String {
    builder(postgres).build().map(drop).unwrap_err().to_string()
}

#[test]
fn the_strings_of_hosted_services_are_taken() {
    for query in [
        "sslmode=require&channel_binding=require",
        "sslmode=require&options=endpoint%3Dep-cool-123",
        "pgbouncer=true&connect_timeout=15&sslmode=require",
        "sslmode=require&supa=base-pooler.x",
        "sslmode=require&workaround=supabase-pooler.vercel",
        "sslmode=verify-full&sslrootcert=system&sslnegotiation=direct",
        "sslmode=verify-full&options=--cluster%3Dfoo-123",
        "host=/cloudsql/project:region:instance",
        "ssl=true&user=admin@server",
        "schema=public",
        "uselibpqcompat=true&sslmode=require&gssencmode=disable&client_encoding=utf8",
    ] {
        let url = format!("postgresql://app.ref:pw@db.invalid:6543/shop?{query}");
        Pool::builder(parse(&url)).build().unwrap();
    }
}

#[test]
fn case_spaces_and_line_ends_make_no_difference() {
    let clean = format!("{:?}", parse("postgres://u@h:1/d?sslmode=require"));
    assert_eq!(
        clean,
        r#"Postgres { dbname: "d", host: "h", port: "1", sslmode: "require", user: "u" }"#
    );
    for typed in [
        " \u{9}POSTGRESQL://u@h:1/d?SSLMode=require\r\n",
        "\u{feff}postgres://u@h:1/d?sslmode=require&",
        "\"postgres://u@h:1/d?sslmode=require\"\r\n",
        " 'postgres://u@h:1/d?sslmode=require'",
        "\"host=h port=1 user='u' dbname=d sslmode=require\"",
        "Host = h\r\nPORT=1\tuser='u' dbname=d sslmode=require\n",
    ] {
        assert_eq!(format!("{:?}", parse(typed)), clean);
    }
    parse("sslmode=' Verify-Full '");
}

#[test]
fn a_bad_string_is_refused_with_its_cause() {
    for (text, cause) in [
        (" \n", "empty"),
        ("mysql://h/d", "`postgres://`"),
        ("\"postgres://h/d", "quote"),
        ("localhost", "`key=value`"),
        ("host=h sslmod=require", "unknown key `sslmod`"),
        ("postgres://h/d?colour=red", "unknown key `colour`"),
        ("postgres://h/d?sslmode=yes", "verify-ca, verify-full"),
        ("postgres://h/d?sslmode=", "`sslmode` must be"),
        ("postgres://h:65536/d", "`port` must be"),
        ("postgres://[::1/d", "IPv6"),
        ("host=h:5432", "without a port"),
        ("hostaddr=h", "IP address"),
        ("connect_timeout=5s", "no unit"),
        ("postgres://h/d%00", "NUL"),
        ("postgres://h/d%ff", "UTF-8"),
        ("gssencmode=require", "`gssencmode` must be"),
        ("require_auth=scram-sha-256", "not supported"),
        ("replication=database", "not supported"),
    ] {
        assert_says(&error(text), cause);
    }
}

#[test]
fn a_pool_option_in_a_string_is_refused_with_ours() {
    assert_says(&error("postgres://h/d?connection_limit=1"), "`max_size`");
    assert_says(&error("host=h pool_max_conn_lifetime=1h"), "`max_lifetime`");
    assert_says(&error("postgres://h/d?pool_timeout=2"), "`acquire_timeout`");
    let longer = format!("host=h connect_timeout={}", TEST_TIMEOUT.as_secs() + 1);
    assert_says(&build_error(parse(&longer)), "the pool's `connect_timeout`");
}

#[test]
fn what_does_not_add_up_stops_the_pool_from_being_built() {
    for (text, cause) in [
        ("host=a,b port=1,2,3", "`port` has 3 entries"),
        ("host=a,b hostaddr=127.0.0.1", "`hostaddr` has 1"),
        ("sslrootcert=system sslmode=require", "verify-full"),
        ("sslnegotiation=direct", "sslmode=require"),
        ("sslmode=disable channel_binding=require", "needs TLS"),
        ("ssl_max_protocol_version=TLSv1.1", "TLSv1.2"),
    ] {
        assert_says(&build_error(parse(text)), cause);
    }
    let new = Postgres::new;
    assert_says(&build_error(new().user("a\0database\0b")), "NUL");
    assert_says(&build_error(new().role("a\0")), "NUL");
    assert_says(&build_error(new().setting("a=1 -c b", "2")), "not the name");
    assert_says(
        &build_error(new().setting("a.b", "x".repeat(10_000))),
        "a server accepts",
    );
}

#[test]
fn a_password_that_lacks_its_escapes_is_not_shown() {
    for text in [
        "postgres://u:SECRET/SECRET@h/d",
        "postgres://u:123/SECRET@h/d",
        "postgres://u:SECRET@SECRET@h/d",
        "postgres://u:SECRET@SECRET/SECRET@h/d",
        "postgres://u:SECRET%SECRET@h/d",
        "postgres://u:SECRET",
        "postgres://h?password=SECRET@SECRET",
        "postgres://h/d?password=SECRET&SECRET",
        "postgres:/u:SECRET@h/d?sslmode=require",
        "mysql://u:SECRET@h/d?a=b",
        "host=postgres://u:SECRET@h/d",
        "DATABASE_URL=postgres://u:SECRET@h/d",
        "password=SECRET SECRET",
        "password='SECRET",
        "user= password=SECRET",
    ] {
        assert!(!error(text).contains("SECRET"), "{}", error(text));
    }
}

#[test]
fn pairs_with_another_drivers_separator_are_refused_without_showing_the_password() {
    for text in [
        "User=app;Password=SECRET;Host=db",
        "user=app; password=SECRET; host=db;",
        "Password=SECRET;Host=db",
        "Server=db;Port=5432;User Id=app;Password=SECRET;",
        "User ID=app;Pwd=SECRET",
        "user=app;passphrase=SECRET",
        "user=app,password=SECRET",
        "dbname=shop&password=SECRET",
        "postgres://db/shop;user=app;password=SECRET",
        "postgres://db/shop&password=SECRET",
    ] {
        let error = error(text);
        assert_says(&error, "`Key=value;Key=value`");
        assert!(!error.contains("SECRET"), "{error}");
    }
    for text in [
        "password=a;b=c",
        "password='a;host=b' user='a;b=c'",
        "postgres://u:a;host=b@h/d",
        "options=--search_path=a,b",
    ] {
        parse(text);
    }
}

#[test]
fn debug_hides_every_secret() {
    let postgres = parse("host=h password=SECRET sslpassword=SECRET options='-c a.b=SECRET'");
    let postgres = postgres.param("sslkey", "-----BEGIN SECRET").unwrap();
    let shown = format!("{:#?}", postgres.setting("app.key", "SECRET"));
    assert!(
        shown.contains("app.key") && !shown.contains("SECRET"),
        "{shown}"
    );
}

#[test]
fn a_config_file_gives_the_connector_as_a_string() {
    use serde::Deserialize;
    use serde::de::value::{Error, StrDeserializer};

    let read = |text| Postgres::deserialize(StrDeserializer::<Error>::new(text));
    assert_says(&format!("{:?}", read("postgres://h/shop").unwrap()), "shop");
    assert_says(&read("hots=h").unwrap_err().to_string(), "`hots`");
}
