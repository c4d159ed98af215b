//! The whole program, over HTTP. Each test has a process and a database of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use pinjam::postgres::{Postgres, Transaction};
use pinjam::prelude::*;
use serde_json::{Value, json};
use testkit::postgres::{PostgresServer, url};
use testkit::{Arrivals, Proxy, wait_until};
use ureq::http::Request;

struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start(url: &str, settings: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
        command.envs([("DATABASE_URL", url), ("LISTEN", "127.0.0.1:0")]);
        command
            .env("DB_REQUEST_TIMEOUT", "1m")
            .envs(settings.iter().copied());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let first_line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next();
        let address = first_line
            .expect("the service starts")
            .unwrap()
            .replace("listening on ", "");
        Self { process, address }
    }

    /// Sends a request such as `GET /orders`, and gives the status and the body.
    fn send(&self, tenant: &str, request: &str, body: &Value) -> (u16, String) {
        let (method, path) = request.split_once(' ').unwrap();
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.address));
        let request = request
            .header("x-tenant", tenant)
            .header("content-type", "application/json");
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let client = config.build().new_agent();
        let mut response = client.run(request.body(body.to_string()).unwrap()).unwrap();
        (
            response.status().as_u16(),
            response.body_mut().read_to_string().unwrap(),
        )
    }

    fn get(&self, tenant: &str, path: &str) -> (u16, String) {
        self.send(tenant, &format!("GET {path}"), &Value::Null)
    }

    fn stock_tea(&self, tenant: &str, stock: i32) {
        assert_eq!(
            self.send(tenant, "PUT /products/tea", &json!({ "stock": stock }))
                .0,
            204
        );
    }

    fn order_tea(&self, tenant: &str, quantity: i32) -> (u16, String) {
        self.send(
            tenant,
            "POST /orders",
            &json!({ "sku": "tea", "quantity": quantity }),
        )
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A new database on the shared server.
struct Database(String);

impl Database {
    fn create() -> Self {
        Self(PostgresServer::shared().create_database())
    }

    fn url(&self) -> String {
        url(PostgresServer::shared().port(), &self.0)
    }

    /// Runs `sql` in a transaction that keeps its locks until the test ends it.
    fn hold(&self, sql: &str) -> pinjam::postgres::Blocking<Transaction<'static>> {
        let pool = Pool::builder(self.url().parse::<Postgres>().unwrap())
            .build()
            .unwrap();
        let tx = pool.blocking().begin().unwrap();
        tx.batch_execute(sql).unwrap();
        tx
    }

    fn wait_for_blocked_sessions(&self, count: usize) {
        let sql = "select count(*) from pg_stat_activity
                   where datname = current_database() and wait_event_type = 'Lock'";
        let blocked = || PostgresServer::shared().sql_in(&self.0, sql);
        wait_until("the requests are blocked", || {
            blocked().trim() == count.to_string()
        });
    }
}

#[test]
fn each_tenant_sees_only_its_own_orders() {
    // With one connection, every request follows another tenant's on the same session.
    let service = Service::start(&Database::create().url(), &[("DB_POOL_SIZE", "1")]);
    let odd = "o'brien; --";
    service.stock_tea("acme", 10);
    assert_eq!(service.order_tea(odd, 1).0, 404);
    service.stock_tea(odd, 1);
    assert_eq!(service.order_tea("acme", 7).0, 201);
    assert_eq!(service.order_tea(odd, 7), (409, "only 1 in stock".into()));

    assert_eq!(service.get("acme", "/orders/1").0, 200);
    assert_eq!(service.get(odd, "/orders/1").0, 404);
    assert_eq!(service.get(odd, "/orders"), (200, "[]".into()));
    assert_eq!(
        service.get("acme", "/orders.csv").1,
        "id,sku,quantity\n1,tea,7\n"
    );
    assert_eq!(service.get(odd, "/orders.csv").1, "id,sku,quantity\n");
    assert_eq!(service.get("", "/orders").0, 401);
}

#[test]
fn an_order_that_loses_a_conflict_is_run_again() {
    let database = Database::create();
    let service = Service::start(&database.url(), &[]);
    service.stock_tea("acme", 10);
    let rival = database.hold("update products set stock = 6");
    std::thread::scope(|scope| {
        let order = scope.spawn(|| service.order_tea("acme", 4));
        database.wait_for_blocked_sessions(1);
        rival.commit().unwrap();
        assert_eq!(order.join().unwrap().0, 201);
    });
    assert_eq!(
        service.order_tea("acme", 4),
        (409, "only 2 in stock".into())
    );
}

#[test]
fn instances_that_start_together_migrate_once_and_confirm_the_orders() {
    let url = Database::create().url();
    let services = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| Service::start(&url, &[])))
            .map(|it| it.join().unwrap())
    });
    services[0].stock_tea("acme", 1);
    assert_eq!(services[1].order_tea("acme", 1).0, 201);
    wait_until("the order is confirmed", || {
        services[2]
            .get("acme", "/orders/1")
            .1
            .contains(r#""confirmed":true"#)
    });
}

#[test]
fn a_busy_instance_answers_503_and_stays_ready() {
    let database = Database::create();
    let settings = [("DB_POOL_SIZE", "1"), ("DB_REQUEST_TIMEOUT", "2s")];
    let service = Service::start(&database.url(), &settings);
    // The worker blocks on this lock, and so keeps the only connection.
    let lock = database.hold("lock table orders");
    database.wait_for_blocked_sessions(1);
    assert_eq!(service.get("acme", "/orders").0, 503);
    assert_eq!(service.get("", "/ready").0, 200);
    lock.rollback().unwrap();
    wait_until("it serves again", || {
        service.get("acme", "/orders").0 == 200
    });
}

#[test]
fn a_slow_statement_is_answered_with_503_also_in_a_transaction() {
    let database = Database::create();
    let service = Service::start(&database.url(), &[("DB_REQUEST_TIMEOUT", "1s")]);
    let _lock = database.hold("lock table products");
    assert_eq!(service.order_tea("acme", 1).0, 503);
    assert_eq!(
        service
            .send("acme", "PUT /products/tea", &json!({ "stock": 1 }))
            .0,
        503
    );
}

#[test]
fn an_instance_is_not_ready_while_its_server_is_away() {
    let proxy = Proxy::start(PostgresServer::shared().port());
    let url = url(proxy.port(), &Database::create().0);
    let service = Service::start(&url, &[("DB_REQUEST_TIMEOUT", "1s")]);
    assert_eq!(service.get("", "/ready").0, 200);

    proxy.set_arrivals(Arrivals::Refuse);
    proxy.cut();
    wait_until("it is not ready", || service.get("", "/ready").0 == 503);
    assert_eq!(service.get("acme", "/orders").0, 503);

    proxy.set_arrivals(Arrivals::Forward);
    wait_until("it is ready again", || service.get("", "/ready").0 == 200);
    wait_until("it serves again", || {
        service.get("acme", "/orders").0 == 200
    });
}

#[cfg(unix)]
#[test]
fn a_request_under_way_finishes_before_the_service_stops() {
    let database = Database::create();
    let mut service = Service::start(&database.url(), &[]);
    service.stock_tea("acme", 1);
    let lock = database.hold("lock table products");
    std::thread::scope(|scope| {
        let order = scope.spawn(|| service.order_tea("acme", 1));
        database.wait_for_blocked_sessions(1);
        let stop = format!("kill -TERM {}", service.process.id());
        assert!(
            Command::new("sh")
                .args(["-c", &stop])
                .status()
                .unwrap()
                .success()
        );
        lock.rollback().unwrap();
        assert_eq!(order.join().unwrap().0, 201);
    });
    assert!(service.process.wait().unwrap().success());
}
