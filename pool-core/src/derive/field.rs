//! The types that can hold a limit.

use std::time::Duration;

use super::Value;
use crate::TimeLimit;

/// A field that supplies a limit.
pub trait LimitField: Sized {
    /// Whether the limit is a length of time, not a number.
    const IS_TIME: bool;

    /// The field as a limit.
    fn to_value(&self) -> Value;

    /// The field for a limit, if it can hold that one.
    fn from_value(value: Value) -> Option<Self>;
}

impl LimitField for usize {
    const IS_TIME: bool = false;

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
    const IS_TIME: bool = true;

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
    const IS_TIME: bool = true;

    fn to_value(&self) -> Value {
        Value::Time((*self).into())
    }

    fn from_value(value: Value) -> Option<Self> {
        TimeLimit::from_value(value)?.duration()
    }
}

/// `None` leaves the option unset.
impl<T: LimitField> LimitField for Option<T> {
    const IS_TIME: bool = T::IS_TIME;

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

impl Value {
    /// The value of a field that supplies a number.
    pub fn of_count<T: CountField>(field: &T) -> Self {
        field.to_value()
    }

    /// The value of a field that supplies a length of time.
    pub fn of_time<T: TimeField>(field: &T) -> Self {
        field.to_value()
    }
}

/// A constant length of time, of any type that can be one. A trait would not be const.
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
