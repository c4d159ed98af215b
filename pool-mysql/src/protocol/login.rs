//! The handshake: the server's greeting, the switch to TLS, and authentication.

use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::crypto::rsa::{GetRandom, Pkcs1OaepPadding, PublicKey};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakeResponse, SslRequest, parse_parsec_salt};
use mysql_common::proto::MySerialize;
use mysql_common::scramble;
use num_bigint::BigUint;
use spki::SubjectPublicKeyInfoOwned;
use spki::der::asn1::UintRef;
use spki::der::{Decode, DecodePem};

use super::Packets;
use super::ProtocolError::{self, Malformed, Unsupported};
use super::reply::parse_ok;

/// What we cannot work without. Every server since MySQL 5.5 has these.
const REQUIRED: Flags = Flags::CLIENT_PROTOCOL_41
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_PLUGIN_AUTH);

/// `CLIENT_LOCAL_FILES` must never be among these. A server that waits for a file would take the
/// requests that are pipelined behind the statement for the file's contents.
const WANTED: Flags = REQUIRED
    .union(Flags::CLIENT_LONG_PASSWORD)
    .union(Flags::CLIENT_LONG_FLAG)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PS_MULTI_RESULTS)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

const UTF8MB4_GENERAL_CI: u8 = 45;

/// The protocol's own limit on a packet.
const MAX_PACKET: u32 = 1 << 30;

/// The length of the nonce that MySQL's own plugins use.
const NONCE_LENGTH: usize = 20;

/// Who logs in, and how.
#[derive(Clone, Copy)]
pub(crate) struct Credentials<'a> {
    pub user: &'a str,
    pub password: &'a str,
    /// Empty for no default database.
    pub database: &'a str,
    /// Whether to switch to TLS if the server offers it.
    pub wants_tls: bool,
    /// Whether to give up if the server does not offer TLS.
    pub requires_tls: bool,
    /// Whether the socket is a Unix socket, which nobody can listen in on.
    pub is_local: bool,
    pub allows_cleartext: bool,
    /// Whether an `UPDATE` counts the rows that it matched, rather than those that it changed.
    pub counts_found_rows: bool,
}

/// What the server says of itself before the login.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Greeting {
    pub version: String,
    pub connection_id: u32,
}

impl Greeting {
    pub fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }
}

/// What the caller of [`Login::advance`] must do next, after sending the output.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum LoginStep {
    Read,
    StartTls,
    Done(Greeting),
}

/// A login that is under way.
pub(crate) struct Login<'a> {
    credentials: Credentials<'a>,
    state: State,
    greeting: Greeting,
    capabilities: Flags,
    plugin: AuthPlugin<'static>,
    nonce: Vec<u8>,
    has_switched_plugin: bool,
}

/// What the login is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Greeting,
    Tls,
    /// The server's answer to the plugin's first message.
    FirstAnswer,
    PublicKey,
    /// An OK packet, or an error.
    Result,
}

impl<'a> Login<'a> {
    pub fn new(credentials: Credentials<'a>) -> Self {
        Self {
            credentials,
            state: State::Greeting,
            greeting: Greeting::default(),
            capabilities: Flags::empty(),
            plugin: AuthPlugin::MysqlNativePassword,
            nonce: Vec::new(),
            has_switched_plugin: false,
        }
    }

    /// Takes the login as far as the input allows.
    pub fn advance(&mut self, packets: &mut Packets) -> Result<LoginStep, ProtocolError> {
        if self.state == State::Tls {
            self.send_credentials(packets)?;
        }
        while packets.advance()? {
            let packet = packets.current();
            match (self.state, packet) {
                (_, [0xFF, ..]) => return Err(packets.unexpected("error")),
                (State::Greeting, _) => {
                    self.read_greeting(packet).ok_or(Malformed("greeting"))?;
                    if self.request_tls(packets)? {
                        return Ok(LoginStep::StartTls);
                    }
                    self.send_credentials(packets)?;
                }
                (State::FirstAnswer | State::Result, [0, ..]) => {
                    parse_ok(packet).ok_or(Malformed("OK packet"))?;
                    return Ok(LoginStep::Done(self.greeting.clone()));
                }
                (State::FirstAnswer, [0xFE, request @ ..]) if !self.has_switched_plugin => {
                    self.switch_plugin(request);
                    packets.answer(&self.first_message()?);
                }
                (State::FirstAnswer, _) => {
                    if let Some(message) = self.second_message(packet)? {
                        packets.answer(&message);
                    }
                }
                (State::PublicKey, [1, key @ ..]) => {
                    let message = self.encrypt_password(key)?;
                    self.state = State::Result;
                    packets.answer(&message);
                }
                _ => return Err(Malformed("login packet")),
            }
        }
        Ok(LoginStep::Read)
    }

    /// `mysql_common` has a parser for this too, but it panics on some lengths.
    fn read_greeting(&mut self, packet: &[u8]) -> Option<()> {
        let mut fields = ParseBuf(packet.strip_prefix(&[10])?);
        self.greeting.version = String::from_utf8_lossy(fields.eat_null_str()).into_owned();
        self.greeting.connection_id = fields.checked_eat_u32_le()?;
        self.nonce = fields.checked_eat(9)?[..8].to_vec();
        let low = fields.checked_eat_u16_le()?;
        let _collation_and_status = fields.checked_eat(3)?;
        let high = fields.checked_eat_u16_le()?;
        self.capabilities = Flags::from_bits_retain(u32::from(high) << 16 | u32::from(low));
        let nonce_length = usize::from(fields.checked_eat_u8()?);
        let _reserved = fields.checked_eat(10)?;
        let rest = fields.checked_eat(nonce_length.max(NONCE_LENGTH + 1) - 8)?;
        self.nonce.extend(&rest[..NONCE_LENGTH - 8]);
        // This is only the server's default. It asks for a switch if the account needs another.
        if AuthPlugin::from_bytes(fields.eat_null_str()) == AuthPlugin::CachingSha2Password {
            self.plugin = AuthPlugin::CachingSha2Password;
        }
        Some(())
    }

    /// Settles the capabilities, and asks for TLS if it is among them.
    fn request_tls(&mut self, packets: &mut Packets) -> Result<bool, ProtocolError> {
        let Credentials {
            database,
            wants_tls,
            requires_tls,
            counts_found_rows,
            ..
        } = self.credentials;
        let mut wanted = WANTED;
        wanted.set(Flags::CLIENT_SSL, wants_tls);
        wanted.set(Flags::CLIENT_FOUND_ROWS, counts_found_rows);
        wanted.set(Flags::CLIENT_CONNECT_WITH_DB, !database.is_empty());
        self.capabilities &= wanted;
        if !self.capabilities.contains(REQUIRED) {
            return Err(Unsupported("the server is too old".into()));
        }
        if !self.capabilities.contains(Flags::CLIENT_SSL) {
            let why = "`ssl-mode` requires TLS, but the server does not have this capability";
            return if requires_tls {
                Err(Unsupported(why.into()))
            } else {
                Ok(false)
            };
        }
        // Bytes that came before the TLS handshake must not be taken for ones that it protects.
        if !packets.input.is_empty() {
            return Err(Malformed("greeting"));
        }
        let request = SslRequest::new(self.capabilities, MAX_PACKET, UTF8MB4_GENERAL_CI);
        packets.answer(&serialize(&request));
        self.state = State::Tls;
        Ok(true)
    }

    fn send_credentials(&mut self, packets: &mut Packets) -> Result<(), ProtocolError> {
        let Credentials { user, database, .. } = self.credentials;
        // `mysql_common` takes a version only to choose utf8mb4, which all our servers have.
        let version = (8, 0, 0);
        packets.answer(&serialize(&HandshakeResponse::new(
            Some(self.first_message()?),
            version,
            Some(user.as_bytes()),
            (!database.is_empty()).then_some(database.as_bytes()),
            Some(self.plugin.borrow()),
            self.capabilities,
            None,
            MAX_PACKET,
        )));
        self.state = State::FirstAnswer;
        Ok(())
    }

    fn switch_plugin(&mut self, request: &[u8]) {
        let mut fields = ParseBuf(request);
        self.plugin = match fields.eat_null_str() {
            [] => AuthPlugin::MysqlOldPassword,
            name => AuthPlugin::from_bytes(name).into_owned(),
        };
        self.nonce = fields.0.to_vec();
        self.has_switched_plugin = true;
    }

    fn first_message(&self) -> Result<Vec<u8>, ProtocolError> {
        let password = self.credentials.password.as_bytes();
        let needs = |what: &str| {
            let name = String::from_utf8_lossy(self.plugin.as_bytes());
            Err(Unsupported(format!(
                "the account logs in with `{name:.64}`, which {what}"
            )))
        };
        Ok(match self.plugin {
            AuthPlugin::MysqlNativePassword => {
                scramble::scramble_native(self.nonce()?, password).map_or_else(Vec::new, Vec::from)
            }
            AuthPlugin::CachingSha2Password => {
                scramble::scramble_sha256(self.nonce()?, password).map_or_else(Vec::new, Vec::from)
            }
            AuthPlugin::MysqlClearPassword if self.credentials.allows_cleartext => {
                self.terminated_password()
            }
            AuthPlugin::MysqlClearPassword => {
                return needs("sends the password as it is: set `enable_cleartext_plugin=true`");
            }
            AuthPlugin::Ed25519 if cfg!(feature = "ed25519") => {
                scramble::create_response_for_ed25519(password, &self.nonce).into()
            }
            AuthPlugin::Ed25519 => return needs("needs pinjam's feature `mysql-ed25519`"),
            // An empty message asks for the salt.
            AuthPlugin::MariadbParsec { .. } if cfg!(feature = "parsec") => Vec::new(),
            AuthPlugin::MariadbParsec { .. } => {
                return needs("needs pinjam's feature `mysql-parsec`");
            }
            _ => return needs("is not supported"),
        })
    }

    /// Answers a plugin that has more to say than OK.
    fn second_message(&mut self, packet: &[u8]) -> Result<Option<Vec<u8>>, ProtocolError> {
        const CACHE_HIT: &[u8] = &[1, 3];
        const CACHE_MISS: &[u8] = &[1, 4];
        const REQUEST_PUBLIC_KEY: u8 = 2;

        let is_private = self.credentials.is_local || self.capabilities.contains(Flags::CLIENT_SSL);
        self.state = State::Result;
        match (&self.plugin, packet) {
            (AuthPlugin::CachingSha2Password, CACHE_HIT) => Ok(None),
            (AuthPlugin::CachingSha2Password, CACHE_MISS) if is_private => {
                Ok(Some(self.terminated_password()))
            }
            (AuthPlugin::CachingSha2Password, CACHE_MISS) => {
                self.state = State::PublicKey;
                Ok(Some(vec![REQUEST_PUBLIC_KEY]))
            }
            // The first servers with PARSEC left out the leading 1.
            (AuthPlugin::MariadbParsec { .. }, [1, salt @ ..] | salt) => {
                let (iterations, salt) = parse_parsec_salt(salt).ok_or(Malformed("salt"))?;
                let nonce = self.nonce[..].try_into().map_err(|_| Malformed("nonce"))?;
                let password = self.credentials.password.as_bytes();
                Ok(Some(
                    scramble::create_response_for_parsec(password, nonce, iterations, salt).into(),
                ))
            }
            _ => Err(Malformed("login packet")),
        }
    }

    /// Encrypts the password for `caching_sha2_password`, where there is no TLS.
    fn encrypt_password(&self, pem: &[u8]) -> Result<Vec<u8>, ProtocolError> {
        /// OAEP adds two SHA-1 hashes and two bytes.
        const PADDING: usize = 42;

        let key = parse_public_key(pem).ok_or(Malformed("public key"))?;
        let mut password = self.terminated_password();
        if password.len() + PADDING > key.num_octets() {
            let why = "the password is too long for the server's RSA key: connect with TLS";
            return Err(Unsupported(why.into()));
        }
        for (byte, mask) in password.iter_mut().zip(self.nonce()?.iter().cycle()) {
            *byte ^= mask;
        }
        Ok(key.encrypt_block(password, Pkcs1OaepPadding::new(GetRandom)))
    }

    /// The nonce for MySQL's own plugins, without the NUL that may follow it.
    fn nonce(&self) -> Result<&[u8], ProtocolError> {
        self.nonce.get(..NONCE_LENGTH).ok_or(Malformed("nonce"))
    }

    fn terminated_password(&self) -> Vec<u8> {
        [self.credentials.password.as_bytes(), &[0]].concat()
    }
}

/// `mysql_common` has a parser for this too, but it panics on a malformed key.
fn parse_public_key(pem: &[u8]) -> Option<PublicKey> {
    let pem = pem.strip_suffix(&[0]).unwrap_or(pem);
    let info = SubjectPublicKeyInfoOwned::from_pem(pem).ok()?;
    let numbers = <[UintRef<'_>; 2]>::from_der(info.subject_public_key.as_bytes()?).ok()?;
    let [modulus, exponent] = numbers.map(|number| BigUint::from_bytes_be(number.as_bytes()));
    // These are OpenSSL's limits. They bound the time that the encryption takes.
    let is_sane = (512..=16_384).contains(&modulus.bits()) && exponent.bits() <= 64;
    is_sane.then(|| PublicKey::new(modulus, exponent))
}

fn serialize(message: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.serialize(&mut bytes);
    bytes
}
