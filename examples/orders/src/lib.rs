//! An orders service for many tenants, on axum and PostgreSQL. `docs/recipes.md` is a guide to it.

pub mod db;
pub mod http;
pub mod store;
pub mod worker;
