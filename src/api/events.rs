//! The route that reads the feed of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::{Object, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::caller::Caller;
use crate::base::id::JobId;
use crate::domain::events::feed::{EventFilter, FeedEvent, FeedStart};
use crate::domain::events::group::GroupView;
use crate::domain::input::Invalid;
use crate::domain::upstream::check_name;
use crate::domain::view::{JobView, Stamp};
use crate::service::EventQuery;
use crate::web::query::{self, Query, names};
use crate::web::{Problem, Shared};

/// Proxies close a connection that stays silent for long.
const COMMENT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FeedQuery {
    /// A cursor, or `now`. Without it the feed is read from its oldest event.
    after: Option<String>,
    /// At most 1,000. Default 100.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// Hold the reply until there is an event or this many seconds pass, at most 300.
    #[param(value_type = Option<f64>, minimum = 0, maximum = 300)]
    wait: Option<String>,
    /// One or more types, with commas.
    #[serde(rename = "type")]
    types: Option<String>,
    /// `name:value`. Repeat it for the events of jobs that have several.
    label: Option<Vec<String>>,
    /// The events of this group and of its jobs.
    group: Option<String>,
    job_id: Option<String>,
}

impl FeedQuery {
    fn read(self, last_event_id: Option<String>) -> Result<EventQuery, Invalid> {
        let start = match last_event_id {
            Some(cursor) => query::parsed(Some(cursor), "Last-Event-ID")?,
            None => query::parsed(self.after, "after")?,
        };
        let job = self.job_id.map(|id| JobId::parse(&id).ok_or_else(|| Invalid::new("job_id", "must be a job's id")));
        let filter = EventFilter {
            types: query::comma_list(self.types, "type")?,
            labels: query::labels(self.label)?,
            group: self.group.map(|name| check_name(&name, "group")).transpose()?,
            job: job.transpose()?,
        };
        Ok(EventQuery {
            start: start.unwrap_or(FeedStart::Oldest),
            filter,
            limit: query::limit(self.limit.as_deref(), 100, 1000)?,
        })
    }
}

/// Something that has happened to a job or a group.
#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
pub struct EventView<'a> {
    /// Also the `webhook-id` of its webhook.
    id: &'a str,
    /// Pass it as `after` to read on from this event.
    cursor: String,
    /// `job.succeeded`, `job.failed`, `job.canceled`, `job.timed_out`, `job.progress` or `group.ended`.
    #[serde(rename = "type")]
    #[schema(example = "job.succeeded")]
    kind: &'a str,
    #[schema(value_type = String, format = DateTime)]
    timestamp: Stamp,
    #[schema(value_type = EventData)]
    data: &'a RawValue,
}

/// Has the members of both, none of them required. A choice between the two would make every generated client narrow
/// the type before it could read an `id`.
struct EventData;

impl ToSchema for EventData {}

impl PartialSchema for EventData {
    fn schema() -> RefOr<Schema> {
        let mut data = Object::new();
        data.description = Some("The job as a list showed it then, or for `group.ended` the group.".into());
        for schema in [GroupView::schema(), JobView::schema()] {
            if let RefOr::T(Schema::Object(object)) = schema {
                data.properties.extend(object.properties);
            }
        }
        data.into()
    }
}

impl EventView<'_> {
    fn of(event: &FeedEvent) -> EventView<'_> {
        let FeedEvent { cursor, id, kind, at, data, .. } = event;
        EventView { id, cursor: cursor.to_string(), kind: kind.as_str(), timestamp: Stamp(*at), data }
    }
}

#[derive(Serialize, ToSchema)]
pub struct EventPage<'a> {
    /// Oldest first. Large events make a page shorter than `limit`, so only an empty page means that none is left.
    items: Vec<EventView<'a>>,
    /// The `after` of the next call. It has moved past the events that the filters skipped.
    next_cursor: String,
}

/// Read events
///
/// A reader that follows the cursors sees each event exactly once. With `Accept: text/event-stream` the reply is a
/// stream of server-sent events, which obeys `Last-Event-ID` over `after`.
#[utoipa::path(get, path = "/v1/events", tag = "events", params(FeedQuery), responses(
    (status = 200, description = "A page of events.", body = EventPage),
    (status = 410, description = "Retention has removed events after the cursor."),
))]
pub async fn list_events(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let feed_query: FeedQuery = Query::new(query.as_deref(), &names::<FeedQuery>())?.read()?;
    let patience = query::patience(feed_query.wait.as_deref())?;
    let text_of = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    if !text_of(header::ACCEPT.as_str()).is_some_and(|accepted| accepted.contains("text/event-stream")) {
        let page = web.service.events(&caller, feed_query.read(None).map_err(Problem::of_query)?, patience).await?;
        let items = page.events.iter().map(|event| EventView::of(event)).collect();
        return Ok(Json(EventPage { items, next_cursor: page.next.to_string() }).into_response());
    }
    let last_event_id = text_of("last-event-id").filter(|id| !id.is_empty());
    let query = feed_query.read(last_event_id).map_err(Problem::of_query)?;
    let (start, events) = web.service.clone().event_stream(&caller, query).await?;
    let events = events.map(|event| {
        let item = EventView::of(&event);
        let data = serde_json::to_string(&item).expect("an event is plain JSON");
        sse::Event::default().id(&item.cursor).event(item.kind).data(data)
    });
    // With this id, a reader who connects again before the first event skips nothing. It also begins the body, until
    // which some proxies hold the headers back.
    let messages = stream::iter([sse::Event::default().id(start.to_string())]).chain(events).map(Ok::<_, Infallible>);
    let stream = Sse::new(messages).keep_alive(KeepAlive::new().interval(COMMENT_INTERVAL));
    Ok(([("x-accel-buffering", "no")], stream).into_response())
}
