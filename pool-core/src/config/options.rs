//! What the user wrote, before any default is filled in.

use super::rules::Violation;
use super::{Budget, ConfigError, Limits, Text, TimeLimit};

macro_rules! pool_options {
    ($($variant:ident $name:literal,)*) => {
        /// An option of a pool, as a connector names it in `Lend::REFUSES`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum PoolOption {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl PoolOption {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

pool_options! {
    MaxSize "max_size",
    MinIdle "min_idle",
    MaxWaiters "max_waiters",
    MaxConnecting "max_connecting",
    AcquireTimeout "acquire_timeout",
    ConnectTimeout "connect_timeout",
    ValidateAfter "validate_after",
    ValidateTimeout "validate_timeout",
    ResetTimeout "reset_timeout",
    IdleTimeout "idle_timeout",
    MaxLifetime "max_lifetime",
    Keepalive "keepalive",
    LeakThreshold "leak_threshold",
    SlowStatement "slow_statement",
    Server "server",
    Reserved "reserved",
    Instances "instances",
    ReadOnly "read_only",
    Setup "setup",
    Validate "validate",
    Reset "reset",
}

/// The value of one option.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// A number.
    Count(usize),
    /// A length of time.
    Time(TimeLimit),
    /// Text that is not a valid duration. It is kept so that the error can say what is wrong.
    Unreadable(&'static str),
    /// Whether a flag or a hook is on.
    Switch(bool),
    /// A field will supply the value at run time.
    Pending,
    /// Not written.
    Unset,
}

impl Value {
    /// A number by which values of one kind can be compared. `never` is the largest.
    pub(super) const fn rank(self) -> Option<u128> {
        match self {
            Self::Count(count) => Some(count as u128),
            Self::Time(TimeLimit::After(duration)) => Some(duration.as_nanos()),
            Self::Time(TimeLimit::Never) => Some(u128::MAX),
            _ => None,
        }
    }

    pub(super) const fn write(self, text: Text) -> Text {
        match self {
            Self::Count(count) => text.count(count),
            Self::Time(limit) => limit.write(text),
            _ => text,
        }
    }
}

/// Where a value came from at run time, for an error to name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// A field, with its struct.
    Field(&'static str),
    /// An environment variable.
    Variable(&'static str),
}

impl Provenance {
    /// Ends a message with where its values came from.
    pub(crate) fn append_sources(message: impl std::fmt::Display, sources: &[Self]) -> String {
        let name = |source: &Self| match source {
            Self::Field(field) => format!("field `{field}`"),
            Self::Variable(variable) => format!("variable `{variable}`"),
        };
        let names: Vec<String> = sources.iter().map(name).collect();
        match names.as_slice() {
            [] => message.to_string(),
            _ => format!("{message} (from {})", names.join(" and ")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub value: Value,
    pub at_most: Value,
    pub provenance: Option<Provenance>,
}

/// What the user wrote, and what the rules need to know of the connector.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    slots: [Slot; PoolOption::ALL.len()],
    pub(crate) refused: &'static [(PoolOption, &'static str)],
    pub(crate) extra_connections: usize,
    pub(crate) brings_reset: bool,
    pub(super) own_resource: bool,
}

impl Options {
    /// Nothing written.
    pub const NONE: Self = Self {
        slots: [Slot {
            value: Value::Unset,
            at_most: Value::Unset,
            provenance: None,
        }; _],
        refused: &[],
        extra_connections: 0,
        brings_reset: true,
        own_resource: false,
    };

    /// Writes one option.
    #[must_use]
    pub const fn with(mut self, option: PoolOption, value: Value) -> Self {
        self.slots[option as usize].value = value;
        self
    }

    /// Sets the largest value that a field may supply at run time.
    #[must_use]
    pub const fn at_most(mut self, option: PoolOption, ceiling: Value) -> Self {
        self.slots[option as usize].at_most = ceiling;
        self
    }

    /// Says that there is no connector, so only the user's hooks check and reset.
    #[must_use]
    pub const fn with_own_resource(mut self) -> Self {
        self.own_resource = true;
        self
    }

    /// Writes one option that comes from a field or a variable.
    #[must_use]
    pub const fn supplied(mut self, option: PoolOption, value: Value, by: Provenance) -> Self {
        self.slots[option as usize].provenance = Some(by);
        self.with(option, value)
    }

    /// These options, with each value replaced by its `at_most`.
    pub(super) fn ceilings(mut self) -> Self {
        for slot in &mut self.slots {
            slot.value = slot.at_most;
        }
        self
    }

    pub(super) const fn slot(&self, option: PoolOption) -> &Slot {
        &self.slots[option as usize]
    }

    pub(crate) const fn value(&self, option: PoolOption) -> Value {
        self.slot(option).value
    }

    pub(super) const fn count(&self, option: PoolOption) -> Option<usize> {
        match self.value(option) {
            Value::Count(count) => Some(count),
            _ => None,
        }
    }

    pub(super) const fn time(&self, option: PoolOption) -> Option<TimeLimit> {
        match self.value(option) {
            Value::Time(limit) => Some(limit),
            _ => None,
        }
    }

    pub(crate) const fn switch(&self, option: PoolOption) -> Option<bool> {
        match self.value(option) {
            Value::Switch(on) => Some(on),
            _ => None,
        }
    }

    /// The budget, if there is one and all of it is known.
    pub(crate) const fn budget(&self) -> Option<Budget> {
        let budget = match (
            self.count(PoolOption::Server),
            self.count(PoolOption::Instances),
        ) {
            (Some(server), Some(instances)) => Budget::server(server).instances(instances),
            _ => return None,
        };
        match self.count(PoolOption::Reserved) {
            Some(reserved) => Some(budget.reserved(reserved)),
            None => Some(budget),
        }
    }

    /// Every broken rule, each with the fields or variables that took part.
    pub(crate) fn errors(&self) -> impl Iterator<Item = String> {
        PoolOption::ALL.iter().filter_map(|&option| {
            let Violation { text, others } = self.violation(option)?;
            let involved = [option].into_iter().chain(others.iter().copied());
            let sources: Vec<_> = involved.filter_map(|it| self.slot(it).provenance).collect();
            Some(Provenance::append_sources(text, &sources))
        })
    }

    /// Applies the rules, and fills in the defaults.
    pub(crate) fn resolve(&self) -> Result<Limits, ConfigError> {
        match self.errors().collect::<Vec<_>>().as_slice() {
            [] => Ok(Limits::of(self)),
            errors => Err(ConfigError::from_lines(errors)),
        }
    }

    /// Checks a new `max_size` for a running pool against the rules.
    pub(crate) fn check_resize(&self, max_size: usize) -> Result<(), ConfigError> {
        let mut resized = self.with(PoolOption::MaxSize, Value::Count(max_size));
        resized.slots[PoolOption::MaxSize as usize].provenance = None;
        resized.resolve().map(drop)
    }
}
