//! "Go to a job": by its id, by the upstream's id for it, or by the end of its id that the list shows.

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};

use super::form::parameter;
use super::jobs;
use super::layout::{self, ErrorPage};
use super::selection::PageFilters;
use super::viewer::Viewer;
use crate::base::id::JobId;
use crate::service::{Error, Filter, Service, WantedPage};
use crate::tenants::Principal;
use crate::web::{Shared, link};

pub async fn find(State(web): Shared, viewer: Viewer, RawQuery(query): RawQuery) -> Result<Response, ErrorPage> {
    let typed = parameter(query.unwrap_or_default().as_bytes(), "job").unwrap_or_default();
    match url_of(&web.service, &viewer.caller, typed.trim()).await {
        Ok(url) => Ok(Redirect::to(&url).into_response()),
        Err(missing @ Error::NotFound(_)) => {
            let complaint = Some(layout::complaint(&missing.into()));
            let (_, page) = jobs::page(&web.service, &viewer, &PageFilters::default(), complaint, Some(&typed)).await?;
            Ok((StatusCode::NOT_FOUND, page).into_response())
        }
        Err(error) => Err(error.into()),
    }
}

async fn url_of(service: &Service, caller: &Principal, typed: &str) -> Result<String, Error> {
    if typed.is_empty() {
        return Ok(link("/ui"));
    }
    let page_of = |id: JobId| Ok(link(format!("/ui/jobs/{id}")));
    // An upstream's ids may be UUIDs of the same kind, so one that looks like polld's need not be.
    if let Some(id) = JobId::parse(typed) {
        match service.details(caller, id).await {
            Ok(_) => return page_of(id),
            Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let filter = Filter { remote_id: Some(typed.into()), ..Filter::default() };
    match &service.list(caller, &WantedPage { filter, before: i64::MAX, limit: 2 }).await?.jobs[..] {
        [] => {}
        [only] => return page_of(only.id),
        _ => return Ok(PageFilters::default().with("remote_id", typed).url()),
    }
    page_of(service.job_by_short_id(caller, typed.trim_start_matches(['…', '.'])).await?)
}
