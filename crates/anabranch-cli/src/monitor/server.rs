//! The monitor's routes. All of them only read.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anabranch::ErrorKind;
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;

use super::dashboard::Dashboard;
use super::samples;

const SAMPLE_TIME_LIMIT: Duration = Duration::from_secs(10);

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 8] = [
    ("/", HTML, include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/views.js", SCRIPT, include_str!("page/views.js")),
    ("/parts.js", SCRIPT, include_str!("page/parts.js")),
    ("/charts.js", SCRIPT, include_str!("page/charts.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
];

/// Should users' text ever become markup, it still cannot run or fetch anything.
const PAGE_HEADERS: [(header::HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) fn routes(dashboard: &Arc<Dashboard>, is_private: bool) -> Router {
    let mut page = Router::new()
        .route(
            "/data/overview",
            get(async |State(dashboard): State<Arc<Dashboard>>| Json(dashboard.overview())),
        )
        .route("/data/samples", get(read_samples));
    for (path, content_type, text) in FILES {
        page = page.route(path, get(async move || ([(header::CONTENT_TYPE, content_type)], text)));
    }
    page =
        page.layer(middleware::map_response(async |response: Response| (PAGE_HEADERS, response)));
    if is_private {
        page = page.layer(middleware::from_fn(refuse_foreign_host));
    }
    page.route("/metrics", get(metrics)).with_state(Arc::clone(dashboard))
}

async fn metrics(State(dashboard): State<Arc<Dashboard>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], dashboard.metrics())
}

/// Any web site can point a name of its own at 127.0.0.1, and then read what is served there.
async fn refuse_foreign_host(request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_own = host.is_some_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.is_loopback())
    });
    if is_own {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "This page answers only to localhost and loopback addresses.\n")
        .into_response()
}

/// A stream's recent events, or a group's dead letters.
#[derive(Deserialize)]
struct Sampled {
    stream: String,
    group: Option<String>,
}

async fn read_samples(
    State(dashboard): State<Arc<Dashboard>>,
    Query(Sampled { stream, group }): Query<Sampled>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let client = dashboard
        .client_for(&stream)
        .ok_or((StatusCode::NOT_FOUND, "there is no such stream".into()))?;
    let reading = async {
        match &group {
            Some(group) => samples::dead_letters(client, &stream, group).await,
            None => samples::recent_events(client, &stream).await,
        }
    };
    match tokio::time::timeout(SAMPLE_TIME_LIMIT, reading).await {
        Ok(Ok(samples)) => Ok(Json(samples)),
        Ok(Err(error)) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) => {
            Err((StatusCode::NOT_FOUND, error.to_string()))
        }
        Ok(Err(error)) => Err((StatusCode::BAD_GATEWAY, error.to_string())),
        Err(_) => Err((StatusCode::GATEWAY_TIMEOUT, "the backend did not answer in time".into())),
    }
}
