//! "Go to a job": by its id, by the upstream's id for it, or by the end of its id that the list shows.

use axum::extract::{RawQuery, State};
use axum::response::Redirect;

use super::layout::ErrorPage;
use super::parameter;
use super::selection::Selection;
use super::session::Viewer;
use crate::base::id::JobId;
use crate::service::{Error, Filter, Listing};
use crate::web::{Shared, link};

pub async fn find(State(web): Shared, viewer: Viewer, RawQuery(query): RawQuery) -> Result<Redirect, ErrorPage> {
    let typed = parameter(query.unwrap_or_default().as_bytes(), "job").unwrap_or_default();
    let typed = typed.trim();
    if typed.is_empty() {
        return Ok(Redirect::to(&link("/ui")));
    }
    let go_to = |id: &str| Ok(Redirect::to(&link(format!("/ui/jobs/{id}"))));
    // An upstream's ids may be UUIDs of the same kind, so one that looks like polld's need not be.
    if let Some(id) = JobId::parse(typed) {
        match web.service.progress(&viewer.caller, id).await {
            Ok(_) => return go_to(&id.to_string()),
            Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let filter = Filter { remote_id: Some(typed.into()), ..Filter::default() };
    match &web.service.list(&viewer.caller, &Listing { filter, before: i64::MAX, limit: 2 }).await?.jobs[..] {
        [] => {}
        [only] => return go_to(&only.id),
        _ => return Ok(Redirect::to(&Selection::default().with("remote_id", typed).url())),
    }
    go_to(&web.service.job_by_short_id(&viewer.caller, typed.trim_start_matches(['…', '.'])).await?.to_string())
}
