//! Turns a task into the request to send.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

use super::progress::ReplyKind;
use super::stage::Stage;
use super::{Job, Task};
use crate::base::time::Time;
use crate::domain::input::scalar_text;
use crate::domain::keywords::{ErrorCode, Failure};
use crate::domain::spec::{Outgoing, RequestSpec, link};
use crate::expression::{Name, Scope};
use crate::formats::json::{Json, Kind};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
const MAX_REMOTE_ID_BYTES: usize = 8192;

fn no_such_request() -> Failure {
    ErrorCode::InternalError.because("the job has no such request")
}

impl Job {
    /// The names that expressions see. The scope's own reply is the latest good one.
    pub(super) fn scope(&self, now: Time) -> Scope {
        if !self.spec.has_formulas() {
            return Scope::default();
        }
        let progress = &self.progress;
        let steps = self.spec.start_names.iter().enumerate().take(progress.start.step);
        let steps = steps.filter_map(|(index, name)| Some((name.clone(), self.reply(ReplyKind::Step(index))?.clone())));
        let mut scope = Scope {
            status: progress.remote.last_status.clone(),
            attempt: progress.attempts,
            elapsed: progress.elapsed(now),
            steps: steps.collect(),
            submit: self.reply(ReplyKind::Submit).cloned(),
            poll: self.reply(ReplyKind::Poll).cloned(),
            remote_id: progress.remote.id.clone(),
            vars: self.spec.vars.clone(),
            files: self.spec.files.to_json(),
            job_id: self.id_for_upstream().to_string(),
            outcome: progress.outcome().map(|outcome| outcome.as_str()),
            callback_url: progress.callback.as_ref().map(|callback| callback.url(self.id)),
            ..Scope::default()
        };
        let last_step = scope.steps.last().map(|(_, reply)| reply);
        scope.reply = scope.poll.as_ref().or(scope.submit.as_ref()).or(last_step).cloned();
        // A poll URL that is made from the previous reply has moved on; that reply's own URL stands in.
        if self.spec.reads_poll_url() && !(self.spec.poll.url_reads(Name::Poll) && scope.poll.is_some()) {
            scope.poll_url = self.poll_url(&scope).ok().map(|mut url| {
                link::take_basic(&mut url);
                url.into()
            });
        }
        scope
    }

    pub(super) fn poll_url(&self, scope: &Scope) -> Result<Url, Failure> {
        if let Some(url) = &self.spec.given_poll_url {
            return Ok(url.clone());
        }
        let linked = || Url::parse(&self.progress.remote.poll_link.as_ref()?.url).ok();
        let submit_url = self.reply(ReplyKind::Submit).map(|reply| &reply.url);
        match self.spec.poll.url(scope, self.spec.base_url.as_ref(), submit_url) {
            Some(Ok(url)) => Ok(url),
            Some(Err(failure)) if !self.spec.poll.url_is_absent(scope) => Err(failure),
            Some(Err(failure)) if self.spec.poll.url_names_one_value() => linked().ok_or(failure),
            _ => linked().ok_or_else(|| {
                ErrorCode::NoPollUrl.because(
                    "poll.url gives no URL, and the submit reply has no Azure-AsyncOperation, Operation-Location, \
                     Location or Content-Location header with an HTTP URL",
                )
            }),
        }
    }

    pub(super) fn learn_remote_id(&mut self, now: Time) -> Result<(), Failure> {
        let id = match (&self.spec.given_remote_id, &self.spec.remote_id) {
            _ if self.progress.remote.id.is_some() => return Ok(()),
            (None, None) => return Ok(()),
            (Some(given), _) => given.clone(),
            (None, Some(template)) => {
                let scope = self.scope(now);
                let scope = Scope { reply: scope.submit.clone(), ..scope };
                let text = template.text(&scope)?;
                let value = template.value(&scope)?.and_then(|value| value.to_json());
                value.filter(|id| id.kind() == Kind::Number).unwrap_or_else(|| Json::string(text.trim()))
            }
        };
        if scalar_text(&id).is_some_and(|text| text.len() > MAX_REMOTE_ID_BYTES) {
            return Err(ErrorCode::ExpressionError.because("remote_id: is longer than 8 KiB"));
        }
        self.progress.remote.id = Some(id);
        Ok(())
    }

    pub fn request(&mut self, task: Task, now: Time) -> Result<Outgoing, Failure> {
        match task {
            Task::Start(step) => self.start_request(step, now),
            Task::Poll => {
                if let Some(relisting) = self.due_relisting() {
                    return self.relisting_request(&relisting, now);
                }
                // After a lost submit reply there is no id, and a resume has brought a URL that needs none.
                if !self.spec.has_submit() {
                    self.learn_remote_id(now)?;
                }
                self.poll_request(now)
            }
            Task::Fetch(key) => {
                let scope = self.download_scope(key, now)?;
                let entry = self.spec.fetch.get(key.entry as usize).ok_or_else(no_such_request)?;
                let previous = self.download(key).and_then(|open| Url::parse(open.previous_url.as_ref()?).ok());
                let source = scope.source.as_ref().map(|(reply, _)| reply.url.clone());
                let request = match self.download(key).and_then(|open| Url::parse(open.fresh_url.as_ref()?).ok()) {
                    Some(url) => self.render(task, &entry.request, url, &scope)?,
                    None => self.request_after_polling(task, &entry.request, &scope, previous.or(source))?,
                };
                self.fetching().map(|fetching| fetching.check_host(&request.url)).transpose()?;
                Ok(request)
            }
            Task::Cancel => {
                let cancel = self.spec.cancel.as_deref().ok_or_else(no_such_request)?;
                self.request_after_polling(task, cancel, &self.scope(now), None)
            }
        }
    }

    /// Whether [`Job::request`] may keep something that it has worked out: an id, or the items of a download.
    pub fn may_learn_from_request(&self, task: Task) -> bool {
        match task {
            Task::Poll => {
                self.fetching().is_some() || (self.progress.remote.id.is_none() && self.spec.remote_id.is_some())
            }
            Task::Fetch(_) => true,
            Task::Start(_) | Task::Cancel => false,
        }
    }

    fn start_request(&self, step: usize, now: Time) -> Result<Outgoing, Failure> {
        let start = self.spec.start.get(step).ok_or_else(no_such_request)?;
        let scope = self.scope(now);
        // A step is reached with a `when` that does not hold only if that failed, which is reported here.
        start.when.as_ref().map(|when| when.eval(&scope)).transpose()?;
        let previous = scope.steps.last().map(|(_, reply)| &reply.url);
        let url = start.request.url(&scope, self.spec.base_url.as_ref(), previous).ok_or_else(no_such_request)?;
        let rendered = url.and_then(|url| self.render(Task::Start(step), &start.request, url, &scope));
        let mut outgoing = rendered.map_err(|failure| failure.code.because(self.naming_step(&failure.message)))?;
        outgoing.goes_at_most_once = !self.start_only_reads();
        if matches!(&self.progress.stage, Stage::Starting(starting) if starting.omits_content_type) {
            outgoing.headers.remove(CONTENT_TYPE);
            outgoing.upload_headers.remove(CONTENT_TYPE);
        }
        let id = self.id_for_upstream().to_string();
        // A key that the job has written out would bring the old work back.
        let is_spent = |key: &HeaderValue| {
            self.progress.latest_rerun.is_some() && !String::from_utf8_lossy(key.as_bytes()).contains(&id)
        };
        let has_spent_key = outgoing.headers.get(IDEMPOTENCY_KEY).is_some_and(is_spent);
        if has_spent_key || (start.request.idempotent && !outgoing.headers.contains_key(IDEMPOTENCY_KEY)) {
            let key = if self.spec.is_submit(step) { id } else { format!("{id}-{}", start.name) };
            if let Ok(key) = HeaderValue::from_bytes(key.as_bytes()) {
                outgoing.headers.insert(IDEMPOTENCY_KEY, key);
            }
        }
        Ok(outgoing)
    }

    fn poll_request(&self, now: Time) -> Result<Outgoing, Failure> {
        let scope = self.poll_scope(now);
        let mut outgoing = self.render(Task::Poll, &self.spec.poll, self.poll_url(&scope)?, &scope)?;
        if let Stage::Polling(polling) = &self.progress.stage
            && let Some(etag) = polling.etag.as_ref().filter(|_| outgoing.method == Method::GET)
        {
            outgoing.etag = Url::parse(&etag.url).ok().zip(HeaderValue::try_from(&etag.tag).ok());
        }
        Ok(outgoing)
    }

    /// A relative link is followed from `page`, or else from the poll's URL.
    pub(super) fn request_after_polling(
        &self,
        task: Task,
        request: &RequestSpec,
        scope: &Scope,
        page: Option<Url>,
    ) -> Result<Outgoing, Failure> {
        let polled = || self.reply(ReplyKind::Poll).map(|reply| reply.url.clone());
        let page = page.or_else(polled).or_else(|| self.poll_url(scope).ok());
        let url = request.url(scope, self.spec.base_url.as_ref(), page.as_ref()).ok_or_else(no_such_request)??;
        self.render(task, request, url, scope)
    }

    pub(super) fn render(
        &self,
        task: Task,
        request: &RequestSpec,
        mut url: Url,
        scope: &Scope,
    ) -> Result<Outgoing, Failure> {
        let origin = url.origin();
        let shared_basic =
            || self.spec.basic.as_ref().filter(|(home, _)| *home == origin).map(|(_, basic)| basic.clone());
        // Formulas see `poll.url` without its user and password, but a link made from it still needs them.
        let poll_basic = || {
            scope.poll_url.as_ref()?;
            link::take_basic(&mut self.poll_url(scope).ok().filter(|poll| poll.origin() == origin)?)
        };
        let basic = link::take_basic(&mut url).or_else(shared_basic).or_else(poll_basic);
        if self.spec.trusted.contains(&origin) {
            link::set_query(&mut url, &request.query.render_query(scope)?);
        }
        let mut headers = HeaderMap::new();
        request.headers.fill(&mut headers, scope)?;
        let upload = request.upload(scope, &self.spec.files, &mut headers)?;
        let upload_headers = if upload.is_some() { headers.clone() } else { HeaderMap::new() };
        self.spec.headers.fill(&mut headers, scope)?;
        let body = upload.or(request.body(scope, &mut headers)?);
        Ok(Outgoing {
            range_headers: None,
            trace: self.progress.trace(self.id),
            phase: self.phase(task),
            method: request.method.clone(),
            url,
            basic,
            headers,
            body,
            upload_headers,
            cookies: self.spec.keeps_cookies.then(|| self.progress.cookies.clone()),
            etag: None,
            goes_at_most_once: false,
            trusted: self.spec.trusted.clone(),
            timeout: request.timeout,
        })
    }
}
