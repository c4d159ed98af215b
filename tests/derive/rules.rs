//! The rules at run time, and the defaults.

use std::io;
use std::time::Duration;

use pinjam::blocking::{self, Connector};
use pinjam::{Budget, Builder, Lend, Limits, Pool, PoolOption, Returned, TimeLimit};

use crate::fake::Fake;

fn time(text: &str) -> TimeLimit {
    text.parse().unwrap()
}

fn builder() -> Builder<Pool<Fake>> {
    Pool::builder(Fake::default())
}

fn limits(builder: Builder<Pool<Fake>>) -> Limits {
    let pool = builder.build().unwrap();
    pool.connector().settings.as_ref().unwrap().limits
}

/// Has no reset, no lifetime limit, and two connections of its own.
struct Limited;

impl Lend for Limited {
    type Resource = ();
    type Error = io::Error;

    const BRINGS_RESET: bool = false;
    const EXTRA_CONNECTIONS: usize = 2;
    const REFUSES: &'static [(PoolOption, &'static str)] =
        &[(PoolOption::MaxLifetime, "its driver has no such limit")];

    fn on_return(&self, (): &mut ()) -> Returned {
        Returned::Clean
    }
}

impl Connector for Limited {
    fn connect(&self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_builder_refuses_in_the_compilers_words() {
    let fleet = |server, reserved, instances| {
        Budget::server(server)
            .reserved(reserved)
            .instances(instances)
    };
    let mut refusals = [
        builder().max_size(0),
        builder().max_size(100_000),
        builder().max_size(4).min_idle(8),
        builder().min_idle(20),
        builder().max_connecting(0),
        builder().acquire_timeout(Duration::ZERO),
        builder().keepalive(Duration::ZERO),
        builder().validate_after(Duration::ZERO),
        builder().idle_timeout(time("1h")).max_lifetime(time("30m")),
        builder().max_size(100).budget(fleet(409, 0, 12)),
        builder().max_size(20).budget(fleet(100, 3, 8)),
        builder().max_size(1).budget(fleet(100, 0, 200)),
        builder().budget(fleet(100, 100, 1)),
        builder().budget(fleet(100, 0, 0)),
    ]
    .map(|builder| builder.build().unwrap_err())
    .to_vec();
    let limited = || blocking::Pool::builder(Limited);
    let by_the_connector = [
        limited(),
        limited().no_reset().max_lifetime(time("1h")),
        limited().no_reset().budget(fleet(100, 0, 10)),
    ];
    refusals.extend(by_the_connector.map(|builder| builder.build().unwrap_err()));

    let compiler = [
        include_str!("../ui/cases/budget.stderr"),
        include_str!("../ui/cases/rules.stderr"),
        include_str!("../ui/cases/sources.stderr"),
    ]
    .concat();
    for refusal in refusals {
        let line = format!("evaluation panicked: {refusal}");
        assert!(compiler.lines().any(|it| it.ends_with(&line)), "{refusal}");
    }
}

#[test]
fn a_value_at_the_edge_of_a_rule_is_accepted() {
    let edges = [
        builder().max_size(1).min_idle(1).max_waiters(0),
        builder().max_size(65_536),
        builder()
            .max_size(20)
            .budget(Budget::server(409).instances(12)),
        builder()
            .max_size(12)
            .budget(Budget::server(99).reserved(3).instances(8)),
        builder().idle_timeout(time("59m")).max_lifetime(time("1h")),
        builder()
            .idle_timeout(TimeLimit::Never)
            .max_lifetime(time("1s")),
        builder()
            .acquire_timeout(Duration::MAX)
            .idle_timeout(Duration::MAX),
    ];
    for builder in edges {
        assert!(builder.build().unwrap().pinjam().is_ok());
    }
    let limited = blocking::Pool::builder(Limited)
        .no_reset()
        .max_lifetime(TimeLimit::Never);
    limited
        .budget(Budget::server(120).instances(10))
        .build()
        .unwrap();
}

#[test]
fn a_value_just_past_the_edge_is_refused() {
    let edges = [
        builder().max_size(65_537),
        builder().min_idle(11),
        builder()
            .max_size(12)
            .budget(Budget::server(98).reserved(3).instances(8)),
        builder().idle_timeout(time("1h")).max_lifetime(time("1h")),
        builder().budget(Budget::server(0)),
        builder().budget(Budget::server(usize::MAX).instances(usize::MAX)),
    ];
    for builder in edges {
        assert_eq!(builder.build().unwrap_err().to_string().lines().count(), 1);
    }
}

#[test]
fn new_names_every_bad_field() {
    #[derive(Pool)]
    #[pool(budget(server = 100))]
    struct Late {
        #[pool(connector)]
        server: Fake,
        #[pool(max_size)]
        size: usize,
        #[pool(min_idle)]
        warm: usize,
        #[pool(reset_timeout, at_most = "1m")]
        reset: TimeLimit,
        #[pool(instances)]
        replicas: Option<usize>,
    }

    let late = Late {
        server: Fake::default(),
        size: 4,
        warm: 8,
        reset: TimeLimit::Never,
        replicas: None,
    };
    let lines = [
        "`min_idle` (8) is above `max_size` (4) (from field `Late::warm` and field `Late::size`)",
        "`reset_timeout` (never) is above `at_most` (1m) (from field `Late::reset`)",
        "`budget` needs `instances`: how many copies of this program run at peak (from field `Late::replicas`)",
    ];
    assert_eq!(
        LatePool::new(late).unwrap_err().to_string(),
        lines.join("\n")
    );
}

#[test]
fn a_generic_connector_is_judged_by_new() {
    #[derive(Pool)]
    #[pool(blocking)]
    struct Any<C> {
        #[pool(connector)]
        server: C,
    }

    let error = AnyPool::new(Any { server: Limited }).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("say what happens between borrowers")
    );
}

#[derive(Pool)]
#[pool(min_idle = 2)]
struct Api {
    #[pool(connector)]
    server: Fake,
    #[pool(max_size, at_most = 8)]
    size: usize,
}

#[test]
fn a_resize_obeys_the_rules_of_the_start() {
    let api = ApiPool::new(Api {
        server: Fake::default(),
        size: 4,
    })
    .unwrap();
    let refusal = |size| api.resize(size).unwrap_err().to_string();
    assert_eq!(refusal(9), "`max_size` (9) is above `at_most` (8)");
    assert_eq!(refusal(1), "`min_idle` (2) is above `max_size` (1)");
    api.resize(8).unwrap();

    let budgeted = builder()
        .budget(Budget::server(100).instances(8))
        .build()
        .unwrap();
    assert!(budgeted.resize(12).is_ok() && budgeted.resize(13).is_err());
}

#[test]
fn fleets_that_share_a_server_each_take_their_most() {
    #[derive(Pool)]
    #[pool(blocking, max_size = 3, reset = none)]
    struct Jobs {
        #[pool(connector)]
        server: Limited,
    }

    const LEFT: Budget = Budget::server(100)
        .fleet::<Api>(10)
        .reserved(3)
        .fleet::<Jobs>(2);
    assert_eq!(LEFT.available(), 100 - 10 * 8 - 3 - 2 * (3 + 2));
}

#[test]
fn a_default_gives_way_to_what_was_written() {
    assert_eq!(limits(builder()), Limits::DEFAULT);
    assert_eq!(
        limits(builder().max_lifetime(time("5m"))).max_lifetime,
        time("5m")
    );
    assert_eq!(
        limits(builder().idle_timeout(time("1h"))).max_lifetime,
        time("90m")
    );
    assert_eq!(
        limits(builder().idle_timeout(time("28m"))).max_lifetime,
        time("42m")
    );
    assert_eq!(
        limits(builder().idle_timeout(time("20m"))).max_lifetime,
        time("30m")
    );
    assert_eq!(
        limits(builder().idle_timeout(TimeLimit::Never)).max_lifetime,
        time("30m")
    );
}

#[test]
fn a_default_gives_way_to_the_ceiling_of_a_field_that_is_none() {
    #[derive(Default, Pool)]
    struct Capped {
        #[pool(connector)]
        server: Fake,
        #[pool(max_waiters, at_most = 100)]
        waiters: Option<usize>,
        #[pool(max_connecting, at_most = 1)]
        connecting: Option<usize>,
        #[pool(min_idle, at_most = 5)]
        warm: Option<usize>,
        #[pool(acquire_timeout, at_most = "2s")]
        wait: Option<TimeLimit>,
        #[pool(leak_threshold, at_most = "1m")]
        leak: Option<TimeLimit>,
        #[pool(keepalive, at_most = "1h")]
        keepalive: Option<TimeLimit>,
    }
    let pool = CappedPool::new(Capped::default()).unwrap();
    let mut expected = Limits::DEFAULT;
    (expected.max_waiters, expected.max_connecting) = (Some(100), 1);
    (expected.acquire_timeout, expected.leak_threshold) = (time("2s"), time("1m"));
    let settings = pool.connector().server.settings.as_ref().unwrap();
    assert_eq!(settings.limits, expected);
}

#[test]
fn digits_in_groups_are_not_taken_for_a_number_without_its_unit() {
    for text in ["1,000ms", "1_000ms", "30 000 ms", "00:30:00"] {
        let error = text.parse::<TimeLimit>().unwrap_err().to_string();
        assert_eq!(error, "expected a duration such as \"30s\", or `never`");
    }
}

#[test]
fn a_duration_is_read_as_people_write_it() {
    let spellings = [
        "90s",
        "90 s",
        " 90 Seconds\r\n",
        "1m30s",
        "1 min 30 sec",
        "1.5m",
        "90000MS",
        ".025h",
    ];
    for text in spellings {
        assert_eq!(time(text), Duration::from_secs(90).into(), "{text}");
    }
    let unclear = [
        "", "90", "0", "5M", "1m30", "-5s", "1,5s", "1.s", "1.2.3s", "5 months", "s", "1e3s", "5é",
    ];
    let too_long = ["9".repeat(20) + "d", "9".repeat(100_000) + "s"];
    for text in unclear
        .into_iter()
        .chain(too_long.iter().map(String::as_str))
    {
        assert!(text.parse::<TimeLimit>().is_err(), "{text}");
    }
}

#[test]
fn any_duration_is_printed_as_it_is_read_and_no_text_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = [
        "0",
        "7",
        "999999999",
        ".",
        " ",
        "s",
        "m",
        "M",
        "d",
        "µ",
        "never",
        "-",
        "é",
    ];
    for _ in 0..2_000 {
        let limit = TimeLimit::After(Duration::new(
            rng.u64(..) >> rng.u32(..64),
            rng.u32(..1_000_000_000),
        ));
        assert_eq!(time(&limit.to_string()), limit);

        let text: String = (0..rng.usize(..6))
            .map(|_| pieces[rng.usize(..pieces.len())])
            .collect();
        if let Ok(limit) = text.parse::<TimeLimit>() {
            assert_eq!(time(&limit.to_string()), limit);
        }
    }
}
