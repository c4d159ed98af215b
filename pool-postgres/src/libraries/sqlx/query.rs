//! Checking a query that has a loan to itself.

use sqlx_core::error::BoxDynError;
use sqlx_core::executor::Execute;
use sqlx_core::sql_str::SqlStr;
use sqlx_core::{Error, Result};
use sqlx_postgres::{PgArguments, PgStatement, Postgres};

use super::Connection;
use crate::sql::refusal_on_pool;

/// The parts of a query that runs on a pool. sqlx shows a query's SQL only by consuming the query,
/// so this takes its place.
pub(super) struct LoneQuery {
    sql: SqlStr,
    statement: Option<PgStatement>,
    arguments: Option<PgArguments>,
    is_persistent: bool,
}

impl LoneQuery {
    /// Refuses a query whose only effect the reset of `connection` would undo at once.
    pub fn new<'q>(mut query: impl Execute<'q, Postgres>, connection: &Connection) -> Result<Self> {
        let query = Self {
            statement: query.statement().cloned(),
            arguments: query.take_arguments().map_err(Error::Encode)?,
            is_persistent: query.persistent(),
            sql: query.sql(),
        };
        if connection.resets
            && let Some(reason) = refusal_on_pool(query.sql.as_str())
        {
            return Err(Error::InvalidArgument(reason));
        }
        Ok(query)
    }
}

impl Execute<'_, Postgres> for LoneQuery {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&PgStatement> {
        self.statement.as_ref()
    }

    fn take_arguments(&mut self) -> Result<Option<PgArguments>, BoxDynError> {
        Ok(self.arguments.take())
    }

    fn persistent(&self) -> bool {
        self.is_persistent
    }
}
