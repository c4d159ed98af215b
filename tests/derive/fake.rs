//! A connector, both async and plain, that writes down what is asked of it.

use std::io;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use pinjam::{ConfigError, Connector, Lend, Returned, Settings, blocking};

#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<Vec<&'static str>>>);

impl Journal {
    pub fn note(&self, step: &'static str) {
        self.0.lock().unwrap().push(step);
    }

    /// The steps since the last call.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(" ")
    }
}

#[derive(Debug)]
pub struct Session {
    pub journal: Journal,
    /// What the connector will say when this is returned.
    pub verdict: Returned,
    pub dead: bool,
}

/// `UNDOES` is its `RESET_UNDOES_SETUP`.
#[derive(Debug, Default)]
pub struct Fake<const UNDOES: bool = false> {
    pub url: String,
    pub journal: Journal,
    pub settings: Option<Settings>,
}

impl<const UNDOES: bool> FromStr for Fake<UNDOES> {
    type Err = ConfigError;

    fn from_str(url: &str) -> Result<Self, ConfigError> {
        if !url.starts_with("fake://") {
            return Err(ConfigError::new("the URL must start with fake://"));
        }
        Ok(Self {
            url: url.to_owned(),
            ..Self::default()
        })
    }
}

pool_core::deserialize_from_str!(Fake, "a URL");

impl<const UNDOES: bool> Lend for Fake<UNDOES> {
    type Resource = Session;
    type Error = io::Error;

    const RESET_UNDOES_SETUP: bool = UNDOES;

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        self.settings = Some(settings.clone());
        Ok(())
    }

    fn on_ready(&self, _: &mut Session) {
        self.journal.note("ready");
    }

    fn on_return(&self, session: &mut Session) -> Returned {
        self.journal.note("on_return");
        std::mem::replace(&mut session.verdict, Returned::Clean)
    }

    fn is_broken(&self, session: &mut Session) -> bool {
        session.dead
    }

    fn in_transaction(&self, session: &Session) -> bool {
        matches!(session.verdict, Returned::NeedsReset)
    }

    fn is_permanent(&self, error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::PermissionDenied
    }

    fn address(&self, _: Option<&Session>) -> Option<String> {
        Some("fake:1".to_owned())
    }

    fn check_budget(&self) -> io::Result<()> {
        match self.url.as_str() {
            "fake://small" => Err(io::Error::other("the server is smaller")),
            _ => Ok(()),
        }
    }
}

impl<const UNDOES: bool> blocking::Connector for Fake<UNDOES> {
    fn connect(&self) -> io::Result<Session> {
        self.journal.note("connect");
        match self.url.as_str() {
            "fake://denied" => Err(io::ErrorKind::PermissionDenied.into()),
            "fake://missing" => Err(io::ErrorKind::NotFound.into()),
            _ => Ok(Session {
                journal: self.journal.clone(),
                verdict: Returned::Clean,
                dead: false,
            }),
        }
    }

    fn validate(&self, _: &mut Session) -> io::Result<()> {
        self.journal.note("validate");
        Ok(())
    }

    fn reset(&self, _: &mut Session) -> io::Result<()> {
        self.journal.note("reset");
        Ok(())
    }

    fn close(&self, _: Session) {
        self.journal.note("close");
    }
}

impl<const UNDOES: bool> Connector for Fake<UNDOES> {
    async fn connect(&self) -> io::Result<Session> {
        blocking::Connector::connect(self)
    }

    async fn validate(&self, session: &mut Session) -> io::Result<()> {
        blocking::Connector::validate(self, session)
    }

    async fn abort_work(&self, session: &mut Session) -> io::Result<()> {
        if self.url == "fake://abortable" {
            self.journal.note("abort_work");
            session.verdict = Returned::Clean;
        }
        Ok(())
    }

    async fn reset(&self, session: &mut Session) -> io::Result<()> {
        blocking::Connector::reset(self, session)
    }

    async fn close(&self, session: Session) {
        blocking::Connector::close(self, session);
    }
}
