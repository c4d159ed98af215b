//! Logging in through PgBouncer.

use std::time::Duration;

use pool_postgres::Postgres;
use testkit::postgres::{self, PgBouncer, PostgresServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::{ask, assert_says, builder, parse, pool, refusal};

/// One that refuses the startup packet's `options`, and one that drops them without a word.
fn poolers() -> [PgBouncer; 2] {
    let start = |settings| PgBouncer::start(PostgresServer::shared(), settings);
    [start(&[]), start(&["ignore_startup_parameters = options"])]
}

fn through(pooler: &PgBouncer, database: &str) -> Postgres {
    parse(&postgres::url(pooler.port(), database))
}

#[tokio::test]
async fn settings_that_a_pooler_loses_are_an_error_with_the_remedy() {
    for pooler in poolers() {
        let postgres = parse(&pooler.url());
        let limited = pool(postgres.clone().statement_timeout(Duration::from_secs(50)));
        assert_says(
            &refusal(&limited).await,
            "ALTER ROLE .. SET statement_timeout",
        );
        let read_only = builder(postgres).read_only().build().unwrap();
        assert_says(&refusal(&read_only).await, "default_transaction_read_only");
    }
}

#[tokio::test]
async fn settings_that_the_server_gives_anyway_are_accepted() {
    let server = PostgresServer::shared();
    let database = server.create_database();
    for setting in [
        "statement_timeout = '50s'",
        "search_path = app, public",
        "default_transaction_read_only = true",
    ] {
        server.sql(&format!(
            "ALTER ROLE pinjam IN DATABASE {database} SET {setting}"
        ));
    }
    for pooler in poolers() {
        let postgres = through(&pooler, &database)
            .statement_timeout(Duration::from_secs(50))
            .search_path(["app", "public"])
            .application_name("till");
        let db = builder(postgres).read_only().build().unwrap();
        assert_eq!(
            ask(&db, "current_setting('application_name')").await,
            "till"
        );
    }
}

#[tokio::test]
async fn a_poolers_refusals_are_permanent() {
    let pooler = PgBouncer::start(PostgresServer::shared(), &[]);
    let postgres = parse(&pooler.url());
    assert_says(
        &refusal(&pool(postgres.clone().password("wrong"))).await,
        "authentication failed",
    );
    let with_options = postgres.param("options", "-c geqo_seed=0.5").unwrap();
    assert_says(
        &refusal(&pool(with_options)).await,
        "unsupported startup parameter",
    );
}

/// Refuses a startup packet that has `options` as RDS Proxy does, and passes on any other.
async fn proxy_without_options() -> u16 {
    const REFUSAL: &[u8] = b"SFATAL\0VFATAL\0C0A000\0Mcommand-line options are not supported\0\0";
    let serve = async |mut client: TcpStream| {
        let length = client.read_u32().await?;
        let mut packet = vec![0; length as usize - 4];
        client.read_exact(&mut packet).await?;
        if packet.windows(9).any(|key| key == b"\0options\0") {
            let length = (4 + REFUSAL.len() as u32).to_be_bytes();
            return client
                .write_all(&[b"E", &length[..], REFUSAL].concat())
                .await;
        }
        let mut server = TcpStream::connect(("127.0.0.1", PostgresServer::shared().port())).await?;
        server.write_u32(length).await?;
        server.write_all(&packet).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    port
}

#[tokio::test]
async fn a_proxy_that_refuses_options_as_unsupported_is_treated_like_pgbouncer() {
    let postgres = crate::at(&[proxy_without_options().await], "sslmode=disable");
    let in_force = pool(postgres.clone().setting("timezone", "UTC"));
    assert_eq!(ask(&in_force, "1").await, "1");
    let lost = pool(postgres.clone().setting("work_mem", "7MB"));
    assert_says(&refusal(&lost).await, "ALTER ROLE .. SET work_mem");
    let own = pool(postgres.param("options", "-c geqo=off").unwrap());
    assert_says(&refusal(&own).await, "0A000");
}

#[tokio::test]
async fn options_that_a_pooler_drops_are_an_error_too() {
    let [_, pooler] = poolers();
    let with = |options| pool(parse(&pooler.url()).param("options", options).unwrap());
    for (options, name) in [
        ("-c search_path=app", "search_path"),
        ("-csearch_path=app", "search_path"),
        ("-c timezone=UTC  --work-mem=7MB", "work_mem"),
        (r"-c app.name=a\ b", "app.name"),
    ] {
        let remedy = format!("ALTER ROLE .. SET {name}");
        assert_says(&refusal(&with(options)).await, &remedy);
    }
    let for_routing = with("endpoint=ep-1 --cluster=one -c timezone=UTC");
    assert_eq!(ask(&for_routing, "1").await, "1");
}
