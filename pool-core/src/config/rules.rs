//! The rules for limits. A value that is not known until run time passes them at compile time.

use super::PoolOption::{
    self, AcquireTimeout, IdleTimeout, Instances, MaxConnecting, MaxLifetime, MaxSize, MinIdle,
    Reserved, Reset, Server, ValidateAfter,
};
use super::{Limits, Options, Text, TimeLimit, Value};

const LARGEST_POOL: usize = 65_536;

/// A broken rule.
pub(super) struct Violation {
    pub text: Text,
    /// The other options involved, apart from the one at which the error points.
    pub others: &'static [PoolOption],
}

const fn violation(text: Text, others: &'static [PoolOption]) -> Option<Violation> {
    Some(Violation { text, others })
}

/// Starts a message: `` `max_size` ``.
const fn named(option: PoolOption) -> Text {
    Text::new().code(option.name())
}

/// Starts a message: `` `max_size` (20) ``.
const fn shown(option: PoolOption, value: Value) -> Text {
    value.write(named(option).str(" (")).str(")")
}

/// `Option::or_else`, for const functions.
macro_rules! first_of {
    ($($rule:expr),+ $(,)?) => {{
        $(if let Some(violation) = $rule {
            return Some(violation);
        })+
        None
    }};
}

impl Options {
    /// Fails the build if `option`, as far as it is known, breaks a rule.
    #[track_caller]
    pub const fn assert(&self, option: PoolOption) {
        if let Some(violation) = self.violation(option) {
            violation.text.panic()
        }
    }

    /// Fails the build if the largest value that `option` may take breaks a rule.
    #[track_caller]
    pub const fn assert_ceiling(&self, option: PoolOption) {
        if let Some(violation) = self.ceiling_violation(option) {
            violation.text.panic()
        }
    }

    pub(super) const fn violation(&self, option: PoolOption) -> Option<Violation> {
        first_of!(
            self.refusal(option),
            invalid_value(option, self.value(option)),
            self.above_ceiling(option),
            match option {
                MaxSize => self.over_budget(),
                MinIdle => self.idle_above_size(),
                IdleTimeout => self.idle_outlasts_life(),
                Server | Instances => self.missing_from_budget(option),
                Reserved => self.all_reserved(),
                Reset => self.reset_undecided(),
                _ => None,
            }
        )
    }

    const fn ceiling_violation(&self, option: PoolOption) -> Option<Violation> {
        let size_has_ceiling = self.slot(MaxSize).at_most.rank().is_some();
        let worst = self.at_ceiling(MaxSize).at_ceiling(Instances);
        first_of!(
            invalid_value(option, self.slot(option).at_most),
            match option {
                // If the field's default is over budget, that has already been reported.
                _ if self.over_budget().is_some() => None,
                MaxSize => worst.over_budget(),
                Instances if !size_has_ceiling => worst.over_budget(),
                _ => None,
            }
        )
    }

    pub(super) const fn at_ceiling(&self, option: PoolOption) -> Self {
        match self.slot(option).at_most {
            Value::Unset => *self,
            ceiling => self.with(option, ceiling),
        }
    }

    /// `max_size`, if it is known. Its default is never adjusted, so the rules apply to that too.
    pub(super) const fn size(&self) -> Option<usize> {
        match self.value(MaxSize) {
            Value::Unset => Some(Limits::DEFAULT.max_size),
            _ => self.count(MaxSize),
        }
    }

    const fn refusal(&self, option: PoolOption) -> Option<Violation> {
        if let Value::Unset | Value::Switch(false) | Value::Time(TimeLimit::Never) =
            self.value(option)
        {
            return None;
        }
        let mut refused = self.refused;
        while let [(candidate, reason), rest @ ..] = refused {
            if *candidate as usize == option as usize {
                let text = Text::new().str("this connector cannot honour ");
                return violation(text.code(option.name()).str(": ").str(reason), &[]);
            }
            refused = rest;
        }
        None
    }

    const fn above_ceiling(&self, option: PoolOption) -> Option<Violation> {
        let ceiling = self.slot(option).at_most;
        let value = match (option, self.size()) {
            (MaxSize, Some(size)) => Value::Count(size),
            _ => self.value(option),
        };
        match (value.rank(), ceiling.rank()) {
            (Some(rank), Some(most)) if rank > most && invalid_value(option, ceiling).is_none() => {
                let text = shown(option, value).str(" is above `at_most` (");
                violation(ceiling.write(text).str(")"), &[])
            }
            _ => None,
        }
    }

    const fn idle_above_size(&self) -> Option<Violation> {
        let size = match self.size() {
            None => self.at_ceiling(MaxSize).size(),
            known => known,
        };
        match (self.count(MinIdle), size) {
            (Some(idle), Some(size @ 1..)) if idle > size => {
                let text = shown(MinIdle, Value::Count(idle)).str(" is above `max_size` (");
                let end = match self.value(MaxSize) {
                    Value::Unset => " by default)",
                    Value::Pending => " at most)",
                    _ => ")",
                };
                violation(text.count(size).str(end), &[MaxSize])
            }
            _ => None,
        }
    }

    const fn idle_outlasts_life(&self) -> Option<Violation> {
        match (self.time(IdleTimeout), self.time(MaxLifetime)) {
            (Some(TimeLimit::After(idle)), Some(TimeLimit::After(life)))
                if idle.as_nanos() >= life.as_nanos() && !life.is_zero() =>
            {
                let text = shown(IdleTimeout, self.value(IdleTimeout));
                let text = text.str(" never fires: `max_lifetime` is ");
                violation(self.value(MaxLifetime).write(text), &[MaxLifetime])
            }
            _ => None,
        }
    }

    const fn missing_from_budget(&self, option: PoolOption) -> Option<Violation> {
        let parts = (
            self.value(Server),
            self.value(Reserved),
            self.value(Instances),
        );
        let meaning = match (option, parts) {
            (_, (Value::Unset, Value::Unset, Value::Unset)) => return None,
            (Server, (Value::Unset, ..)) => ": the most connections that the server takes",
            (Instances, (.., Value::Unset)) => ": how many copies of this program run at peak",
            _ => return None,
        };
        let text = Text::new().str("`budget` needs ").code(option.name());
        violation(text.str(meaning), &[])
    }

    const fn all_reserved(&self) -> Option<Violation> {
        match (self.count(Reserved), self.count(Server)) {
            (Some(reserved), Some(server @ 1..)) if reserved >= server => {
                let text = shown(Reserved, self.value(Reserved));
                let text = text.str(" leaves none of the server's ").count(server);
                violation(text.str(" connections"), &[Server])
            }
            _ => None,
        }
    }

    const fn over_budget(&self) -> Option<Violation> {
        let (Some(budget), Some(size @ 1..)) = (self.budget(), self.size()) else {
            return None;
        };
        // Another rule reports a budget that has no connections available.
        if budget.available() == 0 {
            return None;
        }
        match budget.explain_excess(size, self.extra_connections) {
            Some(text) => violation(text, &[Instances, Server]),
            None => None,
        }
    }

    const fn reset_undecided(&self) -> Option<Violation> {
        if (self.brings_reset && !self.own_resource) || !matches!(self.value(Reset), Value::Unset) {
            return None;
        }
        let text = "say what happens between borrowers: `reset = some_fn`, or `reset = none` \
                    (on a builder, `no_reset()`) if nothing carries over";
        violation(Text::new().str(text), &[])
    }
}

/// The rules that one value can break alone.
pub(super) const fn invalid_value(option: PoolOption, value: Value) -> Option<Violation> {
    let text = match (option, value) {
        (MaxSize | MaxConnecting | Server | Instances, Value::Count(0)) => {
            named(option).str(" must be at least 1")
        }
        (MaxSize, Value::Count(size)) if size > LARGEST_POOL => {
            shown(option, value).str(" is above ").count(LARGEST_POOL)
        }
        (_, Value::Time(TimeLimit::After(duration))) if duration.is_zero() => match option {
            ValidateAfter => named(option)
                .str(" is zero; write \"1ms\" to check at almost every loan, or `never`"),
            AcquireTimeout => named(option).str(" is zero; call `try_acquire` to avoid waiting"),
            _ => named(option).str(" is zero; write `never` to turn it off"),
        },
        (_, Value::Unreadable(text)) => match TimeLimit::read(text) {
            Err(why) => why.write(named(option).str(": ")),
            Ok(_) => return None,
        },
        _ => return None,
    };
    violation(text, &[])
}
