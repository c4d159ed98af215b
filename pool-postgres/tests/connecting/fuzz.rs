//! Seeded random strings. `PINJAM_FUZZ_SCALE` multiplies their number.

use fastrand::Rng;
use pool_core::Pool;
use pool_postgres::Postgres;

use crate::parse;

pub fn seeds(usual: u64) -> impl Iterator<Item = Rng> {
    let scale = std::env::var("PINJAM_FUZZ_SCALE").map_or(1, |text| text.parse().unwrap());
    (0..usual * scale).map(Rng::with_seed)
}

pub fn jumble(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(1..=most))
        .map(|_| pieces[rng.usize(..pieces.len())])
        .collect()
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "host=", "port=", "user=", "password=", "options=", "sslmode=", "hostaddr=", "connect_timeout=",
    "require", "a", "1", "-1", "99999999999", "::1", "é", "\u{a0}", "🦀", "://", "%", "%4", "%41", "%c3",
    ":", "/", "@", "?", "&", "=", ",", "[", "]", "'", "\\", " ", "\n", "#", "+", "\0",
];

#[test]
fn no_string_makes_the_parser_panic() {
    let (mut built, mut refused) = (0, 0);
    for mut rng in seeds(30_000) {
        let start = ["", "user=u ", "postgres://", "postgres://h/d?"][rng.usize(..4)];
        let text = format!("{start}{}", jumble(&mut rng, PIECES, 8));
        match text
            .parse::<Postgres>()
            .and_then(|it| Pool::builder(it).build())
        {
            Ok(_) => built += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(built > 1_000 && refused > 1_000, "{built} and {refused}");
}

#[test]
fn any_value_survives_either_way_of_escaping_it() {
    let without_nul = &PIECES[..PIECES.len() - 1];
    for mut rng in seeds(5_000) {
        let [user, database] = [(); 2].map(|()| jumble(&mut rng, without_nul, 6));
        let wanted = format!("Postgres {{ dbname: {database:?}, user: {user:?} }}");
        let percent =
            |text: &str| -> String { text.bytes().map(|byte| format!("%{byte:02x}")).collect() };
        let quoted = |text: &str| text.replace('\\', "\\\\").replace('\'', "\\'");
        for text in [
            format!("postgres://{}@/{}", percent(&user), percent(&database)),
            format!(
                "postgres://?user={}&dbname={}",
                percent(&user),
                percent(&database)
            ),
            format!("user='{}' dbname='{}'", quoted(&user), quoted(&database)),
        ] {
            assert_eq!(format!("{:?}", parse(&text)), wanted);
        }
    }
}

#[test]
fn no_part_of_an_unescaped_password_in_a_url_is_shown() {
    let pieces = [
        "SECRET", "SECRET", "1", ":", "/", "@", "?", "&", "=", ",", "[", "]", "%", "#", " ",
    ];
    for mut rng in seeds(30_000) {
        let url = format!("postgres://u:{}@h/d", jumble(&mut rng, &pieces, 7));
        let shown = format!("{:?}", url.parse::<Postgres>());
        assert!(!shown.contains("SECRET"), "{url} gives {shown}");
    }
}

#[test]
fn a_megabyte_of_any_one_piece_is_judged_without_hanging() {
    for piece in ["a,", "?a", "%41", "user=a&", "user=a "] {
        let start = if piece.ends_with(' ') {
            ""
        } else {
            "postgres://"
        };
        let text = format!(
            "{start}{}@h/d?nonsense=",
            piece.repeat(1_000_000 / piece.len())
        );
        assert!(text.parse::<Postgres>().is_err());
    }
}
