//! The tap against a scripted server, with every input split in every way that matters.

use bytes::BytesMut;

use super::wire::{Message, put};
use super::{Activity, CloseCause, LoanEnd, Profile, Tap, Wait};
use crate::reset::Reset;

const MARKER: &str = "marker";
/// The replies to a reset of nine statements.
const RESET_DONE: &str = "2 C:x 2 C:x 2 C:x 2 C:x 2 C:x 2 C:x D C:x 2 C:x 2 C:x";
const RESET: &str = "BEBEBEBEBEBEBEBEBE";

/// Messages such as `Q:select_1` or `Z:I`, with `_` for a space and `|` for a zero byte.
fn bytes(messages: &str) -> BytesMut {
    let mut out = BytesMut::new();
    for message in messages.split_whitespace() {
        let body = message.get(2..).unwrap_or_default();
        let body = body.replace('_', " ").replace('|', "\0");
        put(&mut out, message.as_bytes()[0], &[body.as_bytes()]);
    }
    out
}

fn tags(bytes: &mut BytesMut) -> String {
    let mut tags = String::new();
    while let Some(message) = Message::first(bytes).unwrap() {
        tags.push(message.tag().into());
        drop(bytes.split_to(message.0.len()));
    }
    assert!(bytes.is_empty(), "the tap gives whole messages");
    tags
}

/// A tap whose inputs arrive in pieces of one size.
struct Rig {
    tap: Tap,
    piece: usize,
}

impl Rig {
    /// Logged in, with the reset's statements prepared.
    fn new(piece: usize) -> Self {
        let mut reset = Reset::standard();
        reset.skip_role();
        reset.audit = None;
        let reset = Some(reset);
        Self::with(
            piece,
            Profile {
                reset,
                ..Profile::default()
            },
        )
    }

    fn with(piece: usize, profile: Profile) -> Self {
        let tap = Tap::new(MARKER);
        let mut rig = Self { tap, piece };
        rig.server("R S:TimeZone|UTC| K Z:I", "", "RSKZ");
        rig.tap.configure(profile);
        rig.tap.script.prepare = Default::default();
        rig
    }

    /// Behind a transaction pooler, with no reset.
    fn pooled(piece: usize) -> Self {
        Self::with(
            piece,
            Profile {
                is_transaction_pooled: true,
                ..Profile::default()
            },
        )
    }

    /// With an identity whose every value is `0`, and no reset.
    fn inspecting(piece: usize) -> Self {
        Self::with(
            piece,
            Profile {
                identity: Some(vec!["0".into(); 8]),
                ..Profile::default()
            },
        )
    }

    /// With a loan over and its reset held.
    fn returned(piece: usize) -> Self {
        let mut rig = Self::new(piece);
        rig.driver("Q:set", "Q", "");
        rig.server("C:SET Z:I", "", "CZ");
        rig.driver("Q:marker", "", "Z");
        rig
    }

    #[track_caller]
    fn driver(&mut self, sends: &str, to_server: &str, to_driver: &str) {
        for piece in bytes(sends).chunks(self.piece) {
            self.tap.send(piece);
        }
        self.expect(to_server, to_driver);
    }

    #[track_caller]
    fn server(&mut self, sends: &str, to_server: &str, to_driver: &str) {
        let mut received = BytesMut::new();
        for piece in bytes(sends).chunks(self.piece) {
            received.extend_from_slice(piece);
            self.tap.receive(&mut received);
        }
        self.expect(to_server, to_driver);
    }

    #[track_caller]
    fn expect(&mut self, to_server: &str, to_driver: &str) {
        assert_eq!(tags(&mut self.tap.to_server), to_server, "to the server");
        assert_eq!(tags(&mut self.tap.to_driver), to_driver, "to the driver");
    }
}

/// Pieces of one byte split at every byte at once, and each larger size makes its first split at
/// another.
fn for_every_split(test: impl Fn(usize)) {
    (1..200).chain([usize::MAX]).for_each(test);
}

#[test]
fn one_request_goes_with_the_reset_and_the_next_waits_for_it() {
    for_every_split(|piece| {
        let mut rig = Rig::returned(piece);
        rig.driver("B E S Q:second", &format!("{RESET}BES"), "");
        rig.server(RESET_DONE, "Q", "");
        rig.server("2 D C:SELECT_1 Z:I C:x Z:I", "", "2DCZCZ");
    });
}

#[test]
fn a_failed_reset_lets_nothing_more_through_and_proves_that_nothing_ran() {
    for_every_split(|piece| {
        let mut rig = Rig::returned(piece);
        let runs = rig.tap.session.runs;
        rig.driver("B E S Q:second", &format!("{RESET}BES"), "");
        rig.server("2 C:x E:C26000|Mgone|Rfetch| Z:E", "", "");
        assert_eq!(
            rig.tap.session.close_cause,
            Some(CloseCause::ResetFailed("gone".into()))
        );
        assert_eq!(rig.tap.session.runs, runs);
    });
}

#[test]
fn only_the_servers_own_error_before_the_bind_proves_that_nothing_ran() {
    for (request, reply, runs) in [
        ("B E S", "E:VFATAL|Rdie|", 0),
        ("B E S", "2 E:VFATAL|Rdie|", 1),
        ("B E S", "E:VFATAL|Mfrom_a_pooler|", 1),
        ("Q:insert", "E:VFATAL|Rdie|", 1),
    ] {
        let mut tap = Rig::new(1).tap;
        tap.send(&bytes(request));
        tap.receive(&mut bytes(reply));
        assert_eq!(
            (tap.session.runs, tap.session.close_cause),
            (runs, Some(CloseCause::Closed))
        );
    }
}

#[test]
fn the_marker_waits_for_what_is_in_flight_and_ends_its_transaction_at_once() {
    for_every_split(|piece| {
        let mut rig = Rig::new(piece);
        rig.driver("Q:begin Q:marker Q:next", "Q", "");
        assert_eq!(rig.tap.activity(), Activity::Working);
        rig.server("C:BEGIN Z:T", &format!("PBE{RESET}S"), "CZZ");
        rig.server(&format!("1 2 C:ROLLBACK {RESET_DONE}"), "", "");
        rig.server("Z:I", "Q", "");
    });
}

#[test]
fn a_reset_that_nothing_follows_goes_alone_and_has_a_deadline() {
    let mut rig = Rig::returned(1);
    rig.tap.expire(Wait::Request(0));
    rig.expect("", "");
    rig.tap.expire(rig.tap.waits_for().unwrap());
    rig.expect(&format!("{RESET}S"), "");
    rig.driver("Q:next", "", "");
    rig.tap.expire(rig.tap.waits_for().unwrap());
    assert_eq!(rig.tap.session.close_cause, Some(CloseCause::Silent));
}

#[test]
fn a_loan_ends_without_a_wake_up_only_while_a_timer_will_find_its_reset() {
    let mut rig = Rig::returned(1);
    let first = rig.tap.next_wait().unwrap();
    for end in [LoanEnd::Done, LoanEnd::NeedsWake] {
        rig.driver("Q:set", &format!("{RESET}Q"), "");
        assert_eq!(rig.tap.try_end_loan(), LoanEnd::NeedsMarker);
        rig.server(&format!("{RESET_DONE} C:SET Z:I"), "", "CZ");
        assert_eq!(rig.tap.try_end_loan(), end);
        rig.tap.expire(first);
        rig.expect("", "");
    }
}

#[test]
fn a_connection_that_is_never_idle_needs_only_one_marker() {
    let mut rig = Rig::returned(1);
    for _ in 0..3 {
        rig.driver("Q:set", &format!("{RESET}Q"), "");
        let timer = rig.tap.next_wait().unwrap();
        rig.server(&format!("{RESET_DONE} C:SET Z:I"), "", "CZ");
        assert_eq!(rig.tap.try_end_loan(), LoanEnd::Done);
        rig.tap.expire(timer);
    }
}

#[test]
fn a_held_begin_goes_behind_the_fence_whether_or_not_the_reset_has_gone() {
    let begin = "Q:marker_begin:BEGIN";
    for_every_split(|piece| {
        let mut rig = Rig::returned(piece);
        rig.driver(begin, "", "Z");
        rig.driver("Q:insert Q:commit", &format!("{RESET}BEQ"), "");
        assert_eq!(rig.tap.activity(), Activity::Committing);
        rig.server(RESET_DONE, "", "");
        rig.server("2 C:BEGIN", "Q", "");

        let mut rig = Rig::returned(piece);
        rig.driver(begin, "", "Z");
        rig.tap.expire(rig.tap.waits_for().unwrap());
        rig.server(&format!("{RESET_DONE} Z:I"), &format!("{RESET}S"), "");
        rig.driver("Q:insert Q:commit", "BEQ", "");
        rig.server("E:Mno|Rx| Z:I", "", "E");
        assert_eq!(rig.tap.session.close_cause, Some(CloseCause::Rejected));
    });
}

#[test]
fn a_probe_is_hidden_and_has_a_deadline_that_the_request_has_not() {
    for_every_split(|piece| {
        let probing = || {
            let mut rig = Rig::new(piece);
            rig.tap.may_probe = true;
            rig.driver("Q:slow Q:next", "CHQ", "");
            (rig.tap.waits_for().unwrap(), rig)
        };
        let (wait, mut rig) = probing();
        rig.server("3", "Q", "");
        rig.tap.expire(wait);
        rig.server("C:x Z:I", "", "CZ");

        let (wait, mut rig) = probing();
        rig.tap.expire(wait);
        assert_eq!(
            (rig.tap.session.runs, rig.tap.session.close_cause),
            (1, Some(CloseCause::Silent))
        );
    });
}

#[test]
fn a_loan_that_sent_nothing_needs_no_reset() {
    let mut rig = Rig::new(1);
    rig.driver("Q:marker Q:marker_too", "Q", "Z");
}

#[test]
fn a_copy_has_one_sync_however_it_ends() {
    for_every_split(|piece| {
        let copying = || {
            let mut rig = Rig::new(piece);
            rig.driver("P:s1|copy| S", "PS", "");
            rig.server("1 Z:I", "", "1Z");
            rig.driver("B:|s1| E S", "BEH", "");
            rig
        };
        for (reply, seen) in [
            ("C:COPY_1 Z:I", "CZ"),
            ("E Z:I", "EZ"),
            ("C:COPY_1 E Z:I", "EZ"),
        ] {
            let mut rig = copying();
            rig.server("2 G", "", "2G");
            rig.driver("d:data c S Q:next", "dcS", "");
            rig.server(reply, "Q", seen);
        }
        for (reply, seen) in [("E", ""), ("2 G E", "2G")] {
            let mut rig = copying();
            rig.server(reply, "S", seen);
            rig.driver("d:data f S Q:next", "", "");
            rig.server("Z:I", "Q", "EZ");
        }
        copying().server("2 H d c C:COPY_1", "S", "2Hd");
        copying().driver("Q:marker", "fS", "");
    });
}

#[test]
fn a_commit_is_known_by_its_statements_name_and_fails_if_it_rolls_back() {
    for_every_split(|piece| {
        let mut rig = Rig::new(piece);
        rig.driver("P:s1|commit| S", "PS", "");
        rig.server("1 Z:E", "", "1Z");
        rig.driver("Q:slow B:|s1| E S", "QBES", "");
        assert_eq!(rig.tap.activity(), Activity::Committing);
        rig.server("E", "", "");
        rig.server("Z:E 2 C:ROLLBACK Z:I", "", "EZ2EZ");
    });
}

#[test]
fn behind_a_pooler_a_statement_is_parsed_again_at_each_use() {
    for_every_split(|piece| {
        let mut rig = Rig::pooled(piece);
        rig.tap.send(&bytes("P:s1|sql| D:Ss1| S B:|s1|args E S"));
        assert_eq!(rig.tap.to_server.split(), bytes("P:|sql| D:S| S"));
        // The second request waits, because the pooler may give the session away after the first.
        rig.tap.receive(&mut bytes("1 t n Z:I"));
        assert_eq!(rig.tap.to_server.split(), bytes("P:|sql| B:||args E S"));
        rig.server("1 2 C:x Z:I", "", "1tnZ2CZ");
    });
}

#[test]
fn the_identity_follows_what_the_server_answers_and_reports() {
    let row = |role: &str| format!("D:||||| \x01{role}{}", "|||\x010".repeat(7)).replace(' ', "");
    for_every_split(|piece| {
        let mut rig = Rig::inspecting(piece);
        let baseline = rig.tap.identity();
        rig.driver("Q:begin", "Q", "");
        rig.server("C:BEGIN Z:T", "", "CZ");
        for (role, zone, is_same) in [("1", "UTC", false), ("0", "WIB", false), ("0", "UTC", true)]
        {
            rig.driver("P:|select| B:|| E S", "PBEBES", "");
            let replies = format!("1 2 C:x 2 {} C:x S:TimeZone|{zone}| Z:T", row(role));
            rig.server(&replies, "", "12CSZ");
            assert!(rig.tap.identity().is_some());
            assert_eq!(rig.tap.identity() == baseline, is_same);
        }
        rig.driver("P:|select| B:|| E S", "PBEBES", "");
        rig.server("1 2 E Z:E", "", "12EZ");
        assert_eq!(rig.tap.identity(), None);
    });
}

#[test]
fn a_chain_has_one_sync_and_an_error_reaches_the_rest_of_it() {
    for_every_split(|piece| {
        let mut rig = Rig::returned(piece);
        let chain = "Q:marker_chain B E S B E S B E S Q:marker_commit";
        rig.driver(chain, &format!("{RESET}BEBEBES"), "Z");
        rig.server(&format!("{RESET_DONE} 2 C:x 2 E Z:I"), "", "2CZ2EZEZEZ");
    });
}

#[test]
fn a_dropped_statement_is_closed_with_the_next_request() {
    for_every_split(|piece| {
        let mut rig = Rig::new(piece);
        rig.driver("C:Ss1| S", "", "Z");
        rig.driver("Q:next", "CQ", "");
        rig.server("3 C:x Z:I", "", "CZ");
    });
}

#[test]
fn the_buffers_shrink_after_a_huge_message() {
    let (mut tap, huge) = (Rig::new(1).tap, "x".repeat(3 * super::BUFFER_LIMIT));
    tap.send(&bytes(&format!("Q:{huge}")));
    tap.receive(&mut bytes(&format!("E:{huge} Z:I")));
    tap.to_server.clear();
    tap.to_driver.clear();
    tap.next_wait();
    for mut buffer in [tap.to_server, tap.to_driver, tap.unsent, tap.withheld] {
        assert!(!buffer.try_reclaim(super::BUFFER_LIMIT));
    }
}

/// Whatever either side says, the tap does not panic, and splitting changes nothing.
#[test]
fn random_traffic_comes_out_the_same_however_it_is_split() {
    let requests = "Q:marker Q:marker Q:marker_begin:BEGIN Q:marker_pair Q:marker_explicit_chain Q:marker_commit Q:marker_abort Q:set Q:select P:a|select| Q:commit Q P:a|end| P:a|copy| P B:|a| B D:Sa| C:Sa| C E S S d c f X";
    let replies = "1 2 3 C:ROLLBACK C:COPY_1 C C c D G H N S S:a E E:VFATAL|Rx| Z:I Z:I Z:T Z";
    for seed in 0..3_000 {
        let outputs = [1, 7, usize::MAX].map(|piece| {
            let mut random = fastrand::Rng::with_seed(seed);
            let rig = random
                .choice([Rig::new, Rig::pooled, Rig::inspecting])
                .unwrap();
            let (mut tap, mut received) = (rig(piece).tap, BytesMut::new());
            match random.u8(..4) {
                0 => tap.enter_scope(vec![("role".into(), "a".into())]),
                1 => tap.enter_read_mode(),
                _ => {}
            }
            for _ in 0..60 {
                tap.may_probe = random.u8(..8) == 0;
                let from_driver = random.bool();
                let choices = if from_driver { requests } else { replies };
                let mut message = bytes(random.choice(Vec::from_iter(choices.split(' '))).unwrap());
                if random.u8(..100) == 0 {
                    let at = random.usize(..message.len());
                    message[at] = random.u8(..);
                }
                for piece in message.chunks(piece) {
                    if from_driver {
                        tap.send(piece);
                    } else {
                        received.extend_from_slice(piece);
                        tap.receive(&mut received);
                    }
                }
                if let (Some(wait), 0) = (tap.waits_for(), random.u8(..8)) {
                    tap.expire(wait);
                }
            }
            tags(&mut tap.to_server.clone());
            tags(&mut tap.to_driver.clone());
            (tap.to_server, tap.to_driver)
        });
        assert!(outputs.iter().all(|it| *it == outputs[0]), "seed {seed}");
    }
}
