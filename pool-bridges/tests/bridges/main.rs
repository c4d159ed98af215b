//! The bridges under the derive, with real managers and servers.

mod with_diesel;
mod with_diesel_async;
mod with_redis;

use std::time::Duration;

const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Leaves prepared statements alone, as diesel keeps a cache of them.
const CLEAN: &str = "RESET ALL; DISCARD TEMP";
const DIRTY: &str = "SET work_mem = '77MB'; CREATE TEMP TABLE left_behind ()";
const IS_DIRTY: &str =
    "current_setting('work_mem') = '77MB' OR to_regclass('left_behind') IS NOT NULL";
