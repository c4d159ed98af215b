//! The same strings, variables and files, given to psql and to a pool.
//!
//! Every string here leads to a server of this file's own, or nowhere.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::LazyLock;

use pool_postgres::Postgres;
use testkit::postgres::{self, PASSWORD, PostgresServer};
use testkit::{Authority, ClosedPort, Identity, Scratch};

use crate::fuzz::{jumble, seeds};
use crate::{ask, assert_says, builder, pool};

/// All that a connection string can decide, as the server saw it.
const SESSION: &str = "concat_ws('|', 'session', session_user, current_database(), \
    replace(current_setting('application_name'), 'psql', ''), current_setting('work_mem'), \
    current_setting('timezone'), inet_server_addr(), \
    (SELECT concat_ws('|', version, client_dn) FROM pg_stat_ssl WHERE pid = pg_backend_pid()), 'end')";

struct World {
    server: PostgresServer,
    authority: Authority,
    stranger: Authority,
    client: Identity,
    closed: ClosedPort,
}

static WORLD: LazyLock<World> = LazyLock::new(|| {
    let authority = Authority::new("ours");
    let server = PostgresServer::builder()
        .tls(&authority, &authority.server())
        .access("hostnossl all tls_only 127.0.0.1/32 reject")
        .access("hostssl all plain_only 127.0.0.1/32 reject")
        .access("hostssl all certified 127.0.0.1/32 cert")
        .access("host all tls_only,plain_only,anyone 127.0.0.1/32 trust")
        .start();
    for role in ["tls_only", "plain_only", "certified", "anyone"] {
        server.sql(&format!("CREATE ROLE {role} LOGIN"));
    }
    server.sql(r#"CREATE ROLE "o d@d:" LOGIN PASSWORD 'p@s:s/w\ ''é?'"#);
    server.sql(r#"CREATE DATABASE "d b/é?""#);
    server.sql("CREATE DATABASE pinjam");
    World {
        server,
        client: authority.client("certified"),
        authority,
        stranger: Authority::new("theirs"),
        closed: ClosedPort::any(),
    }
});

/// A user with a home directory, who runs both programs with nothing else in the environment.
struct User(Scratch);

impl User {
    fn new() -> Self {
        // A process cannot safely change its own variables, so the pool runs in a copy of this one.
        if let Ok(text) = env::var("CONNECT_TO") {
            println!("{}", connect(&text));
            std::process::exit(0);
        }
        Self(Scratch::new())
    }

    fn expand(&self, text: &str) -> String {
        let World {
            server,
            authority,
            stranger,
            client,
            closed,
        } = &*WORLD;
        let text = (text.replace("$URL", "postgres://pinjam:$PW@127.0.0.1:$PORT"))
            .replace("$LOGIN", "$AT user=pinjam password=$PW")
            .replace("$AT", "host=127.0.0.1 port=$PORT dbname=postgres")
            .replace("$NAMED", "host=localhost hostaddr=127.0.0.1")
            .replace("$PORT", &server.port().to_string())
            .replace("$CLOSED", &closed.port().to_string())
            .replace("$PW", PASSWORD)
            .replace(
                "$%DIR",
                &server.dir().path().to_string_lossy().replace('/', "%2F"),
            );
        let paths = [
            ("$DIR", server.dir().path()),
            ("$HOME", self.0.path()),
            ("$ROOT", &authority.root().certificate),
            ("$STRANGER", &stranger.root().certificate),
            ("$CERT", &client.certificate),
            ("$KEY", &client.key),
        ];
        paths.iter().fold(text, |text, (name, path)| {
            text.replace(name, &path.to_string_lossy())
        })
    }

    fn write(&self, name: &str, contents: &str) {
        self.0.write(name, self.expand(contents));
    }

    /// What a program prints, with `variables` as `NAME=value;..`.
    fn run(&self, mut command: Command, variables: &str) -> String {
        // Should a string name no host, this is the one.
        command.env("PGHOST", WORLD.server.dir().path());
        command.env("PGPORT", WORLD.closed.port().to_string());
        let variables = self.expand(variables);
        command.envs(variables.split(';').filter_map(|pair| pair.split_once('=')));
        let output = command.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn psql(&self, variables: &str, text: &str) -> String {
        let mut psql = self.0.command(postgres::program("psql"));
        psql.env("PGCLIENTENCODING", "UTF8");
        psql.args([
            "-XAtw",
            "-d",
            &self.expand(text),
            "-c",
            &format!("SELECT {SESSION}"),
        ]);
        self.run(psql, variables)
    }

    fn pool(&self, variables: &str, text: &str) -> String {
        let mut copy = self.0.command(env::current_exe().unwrap());
        copy.args(["like_psql::urls_and", "--nocapture"]);
        copy.env("CONNECT_TO", self.expand(text));
        self.run(copy, variables)
    }

    /// Both programs get the same session, or neither gets one. Answers which.
    fn compare(&self, variables: &str, text: &str) -> bool {
        let (theirs, ours) = (self.psql(variables, text), self.pool(variables, text));
        assert!(
            session(&ours).is_some() || ours.contains("refused: "),
            "{ours}"
        );
        assert_eq!(
            session(&ours),
            session(&theirs),
            "{variables} {text}\n{ours}\n{theirs}"
        );
        session(&ours).is_some()
    }

    #[track_caller]
    fn both_connect(&self, variables: &str, text: &str) {
        assert!(
            self.compare(variables, text),
            "neither took: {variables} {text}"
        );
    }

    #[track_caller]
    fn both_fail(&self, variables: &str, text: &str) {
        assert!(
            !self.compare(variables, text),
            "both took: {variables} {text}"
        );
    }
}

fn session(output: &str) -> Option<&str> {
    Some(output.split_once("session|")?.1.rsplit_once("|end")?.0)
}

#[tokio::main(flavor = "current_thread")]
async fn connect(text: &str) -> String {
    let attempt = async {
        let postgres: Postgres = text.parse()?;
        builder(postgres.clone()).build()?.warm_up().await?;
        Ok::<_, pool_core::BoxError>(ask(&pool(postgres), SESSION).await)
    };
    attempt
        .await
        .unwrap_or_else(|error| format!("refused: {error}"))
}

#[test]
fn urls_and_keywords_give_the_session_that_psql_gets() {
    let user = User::new();
    for text in [
        "$URL",
        "$URL/",
        "$URL/postgres?",
        "$URL?dbname=postgres",
        "$URL/nothing?dbname=postgres&application_name=a+b%20c@d/e?f#g&",
        "$URL/postgres?options=-c%20work_mem%3D7MB&connect_timeout=50",
        "$URL/postgres?ssl=true",
        "$URL/postgres?sslmode=require&sslmode=disable",
        "$URL/postgres?%61pplication_name=x&keepalives_count=2&gssencmode=disable",
        "postgresql://pinjam:$PW@127.0.0.1:$CLOSED/postgres?port=$PORT",
        "postgres://pinjam:$PW@127.0.0.1:$CLOSED,127.0.0.1:$PORT/postgres",
        "postgres://pinjam:$PW@[127.0.0.1]:$PORT/postgres",
        "postgres://pinjam:$PW@/postgres?host=127.0.0.1,127.0.0.1&port=$CLOSED,$PORT",
        "postgres://pinjam@/postgres?host=$DIR&port=$PORT",
        "postgres://pinjam@$%DIR:$PORT/postgres?sslmode=verify-full",
        "postgres://pinjam@:$PORT",
        "postgres://anyone:@127.0.0.1:$PORT/postgres",
        "postgres://o%20d%40d%3A:p%40s:s%2Fw\\%20'é?@127.0.0.1:$PORT/d%20b/é%3F",
        r"$AT user='o d@d:' password='p@s:s/w\\ \'é?' dbname=d\ b/é?",
        "  $LOGIN\n\tapplication_name = 'a b'options='-c work_mem=7MB'",
        "$LOGIN application_name=it's dbname=''",
        "$LOGIN application_name= a=b",
        "$LOGIN application_name=postgres://x",
        "$LOGIN host='' hostaddr=127.0.0.1",
        "$LOGIN host=no.such.name.invalid hostaddr=127.0.0.1",
        "$LOGIN host=$DIR/missing,$DIR",
        "$LOGIN target_session_attrs=read-write requiressl=1",
        "$LOGIN target_session_attrs=prefer-standby",
    ] {
        user.both_connect("", text);
    }
    for text in [
        "$URL/nothing",
        "$URL/postgres?nonsense=1",
        "$URL/postgres?sslmode",
        "$URL/postgres?application_name=a=b",
        "$URL/postgres?application_name=%zz",
        "$URL/postgres?application_name=%00",
        "$URL/postgres?&sslmode=disable",
        "$LOGIN application_name='open",
        "$LOGIN stray",
        "$LOGIN port=$PORT,$PORT",
        "$LOGIN port=0",
        "$LOGIN password=wrong",
        "$LOGIN password=''",
        "$LOGIN connect_timeout=soon",
        "$LOGIN options='-c nonsense=1'",
        "$LOGIN target_session_attrs=standby",
        "$LOGIN target_session_attrs=read-only",
    ] {
        user.both_fail("", text);
    }
}

#[test]
fn random_endings_are_read_as_psql_reads_them() {
    let user = User::new();
    let keywords = [
        "x application_name=",
        "x application_name",
        "=",
        " ",
        "\t",
        "'",
        "'",
        "\\",
        "a",
        "b",
    ];
    let query = [
        "&application_name=",
        "=",
        "&",
        "%",
        "%20",
        "%3d",
        "%4",
        "1",
        "x",
        "x",
        "@",
        "?",
        "/",
        ":",
        "+",
        "#",
    ];
    let mut outcomes = [0; 2];
    for mut rng in seeds(60) {
        for (start, pieces) in [
            ("$LOGIN sslmode=disable application_name=", &keywords[..]),
            ("$URL/postgres?sslmode=disable&application_name=", &query),
        ] {
            let text = format!("{start}{}", jumble(&mut rng, pieces, 6));
            outcomes[usize::from(user.compare("", &text))] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 10), "{outcomes:?}");
}

#[test]
fn every_sslmode_meets_every_server_rule_as_in_psql() {
    let user = User::new();
    let mut connected = 0;
    for mode in [
        "disable",
        "allow",
        "prefer",
        "require",
        "verify-ca",
        "verify-full",
    ] {
        for rest in [
            "user=anyone",
            "user=tls_only",
            "user=plain_only",
            "user=anyone sslrootcert=$ROOT",
            "user=anyone sslrootcert=$ROOT $NAMED",
            "user=anyone sslrootcert=$STRANGER $NAMED",
        ] {
            connected += usize::from(user.compare("", &format!("$AT sslmode={mode} {rest}")));
        }
    }
    assert_eq!(connected, 5 + 6 + 6 + 4 + 2 + 1);
}

#[test]
fn certificates_and_channel_binding_work_as_in_psql() {
    let user = User::new();
    let certified = "$AT $NAMED user=certified sslmode=verify-full";
    user.both_connect(
        "",
        &format!("{certified} sslrootcert=$ROOT sslcert=$CERT sslkey=$KEY"),
    );
    user.both_connect(
        "PGSSLROOTCERT=$ROOT;PGSSLCERT=$CERT;PGSSLKEY=$KEY",
        certified,
    );
    user.both_fail("PGSSLROOTCERT=$ROOT", certified);
    user.both_fail("PGSSLROOTCERT=$ROOT;PGSSLCERT=$CERT", certified);
    user.both_connect("", "$LOGIN channel_binding=require");
    user.both_connect(
        "",
        "$LOGIN channel_binding=require ssl_max_protocol_version=TLSv1.2",
    );
    user.both_fail("", "$AT user=anyone channel_binding=require");

    fs::create_dir(user.0.path().join(".postgresql")).unwrap();
    WORLD.client.copy_to(&user.0, ".postgresql/postgresql");
    WORLD.authority.root().copy_to(&user.0, ".postgresql/root");
    user.both_connect("", certified);
}

#[test]
fn the_systems_roots_serve_verify_full() {
    let user = User::new();
    for text in [
        "$LOGIN $NAMED sslrootcert=system",
        "$LOGIN $NAMED sslmode=verify-full",
    ] {
        assert_says(&user.pool("SSL_CERT_FILE=$ROOT", text), "TLSv1.3");
        assert_says(&user.pool("SSL_CERT_FILE=$STRANGER", text), "UnknownIssuer");
    }
    let misnamed = user.pool("SSL_CERT_FILE=$ROOT", "$LOGIN sslrootcert=system");
    assert_says(&misnamed, "not valid for name");
}

#[test]
fn variables_fill_what_the_string_leaves_out() {
    let user = User::new();
    let login = "PGHOST=127.0.0.1;PGPORT=$PORT;PGUSER=pinjam;PGPASSWORD=$PW";
    for (more, text) in [
        ("", "postgres://"),
        (
            "PGDATABASE=postgres;PGAPPNAME=a b;PGOPTIONS=-c work_mem=7MB;PGTZ=Asia/Jakarta",
            "postgres:///",
        ),
        (
            "PGDATABASE=nothing;PGSSLMODE=nonsense",
            "dbname=postgres sslmode=disable",
        ),
        ("PGDATABASE=nothing", "dbname=''"),
        ("PGSSLMODE=disable;PGREQUIRESSL=1", "postgres://"),
        ("PGHOST=$DIR;PGPASSWORD=", "postgres://"),
    ] {
        user.both_connect(&format!("{login};{more}"), text);
    }
    for more in [
        "PGSSLMODE=nonsense",
        "PGPASSWORD=wrong",
        "PGTARGETSESSIONATTRS=standby",
    ] {
        user.both_fail(&format!("{login};{more}"), "postgres://");
    }
    user.both_fail("PGREQUIRESSL=1", "$AT user=plain_only");
    assert_says(
        &user.pool("PGSSLMODE=nonsense", "$LOGIN"),
        "PGSSLMODE: `sslmode`",
    );
    assert_says(
        &user.pool("PGUSER=\"pinjam\";PGSSLMODE='require' ", "$AT password=$PW"),
        "session|pinjam|",
    );
    assert_says(
        &user.pool("PGPASSWORD=$PW\r\n", "$AT user=pinjam"),
        "session|",
    );
}

#[test]
fn the_password_file_is_read_as_psql_reads_it() {
    let user = User::new();
    let text = "$AT user=pinjam";
    for file in [
        "127.0.0.1:$PORT:postgres:pinjam:$PW",
        "# *:*:*:*:wrong\n\nshort:line\n*:1:*:*:wrong\n*:*:other:*:wrong\n*:*:*:*:$PW:more\r\n*:*:*:*:wrong\n",
        "\\*:*:*:*:wrong\n*:*:*:pin\\jam:$PW\r\n",
    ] {
        user.write(".pgpass", file);
        user.both_connect("", text);
    }
    user.both_fail("PGPASSWORD=wrong", text);

    user.write("other", r"localhost:*:*:o d@d\::p@s\:s/w\\ 'é?");
    user.both_connect("", "$AT $NAMED user='o d@d:' passfile=$HOME/other");
    user.both_fail("PGPASSFILE=$HOME/other", text);
    assert_says(&user.pool("PGPASSFILE=$HOME/other", text), "no line of");

    fs::set_permissions(user.0.path().join(".pgpass"), Permissions::from_mode(0o644)).unwrap();
    user.both_fail("", text);
    assert_says(&user.pool("", text), "chmod 600");
}

#[test]
fn a_service_ranks_between_the_string_and_the_variables() {
    let user = User::new();
    user.write(
        ".pg_service.conf",
        "[shop2]\nuser=nobody\n\n[shop]\n# a comment\n host=127.0.0.1\r\nport=$PORT\nuser=anyone\n\
         user=nobody\ndbname=postgres\napplication_name=a b\n[broken]\nnonsense\n",
    );
    user.both_connect("PGUSER=nobody", "service=shop");
    user.both_connect("PGSERVICE=shop", "application_name=mine");
    user.both_fail("", "$LOGIN service=missing");
    user.both_fail("", "$LOGIN service=broken");
    assert_says(
        &user.pool("", "$LOGIN service=broken"),
        ".pg_service.conf: line 13",
    );

    user.write("pg_service.conf", "[global]\napplication_name=global\n");
    user.both_connect("PGSYSCONFDIR=$HOME", "$LOGIN service=global");
    user.both_connect(
        "PGSERVICEFILE=$HOME/pg_service.conf",
        "$LOGIN service=global",
    );
}
