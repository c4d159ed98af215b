//! Named parameters. The server knows only `?`, so each `:name` is replaced with one.

use std::borrow::Cow;

use mysql_common::params::Params;
use mysql_common::value::Value;
use pool_sql::{Error, ErrorKind};

/// A statement as the server gets it.
pub(crate) struct Template<'a> {
    pub sql: Cow<'a, str>,
    /// The name of each `?`. It is empty if the parameters are positional.
    names: Vec<&'a [u8]>,
}

impl<'a> Template<'a> {
    /// Names are looked for only if `params` are named, so a label such as `outer:loop` is safe.
    pub fn new(sql: &'a str, params: &Params) -> Self {
        let (mut text, mut names, mut copied) = (String::new(), Vec::new(), 0);
        let mut tokens = super::tokens(sql);
        while matches!(params, Params::Named(_)) && tokens.seek(&[":"]) {
            let rest = tokens.rest();
            if rest
                .first()
                .is_some_and(|&byte| byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii())
            {
                text += &sql[copied..sql.len() - rest.len() - 1];
                text.push('?');
                names.extend(tokens.next());
                copied = sql.len() - tokens.rest().len();
            }
        }
        let sql = match copied {
            0 => Cow::Borrowed(sql),
            _ => Cow::Owned(text + &sql[copied..]),
        };
        Self { sql, names }
    }

    /// Puts `params` in the order of the statement's `?`s.
    pub fn values(&self, params: Params) -> Result<Vec<Value>, Error> {
        let mistake = |text: String| Error::new(ErrorKind::Driver, text);
        match params {
            Params::Empty if self.names.is_empty() => Ok(Vec::new()),
            Params::Positional(values) if self.names.is_empty() => Ok(values),
            Params::Named(values) if !self.names.is_empty() => (self.names.iter())
                .map(|&name| {
                    let shown = String::from_utf8_lossy(name);
                    let missing = || mistake(format!("no value was given for `:{shown}`"));
                    values.get(name).cloned().ok_or_else(missing)
                })
                .collect(),
            _ => Err(mistake(
                "use `params!` with `:name`, and a tuple with `?`".into(),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use mysql_common::params;

    use super::*;

    fn bind(sql: &str, params: Params) -> Result<(String, Vec<Value>), String> {
        let template = Template::new(sql, &params);
        let values = template.values(params).map_err(|error| error.to_string())?;
        Ok((template.sql.into_owned(), values))
    }

    #[test]
    fn names_are_replaced_only_outside_quotes_and_comments() {
        let sql = "SELECT :userId,':a', `:b` /* :c */, @x:=:é-:userId # :d";
        let (text, values) = bind(sql, params! { "userId" => 1, "é" => 2, "spare" => 3 }).unwrap();
        assert_eq!(text, "SELECT ?,':a', `:b` /* :c */, @x:=?-? # :d");
        assert_eq!(values, [1, 2, 1].map(Value::from));
        assert_eq!(bind("a:loop", Params::Empty).unwrap().0, "a:loop");
    }

    #[test]
    fn a_mistake_is_named() {
        assert!(
            bind("DO :a, :b", params! { "a" => 1 })
                .unwrap_err()
                .contains("`:b`")
        );
        assert!(
            bind("DO ?", params! { "a" => 1 })
                .unwrap_err()
                .contains("a tuple with `?`")
        );
    }
}
