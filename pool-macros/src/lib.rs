//! `#[derive(Pool)]`. Use it through the `pinjam` crate.
//!
//! The macro checks syntax. The rules for values are const functions in `pool-core`, which the
//! generated code calls.

#![forbid(unsafe_code)]

mod expand;
mod field;
mod item;
mod model;
mod names;
mod report;
mod resource_source;
mod tokens;
mod value;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Makes a pool type from its configuration: `DbPool` from `DbConfig` or from `Db`.
///
/// The pool has `new`, `builder` and, where fields name variables, `from_env`. It derefs to
/// `Lender`, and its loans are `Loan<DbConfig>`.
///
/// | on the struct | |
/// | --- | --- |
/// | `max_size = 10`, `idle_timeout = "5m"`, `keepalive = never`, ... | a limit, checked by the compiler |
/// | `budget(server = 100, reserved = 3, instances = 8)` | the fleet must fit the server |
/// | `resource = Type`, `connect = path` | a resource of your own |
/// | `setup = path`, `validate = path`, `reset = path` or `none`, `is_broken = path`, `permanent = path` | hooks |
/// | `blocking`, `read_only`, `name = Ident`, `crate = path` | the kind of pool, and its names |
///
/// | on a field | |
/// | --- | --- |
/// | `connector` | this field opens, checks and resets the resources |
/// | the name of a limit, `instances` or `server_limit` | this field supplies it at run time |
/// | `env = "NAME"`, `default = value` | how `from_env` fills the field |
/// | `at_most = value` | a ceiling on a limit, for which the compiler proves the budget |
///
/// `docs/derive.md` has the whole grammar, with examples.
#[proc_macro_derive(Pool, attributes(pool))]
pub fn derive_pool(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let mut report = report::Report::default();
    let model = model::Model::read(&input, &mut report);
    // The pool is made even after a mistake, or each use of it would add an error.
    let mut output = report.into_tokens();
    output.extend(expand::expand(&model));
    output.into()
}
