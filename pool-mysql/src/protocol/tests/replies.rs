use mysql_common::constants::{ColumnType, MAX_PAYLOAD_LEN};
use mysql_common::io::BufMutExt;
use mysql_common::value::Value;

use super::{DENIED, OK, frame, mutate};
use crate::protocol::ProtocolError::{self, Malformed, Oversized};
use crate::protocol::{Event, Packets, Protocol};

const EOF: &[u8] = &[0xFE, 0, 0, 2, 0];
const EOF_WITH_MORE: &[u8] = &[0xFE, 0, 0, 10, 0];

fn column(kind: u8) -> Vec<u8> {
    let mut packet = b"\x03def\0\0\0\x01c\0\x0C\x2D\0\0\0\0\0".to_vec();
    packet.extend([kind, 0, 0, 0, 0, 0]);
    packet
}

fn protocol() -> Protocol<char> {
    Protocol::new(Packets::new())
}

/// Feeds `bytes`, and describes each event.
fn feed(protocol: &mut Protocol<char>, bytes: &[u8]) -> Result<Vec<String>, ProtocolError> {
    protocol.packets.input.extend_from_slice(bytes);
    let mut events = Vec::new();
    while let Some((tag, event)) = protocol.next_event()? {
        events.push(match event {
            Event::Prepared(new) => format!("{tag} #{} takes {}", new.id, new.parameters),
            Event::Row => format!("{tag} {:?}", protocol.row()?.unwrap()),
            Event::Completed(done) => {
                format!("{tag} {}/{}", done.affected_rows, done.last_insert_id)
            }
            Event::Failed(error) => format!("{tag} {error}"),
        });
    }
    Ok(events)
}

/// Pipelined requests of every kind.
fn requests() -> Protocol<char> {
    let mut protocol = protocol();
    protocol.prepare('p', "CALL p(?)");
    protocol.execute('e', 7, &[Value::Int(1)]);
    protocol.close_statement(7);
    protocol.query('q', "SELECT 'a', NULL; SELECT fails()");
    protocol.reset('r');
    protocol
}

/// The packets of each reply to [`requests`].
fn replies() -> Vec<Vec<Vec<u8>>> {
    let [int, text, time] = [
        ColumnType::MYSQL_TYPE_LONG,
        ColumnType::MYSQL_TYPE_VAR_STRING,
        ColumnType::MYSQL_TYPE_DATETIME,
    ]
    .map(|kind| column(kind as u8));
    let replies: [&[&[u8]]; 4] = [
        &[&[0, 7, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0], &int, EOF, &int, EOF],
        &[
            &[2],
            &int,
            &text,
            EOF,
            b"\0\0\x05\0\0\0\x02hi",
            b"\0\x08\xFF\xFF\xFF\xFF",
            EOF_WITH_MORE,
            &[1],
            &time,
            EOF,
            &[0, 0, 4, 0xE8, 7, 2, 29],
            EOF_WITH_MORE,
            &[0, 3, 0xFC, 0, 1, 2, 0, 0, 0],
        ],
        &[
            &[2],
            &text,
            &text,
            EOF,
            b"\x01a\xFB",
            EOF_WITH_MORE,
            &[1],
            &int,
            EOF,
            DENIED,
        ],
        &[OK],
    ];
    let own = |reply: &[&[u8]]| reply.iter().map(|packet| packet.to_vec()).collect();
    replies.into_iter().map(own).collect()
}

fn stream(replies: &[Vec<Vec<u8>>]) -> Vec<u8> {
    let framed = |reply: &Vec<Vec<u8>>| frame(1, &Vec::from_iter(reply.iter().map(Vec::as_slice)));
    replies.iter().flat_map(framed).collect()
}

const EVENTS: &[&str] = &[
    "p #7 takes 1",
    "e [Int(5), Bytes(\"hi\")]",
    "e [Int(-1), Null]",
    "e 0/0",
    "e [Date(\"'2024-02-29'\")]",
    "e 0/0",
    "e 3/256",
    "q [Bytes(\"a\"), Null]",
    "q 0/0",
    "q ERROR 1045 (28000): Access denied",
    "r 0/0",
];

#[test]
fn replies_reach_their_requests_wherever_the_input_is_split() {
    let bytes = stream(&replies());
    for at in 0..bytes.len() {
        let mut protocol = requests();
        let mut events = feed(&mut protocol, &bytes[..at]).unwrap();
        assert!(
            !protocol.is_idle(),
            "a truncated reply is never taken as complete"
        );
        events.extend(feed(&mut protocol, &bytes[at..]).unwrap());
        assert_eq!(events, EVENTS, "split at {at}");
        assert!(protocol.is_idle());
    }
    let mut protocol = requests();
    let one_by_one = bytes
        .iter()
        .flat_map(|&byte| feed(&mut protocol, &[byte]).unwrap());
    assert_eq!(Vec::from_iter(one_by_one), EVENTS);
}

#[test]
fn a_procedures_reply_goes_on_after_its_out_parameters() {
    let mut protocol = protocol();
    protocol.execute('e', 1, &[]);
    let (tiny, announcement) = (
        column(ColumnType::MYSQL_TYPE_TINY as u8),
        [0xFE, 0, 0, 10, 0x10],
    );
    let reply = frame(1, &[&[1], &tiny, &announcement, &[0, 0, 7], EOF, OK]);
    assert_eq!(
        feed(&mut protocol, &reply).unwrap(),
        ["e [Int(7)]", "e 0/0", "e 0/0"]
    );
}

#[test]
fn without_pipelining_each_request_waits_for_the_reply_before_it() {
    let mut protocol = protocol();
    protocol.pipelines = false;
    protocol.ping('a');
    protocol.close_statement(1);
    protocol.reset('b');
    assert_eq!(protocol.packets.output.split(), frame(0, &[&[0x0E]]));
    assert_eq!(feed(&mut protocol, &frame(1, &[OK])).unwrap(), ["a 0/0"]);
    let rest = [frame(0, &[&[0x19, 1, 0, 0, 0]]), frame(0, &[&[0x1F]])];
    assert_eq!(protocol.packets.output, rest.concat());
    assert_eq!(Vec::from_iter(protocol.pending()), ['b']);
}

#[test]
fn a_malformed_reply_is_an_error_that_names_the_part() {
    let int = &*column(ColumnType::MYSQL_TYPE_LONG as u8);
    let internal = &*column(ColumnType::MYSQL_TYPE_TIME2 as u8);
    let cases: [(&[&[u8]], &str); 11] = [
        (&[&[]], "result header"),
        (&[b"\xFBsome/file"], "result header"),
        (
            &[&[0xFE, 255, 255, 255, 255, 255, 255, 255, 255]],
            "result header",
        ),
        (&[&[0, 0]], "OK packet"),
        (&[&[0xFF, 1]], "error"),
        (&[&[1], &int[..9]], "column definition"),
        (&[&[1], internal], "column definition"),
        (&[&[1], int, int], "list of columns"),
        (&[&[1], int, EOF, &[0, 0, 1]], "row"),
        (&[&[1], int, EOF, &[0, 0, 1, 0, 0, 0, 9]], "row"),
        (&[OK, OK], "reply to no request"),
    ];
    for (packets, part) in cases {
        let mut protocol = protocol();
        protocol.execute('e', 1, &[]);
        assert_eq!(
            feed(&mut protocol, &frame(1, packets)),
            Err(Malformed(part))
        );
    }
    assert_eq!(
        feed(&mut requests(), &frame(2, &[OK])),
        Err(Malformed("sequence number"))
    );
}

#[test]
fn a_server_that_ends_the_session_is_heard_out_of_sequence() {
    for mut protocol in [protocol(), requests()] {
        let error = feed(&mut protocol, &frame(0, &[DENIED])).unwrap_err();
        assert!(matches!(error, ProtocolError::Server(said) if said.code == 1045));
    }
}

#[test]
fn an_oversized_packet_is_refused_from_its_header() {
    let mut protocol = requests();
    protocol.packets.limit = 1000;
    assert_eq!(feed(&mut protocol, &[0xE9, 3, 0, 1]), Err(Oversized(1000)));

    let mut protocol = requests();
    protocol.packets.limit = MAX_PAYLOAD_LEN + 10;
    let bytes = frame(1, &[&vec![1; MAX_PAYLOAD_LEN + 11]]);
    let refusal = feed(&mut protocol, &bytes[..bytes.len() - 11]);
    assert_eq!(refusal, Err(Oversized(MAX_PAYLOAD_LEN + 10)));
}

#[test]
fn packets_of_several_chunks_pass_both_ways_and_their_memory_is_freed() {
    let blob = column(ColumnType::MYSQL_TYPE_BLOB as u8);
    // With its length in front, the first value fills a chunk exactly. The last starts like an EOF.
    for length in [
        MAX_PAYLOAD_LEN - 4,
        MAX_PAYLOAD_LEN - 3,
        MAX_PAYLOAD_LEN + 1,
    ] {
        let mut protocol = protocol();
        protocol.packets.limit = 2 * MAX_PAYLOAD_LEN;
        protocol.query('q', &" ".repeat(MAX_PAYLOAD_LEN));
        assert_eq!(protocol.packets.output.split().len(), MAX_PAYLOAD_LEN + 9);

        let (value, mut row) = (vec![7; length], Vec::new());
        row.put_lenenc_str(&value);
        let reply = frame(2, &[&[1], &blob, EOF, &row, EOF]);
        protocol.packets.input.extend_from_slice(&reply);
        assert_eq!(protocol.next_event(), Ok(Some(('q', Event::Row))));
        assert!(protocol.row().unwrap().unwrap() == [Value::Bytes(value)]);
        assert_eq!(feed(&mut protocol, &[]).unwrap(), ["q 0/0"]);
        assert!(!protocol.packets.input.try_reclaim(1 << 20));
        assert!(!protocol.packets.output.try_reclaim(1 << 20));
    }
}

#[test]
fn the_size_check_agrees_with_what_is_sent() {
    let values = [Value::NULL, Value::Int(1), Value::Bytes(vec![0; 300])];
    let mut protocol = protocol();
    protocol.execute('e', 1, &values);
    protocol.request_limit = protocol.packets.output.len() - 4;
    assert!(protocol.check_values(&values).is_err());
    protocol.request_limit += 1;
    assert!(protocol.check_values(&values).is_ok());
}

#[test]
fn every_column_type_is_decoded_or_refused() {
    for kind in 0..=u8::MAX {
        let mut protocol = protocol();
        protocol.execute('e', 1, &[]);
        let reply = frame(1, &[&[1], &column(kind), EOF, &[0, 0, 0], EOF]);
        let outcome = feed(&mut protocol, &reply);
        assert!(matches!(
            outcome,
            Ok(_) | Err(Malformed("row" | "column definition"))
        ));
    }
}

#[test]
fn fuzzed_replies_never_panic_and_mean_the_same_however_they_are_split() {
    let (mut random, valid) = (fastrand::Rng::with_seed(1), replies());
    let mut refused = 0;
    for round in 0..20_000 {
        // Damage inside one packet gets past the framing, and so reaches the parsers.
        let mut replies = valid.clone();
        let reply = random.choice(&mut replies).unwrap();
        mutate(random.choice(reply).unwrap(), &mut random);
        let mut bytes = stream(&replies);
        if round % 4 == 0 {
            mutate(&mut bytes, &mut random);
        }
        let whole = feed(&mut requests(), &bytes);
        let mut protocol = requests();
        let pieces = bytes
            .chunks(random.usize(1..40))
            .map(|piece| feed(&mut protocol, piece));
        let pieces: Result<Vec<_>, _> = pieces.collect();
        assert_eq!(pieces.map(|events| events.concat()), whole, "round {round}");
        refused += usize::from(whole.is_err());
    }
    assert!((5_000..19_000).contains(&refused), "{refused}");
}
