//! The two grammars of a connection string.
//!
//! No error here quotes the string: in one that is malformed, any part may be the password.

use percent_encoding::percent_decode_str;
use pool_core::ConfigError;
use pool_core::adapter::unquote;

use super::params;

type Pairs = Vec<(String, String)>;

/// Splits a URL or a `key=value` string into keys and values, in the order written.
pub(super) fn parse(text: &str) -> Result<Pairs, ConfigError> {
    let text = match unquote(text) {
        // A backslash escapes the space that was trimmed after it.
        trimmed if trimmed.ends_with('\\') => text.trim_start_matches('\u{feff}').trim_start(),
        trimmed => trimmed,
    };
    if text.is_empty() {
        return Err(malformed("it is empty"));
    }
    if text.starts_with(['"', '\'']) {
        return Err(malformed("the quote at its start has no match at its end"));
    }
    match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('=') => match &*scheme.to_ascii_lowercase() {
            "postgres" | "postgresql" => parse_url(rest.trim_ascii_end()),
            _ => Err(malformed(
                "a URL starts with `postgres://` or `postgresql://`",
            )),
        },
        _ => parse_keywords(text),
    }
}

/// `[user[:password]@][host[:port][,..]][/dbname][?key=value[&..]]`
fn parse_url(url: &str) -> Result<Pairs, ConfigError> {
    let (login, rest) = (url.split_once('@'))
        .filter(|(login, _)| !login.contains('/'))
        .unwrap_or(("", url));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    // In each of these cases libpq would read part of a password as a name, which errors then show.
    let is_stray = |text: &str| text.contains('@') && !is_parameter(text);
    if location.contains('@')
        || login.split('?').skip(1).any(is_parameter)
        || query.split('&').any(is_stray)
    {
        return Err(malformed(
            "it is unclear which `@` ends the password: within a part of a URL, write `@` as %40, \
             `/` as %2F and `?` as %3F",
        ));
    }

    check_separators(location)?;

    let servers = authority.split(',').map(split_port);
    let (hosts, ports): (Vec<&str>, Vec<&str>) = servers.collect::<Result<_, _>>()?;
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ];
    let mut pairs = Pairs::new();
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        pairs.push((key.to_owned(), decode(value)?));
    }
    for parameter in query.split_terminator('&') {
        match parameter.split_once('=') {
            Some((key, value)) if !value.contains('=') => {
                pairs.push((decode(key)?, decode(value)?))
            }
            _ => {
                return Err(malformed(
                    "each parameter after the `?` is one `key=value`: within a value, write `=` as %3D and `&` as %26",
                ));
            }
        }
    }
    Ok(pairs)
}

fn is_parameter(text: &str) -> bool {
    text.split_once('=')
        .is_some_and(|(key, _)| params::find(key).is_some())
}

/// Refuses the notation of other drivers, such as `User=app;Password=secret`. libpq reads all of that
/// as the user's name, which `Debug` and the server's errors would then show.
fn check_separators(unquoted: &str) -> Result<(), ConfigError> {
    const OTHER_KEYS: [&str; 7] = [
        "database", "passwd", "pwd", "server", "uid", "userid", "username",
    ];
    let is_key = |text: &str| {
        let key = text.replace(' ', "").to_ascii_lowercase();
        params::find(&key).is_some() || OTHER_KEYS.contains(&&*key)
    };
    let mut later_parts = unquoted.split([';', ',', '&']).skip(1);
    match later_parts.any(|part| part.split_once('=').is_some_and(|(key, _)| is_key(key))) {
        true => Err(other_notation()),
        false => Ok(()),
    }
}

fn other_notation() -> ConfigError {
    malformed(
        "it looks like the `Key=value;Key=value` notation of .NET, ODBC or JDBC: write \
         `postgres://user:password@host/dbname?key=value&key=value`, or `key=value` pairs with \
         spaces between them and 'quotes' around a value that has a `;`",
    )
}

fn split_port(server: &str) -> Result<(&str, &str), ConfigError> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    let parts = (bracketed.split_once("]:")).or_else(|| Some((bracketed.strip_suffix(']')?, "")));
    parts
        .filter(|(address, _)| !address.is_empty() && !address.contains(']'))
        .ok_or_else(|| malformed("an IPv6 host is written `[address]` or `[address]:port`"))
}

fn decode(text: &str) -> Result<String, ConfigError> {
    let is_hex = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let mut escapes = text.split('%').skip(1);
    if !escapes.all(|escape| escape.get(..2).is_some_and(is_hex)) {
        return Err(malformed(
            "a `%` is not followed by two hex digits: write `%` itself as %25",
        ));
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(malformed(
            "its `%` escapes are not UTF-8: write `%` itself as %25",
        )),
    }
}

/// `key=value key='quoted value' ..`
fn parse_keywords(mut text: &str) -> Result<Pairs, ConfigError> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let pair = (text.split_once('='))
            .map(|(key, rest)| (key.trim_ascii_end(), rest))
            .filter(|(key, _)| !key.contains(|c: char| c.is_ascii_whitespace()));
        let Some((key, rest)) = pair else {
            check_separators(text)?;
            return Err(malformed(
                "it is neither a `postgres://` URL nor `key=value` pairs, in which a value with spaces needs 'quotes'",
            ));
        };
        // libpq would read `user= password=..` as a user's name, which errors then show.
        if rest.starts_with(|c: char| c.is_ascii_whitespace()) && is_parameter(rest) {
            return Err(malformed(
                "a key has no value before the next key: write an empty one as ''",
            ));
        }
        let is_quoted = rest.trim_ascii_start().starts_with('\'');
        let (value, rest) = take_value(rest.trim_ascii_start())?;
        if !is_quoted {
            check_separators(&value)?;
            let has_pair = (value.split_once(';')).is_some_and(|(_, after)| after.contains('='));
            if has_pair && !params::is_secret(key) || value.ends_with(';') && rest.contains('=') {
                return Err(other_notation());
            }
        }
        pairs.push((key.to_owned(), value));
        text = rest.trim_ascii_start();
    }
    Ok(pairs)
}

fn take_value(text: &str) -> Result<(String, &str), ConfigError> {
    let inside_quotes = text.strip_prefix('\'');
    let quoted = inside_quotes.is_some();
    let mut chars = inside_quotes.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted => break,
            Some(space) if !quoted && space.is_ascii_whitespace() => break,
            Some(other) => value.push(other),
            None if quoted => return Err(malformed("a quoted value has no closing `'`")),
            None => break,
        }
    }
    Ok((value, chars.as_str()))
}

fn malformed(why: &str) -> ConfigError {
    ConfigError::new(format!("invalid PostgreSQL connection string: {why}"))
}
