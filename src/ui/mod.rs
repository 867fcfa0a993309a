//! The dashboard: pages rendered on the server. The script only keeps them fresh.

mod bulk;
mod buttons;
mod change;
mod details;
mod filters;
mod find;
mod form;
mod format;
mod group;
mod groups;
mod job;
mod job_press;
mod jobs;
mod layout;
mod notice;
mod presses;
mod selection;
mod session;
mod timeline;
mod upstream;
mod upstreams;
mod viewer;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::map_response;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};

use self::layout::ErrorPage;
use self::presses::RecentPresses;
use self::viewer::Viewer;
use crate::service::Error;
use crate::web::segments::{Id, Index};
use crate::web::{Shared, Web, link, serve_download};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn router() -> Router<Arc<Web>> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(async || Redirect::to(&link("/ui"))))
        .route("/ui", get(jobs::show).post(bulk::press))
        .route("/ui/", get(async || Redirect::to(&link("/ui"))))
        .route("/ui/jobs", get(find::find))
        .route("/ui/jobs/{id}", get(job::show).post(job_press::press))
        .route("/ui/jobs/{id}/result", get(result))
        .route("/ui/jobs/{id}/parts/{index}", get(part))
        .route("/ui/groups", get(groups::show).post(groups::press))
        .route("/ui/upstreams", get(upstreams::show))
        .route("/ui/upstreams/{name}", get(upstream::show))
        .route("/ui/sign-in", get(async || Redirect::to(&link("/ui"))).post(session::sign_in))
        .route("/ui/sign-out", post(session::sign_out))
        .route("/ui/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/ui/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/ui/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/ui/{*unknown}", get(async || ErrorPage::from(Error::NotFound("page"))))
        .layer(Extension(RecentPresses::default()))
        .layer(map_response(confine))
}

/// A download keeps its own, stricter policy.
async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Under `no-referrer`, browsers send `Origin: null` with the dashboard's own forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        // Or another port of this host, which is sent the cookie, could load a result as its own script or image.
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn result(State(web): Shared, viewer: Viewer, Id(id): Id, headers: HeaderMap) -> Result<Response, ErrorPage> {
    Ok(serve_download(web.service.result(&viewer.caller, id).await?, &headers))
}

async fn part(
    State(web): Shared,
    viewer: Viewer,
    Id(id): Id,
    Index(index): Index,
    headers: HeaderMap,
) -> Result<Response, ErrorPage> {
    Ok(serve_download(web.service.part(&viewer.caller, id, index).await?, &headers))
}
