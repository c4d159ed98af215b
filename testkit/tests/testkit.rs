//! The other suites trust these guards and faults to be real.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use testkit::postgres::{self, PgBouncer, PostgresServer};
use testkit::{Arrivals, Authority, Proxy, run, wait_until};

fn psql(url: &str, sql: &str) -> String {
    let mut psql = Command::new(postgres::program("psql"));
    run(psql.env_clear().args(["-XAt", url, "-c", sql]))
}

fn dial(port: u16) -> std::io::Result<TcpStream> {
    TcpStream::connect(("127.0.0.1", port))
}

fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
        }
    });
    port
}

fn echo(mut stream: &TcpStream) -> std::io::Result<()> {
    stream.write_all(b"x")?;
    stream.read_exact(&mut [0])
}

#[test]
fn a_server_keeps_its_port_and_data_over_a_restart_and_leaves_nothing() {
    let server = PostgresServer::start();
    psql(&server.url(), "CREATE TABLE kept AS SELECT 7");
    server.stop();
    assert!(dial(server.port()).is_err());
    server.resume();
    assert_eq!(psql(&server.url(), "TABLE kept"), "7");

    let dir = server.dir().path().to_owned();
    drop(server);
    assert!(!dir.exists());
}

#[test]
fn a_server_in_a_static_ends_when_its_process_is_killed() {
    const VICTIM: &str = "TESTKIT_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let server = PostgresServer::shared();
        eprintln!("{}", server.dir().path().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["a_server_in_a_static", "--nocapture"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stderr.take().unwrap()).lines();
    let dir = lines.next().unwrap().unwrap();
    let lock_file = std::fs::read_to_string(format!("{dir}/data/postmaster.pid")).unwrap();
    let mut session = dial(lock_file.lines().nth(3).unwrap().parse().unwrap()).unwrap();
    // A server that is shutting down waits for a silent newcomer, so have it answer first.
    let ssl_request = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
    session.write_all(&ssl_request).unwrap();
    session.read_exact(&mut [0]).unwrap();

    victim.kill().unwrap();
    victim.wait().unwrap();
    // Under the minute after which the server would hang up on a silent client anyway.
    let timeout = Duration::from_secs(30);
    session.set_read_timeout(Some(timeout)).unwrap();
    let end = session.read_to_end(&mut Vec::new());
    assert!(!end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
    wait_until("the directory is gone", || !Path::new(&dir).exists());
}

#[test]
fn tls_a_standby_and_pgbouncer_serve_psql() {
    let authority = Authority::new("test");
    let builder = PostgresServer::builder().tls(&authority, &authority.server());
    let primary = builder.start();
    let root = authority.root().certificate.display();
    let verified = format!("{}?sslmode=verify-ca&sslrootcert={root}", primary.url());
    assert_eq!(psql(&verified, "SELECT 1"), "1");

    let bouncer = PgBouncer::start(&primary, &[]);
    let database = primary.create_database();
    let pooled = postgres::url(bouncer.port(), &database);
    assert_eq!(psql(&pooled, "SELECT current_database()"), database);

    let standby = primary.standby();
    assert_eq!(psql(&standby.url(), "SELECT pg_is_in_recovery()"), "t");
    primary.set_read_only(true);
    standby.promote();
    assert_eq!(psql(&standby.url(), "SHOW transaction_read_only"), "off");
    assert_eq!(psql(&primary.url(), "SHOW transaction_read_only"), "on");
}

#[test]
fn the_proxy_counts_delays_silences_cuts_and_refuses() {
    let proxy = Proxy::start(echo_server());
    let first = dial(proxy.port()).unwrap();
    echo(&first).unwrap();
    let (delay, start) = (Duration::from_millis(30), Instant::now());
    proxy.set_delay(delay);
    echo(&first).unwrap();
    assert!(start.elapsed() >= delay);
    assert_eq!((proxy.accepted(), proxy.round_trips()), (1, 2));

    proxy.black_hole();
    first.set_read_timeout(Some(delay * 4)).unwrap();
    assert_eq!(echo(&first).unwrap_err().kind(), ErrorKind::WouldBlock);
    let second = dial(proxy.port()).unwrap();
    echo(&second).unwrap();
    proxy.cut();
    assert!(echo(&second).is_err());

    proxy.set_arrivals(Arrivals::Refuse);
    let refusal = dial(proxy.port()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    proxy.set_arrivals(Arrivals::Forward);
    echo(&dial(proxy.port()).unwrap()).unwrap();
    wait_until("all are closed", || proxy.open() == 0);
}

#[test]
fn the_proxy_holds_only_the_chosen_connections() {
    let proxy = Proxy::start(echo_server());
    proxy.hold(|first| first == b"!");
    let mut chosen = dial(proxy.port()).unwrap();
    chosen.write_all(b"!").unwrap();
    wait_until("it is held", || proxy.held() == 1);
    echo(&dial(proxy.port()).unwrap()).unwrap();
    assert_eq!(proxy.round_trips(), 1);

    proxy.release();
    chosen.read_exact(&mut [0]).unwrap();
}
