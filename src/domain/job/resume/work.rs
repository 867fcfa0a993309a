//! Whether a resume names other work, or only mends the way to the same.

use bytes::Bytes;
use http::HeaderMap;
use url::Url;

use crate::base::time::Time;
use crate::domain::http::file::Payload;
use crate::domain::job::Job;
use crate::domain::job::progress::Sending;
use crate::domain::spec::JobRequest;
use crate::expression::{Name, Scope};
use crate::formats::json::Json;

/// Which of the fields that can name work a resume gives.
#[derive(Clone, Copy)]
pub struct Naming {
    pub gives_id: bool,
    pub gives_url: bool,
    gives_vars: bool,
}

impl Naming {
    /// To give a let is to give the fields of the `amended` job that use it.
    pub fn in_overlay(overlay: &JobRequest, amended: &JobRequest) -> Naming {
        let id = amended.remote_id.as_ref().and_then(Json::as_str);
        let url = amended.poll.as_ref().and_then(|poll| poll.url.as_deref());
        Naming {
            gives_id: overlay.remote_id.is_some() || overlay.gives_let_of(id.as_deref(), amended),
            gives_url: overlay.poll.as_ref().is_some_and(|poll| poll.url.is_some())
                || overlay.gives_let_of(url, amended),
            gives_vars: overlay.vars.is_some(),
        }
    }

    pub fn names_work(self) -> bool {
        self.gives_id || self.gives_url
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Same,
    /// Another id is read from the same replies to the steps and the submit, so only the polls were of other work.
    OtherIdFromSubmit,
    OtherId,
    OtherUrl,
}

/// All that the upstream would see of a poll.
#[derive(PartialEq)]
struct RenderedPoll {
    url: Url,
    query: Vec<(String, String)>,
    headers: HeaderMap,
    body: Option<Bytes>,
}

impl Job {
    /// The job has its new spec and `remote_id`, and still has the replies of `earlier`.
    pub(super) fn work_named(&self, earlier: &Job, naming: Naming, now: Time) -> Work {
        let first_url = |job: &Job| job.poll_url(&job.scope_after(None, now)).ok();
        let (old_url, new_url) = (first_url(earlier), first_url(self));
        let old_id = earlier.progress.remote_id();
        // The caller has looked up what came of a submit whose reply was lost.
        let start = self.progress.start;
        let is_found = start.sending == Sending::InDoubt
            && self.spec.is_submit(start.step)
            && self.progress.remote.last_good_code.is_none();
        let from_start = [Name::Submit, Name::Steps];
        if old_id != self.progress.remote_id() {
            let id = self.spec.remote_id.as_ref();
            let is_from_start = id.is_some_and(|id| from_start.into_iter().any(|name| id.inner.reads(name)));
            let only_adds_id =
                is_from_start || is_found || !naming.gives_id || (naming.gives_url && old_url == new_url);
            return match old_id {
                None if only_adds_id => Work::Same,
                _ if is_from_start => Work::OtherIdFromSubmit,
                _ => Work::OtherId,
            };
        }
        let has_moved = match (&old_url, &new_url) {
            (_, None) => false,
            _ if naming.gives_url => old_url != new_url,
            // A var in the query is more likely a mended token than another job's name.
            (Some(old), Some(new)) => naming.gives_vars && !self.spec.has_submit() && old.path() != new.path(),
            (None, _) => false,
        };
        let is_tied_to_same = naming.gives_id
            || is_found
            || from_start.into_iter().any(|name| self.spec.poll.url_reads(name))
            || self.poll_uses_remote_id(now);
        if has_moved && !is_tied_to_same { Work::OtherUrl } else { Work::Same }
    }

    /// Whether a new `remote_id` has made no difference to the poll.
    pub(super) fn polls_as_before(&self, earlier: &Job, now: Time) -> bool {
        let first_poll = |job: &Job| job.render_poll(&job.scope_after(None, now));
        let old = first_poll(earlier);
        old.is_some() && old == first_poll(self)
    }

    fn poll_uses_remote_id(&self, now: Time) -> bool {
        let scope = self.scope_after(None, now);
        !self.polls_alike(&scope, &Scope { remote_id: None, ..scope.clone() })
    }

    /// `'jobs/' ~ remote_id` renders without an id, as the URL of something else.
    pub(super) fn poll_url_lacks_remote_id(&self, now: Time) -> bool {
        let scope = self.poll_scope(now);
        let with_id = Scope { remote_id: Some(Json::string("0")), ..scope.clone() };
        self.progress.remote.id.is_none() && self.poll_url(&scope).ok() != self.poll_url(&with_id).ok()
    }

    pub(in crate::domain::job) fn polls_alike(&self, one: &Scope, other: &Scope) -> bool {
        self.render_poll(one) == self.render_poll(other)
    }

    /// Whether the caller has written the job's id out in the URL. In `/projects/1/builds/2`, 1 is not the work's.
    pub(super) fn poll_url_holds_remote_id(&self, now: Time) -> bool {
        let (Some(id), Ok(url)) = (self.progress.remote_id(), self.poll_url(&self.scope_after(None, now))) else {
            return false;
        };
        let is_number = |segment: &str| segment.parse::<u64>().is_ok();
        let in_path = url.path().rsplit_once(&format!("/{id}")).is_some_and(|(_, rest)| {
            (rest.is_empty() || rest.starts_with(['/', '.', ':'])) && !rest.split('/').any(is_number)
        });
        in_path || url.query_pairs().any(|(_, value)| value == id)
    }

    fn render_poll(&self, scope: &Scope) -> Option<RenderedPoll> {
        let poll = &self.spec.poll;
        let mut headers = HeaderMap::new();
        poll.headers.fill(&mut headers, scope).ok()?;
        self.spec.headers.fill(&mut headers, scope).ok()?;
        let body = match poll.body(scope, &mut headers).ok()? {
            Some(Payload::Bytes(bytes)) => Some(bytes),
            _ => None,
        };
        Some(RenderedPoll {
            url: self.poll_url(scope).ok()?,
            query: poll.query.render_query(scope).ok()?,
            headers,
            body,
        })
    }
}
