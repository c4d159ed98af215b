//! The routes, and the status that each error becomes.

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use pinjam::Scope;
use pinjam::postgres::{self, ErrorKind};
use pinjam::prelude::*;
use serde::Deserialize;

use crate::db::{self, DbConfig, DbPool};
use crate::store::{self, Error, NewOrder, Order};

/// The scopes are made once, because each call of `max_loans` makes a new limit.
#[derive(Clone)]
struct App {
    requests: Scope<DbConfig>,
    /// An export keeps its connection until the client has read it all, so only two run at once.
    exports: Scope<DbConfig>,
}

/// The whole API.
pub fn routes(db: &DbPool) -> Router {
    let mut requests = db.scope();
    let mut exports = db.scope().max_loans(2);
    if let Some(timeout) = db.connector().request_timeout.duration() {
        exports = exports.timeout(timeout);
        requests = requests.timeout(timeout);
    }
    Router::new()
        .route("/products/{sku}", put(set_stock))
        .route("/orders", get(latest_orders).post(place_order))
        .route("/orders/{id}", get(order))
        .route("/orders.csv", get(export))
        .route("/ready", get(ready))
        .with_state(App { requests, exports })
}

/// The tenant that a request is for.
struct Tenant(String);

impl FromRequestParts<App> for Tenant {
    type Rejection = (StatusCode, &'static str);

    /// This trusts a header. A real service would take the tenant from a token that it has checked.
    async fn from_request_parts(request: &mut Parts, _: &App) -> Result<Self, Self::Rejection> {
        match request.headers.get("x-tenant").map(|name| name.to_str()) {
            Some(Ok(name)) if !name.is_empty() => Ok(Self(name.to_owned())),
            _ => Err((StatusCode::UNAUTHORIZED, "name a tenant in `x-tenant`")),
        }
    }
}

/// The database as one tenant sees it. A handler that takes this needs no other.
struct TenantDb(Scope<DbConfig>);

impl FromRequestParts<App> for TenantDb {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Self::Rejection> {
        let Tenant(tenant) = Tenant::from_request_parts(request, app).await?;
        Ok(Self(db::as_tenant(&app.requests, &tenant)))
    }
}

#[derive(Deserialize)]
struct Stock {
    stock: i32,
}

async fn set_stock(
    TenantDb(db): TenantDb,
    Path(sku): Path<String>,
    Json(Stock { stock }): Json<Stock>,
) -> Result<StatusCode, Error> {
    store::set_stock(&db, &sku, stock).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn place_order(
    TenantDb(db): TenantDb,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<Order>), Error> {
    Ok((
        StatusCode::CREATED,
        Json(store::place_order(&db, &order).await?),
    ))
}

async fn order(TenantDb(db): TenantDb, Path(id): Path<i64>) -> Result<Json<Order>, Error> {
    Ok(Json(store::order(&db, id).await?))
}

async fn latest_orders(TenantDb(db): TenantDb) -> Result<Json<Vec<Order>>, Error> {
    Ok(Json(store::latest_orders(&db).await?))
}

/// Streams all of a tenant's orders. If the client hangs up, the COPY is stopped.
async fn export(State(app): State<App>, Tenant(tenant): Tenant) -> Result<Response, Error> {
    let sql =
        "copy (select id, sku, quantity from orders order by id) to stdout (format csv, header)";
    let csv = db::as_tenant(&app.exports, &tenant)
        .copy_out_owned(sql)
        .await?;
    Ok(([(CONTENT_TYPE, "text/csv")], Body::from_stream(csv)).into_response())
}

/// A busy instance is still ready. If the probe failed under load, every instance would be taken
/// out of service at the same moment.
async fn ready(State(app): State<App>) -> StatusCode {
    if app.requests.health().is_ready() {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::OutOfStock(_) => StatusCode::CONFLICT,
            // The database's errors name hosts and call sites, so they go only to the log.
            Self::Database(error) if is_temporary(error) => {
                tracing::warn!("{error}");
                return (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")]).into_response();
            }
            Self::Database(error) => {
                tracing::error!("{error}");
                return StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
        };
        (status, self.to_string()).into_response()
    }
}

/// Whether the cause is load or an outage, so that the same request may succeed later.
fn is_temporary(error: &postgres::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Pool | ErrorKind::TimedOut | ErrorKind::Connection
    ) || error.is_conflict()
}
