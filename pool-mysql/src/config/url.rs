//! `mysql://user:password@host:port/database?key=value`.
//!
//! No message here repeats the text: in a malformed URL, any part may be a piece of the password.
//! Only the keys and values after a well-formed authority are safe to name.

use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use pool_core::ConfigError;
use pool_core::adapter::{refuse_pool_option, unquote};
use pool_net::{Host, TlsFile};

use super::{DEFAULT_PORT, MySql, PACKET_LIMITS, SslMode, tcp_host, unix_host};

const MAX_LENGTH: usize = 16 * 1024;

const OPTIONS: &str = "charset, client_found_rows, collation, enable_cleartext_plugin, \
    max_allowed_packet, socket, ssl-ca, ssl-cert, ssl-key, ssl-mode, stmt_cache_size, \
    tcp_keepalive, tcp_nodelay, time_zone";

/// What Vitess lets a database's name end with, to choose a kind of server.
const VITESS_TARGETS: &[&str] = &["@primary", "@replica", "@rdonly"];

impl FromStr for MySql {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        if text.len() > MAX_LENGTH {
            return Err(invalid("is longer than 16 KiB"));
        }
        let text = unquote(text);
        if text.contains(char::is_control) {
            return Err(invalid("has a line break or another control character"));
        }
        let Some((_, rest)) = text
            .split_once("://")
            .filter(|(scheme, _)| is_mysql(scheme))
        else {
            return Err(invalid("must start with `mysql://` or `mariadb://`"));
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let name = VITESS_TARGETS
            .iter()
            .find_map(|target| path.strip_suffix(target));
        let name = name.filter(|_| !login.is_empty()).unwrap_or(path);
        if [name, query, hosts]
            .iter()
            .any(|part| part.contains(['@', '#']))
        {
            return Err(invalid(
                "is ambiguous: inside a password or a value, write `/` as %2F, `?` as %3F, `@` as \
                 %40 and `#` as %23",
            ));
        }
        // Otherwise a password could become part of a name, which `Debug` and errors show.
        let hides_option = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            value.contains('=') && fold(key.trim()) != "password"
        };
        if path.contains('=') || query.split('&').any(hides_option) {
            return Err(invalid(
                "has a misplaced option: options follow `?` and are separated by `&`, and `=` \
                 inside a name or a value is written %3D",
            ));
        }

        let mut mysql = Self::new();
        mysql.hosts = (hosts.split(',').map(parse_address)).collect::<Result<_, _>>()?;
        if let Some((_, password)) = login.split_once(':') {
            mysql = mysql.password(decode(password)?);
        }
        mysql.user = decode(login.split(':').next().unwrap_or_default())?;
        mysql.database = decode(path.trim_matches('/'))?;
        mysql.read_query(query)
    }
}

impl MySql {
    fn read_query(mut self, query: &str) -> Result<Self, ConfigError> {
        let mut switches = TlsSwitches::default();
        let (mut modes, mut wants_tls, mut follows_password) = (Vec::new(), false, false);
        for pair in query.split('&').filter(|pair| !pair.trim().is_empty()) {
            let (key, raw) = pair.split_once('=').unwrap_or((pair, ""));
            let (key, raw) = (key.trim(), raw.trim());
            let (folded, value) = (fold(key), decode(raw)?);
            let flag = || match &*value.to_ascii_lowercase() {
                "true" | "1" => Ok(true),
                "false" | "0" => Ok(false),
                _ => Err(invalid(&format!("must set `{key}` to true or false"))),
            };
            let not_a_number = |_| invalid(&format!("must set `{key}` to a whole number"));
            match &*folded {
                "user" => self = self.user(value),
                "password" => (self, follows_password) = (self.password(value), true),
                "socket" => {
                    let bare = value
                        .strip_prefix('(')
                        .and_then(|path| path.strip_suffix(')'));
                    self = self.socket(bare.unwrap_or(&value));
                }
                "collation" => self = self.collation(value),
                "timezone" => self = self.time_zone(value),
                "charset" if value.eq_ignore_ascii_case("utf8mb4") => {}
                "charset" => return Err(invalid("can only set `charset` to utf8mb4")),
                "sslmode" => modes.push(value.parse()?),
                "sslca" => self = self.ssl_ca(value),
                "sslcert" => self.tls.certificate = Some(TlsFile::Named(value.into())),
                "sslkey" => self.tls.key = Some(TlsFile::Named(value.into())),
                "ssl" | "tls" | "sslaccept" => modes.push(other_tools_mode(key, &value)?),
                "usessl" if flag()? => wants_tls = true,
                "usessl" => modes.push(SslMode::Disabled),
                "requiressl" => switches.required = Some(flag()?),
                "verifyca" | "verifyservercertificate" => switches.checks_authority = Some(flag()?),
                "verifyidentity" => switches.checks_name = Some(flag()?),
                "clientfoundrows" => self.counts_found_rows = flag()?,
                "enablecleartextplugin" => self.allows_cleartext = flag()?,
                "tcpnodelay" => self.tcp.nodelay = flag()?,
                "tcpkeepalive" => {
                    // The system counts in whole seconds, and refuses zero.
                    let millis: u32 = value.parse().map_err(not_a_number)?;
                    self.tcp.idle = Some(Duration::from_secs(millis.div_ceil(1000).max(1).into()));
                }
                "maxallowedpacket" => {
                    let bytes: usize = value.parse().map_err(not_a_number)?;
                    self.max_packet =
                        Some(bytes.clamp(*PACKET_LIMITS.start(), *PACKET_LIMITS.end()));
                }
                "stmtcachesize" => {
                    let zero = |_| invalid("must set `stmt_cache_size` to at least 1");
                    self.statement_cache = value.parse().map_err(zero)?;
                }
                "compression" => {
                    return Err(invalid(
                        "sets `compression`, which is not supported: remove it",
                    ));
                }
                "prefersocket" if !flag()? => {}
                "connecttimeout" => {
                    return Err(invalid(
                        "cannot set `connect_timeout`: set it in `#[pool(..)]` or on the builder",
                    ));
                }
                _ => {
                    refuse_pool_option(key)?;
                    let key = match follows_password {
                        true => "after `password`, in which `&` is written %26".into(),
                        false => format!("`{key}`"),
                    };
                    return Err(invalid(&format!(
                        "has an unsupported option {key}; the options are {OPTIONS}"
                    )));
                }
            }
        }
        modes.extend(switches.mode());
        modes.dedup();
        match modes[..] {
            [] if wants_tls => Ok(self.ssl_mode(SslMode::Required)),
            [] => Ok(self),
            [mode] if !(wants_tls && mode == SslMode::Disabled) => Ok(self.ssl_mode(mode)),
            _ => Err(invalid(
                "has TLS options that contradict each other: keep only `ssl-mode`",
            )),
        }
    }
}

/// Other tools put `jdbc:` in front of the scheme, or their driver's name behind it.
fn is_mysql(scheme: &str) -> bool {
    let scheme = scheme.to_ascii_lowercase();
    let name = scheme.trim_start_matches("jdbc:").split('+').next();
    matches!(name, Some("mysql" | "mysql2" | "mariadb"))
}

/// The mode that Node's `ssl`, Go's `tls` or Prisma's `sslaccept` asks for.
fn other_tools_mode(key: &str, value: &str) -> Result<SslMode, ConfigError> {
    match &*fold(value).replace(['"', '\'', ' '], "") {
        "true" | "1" | "strict" | "{}" | "{rejectunauthorized:true}" => Ok(SslMode::VerifyIdentity),
        "skipverify" | "acceptinvalidcerts" | "{rejectunauthorized:false}" => Ok(SslMode::Required),
        "preferred" => Ok(SslMode::Preferred),
        "false" | "0" => Ok(SslMode::Disabled),
        _ => Err(invalid(&format!(
            "has a value of `{key}` that is not understood: use `ssl-mode` and `ssl-ca`"
        ))),
    }
}

/// The mode, as mysql_async's three switches spell it.
#[derive(Default)]
struct TlsSwitches {
    required: Option<bool>,
    checks_authority: Option<bool>,
    checks_name: Option<bool>,
}

impl TlsSwitches {
    /// Whoever asks for a check means TLS, whatever `require_ssl` says.
    fn mode(&self) -> Option<SslMode> {
        let checks = (self.checks_authority, self.checks_name);
        let asks_for_check = matches!(checks, (Some(true), _) | (_, Some(true)));
        (asks_for_check || self.required == Some(true)).then_some(match checks {
            (Some(false), None | Some(false)) => SslMode::Required,
            (_, Some(false)) => SslMode::VerifyCa,
            _ => SslMode::VerifyIdentity,
        })
    }
}

fn parse_address(text: &str) -> Result<Host, ConfigError> {
    let malformed = || invalid("has a host that is not `name`, `name:port` or `[IPv6]:port`");
    let text = text.trim();
    let (name, port) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').ok_or_else(malformed)?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = match port {
        "" => DEFAULT_PORT,
        _ => (port
            .strip_prefix(':')
            .and_then(|digits| digits.parse().ok()))
        .filter(|&port| port != 0)
        .ok_or_else(|| invalid("has a port that is not a number from 1 to 65535"))?,
    };
    let name = decode(name)?;
    let is_plain = |letter: char| letter.is_alphanumeric() || ".-_:%".contains(letter);
    match &*name {
        "" => Ok(tcp_host("localhost".into(), port)),
        path if path.starts_with('/') => Ok(unix_host(name)),
        _ if name.chars().all(is_plain) => Ok(tcp_host(name, port)),
        _ => Err(malformed()),
    }
}

fn decode(text: &str) -> Result<String, ConfigError> {
    let decoded = percent_decode_str(text).decode_utf8();
    (decoded.map(String::from)).map_err(|_| invalid("has a %-escape that is not UTF-8"))
}

/// Tools disagree on `ssl-mode`, `ssl_mode` and `sslMode`.
pub(super) fn fold(name: &str) -> String {
    name.trim().replace(['_', '-'], "").to_ascii_lowercase()
}

fn invalid(fault: &str) -> ConfigError {
    ConfigError::new(format!("the MySQL URL {fault}"))
}

pool_core::deserialize_from_str!(MySql, "a MySQL URL");

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> MySql {
        url.parse().unwrap()
    }

    fn refusal(url: &str) -> String {
        url.parse::<MySql>().unwrap_err().to_string()
    }

    fn password(mysql: &MySql) -> String {
        let password = pool_core::block_on(mysql.password.get());
        password.unwrap().expose().to_owned()
    }

    #[test]
    fn every_part_is_read_and_decoded() {
        let mysql = parse(" MariaDB://a%40b:p%2F@ss:#+@one,[::1]:7, two:9/d%20b/ \r\n");
        let hosts: Vec<String> = mysql.hosts.iter().map(Host::to_string).collect();
        assert_eq!(hosts, ["one:3306", "[::1]:7", "two:9"]);
        assert_eq!((&*mysql.user, &*mysql.database), ("a@b", "d b"));
        assert_eq!(password(&mysql), "p/@ss:#+");
    }

    #[test]
    fn options_are_read_however_they_are_spelled() {
        let mysql = parse("mysql://h?timeZone=+02:00&STMT-CACHE-SIZE=7&socket=/run/my.sock&");
        assert_eq!(mysql.time_zone.as_deref(), Some("+02:00"));
        assert_eq!(mysql.statement_cache.get(), 7);
        assert_eq!(mysql.hosts[0].to_string(), "/run/my.sock");
        for (query, mode) in [
            ("ssl-mode=REQUIRED", SslMode::Required),
            ("sslMode=verify_identity", SslMode::VerifyIdentity),
            ("sslaccept=strict", SslMode::VerifyIdentity),
            ("require_ssl=true", SslMode::VerifyIdentity),
            ("verify_identity=false&require_ssl=true", SslMode::VerifyCa),
            ("verify_identity=true", SslMode::VerifyIdentity),
            ("verify_ca=true", SslMode::VerifyIdentity),
            ("require_ssl=false&verify_ca=true", SslMode::VerifyIdentity),
            ("require_ssl=True&verify_ca=false", SslMode::Required),
            (
                r#"ssl={"rejectUnauthorized":true}"#,
                SslMode::VerifyIdentity,
            ),
            (
                "ssl=%7B%22rejectUnauthorized%22:%20false%7D",
                SslMode::Required,
            ),
            ("tls=true", SslMode::VerifyIdentity),
            ("tls=skip-verify", SslMode::Required),
            ("sslaccept=accept_invalid_certs", SslMode::Required),
            ("useSSL=false", SslMode::Disabled),
            ("useSSL=true", SslMode::Required),
            ("useSSL=true&sslMode=VERIFY_CA", SslMode::VerifyCa),
        ] {
            assert_eq!(parse(&format!("mysql://h?{query}")).tls.mode, Some(mode));
        }
    }

    #[test]
    fn other_tools_urls_are_read_as_meant() {
        for scheme in ["mysql2", "jdbc:mariadb", "mysql+pymysql"] {
            let mysql = parse(&format!(
                "\u{feff}'{scheme}://u:p@h/shop@replica?socket=(/a/b)'\n"
            ));
            assert_eq!(
                (&*mysql.database, &*mysql.addresses()),
                ("shop@replica", "/a/b")
            );
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (url, cause) in [
            ("postgres://h", "must start with"),
            ("mysql://h:70000", "port"),
            ("mysql://h:", "port"),
            ("mysql://u:p@tcp(h:1)/d", "port"),
            ("mysql://a b/d", "host"),
            ("mysql://h/%ff", "UTF-8"),
            ("mysql://h/d\nx", "line break"),
            ("mysql://h?sslmod=1", "`sslmod`"),
            ("mysql://h?ssl-mode=on", "VERIFY_IDENTITY"),
            ("mysql://h?ssl-mode=disabled&require_ssl=1", "contradict"),
            ("mysql://h?ssl-mode=required&verify_ca=1", "contradict"),
            ("mysql://h?useSSL=true&tls=false", "contradict"),
            ("mysql://h?ssl=Amazon RDS", "use `ssl-mode`"),
            ("mysql://h?tcp_keepalive=soon", "whole number"),
            ("mysql://u:12/34@replica", "ambiguous"),
            ("jdbc:mysql://h/d;user=u;password=p", "misplaced"),
            ("mysql://h/d&user=u&password=p", "misplaced"),
            ("mysql://h/d?user=u;password=p", "misplaced"),
            ("mysql://h?pool_max=5", "set `max_size`"),
            ("mysql://h?connect_timeout=5", "`#[pool(..)]`"),
            ("mysql://h?stmt_cache_size=0", "at least 1"),
            ("mysql://h?charset=latin1", "utf8mb4"),
            ("mysql://h?compression=lots", "compression"),
        ] {
            assert!(refusal(url).contains(cause), "{url}: {}", refusal(url));
        }
        assert!(refusal(&"a".repeat(MAX_LENGTH + 1)).contains("16 KiB"));
    }

    #[test]
    fn no_piece_of_an_unescaped_password_is_ever_shown() {
        let pieces = [
            "s3cr", "12", "@", "/", "?", "#", ":", "=", "&", "%", ",", "[",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let password: String = (0..6).map(|_| random.choice(pieces).unwrap()).collect();
            for url in [
                format!("mysql://user:{password}@host/db"),
                format!("mysql://host/db?password={password}"),
            ] {
                let shown = format!("{:?}", url.parse::<MySql>());
                assert!(!shown.contains("s3cr"), "{url}: {shown}");
            }
        }
    }
}
