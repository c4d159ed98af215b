//! The pages of the manual, so that their examples run as doctests.

#[cfg(all(feature = "derive", feature = "postgres"))]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(feature = "derive")]
#[doc = include_str!("../docs/resources.md")]
mod resources {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/operating.md")]
mod operating {}

#[cfg(all(feature = "derive", feature = "mongodb"))]
#[doc = include_str!("../docs/mongodb.md")]
mod mongodb {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/postgres-connecting.md")]
mod postgres_connecting {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/postgres-reads.md")]
mod postgres_reads {}

#[cfg(all(feature = "derive", feature = "postgres"))]
#[doc = include_str!("../docs/derive.md")]
mod derive {}

#[cfg(all(feature = "derive", feature = "postgres", feature = "serde"))]
#[doc = include_str!("../docs/configuration.md")]
mod configuration {}

#[cfg(all(feature = "derive", feature = "postgres"))]
#[doc = include_str!("../docs/postgres.md")]
mod postgres {}

#[cfg(all(feature = "derive", feature = "mysql"))]
#[doc = include_str!("../docs/mysql.md")]
mod mysql {}

#[cfg(all(feature = "derive", feature = "sqlite"))]
#[doc = include_str!("../docs/sqlite.md")]
mod sqlite {}

#[cfg(all(feature = "derive", feature = "postgres"))]
#[doc = include_str!("../docs/sizing.md")]
mod sizing {}

#[cfg(all(feature = "derive", feature = "postgres"))]
#[doc = include_str!("../docs/scopes.md")]
mod scopes {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/transactions.md")]
mod transactions {}

#[cfg(all(feature = "derive", feature = "postgres"))]
#[doc = include_str!("../docs/tracing.md")]
mod tracing {}

#[cfg(feature = "postgres")]
#[doc = include_str!("../docs/recipes.md")]
mod recipes {}
