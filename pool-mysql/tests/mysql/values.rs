//! Parameters and rows, compared with mysql_async's.

use mysql_async::prelude::Queryable;
use pool_mysql::{Query, Row, Value};
use testkit::Authority;
use testkit::mysql::{MySqlServer, is_mariadb};

use crate::{Fixture, builder};

async fn peer(url: &str) -> mysql_async::Conn {
    let url = format!("{url}?prefer_socket=false");
    mysql_async::Conn::from_url(url).await.unwrap()
}

/// The values, and the name and type of each column.
fn contents(rows: Vec<Row>) -> Vec<(Vec<String>, Vec<Value>)> {
    let describe = |row: Row| {
        let columns = row.columns();
        let columns = columns
            .iter()
            .map(|it| format!("{} {:?}", it.name_str(), it.column_type()));
        (columns.collect(), row.unwrap())
    };
    rows.into_iter().map(describe).collect()
}

#[tokio::test]
async fn every_column_type_gives_the_same_values_as_mysql_async() {
    let mut types = vec![
        ("TINYINT", "-128", "127"),
        ("TINYINT UNSIGNED", "0", "255"),
        ("SMALLINT", "-32768", "32767"),
        ("SMALLINT UNSIGNED", "0", "65535"),
        ("MEDIUMINT", "-8388608", "8388607"),
        ("MEDIUMINT UNSIGNED", "0", "16777215"),
        ("INT", "-2147483648", "2147483647"),
        ("INT UNSIGNED", "0", "4294967295"),
        ("BIGINT", "-9223372036854775808", "9223372036854775807"),
        ("BIGINT UNSIGNED", "0", "18446744073709551615"),
        ("BOOL", "FALSE", "TRUE"),
        (
            "DECIMAL(65, 30)",
            "-0.000000000000000000000000000001",
            "12345678901234567890.5",
        ),
        ("FLOAT", "-1.5e-30", "3.25e38"),
        ("DOUBLE", "-1.5e-300", "1.7976931348623157e308"),
        ("BIT(64)", "0", "0xFF00000000000001"),
        ("DATE", "'0000-00-00'", "'9999-12-31'"),
        ("DATETIME", "'1000-01-01'", "'2024-02-29 23:59:59'"),
        (
            "DATETIME(6)",
            "'0000-00-00'",
            "'2024-02-29 23:59:59.000001'",
        ),
        (
            "TIMESTAMP(3) NULL",
            "'1970-01-02'",
            "'2038-01-18 03:14:07.999'",
        ),
        ("TIME", "'-838:59:59'", "'00:00:00'"),
        ("TIME(6)", "'-00:00:00.000001'", "'838:59:58.999999'"),
        ("YEAR", "0", "2155"),
        ("CHAR(4)", "''", "'é日😀'"),
        ("VARCHAR(300)", "''", "REPEAT('x', 251)"),
        ("VARCHAR(4) CHARACTER SET latin1", "''", "'é'"),
        ("BINARY(3)", "''", "0xFBFEFF"),
        ("VARBINARY(3)", "''", "0x00FF00"),
        ("TINYBLOB", "''", "0xFE"),
        ("BLOB", "''", "REPEAT(0xFF, 65535)"),
        ("MEDIUMBLOB", "''", "REPEAT(0xFB, 65536)"),
        ("LONGBLOB", "''", "0x00"),
        ("TINYTEXT", "''", "'a'"),
        ("TEXT", "''", "'é'"),
        ("MEDIUMTEXT", "''", "'日'"),
        ("LONGTEXT", "''", "'😀'"),
        ("ENUM('a', 'é')", "'a'", "'é'"),
        ("SET('a', 'b')", "''", "'a,b'"),
        ("JSON", "'null'", "'{\"a\": [1, \"é\"]}'"),
        (
            "GEOMETRY",
            "POINT(0, 0)",
            "ST_GeomFromText('LINESTRING(0 0, 1 2)')",
        ),
    ];
    let fixture = Fixture::new();
    if is_mariadb() {
        types.push(("INET6", "'::'", "'2001:db8::1'"));
        types.push(("UUID", "UUID()", "UUID()"));
    } else if fixture.sql("SELECT VERSION() NOT LIKE '8.%'") == "1" {
        types.push(("VECTOR(2)", "TO_VECTOR('[0, 0]')", "TO_VECTOR('[1.5, -2]')"));
    }
    let list =
        |part: &dyn Fn(usize) -> String| Vec::from_iter((0..types.len()).map(part)).join(",");
    fixture.sql(&format!(
        "SET sql_mode = ''; CREATE TABLE every ({}); CREATE TABLE ours LIKE every;
         CREATE TABLE theirs LIKE every; INSERT INTO every VALUES ({}), ({}), ({}), ({})",
        list(&|at| format!("c{at} {}", types[at].0)),
        list(&|at| types[at].1.into()),
        list(&|at| types[at].2.into()),
        list(&|_| "NULL".into()),
        list(&|at| if at % 3 == 0 { "NULL" } else { types[at].2 }.into()),
    ));

    let (db, mut peer) = (fixture.pool(), peer(&fixture.url()).await);
    let all = "SELECT *, NULL FROM every";
    let expected = contents(peer.exec(all, ()).await.unwrap());
    assert_eq!(expected.len(), 4);
    // The second call sends its EXECUTE together with its PREPARE.
    for _ in 0..2 {
        assert_eq!(contents(db.query(all, ()).await.unwrap()), expected);
    }

    // The same values as parameters must store the same.
    let sets = expected
        .iter()
        .map(|(_, values)| values[..types.len()].to_vec());
    let mark = |kind| match kind {
        "BIT(64)" | "GEOMETRY" | "VECTOR(2)" => "CAST(? AS BINARY)",
        _ => "?",
    };
    let insert = |table| {
        format!(
            "INSERT IGNORE INTO {table} VALUES ({})",
            list(&|at| mark(types[at].0).into())
        )
    };
    for values in sets.clone() {
        peer.exec_drop(insert("theirs"), values).await.unwrap();
    }
    assert_eq!(
        db.execute_many(&insert("ours"), sets.clone())
            .await
            .unwrap(),
        4
    );
    let ours = contents(db.query("SELECT * FROM ours", ()).await.unwrap());
    assert_eq!(
        ours,
        contents(peer.exec("SELECT * FROM theirs", ()).await.unwrap())
    );
}

#[tokio::test]
async fn of_several_result_sets_the_first_is_returned_as_by_mysql_async() {
    let fixture = Fixture::new();
    let (db, mut peer) = (fixture.pool(), peer(&fixture.url()).await);
    let procedure = "CREATE PROCEDURE p(top INT, OUT total INT) BEGIN
        SELECT id, NULL FROM t WHERE id <= top; SELECT 'second'; SET total = 7; END";
    db.batch_execute(procedure).await.unwrap();
    for top in [0, 2, 1] {
        let ours: Vec<Row> = db.query("CALL p(?, ?)", (top, 0)).await.unwrap();
        assert_eq!(ours.len(), top);
        assert_eq!(
            contents(ours),
            contents(peer.exec("CALL p(?, ?)", (top, 0)).await.unwrap())
        );
    }
    assert_eq!(db.stats().created, 1);
}

#[tokio::test]
async fn packets_over_16_mb_pass_both_ways_with_and_without_tls() {
    const CHUNK: usize = 0xFF_FFFF;
    let authority = Authority::new("ours");
    let server = MySqlServer::builder().tls(&authority, &authority.server());
    let server = server.setting("max-allowed-packet", "64M").start();
    let mut peer = peer(&server.url()).await;
    // The row with the first length is exactly one chunk, and so needs an empty one after it.
    for (mode, length) in [("DISABLED", CHUNK - 7), ("REQUIRED", CHUNK + 1000)] {
        let db = builder(&format!("{}?ssl-mode={mode}", server.url()))
            .build()
            .unwrap();
        let large = "abcdefg".repeat(length / 7 + 1)[..length].to_owned();
        let echo = "SELECT CONCAT(?) a, CONCAT(?) b";
        let theirs: Option<(String, String)> = peer.exec_first(echo, (&large, "")).await.unwrap();
        for _ in 0..2 {
            let ours: (String, String) = db.query_one(echo, (&large, "")).await.unwrap();
            assert!(ours.0 == large && Some(ours) == theirs);
        }
        let sql = format!("SELECT LENGTH('{large}') n");
        assert_eq!(db.query_one::<usize>(&sql, ()).await.unwrap(), length);
        db.batch_execute(&sql).await.unwrap();
        assert_eq!(db.stats().created, 1);
    }
}
