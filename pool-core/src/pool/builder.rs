//! Making a pool at run time.

use std::fmt;

use crate::config::{Options, PoolOption, Value};
use crate::runtime::Engine;
use crate::runtime::hooks::{Call, Hook, HookResult, Hooks};
use crate::runtime::runner::{AnyRunner, Runner};
use crate::types::event::Listener;
use crate::{Budget, ConfigError, Event, Lend, Lender, Settings, TimeLimit};

/// A pool type that a [`Builder`] can make.
pub trait Assemble: Sized {
    /// The pool's connector, or for a derived pool its configuration.
    type Connector: Lend;

    /// What will run the connector's slow hooks.
    fn runner() -> AnyRunner<Self::Connector>;

    /// Gives a pool that has been built its own type.
    fn assemble(lender: Lender<Self::Connector>) -> Self;
}

/// A pool type whose limits and hooks come from its builder, not from a derive.
#[diagnostic::on_unimplemented(
    message = "a derived pool takes its limits and hooks from `#[pool(..)]`, not from its builder",
    label = "for a value known only at run time, mark a field with this name"
)]
pub trait Tunable: Assemble {}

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
    pub(crate) hooks: Hooks<P::Connector>,
    options: Options,
    label: String,
    listeners: Vec<Listener>,
    runner: Box<dyn Runner<P::Connector>>,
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
            hooks: Hooks::default(),
            options: options.for_connector::<P::Connector>(),
            label: label.to_owned(),
            listeners: Vec::new(),
            runner: P::runner().0,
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
    ///
    /// A pool switches to that by itself once it is used from a second runtime. Call this if a loan
    /// may outlive the multi-threaded runtime that opened its resource in some other way, as when a
    /// plain thread holds it.
    #[cfg(feature = "tokio")]
    pub fn background_runtime(self) -> Self {
        self.runner.use_background();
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
            events: crate::observe::events(&self.label, self.listeners, &limits),
        };
        self.connector.configure(&settings)?;
        self.hooks.repeats_setup =
            P::Connector::RESET_UNDOES_SETUP && settings.reset && self.hooks.setup.is_some();
        let (connector, hooks, options) = (self.connector, self.hooks, self.options);
        let engine = Engine::new(
            connector,
            hooks,
            options,
            limits,
            settings.events,
            self.runner,
        );
        Ok(P::assemble(Lender::new(engine)))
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
        /// The time limit on one acquire. Default 10 s.
        acquire_timeout AcquireTimeout,
        /// The time limit on one connect. Default 5 s.
        connect_timeout ConnectTimeout,
        /// A resource not seen to work for this long is checked before it is lent. Default 1 s.
        validate_after ValidateAfter,
        /// The time limit on one check. Default 2 s.
        validate_timeout ValidateTimeout,
        /// The time limit on one reset, or one close. Default 5 s.
        reset_timeout ResetTimeout,
        /// A resource idle for longer is closed, down to `min_idle`. Default 10 minutes.
        idle_timeout IdleTimeout,
        /// A resource's longest life, shortened at random by up to a fifth. Default 30 minutes.
        max_lifetime MaxLifetime,
        /// How often idle resources are checked. Default 2 minutes.
        keepalive Keepalive,
        /// A loan held for longer is reported, once. Default: never.
        leak_threshold LeakThreshold,
        /// A SQL statement that takes longer is logged, with the `tracing` feature. Default 1 s.
        slow_statement SlowStatement,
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
    /// `reset = none`. An open transaction is still ended. It replaces any earlier
    /// [`reset`](Self::reset) hook.
    pub fn no_reset(mut self) -> Self
    where
        P: Tunable,
    {
        self.hooks.reset = None;
        self.set(PoolOption::Reset, Value::Switch(false))
    }

    fn set(mut self, option: PoolOption, value: Value) -> Self {
        self.options = self.options.with(option, value);
        self
    }
}

type Resource<P> = <<P as Assemble>::Connector as Lend>::Resource;

macro_rules! plain_hooks {
    ($($(#[$doc:meta])* $name:ident $option:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name<T: HookResult>(
            self,
            hook: impl Fn(&mut Resource<P>) -> T + Send + Sync + 'static,
        ) -> Self
        where
            P: Tunable,
        {
            self.hook(PoolOption::$option, false, move |_, resource| Call::done(hook(resource)))
        }
    )*};
}

/// The hooks. Each replaces an earlier one of its name, and all but `is_broken` return `()` or
/// `Result<(), E>`. If one fails or panics, its resource is closed.
impl<P: Assemble> Builder<P> {
    plain_hooks! {
        /// Prepares each new resource, within `connect_timeout`. It runs again after each reset, if
        /// the connector's reset undoes it. It must not leave a transaction open.
        setup Setup,
        /// Checks a resource after the connector's own check, within `validate_timeout`.
        validate Validate,
        /// Cleans a returned resource, before the connector's own reset. It runs inside the loan's
        /// drop, so it must not wait, unless the connector [expects that](Lend::RESET_HOOK_WAITS).
        reset Reset,
    }

    /// Says whether a resource is known to be dead. It is asked at every checkout, on the caller's
    /// thread, so it must not wait.
    pub fn is_broken(
        mut self,
        hook: impl Fn(&mut Resource<P>) -> bool + Send + Sync + 'static,
    ) -> Self
    where
        P: Tunable,
    {
        self.hooks.is_broken = Some(Box::new(move |_, resource| hook(resource)));
        self
    }

    pub(crate) fn hook(
        mut self,
        option: PoolOption,
        is_async: bool,
        call: impl for<'a> Fn(&'a P::Connector, &'a mut Resource<P>) -> Call<'a> + Send + Sync + 'static,
    ) -> Self {
        let slot = match option {
            PoolOption::Setup => &mut self.hooks.setup,
            PoolOption::Validate => &mut self.hooks.validate,
            PoolOption::Reset => &mut self.hooks.reset,
            other => unreachable!("{other:?} is not a hook"),
        };
        let call = Box::new(call);
        *slot = Some(Hook { is_async, call });
        self.set(option, Value::Switch(true))
    }
}

/// An async closure or function whose future is `Send`, which `AsyncFnOnce` alone cannot demand.
#[cfg(feature = "tokio")]
#[diagnostic::on_unimplemented(message = "this hook must be an async closure or function")]
pub trait SendHook<'a, R> {
    /// Calls the hook.
    fn start(self, resource: &'a mut R) -> Call<'a>;
}

#[cfg(feature = "tokio")]
impl<'a, R: 'a, H, F> SendHook<'a, R> for H
where
    H: FnOnce(&'a mut R) -> F,
    F: Future<Output: HookResult> + Send + 'a,
{
    fn start(self, resource: &'a mut R) -> Call<'a> {
        Call::running(self(resource))
    }
}

#[cfg(feature = "tokio")]
macro_rules! async_hooks {
    ($($(#[$doc:meta])* $name:ident $option:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name<T, H>(self, hook: H) -> Self
        where
            H: AsyncFnOnce(&mut C::Resource) -> T + for<'a> SendHook<'a, C::Resource>,
            H: Clone + Send + Sync + 'static,
        {
            self.hook(PoolOption::$option, true, move |_, resource| hook.clone().start(resource))
        }
    )*};
}

/// The async hooks, written as `async |conn| ..`. The closure is cloned for each call, so put
/// anything large that it captures in an `Arc`.
#[cfg(feature = "tokio")]
impl<C: crate::Connector> Builder<crate::Pool<C>> {
    async_hooks! {
        /// The async form of [`setup`](Self::setup).
        setup_async Setup,
        /// The async form of [`validate`](Self::validate).
        validate_async Validate,
        /// The async form of [`reset`](Self::reset), which runs within `reset_timeout`. The
        /// connector first stops any statement and transaction that the borrower left.
        reset_async Reset,
    }
}

impl<P: Assemble> fmt::Debug for Builder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("label", &self.label)
            .finish_non_exhaustive()
    }
}
