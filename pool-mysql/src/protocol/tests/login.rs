use super::{DENIED, OK, frame, mutate};
use crate::protocol::{Credentials, Greeting, Login, LoginStep, Packets, ProtocolError};

const NONCE: &[u8] = b"abcdefghijklmnopqrst\0";

/// The answers to [`NONCE`] for the password `secret`.
const NATIVE_SCRAMBLE: &str = "8817c50fa779daef010ee7577825b0847df9842e";
const SHA2_SCRAMBLE: &str = "c76e2898612a4cf042c77fa8c4702c4c64c0c2c557c53c4d75595aaa6abae809";

const PUBLIC_KEY: &[u8] = b"\x01-----BEGIN PUBLIC KEY-----
MIGfMA0GCSqGSIb3DQEBAQUAA4GNADCBiQKBgQDXqhD7rjw6HXmeImYjq5wPPLQt
Hvyi61vE3W2FzOCVU2Sy7j4yqIxk8iOa9aI+hOWpnbKiFIkopowCMM+wA+Hac5ht
4YOnMnf+QqMKJOwO9T81B1sIB4P3j8ujOt4wYoAjJizDIOQUmtXsEwWRFMeNhRwV
aAgr4qcHMMVO2PgsAwIDAQAB
-----END PUBLIC KEY-----
";

const NATIVE: &str = "mysql_native_password";
const SHA2: &str = "caching_sha2_password";

const PLAIN: Credentials<'_> = Credentials {
    user: "app",
    password: "secret",
    database: "shop",
    wants_tls: false,
    requires_tls: false,
    is_local: false,
    allows_cleartext: false,
    counts_found_rows: false,
};
const TLS: Credentials<'_> = Credentials {
    wants_tls: true,
    ..PLAIN
};

/// The greeting of a server that has every capability.
fn greeting(plugin: &str) -> Vec<u8> {
    let middle = b"\0\xFF\xFF\x2D\x02\0\xFF\xFF\x15\0\0\0\0\0\0\0\0\0\0";
    let start = b"\x0A9.0.0\0\x2A\0\0\0";
    [
        start,
        &NONCE[..8],
        middle,
        &NONCE[8..],
        plugin.as_bytes(),
        b"\0",
    ]
    .concat()
}

fn switch(plugin: &str, nonce: &[u8]) -> Vec<u8> {
    [b"\xFE", plugin.as_bytes(), b"\0", nonce].concat()
}

/// Plays the server's packets a byte at a time. Returns the client's packets if the login ends.
fn log_in(credentials: Credentials<'_>, script: &[&[u8]]) -> Result<Vec<Vec<u8>>, ProtocolError> {
    let (mut login, mut packets, mut sent) = (Login::new(credentials), Packets::new(), Vec::new());
    for (index, packet) in script.iter().enumerate() {
        for byte in frame((index + sent.len()) as u8, &[packet]) {
            packets.input.extend_from_slice(&[byte]);
            loop {
                let step = login.advance(&mut packets)?;
                sent.extend(packets.output.split().get(4..).map(Vec::from));
                match step {
                    LoginStep::Read => break,
                    LoginStep::StartTls => {}
                    LoginStep::Done(_) => return Ok(sent),
                }
            }
        }
    }
    Err(ProtocolError::Malformed("script"))
}

fn refusal(credentials: Credentials<'_>, script: &[&[u8]]) -> String {
    log_in(credentials, script).unwrap_err().to_string()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn the_response_names_the_user_and_the_database_and_offers_no_files() {
    let sent = log_in(PLAIN, &[&greeting(NATIVE), OK]).unwrap();
    let (before, after) = (hex(b"app\0\x14"), hex(b"shop\0mysql_native_password\0"));
    assert_eq!(
        hex(&sent[0][32..]),
        format!("{before}{NATIVE_SCRAMBLE}{after}")
    );
    assert_eq!(sent[0][0] & 0x80, 0);

    let (mut login, mut packets) = (Login::new(PLAIN), Packets::new());
    packets
        .input
        .extend([frame(0, &[&greeting(NATIVE)]), frame(2, &[OK])].concat());
    let expected = Greeting {
        version: "9.0.0".into(),
        connection_id: 42,
    };
    assert_eq!(login.advance(&mut packets), Ok(LoginStep::Done(expected)));
}

#[test]
fn the_server_may_switch_the_plugin_once() {
    let sent = log_in(PLAIN, &[&greeting(SHA2), &switch(NATIVE, NONCE), OK]).unwrap();
    assert_eq!(hex(&sent[1]), NATIVE_SCRAMBLE);
    let again = switch(SHA2, NONCE);
    let sent = log_in(PLAIN, &[&greeting(NATIVE), &again, &[1, 3], OK]).unwrap();
    assert_eq!(hex(&sent[1]), SHA2_SCRAMBLE);
    assert!(refusal(PLAIN, &[&greeting(NATIVE), &again, &again, OK]).contains("malformed"));

    let empty = Credentials {
        password: "",
        ..PLAIN
    };
    assert_eq!(
        log_in(empty, &[&greeting(NATIVE), &again, OK]).unwrap()[1],
        b""
    );
}

#[test]
fn caching_sha2_sends_the_password_itself_only_where_nobody_can_listen() {
    let local = Credentials {
        is_local: true,
        ..PLAIN
    };
    for credentials in [TLS, local] {
        let sent = log_in(credentials, &[&greeting(SHA2), &[1, 4], OK]).unwrap();
        assert_eq!(sent.last().unwrap(), b"secret\0");
    }
    let script: &[&[u8]] = &[&greeting(SHA2), &[1, 4], PUBLIC_KEY, OK];
    let sent = log_in(PLAIN, script).unwrap();
    assert_eq!((&sent[1][..], sent[2].len()), (&[2][..], 128));
    assert!(!hex(&sent.concat()).contains(&hex(b"secret")));

    let long = "x".repeat(86);
    assert!(
        log_in(
            Credentials {
                password: &long[1..],
                ..PLAIN
            },
            script
        )
        .is_ok()
    );
    assert!(
        refusal(
            Credentials {
                password: &long,
                ..PLAIN
            },
            script
        )
        .contains("with TLS")
    );
    assert!(refusal(PLAIN, &[&greeting(SHA2), &[1, 4], b"\x01key"]).contains("public key"));
}

#[test]
fn a_cleartext_login_needs_the_users_consent() {
    let token = "t".repeat(2000);
    let script: &[&[u8]] = &[&greeting(NATIVE), &switch("mysql_clear_password", b""), OK];
    let allowed = Credentials {
        password: &token,
        allows_cleartext: true,
        ..TLS
    };
    assert_eq!(
        log_in(allowed, script).unwrap()[2],
        format!("{token}\0").as_bytes()
    );
    assert!(refusal(TLS, script).contains("`enable_cleartext_plugin=true`"));
}

#[test]
fn ed25519_signs_the_whole_nonce_or_names_its_feature() {
    let sign = |nonce| {
        log_in(
            PLAIN,
            &[&greeting(NATIVE), &switch("client_ed25519", nonce), OK],
        )
    };
    if cfg!(feature = "ed25519") {
        let signature = sign(&[0; 32]).unwrap().remove(1);
        assert_eq!(signature.len(), 64);
        assert_ne!(
            signature,
            sign(&[0; 31]).unwrap()[1],
            "a final zero is no terminator"
        );
    } else {
        assert!(
            sign(&[0; 32])
                .unwrap_err()
                .to_string()
                .contains("`mysql-ed25519`")
        );
    }
}

#[test]
fn parsec_asks_for_the_salt_and_signs_or_names_its_feature() {
    let salt = b"\x01P\0eighteen bytes long";
    for salt in [&salt[..21], &salt[1..21]] {
        let script: &[&[u8]] = &[&greeting(NATIVE), &switch("parsec", &[0; 32]), salt, OK];
        if cfg!(feature = "parsec") {
            let sent = log_in(PLAIN, script).unwrap();
            assert_eq!((sent[1].len(), sent[2].len()), (0, 96));
        } else {
            assert!(refusal(PLAIN, script).contains("`mysql-parsec`"));
        }
    }
}

#[test]
fn a_refusal_says_why() {
    let hello = greeting(NATIVE);
    let mut without_tls = hello.clone();
    without_tls[21] &= !0x08;
    assert_eq!(log_in(TLS, &[&without_tls, OK]).unwrap().len(), 1);
    let strict = Credentials {
        requires_tls: true,
        ..TLS
    };
    let cases: [(&[&[u8]], &str); 6] = [
        (
            &[b"\xFF\x10\x04Too many connections"],
            "1040 (HY000): Too many",
        ),
        (&[&hello, DENIED], "1045 (28000)"),
        (
            &[&hello, &switch("dialog", b"")],
            "`dialog`, which is not supported",
        ),
        (&[&hello, &[0xFE]], "`mysql_old_password`"),
        (&[b"SSH-2.0"], "malformed greeting"),
        (&[&without_tls], "requires TLS"),
    ];
    for (script, words) in cases {
        assert!(
            refusal(strict, script).contains(words),
            "{}",
            refusal(strict, script)
        );
    }
}

#[test]
fn bytes_that_arrive_before_the_tls_handshake_are_refused() {
    let mut packets = Packets::new();
    packets
        .input
        .extend([frame(0, &[&greeting(NATIVE)]), frame(3, &[OK])].concat());
    let outcome = Login::new(TLS).advance(&mut packets);
    assert_eq!(outcome, Err(ProtocolError::Malformed("greeting")));
}

#[test]
fn a_fuzzed_login_never_panics_or_reveals_the_password() {
    let mut random = fastrand::Rng::with_seed(2);
    let valid = [
        greeting(NATIVE),
        switch(SHA2, NONCE),
        vec![1, 4],
        PUBLIC_KEY.into(),
        OK.into(),
    ];
    let mut completed = 0;
    for _ in 0..3_000 {
        let mut script = valid.clone();
        mutate(random.choice(&mut script).unwrap(), &mut random);
        if let Ok(sent) = log_in(PLAIN, &script.each_ref().map(Vec::as_slice)) {
            assert!(!sent.concat().windows(6).any(|bytes| bytes == b"secret"));
            completed += 1;
        }
    }
    assert!((100..2_000).contains(&completed), "{completed}");
}
