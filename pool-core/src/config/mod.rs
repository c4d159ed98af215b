//! A pool's limits, and the rules that they obey.
//!
//! Each rule is one `const fn` in [`rules`]. The derive calls it while the program compiles and the
//! builder when it runs, so a bad value gets the same words from both.

mod budget;
mod error;
mod limits;
mod options;
mod rules;
mod text;
mod time;

pub use budget::Budget;
pub use error::ConfigError;
pub use limits::Limits;
pub use options::{Options, PoolOption, Provenance, Value};
pub(crate) use text::Text;
pub use time::TimeLimit;
