//! Making a pool at run time.

use std::fmt;

use crate::config::{Limits, Options, PoolOption, Value};
use crate::engine::Engine;
use crate::event::Listener;
use crate::runner::Runner;
use crate::{Budget, ConfigError, Event, Events, Lend, Lender, Settings, Source, TimeLimit};

/// A pool type that a [`Builder`] can make.
pub trait Assemble: Source + Sized {
    /// Starts the pool.
    fn assemble(parts: Parts<Self::Connector>) -> Self;
}

/// A pool type whose limits come from its builder, not from a derive.
#[diagnostic::on_unimplemented(
    message = "a derived pool takes its limits from `#[pool(..)]`, not from its builder",
    label = "for a value known only at run time, mark a field with this name"
)]
pub trait Tunable: Assemble {}

/// All that a pool is made of, checked.
pub struct Parts<C> {
    connector: C,
    options: Options,
    limits: Limits,
    events: Events,
    background_runtime: bool,
}

impl<C: Lend> Parts<C> {
    pub(crate) fn start<R: Runner<C> + 'static>(self, runner: impl FnOnce(bool) -> R) -> Lender<C> {
        let runner = Box::new(runner(self.background_runtime));
        let engine = Engine::new(
            self.connector,
            self.options,
            self.limits,
            self.events,
            runner,
        );
        Lender::new(engine)
    }
}

/// The settings of a pool of type `P` that is not yet built.
///
/// ```
/// # use pool_core::{self as pinjam, Lend, Returned, blocking};
/// # struct Buffers;
/// # impl Lend for Buffers {
/// #     type Resource = Vec<u8>;
/// #     type Error = pinjam::BoxError;
/// #     fn on_return(&self, it: &mut Vec<u8>) -> Returned { it.clear(); Returned::Clean }
/// # }
/// # impl blocking::Connector for Buffers {
/// #     fn connect(&self) -> Result<Vec<u8>, Self::Error> { Ok(Vec::new()) }
/// # }
/// use pinjam::{Budget, TimeLimit};
/// use std::time::Duration;
///
/// let pool = blocking::Pool::builder(Buffers)
///     .max_size(12)
///     .acquire_timeout(Duration::from_secs(5))
///     .idle_timeout(TimeLimit::Never)
///     .budget(Budget::server(100).reserved(3).instances(8))
///     .build()?;
/// assert!(pool.resize(13).is_err()); // 8 x 13 is over 97
/// # Ok::<(), pinjam::BoxError>(())
/// ```
#[must_use = "a builder does nothing until `build`"]
pub struct Builder<P: Assemble> {
    connector: P::Connector,
    options: Options,
    label: String,
    listeners: Vec<Listener>,
    pub(crate) is_observed: bool,
    background_runtime: bool,
}

impl<P: Assemble> Builder<P> {
    pub(crate) fn new(connector: P::Connector) -> Self {
        let path = std::any::type_name::<P::Connector>();
        let path = path.split('<').next().unwrap_or(path);
        let label = path.rsplit("::").next().unwrap_or(path);
        Self::with_options(connector, Options::NONE, label)
    }

    pub(crate) fn with_options(connector: P::Connector, options: Options, label: &str) -> Self {
        Self {
            connector,
            options: options.beside::<P::Connector>(),
            label: label.to_owned(),
            listeners: Vec::new(),
            is_observed: true,
            background_runtime: false,
        }
    }

    /// Names the pool in errors, events and metrics. The default is the name of its type.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    /// Adds a listener for the pool's events. It runs on whichever thread causes one, in the
    /// middle of that thread's call, so it must not wait.
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Runs every async hook on the pool's own runtime, so that no resource depends on a caller's.
    /// Use it where multi-threaded runtimes come and go side by side.
    #[cfg(feature = "tokio")]
    pub fn background_runtime(mut self) -> Self {
        self.background_runtime = true;
        self
    }

    /// Checks the settings and makes the pool. It does no I/O and needs no runtime.
    ///
    /// # Errors
    ///
    /// If a limit breaks a rule, or the connector cannot honour a setting.
    pub fn build(mut self) -> Result<P, ConfigError> {
        let limits = self.options.resolve()?;
        let settings = Settings {
            limits,
            budget: self.options.budget(),
            read_only: self.options.switch(PoolOption::ReadOnly).unwrap_or(false),
            reset: self.options.switch(PoolOption::Reset).unwrap_or(true),
            events: match self.is_observed {
                true => Events::new(&self.label, self.listeners, &limits),
                false => Events::unheard(&self.label),
            },
        };
        self.connector.configure(&settings)?;
        Ok(P::assemble(Parts {
            connector: self.connector,
            options: self.options,
            limits: settings.limits,
            events: settings.events,
            background_runtime: self.background_runtime,
        }))
    }
}

macro_rules! setters {
    ($kind:ident($type:ty): $($(#[$doc:meta])* $name:ident $option:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: $type) -> Self where P: Tunable {
            self.set(PoolOption::$option, Value::$kind($name.into()))
        }
    )*};
}

// The bound is on each method, as only there does the compiler show our message for it.
impl<P: Assemble> Builder<P> {
    setters! { Count(usize):
        /// The most resources, counting those being opened and closed. Default 10.
        max_size MaxSize,
        /// How many to keep ready, while under `max_size`. Default 0.
        min_idle MinIdle,
        /// How many callers may queue for a busy pool. Default: no limit.
        max_waiters MaxWaiters,
        /// How many connects may run at a time. Default 2.
        max_connecting MaxConnecting,
    }

    setters! { Time(impl Into<TimeLimit>):
        /// The limit on the whole of one acquire. Default 10 s.
        acquire_timeout AcquireTimeout,
        /// The limit on the whole of one connect. Default 5 s.
        connect_timeout ConnectTimeout,
        /// A resource not seen to work for this long is checked before it is lent. Default 1 s.
        validate_after ValidateAfter,
        /// The limit on one check. Default 2 s.
        validate_timeout ValidateTimeout,
        /// The limit on one clean-up, or one close. Default 5 s.
        reset_timeout ResetTimeout,
        /// A resource idle for longer is closed, down to `min_idle`. Default 10 minutes.
        idle_timeout IdleTimeout,
        /// The longest life of a resource; each draws one up to a fifth shorter. Default 30 minutes.
        max_lifetime MaxLifetime,
        /// How often idle resources are checked. Default 2 minutes.
        keepalive Keepalive,
        /// A loan held for longer is reported, once. Default: never.
        leak_threshold LeakThreshold,
    }

    /// The share of the server that `max_size` must fit, now and after any resize.
    pub fn budget(self, budget: Budget) -> Self
    where
        P: Tunable,
    {
        self.set(PoolOption::Server, Value::Count(budget.server))
            .set(PoolOption::Reserved, Value::Count(budget.reserved))
            .set(PoolOption::Instances, Value::Count(budget.instances))
    }

    /// Has the connector make the server refuse writes.
    pub fn read_only(self) -> Self
    where
        P: Tunable,
    {
        self.set(PoolOption::ReadOnly, Value::Switch(true))
    }

    /// Tells the connector not to clear the session between borrowers, like the derive's
    /// `reset = none`. An open transaction is still ended.
    pub fn no_reset(self) -> Self
    where
        P: Tunable,
    {
        self.set(PoolOption::Reset, Value::Switch(false))
    }

    fn set(mut self, option: PoolOption, value: Value) -> Self {
        self.options = self.options.with(option, value);
        self
    }
}

impl<P: Assemble> fmt::Debug for Builder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("label", &self.label)
            .finish_non_exhaustive()
    }
}
