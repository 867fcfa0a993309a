//! A job's `notify`: requests of the caller's own making, which are sent when the job ends.

use http::HeaderMap;
use url::{Origin, Url};

use super::formula::{Compiler, Site};
use super::link;
use super::request::RequestSpec;
use super::wire::{NotifyFields, RequestFields, WebhookFields};
use crate::domain::events::delivery::{Receiver, check_schedule};
use crate::domain::events::target::{OwnRequest, Target};
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{Phase, State};
use crate::domain::upstream::check_name;
use crate::expression::{Name, Scope};

const MAX_ENTRIES: usize = 8;
/// All of a job's are held in memory together, and stored with its ending.
const MAX_BODY_BYTES: usize = 1 << 20;

pub struct NotifySpec {
    pub index: u32,
    /// `None` for every ending.
    on: Option<Vec<State>>,
    pub request: RequestSpec,
    /// Its URL up to the end of the origin.
    root: RequestSpec,
    pub credential: Option<String>,
    retry_schedule: Option<Vec<f64>>,
    timeout: Option<f64>,
}

pub fn compile_entries(entries: &[NotifyFields], compiler: &mut Compiler) -> Result<Vec<NotifySpec>, Invalid> {
    require(entries.len() <= MAX_ENTRIES, "notify", "may hold at most 8 requests")?;
    compiler.site = Site::Notify;
    (0..).zip(entries).map(|(index, fields)| NotifySpec::compile(index, fields, compiler)).collect()
}

impl NotifySpec {
    fn compile(index: u32, fields: &NotifyFields, compiler: &mut Compiler) -> Result<NotifySpec, Invalid> {
        let field = |name: &str| format!("notify[{index}].{name}");
        let NotifyFields { on, request, credential, retry_schedule } = fields;
        let names_endings = on.as_ref().is_none_or(|on| !on.is_empty() && on.iter().all(|state| state.has_ended()));
        require(names_endings, &field("on"), "must list some of succeeded, failed, canceled and timed_out")?;
        check_schedule(retry_schedule.as_deref(), &field("retry_schedule"))?;
        let no_files = "cannot be sent at an ending; use json, form or text";
        require(request.file.is_none(), &field("request.file"), no_files)?;
        require(request.multipart.as_ref().is_none_or(Vec::is_empty), &field("request.multipart"), no_files)?;
        let url = request.url.as_deref().map(str::trim);
        require(
            url.is_none_or(|url| url.starts_with("{{") || link::has_scheme(url)),
            &field("request.url"),
            "must start with http:// or https://; the job's base_url does not apply here",
        )?;
        // As for a cancel, the method is POST unless another is given, and the body's strings are templates.
        let mut compile =
            |fields: &RequestFields| RequestSpec::compile(fields, field("request"), Phase::Cancel, None, compiler);
        let root = RequestFields { url: url.map(|url| up_to_path(url).into()), ..RequestFields::default() };
        Ok(NotifySpec {
            index,
            on: on.clone(),
            request: compile(request)?,
            root: compile(&root)?,
            credential: credential.as_deref().map(|name| check_name(name, &field("credential"))).transpose()?,
            retry_schedule: retry_schedule.clone(),
            timeout: request.timeout,
        })
    }

    pub fn wants(&self, state: State) -> bool {
        state.has_ended() && self.on.as_ref().is_none_or(|on| on.contains(&state))
    }

    /// Where it goes. Only the caller may choose that, so `given` is the job's `given_scope`.
    pub fn root_url(&self, given: &Scope) -> Result<Url, Invalid> {
        let field = format!("{}.url", self.request.field);
        let mend = "its host must be written out, or come from vars, job.labels or job.metadata";
        // A URL that does not depend on the ending is checked whole.
        let is_known_now = !self.request.url_reads(Name::Job) && !self.request.url_reads(Name::Links);
        let url = url_of(if is_known_now { &self.request } else { &self.root }, given);
        url.map_err(|why| {
            let why = why.trim_start_matches(&format!("{field}: "));
            Invalid::new(&field, if is_known_now { why.to_owned() } else { format!("{why}; {mend}") })
        })
    }

    pub fn origin(&self, given: &Scope) -> Option<Origin> {
        self.root_url(given).ok().map(|url| url.origin())
    }

    /// `scope` has the job as it has ended.
    pub fn render(&self, given: &Scope, scope: &Scope) -> Result<(Url, Target), String> {
        let RequestSpec { field, method, query, .. } = &self.request;
        let mut url = url_of(&self.request, scope)?;
        if Some(url.origin()) != self.origin(given) {
            return Err(format!("{field}.url: has another host than at registration, which the ending may not choose"));
        }
        link::set_query(&mut url, &query.render_query(scope).map_err(|failure| failure.message)?);
        let mut headers = HeaderMap::new();
        self.request.headers.fill(&mut headers, scope).map_err(|failure| failure.message)?;
        let body = self.request.body(scope, &mut headers).map_err(|failure| failure.message)?;
        if body.as_ref().is_some_and(|body| body.memory_bytes() > MAX_BODY_BYTES) {
            return Err(format!("{field}: its body is larger than 1 MiB"));
        }
        let text = |value: &http::HeaderValue| Some(String::from_utf8_lossy(value.as_bytes()).into_owned());
        let fields = WebhookFields {
            url: Some(url.to_string()),
            headers: Some(headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect()),
            retry_schedule: self.retry_schedule.clone(),
            ..WebhookFields::default()
        };
        // What the query and the content type have added may pass a limit.
        Receiver::new(&fields).map_err(|invalid| invalid.within(field).to_string())?;
        let request = OwnRequest {
            method: method.to_string(),
            body: body.map(|body| body.to_text()),
            credential: self.credential.clone(),
            timeout: self.timeout,
        };
        Ok((url, Target { request: Some(request), ..Target::new(fields, None) }))
    }
}

fn url_of(request: &RequestSpec, scope: &Scope) -> Result<Url, String> {
    request.url(scope, None, None).ok_or("has no URL")?.map_err(|failure| failure.message)
}

/// The start of a URL's template: all before the first `/`, `?` or `#` that follows the scheme and is in no `{{ … }}`.
pub fn up_to_path(url: &str) -> &str {
    let is_in_braces = |at: usize| url[..at].rfind("{{") > url[..at].rfind("}}");
    let is_of_scheme =
        |at: usize| url[..=at].ends_with("://") || (url[..at].ends_with(':') && url[at..].starts_with("//"));
    let mut marks = url.match_indices(['/', '?', '#']).map(|(at, _)| at);
    &url[..marks.find(|&at| !is_in_braces(at) && !is_of_scheme(at)).unwrap_or(url.len())]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_template_is_cut_where_its_origin_ends() {
        for (url, root) in [
            ("https://a.example:8/x//{{ job.id }}", "https://a.example:8"),
            ("https://{{ vars.team }}.example?id={{ job.id }}", "https://{{ vars.team }}.example"),
            ("{{ vars.base or 'http://é.example/x' }}/{{ job.id }}", "{{ vars.base or 'http://é.example/x' }}"),
            ("{{ vars.base }}{{ job.remote_id }}", "{{ vars.base }}{{ job.remote_id }}"),
        ] {
            assert_eq!(super::up_to_path(url), root);
        }
    }
}
