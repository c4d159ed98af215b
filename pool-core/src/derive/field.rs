//! The types that can hold a limit.

use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use super::Value;
use crate::TimeLimit;

/// Converts between a limit and a field of type `T`.
pub struct Field<T> {
    pub(super) is_time: bool,
    pub(super) from_value: fn(Value) -> Option<T>,
    to_value: fn(&T) -> Value,
}

impl<T> Field<T> {
    const fn new(is_time: bool) -> Self
    where
        T: LimitField,
    {
        Self {
            is_time,
            from_value: T::from_value,
            to_value: T::to_value,
        }
    }

    /// The limit that `field` supplies.
    pub fn value(&self, field: &T) -> Value {
        (self.to_value)(field)
    }
}

/// A field that supplies a number.
pub const fn count_field<T: CountField>() -> Field<T> {
    Field::new(false)
}

/// A field that supplies a length of time.
pub const fn time_field<T: TimeField>() -> Field<T> {
    Field::new(true)
}

pub trait LimitField: Sized {
    fn to_value(&self) -> Value;

    /// The field for a limit, if it can hold that one.
    fn from_value(value: Value) -> Option<Self>;
}

impl LimitField for usize {
    fn to_value(&self) -> Value {
        Value::Count(*self)
    }

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Count(count) => Some(count),
            _ => None,
        }
    }
}

impl LimitField for TimeLimit {
    fn to_value(&self) -> Value {
        Value::Time(*self)
    }

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Time(limit) => Some(limit),
            _ => None,
        }
    }
}

impl LimitField for Duration {
    fn to_value(&self) -> Value {
        Value::Time((*self).into())
    }

    fn from_value(value: Value) -> Option<Self> {
        TimeLimit::from_value(value)?.duration()
    }
}

/// `None` leaves the option unset.
impl<T: LimitField> LimitField for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Unset, T::to_value)
    }

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Unset => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

/// A field that can supply a number.
#[diagnostic::on_unimplemented(
    message = "a field that supplies this limit must be `usize`, not `{Self}`",
    label = "use `usize`, or `Option<usize>` where `None` leaves the default"
)]
pub trait CountField: LimitField {}

#[diagnostic::do_not_recommend]
impl CountField for usize {}
#[diagnostic::do_not_recommend]
impl CountField for Option<usize> {}

/// A field that can supply a length of time. An `Option<Duration>` cannot, as its `None` might
/// mean the default or `never`.
#[diagnostic::on_unimplemented(
    message = "a field that supplies this limit must be `Duration` or `TimeLimit`, not `{Self}`",
    label = "a `TimeLimit` can be `never`, and an `Option<TimeLimit>` can leave the default"
)]
pub trait TimeField: LimitField {}

#[diagnostic::do_not_recommend]
impl TimeField for Duration {}
#[diagnostic::do_not_recommend]
impl TimeField for TimeLimit {}
#[diagnostic::do_not_recommend]
impl TimeField for Option<TimeLimit> {}

/// Wraps a constant time limit of any accepted type. A trait's method could not be `const`.
pub struct Time<T>(pub T);

#[allow(missing_docs)]
impl Time<Duration> {
    pub const fn as_duration_or_time_limit(self) -> Value {
        Value::Time(TimeLimit::After(self.0))
    }
}

#[allow(missing_docs)]
impl Time<TimeLimit> {
    pub const fn as_duration_or_time_limit(self) -> Value {
        Value::Time(self.0)
    }
}

#[allow(missing_docs)]
impl Time<&'static str> {
    pub const fn as_duration_or_time_limit(self) -> Value {
        match TimeLimit::read(self.0) {
            Ok(limit) => Value::Time(limit),
            Err(_) => Value::Unreadable(self.0),
        }
    }
}

/// For any other type the method is found through this impl, which gives our own error message.
impl<T> Deref for Time<T> {
    type Target = NoTime<T>;

    fn deref(&self) -> &NoTime<T> {
        &NoTime(PhantomData)
    }
}

pub struct NoTime<T>(PhantomData<fn() -> T>);

impl<T> NoTime<T> {
    pub const fn as_duration_or_time_limit(&self) -> Value
    where
        T: HasUnit,
    {
        Value::Pending
    }
}

#[diagnostic::on_unimplemented(
    message = "this limit needs a length of time, not `{Self}`",
    label = "write \"30s\", `Duration::from_secs(30)` or `never`"
)]
pub trait HasUnit {}
