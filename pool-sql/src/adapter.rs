//! The names that every adapter has.
//!
//! Rust lets only the crate that declares a type give it methods, and an adapter must give its own
//! methods to its `Error` and its `Blocking`. So a macro declares those types in the adapter's crate.
//! Every method here only forwards to the rest of this crate.

/// Declares the names that every SQL adapter has, for a connection that implements
/// [`Session`](crate::Session).
///
/// | name | is |
/// | --- | --- |
/// | `Error` | a wrapper of [`Error`](crate::Error), to which the adapter adds its driver's accessors |
/// | `Transaction<'a>` | the [`Transaction`](crate::Transaction) of this connection |
/// | `Blocking<T>` | a wrapper with the blocking forms of transactions, to which the adapter adds those of its statements |
/// | `DynQuery` | the form of the adapter's `Query` that works behind `dyn` |
/// | `ErrorKind`, `Isolation`, `Modes`, `PoolExt`, `Transact` | this crate's |
///
/// It also gives the connection `transaction` and its variants, and implements
/// [`Source`](crate::Source) for it.
#[macro_export]
macro_rules! adapter {
    ($connection:ty) => {
        pub use $crate::{ErrorKind, Isolation, Modes, PoolExt, Transact};

        /// A transaction, or a savepoint in one. It is rolled back if it is dropped.
        pub type Transaction<'a> = $crate::Transaction<'a, $connection>;

        impl $crate::Source for $connection {
            type Resource = Self;

            fn origin(&self) -> $crate::Origin<'_, Self> {
                $crate::Origin::Resource(self)
            }
        }

        /// A pool, loan or transaction behind `dyn`. A `&dyn DynQuery`, or a `Box` or an `Arc` of
        /// one, has all the methods of `Query`, and anything that is `Query` converts to it.
        pub trait DynQuery: $crate::Source<Resource = $connection> + Send + Sync {}

        impl<Q: $crate::Source<Resource = $connection> + Send + Sync> DynQuery for Q {}

        impl dyn DynQuery + '_ {
            /// Starts a transaction on a pool or a loan, or a savepoint in a transaction.
            #[track_caller]
            pub fn transaction(
                &self,
            ) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
                $crate::Nest::transaction(self)
            }

            /// Like `transaction`, with an [`Isolation`] or other modes.
            #[track_caller]
            pub fn transaction_with(
                &self,
                modes: impl Into<Modes>,
            ) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
                $crate::Nest::transaction_with(self, modes)
            }
        }

        $crate::__error_type!();
        $crate::__connection_transactions!($connection);
        $crate::__blocking_type!($connection);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __error_type {
    () => {
        /// Why a call failed: the database's error, the pool's, or the driver's.
        pub struct Error($crate::Error);

        impl Error {
            /// Wraps an error of the program's own, so that a closure or a hook can return it.
            pub fn other(error: impl Into<$crate::__private::BoxError>) -> Self {
                Self($crate::Error::new(ErrorKind::Other, error))
            }

            /// What went wrong, for a program to match on.
            pub fn kind(&self) -> ErrorKind {
                self.0.kind()
            }

            /// Whether `query_one` failed because there was no row, and not because of too many.
            pub fn is_no_rows(&self) -> bool {
                self.0.is_no_rows()
            }

            /// Whether a transaction lost a conflict with another, and is worth running again.
            pub fn is_conflict(&self) -> bool {
                self.0.is_conflict()
            }

            /// Why the pool gave no loan.
            pub fn as_pool_error(&self) -> Option<&$crate::__private::PoolError> {
                self.0.downcast_ref()
            }

            /// The `T` that caused this error, or that caused the pool's connect to fail.
            pub fn downcast_ref<T: ::std::error::Error + 'static>(&self) -> Option<&T> {
                let connect_error = || self.0.downcast_ref::<Self>()?.downcast_ref();
                self.0.downcast_ref().or_else(connect_error)
            }
        }

        impl From<$crate::Error> for Error {
            fn from(error: $crate::Error) -> Self {
                Self(error)
            }
        }

        impl From<$crate::__private::PoolError> for Error {
            fn from(error: $crate::__private::PoolError) -> Self {
                Self(error.into())
            }
        }

        impl AsRef<$crate::Error> for Error {
            fn as_ref(&self) -> &$crate::Error {
                &self.0
            }
        }

        impl ::std::fmt::Display for Error {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                ::std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl ::std::fmt::Debug for Error {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                ::std::fmt::Debug::fmt(&self.0, f)
            }
        }

        impl ::std::error::Error for Error {
            fn source(&self) -> Option<&(dyn ::std::error::Error + 'static)> {
                ::std::error::Error::source(&self.0)
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __connection_transactions {
    ($connection:ty) => {
        /// Transactions that borrow this connection, so that it cannot be used until they end.
        ///
        /// # Errors
        ///
        /// If a transaction is already open, the database refuses, or the connection is lost.
        ///
        /// # Cancel safety
        ///
        /// The futures may be dropped at any point, and leave no transaction open.
        impl $connection {
            /// Starts a transaction.
            #[track_caller]
            pub fn transaction(
                &mut self,
            ) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
                self.transaction_with(Modes::new())
            }

            /// Starts a transaction with an [`Isolation`] or other modes.
            #[track_caller]
            pub fn transaction_with(
                &mut self,
                modes: impl Into<Modes>,
            ) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
                $crate::Target::of(self).begin(modes.into())
            }

            /// The blocking form of [`transaction`](Self::transaction).
            #[track_caller]
            pub fn transaction_blocking(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
                self.transaction_with_blocking(Modes::new())
            }

            /// The blocking form of [`transaction_with`](Self::transaction_with).
            #[track_caller]
            pub fn transaction_with_blocking(
                &mut self,
                modes: impl Into<Modes>,
            ) -> Result<Blocking<Transaction<'_>>, Error> {
                Blocking::start($crate::Target::of(self), modes.into())
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __blocking_type {
    ($connection:ty) => {
        /// A pool, loan, transaction or stream whose calls block the thread. They need no runtime,
        /// and have the errors of their async forms. A blocking stream is an [`Iterator`].
        #[derive(Clone, Copy, Debug)]
        #[must_use = "this does nothing by itself, and a transaction is rolled back if it is dropped"]
        pub struct Blocking<T>(T);

        impl<P> Blocking<&P>
        where
            P: $crate::__private::IsPool<Lends: $crate::__private::Lend<Resource = $connection>>,
        {
            /// The blocking form of [`PoolExt::begin`]. A loan has `transaction_blocking`.
            #[track_caller]
            pub fn begin(self) -> Result<Blocking<Transaction<'static>>, Error> {
                self.begin_with(Modes::new())
            }

            /// The blocking form of [`PoolExt::begin_with`].
            #[track_caller]
            pub fn begin_with(
                self,
                modes: impl Into<Modes>,
            ) -> Result<Blocking<Transaction<'static>>, Error> {
                Blocking::start($crate::Target::pool(self.0.lender()), modes.into())
            }
        }

        impl<Q: $crate::Source<Resource = $connection>> Blocking<Q> {
            /// The blocking form of [`Transact::transact`].
            #[track_caller]
            pub fn transact<T, E: From<Error>>(
                &self,
                work: impl FnMut(Blocking<&Transaction<'_>>) -> Result<T, E>,
            ) -> Result<T, E> {
                self.transact_with(Modes::new(), work)
            }

            /// The blocking form of [`Transact::transact_with`].
            #[track_caller]
            pub fn transact_with<T, E: From<Error>>(
                &self,
                modes: impl Into<Modes>,
                mut work: impl FnMut(Blocking<&Transaction<'_>>) -> Result<T, E>,
            ) -> Result<T, E> {
                let target = $crate::Target::of(&self.0).blocking();
                $crate::__private::block_on(target.transact(modes.into(), |transaction| {
                    ::std::future::ready(work(Blocking(&transaction)))
                }))
            }
        }

        impl<'a, Q: $crate::Source<Resource = $connection> + ?Sized> Blocking<&'a Q> {
            /// The pool, loan or transaction itself, for code that takes any `Query`.
            pub fn get_ref(&self) -> &'a Q {
                self.0
            }

            /// Starts a transaction on a pool or a loan, or a savepoint in a transaction.
            #[track_caller]
            pub fn transaction(self) -> Result<Blocking<Transaction<'a>>, Error> {
                self.transaction_with(Modes::new())
            }

            /// Like `transaction`, with an [`Isolation`] or other modes.
            #[track_caller]
            pub fn transaction_with(
                self,
                modes: impl Into<Modes>,
            ) -> Result<Blocking<Transaction<'a>>, Error> {
                let begun = $crate::Target::of(self.0).blocking().nest(modes.into());
                $crate::__private::block_on(begun).map(Blocking)
            }
        }

        impl<'a> Blocking<Transaction<'a>> {
            fn start(
                target: $crate::Target<'_, 'a, $connection>,
                modes: Modes,
            ) -> Result<Self, Error> {
                $crate::__private::block_on(target.blocking().begin(modes)).map(Self)
            }

            /// The transaction itself, for code that takes any `Query`.
            pub fn get_ref(&self) -> &Transaction<'a> {
                &self.0
            }

            /// Starts a savepoint: a transaction inside this one, whose failure this one can survive.
            #[track_caller]
            pub fn savepoint(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
                Blocking::start($crate::Target::of(&self.0), Modes::new())
            }

            /// Commits. The changes of a savepoint become part of the transaction around it.
            pub fn commit(self) -> Result<(), Error> {
                $crate::__private::block_on(self.0.commit())
            }

            /// Rolls back, and waits for that.
            pub fn rollback(self) -> Result<(), Error> {
                $crate::__private::block_on(self.0.rollback())
            }
        }

        impl<T: $crate::__private::Stream + Unpin> Iterator for Blocking<T> {
            type Item = T::Item;

            fn next(&mut self) -> Option<T::Item> {
                $crate::__private::block_on($crate::__private::StreamExt::next(&mut self.0))
            }
        }
    };
}
