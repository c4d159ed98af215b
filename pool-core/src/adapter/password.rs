//! Passwords that never print.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use crate::BoxError;

/// Text that has no `Display`, whose `Debug` hides it, and whose memory is zeroed when it is dropped.
///
/// It converts from a string, or from the `secrecy` crate's `SecretString`.
#[derive(Clone, Default)]
pub struct Secret(SecretString);

impl Secret {
    /// The text itself, for the driver.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

impl From<SecretString> for Secret {
    fn from(text: SecretString) -> Self {
        Self(text)
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&String> for Secret {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

type Fetch = Pin<Box<dyn Future<Output = Result<Secret, BoxError>> + Send>>;

/// Where a connector gets its password: a fixed one, or a provider of rotating ones.
#[derive(Clone)]
pub struct Password(Source);

#[derive(Clone)]
enum Source {
    Fixed(Secret),
    Provider(Arc<dyn Fn() -> Fetch + Send + Sync>),
}

impl Password {
    /// The same password for every connect.
    pub fn fixed(password: impl Into<Secret>) -> Self {
        Self(Source::Fixed(password.into()))
    }

    /// A function to ask before every connect.
    pub fn provider<F, S, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<S, E>> + Send + 'static,
        S: Into<Secret>,
        E: Into<BoxError>,
    {
        Self(Source::Provider(Arc::new(move || {
            let answer = provider();
            Box::pin(async { answer.await.map(Into::into).map_err(Into::into) })
        })))
    }

    /// The password for a connect that starts now.
    ///
    /// # Errors
    ///
    /// The provider's own.
    pub async fn get(&self) -> Result<Secret, BoxError> {
        match &self.0 {
            Source::Fixed(password) => Ok(password.clone()),
            Source::Provider(provider) => provider().await,
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Fixed(password) => password.fmt(f),
            Source::Provider(_) => f.write_str("<provider>"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_does_not_print() {
        assert_eq!(format!("{:#?}", Password::fixed("hunter2")), "<hidden>");
    }
}
