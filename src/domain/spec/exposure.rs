//! Where a job's vars can end up: which of its formulas read them, and who gets to see each formula's value.

use std::sync::LazyLock;

use regex::Regex;
use url::Origin;

use super::formula::{AnyFormula, Compiler, Mention};
use super::notify::up_to_path;
use super::wire::{JobRequest, RequestFields, Strings};
use super::{CompiledPlan, StartSpec, link, parse_base_url, vars_as_json};
use crate::expression::{Form, Name, Scope, Template, as_accepted};

static BARE_VAR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\{\{\s*vars\.\w+\s*\}\}").expect("it is valid"));
static BARE_VAR_IN_QUERY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("={}", BARE_VAR.as_str())).expect("it is valid"));

/// What becomes of a formula's value.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueUse {
    Header,
    Query,
    Body,
    /// Its path is shown in the history, and its query is not.
    Url,
    /// It is shown on the job, or decides what the job does.
    Job,
}

/// One formula of a job.
pub struct FormulaUse {
    pub field: String,
    /// Its field without indices, as rules move along their list; in `notify`, with the URL that it goes to.
    role: String,
    formula: AnyFormula,
    pub sink: ValueUse,
    /// Where its request goes, if the job's text and its vars say so.
    pub origin: Option<Origin>,
    /// Its value follows a link, to an origin that is not known yet and that the job need not trust.
    pub follows_link: bool,
}

#[derive(Default)]
pub struct Exposure {
    pub readings: Vec<FormulaUse>,
    /// Each origin that the job's text and its vars name, after its field.
    pub origins: Vec<(String, Origin)>,
    /// Each `Host` header, after its field.
    pub hosts: Vec<(String, String)>,
}

pub fn is_notify(field: &str) -> bool {
    field.starts_with("notify")
}

/// Whether the URL's origin comes from a value.
fn is_link(url: &str) -> bool {
    url.trim_start().starts_with("{{") || (link::has_scheme(url) && up_to_path(url).contains("{{"))
}

impl RequestFields {
    /// Such a request takes its headers and its body to any origin.
    fn uploads_to_link(&self) -> bool {
        let has_upload = self.file.is_some() || self.multipart.as_ref().is_some_and(|form| !form.is_empty());
        has_upload && self.url.as_deref().is_some_and(is_link)
    }
}

impl JobRequest {
    /// Each after its field.
    pub(super) fn all_requests(&self) -> Vec<(String, &RequestFields)> {
        let shared = self.poll_many.as_ref().and_then(|many| many.request.as_ref());
        let single = [self.submit.as_ref(), self.poll.as_ref(), self.cancel.as_ref(), shared];
        let single = ["submit", "poll", "cancel", "poll_many.request"].into_iter().zip(single);
        let mut all: Vec<_> = single.filter_map(|(field, request)| Some((field.to_owned(), request?))).collect();
        let lists: [(&str, Vec<&RequestFields>); 3] = [
            ("prepare", self.prepare.iter().flatten().map(|step| &step.request).collect()),
            ("fetch", self.fetch.iter().flatten().map(|entry| &entry.request).collect()),
            ("notify", self.notify.iter().flatten().map(|entry| &entry.request).collect()),
        ];
        for (list, requests) in lists {
            let field = |index: usize| format!("{list}[{index}].request");
            all.extend(requests.into_iter().enumerate().map(|(index, request)| (field(index), request)));
        }
        all
    }

    /// The field and the URL of each request that uploads to a link.
    pub fn uploads_to_links(&self) -> Vec<(String, &str)> {
        let uploads = self.all_requests().into_iter().filter(|(_, request)| request.uploads_to_link());
        uploads.filter_map(|(field, request)| Some((field, request.url.as_deref()?))).collect()
    }

    /// All of its formulas, though it be a preset's job that is not whole. `None` if it does not compile.
    fn mentions(&self) -> Option<Vec<Mention>> {
        let mut job = self.clone();
        job.complete_with_stand_ins();
        let (base_url, mut compiler) = (parse_base_url(&job).ok()?, Compiler::for_admission(&job));
        as_accepted(|| {
            StartSpec::compile(&job.prepare, &job.submit, base_url.as_ref(), &mut compiler).ok()?;
            CompiledPlan::compile(&mut job, base_url, &mut compiler).ok().map(drop)
        })?;
        compiler.mentions
    }
}

impl Exposure {
    /// `None` for a job that does not compile.
    pub fn of(job: &JobRequest) -> Option<Exposure> {
        let (lets, scope) = (job.lets(), Scope { vars: vars_as_json(&job.vars), ..Scope::default() });
        let origin_of = |url: &str| {
            let root = lets.compile(up_to_path(url.trim()), Form::Template, Template::shared).ok()?;
            let is_known_now =
                Name::ALL.into_iter().all(|name| matches!(name, Name::Vars | Name::Row) || !root.reads(name));
            let root = Some(root).filter(|_| is_known_now)?;
            Some(link::absolute(&root.render_url(&scope).ok()?).ok()?.origin())
        };
        let mut exposure = Exposure::default();
        let listed = job.trusted_origins.iter().flatten().map(|url| ("trusted_origins", url));
        for (field, url) in job.base_url.iter().map(|url| ("base_url", url)).chain(listed) {
            exposure.origins.extend(link::absolute(url).ok().map(|url| (field.to_owned(), url.origin())));
        }
        exposure.note_host("headers", &job.headers);
        let mut requests = Vec::new();
        for (field, request) in job.all_requests() {
            let origin = request.url.as_deref().and_then(origin_of);
            exposure.origins.extend(origin.clone().map(|origin| (format!("{field}.url"), origin)));
            exposure.note_host(&format!("{field}.headers"), &request.headers);
            requests.push((field + ".", request, origin));
        }
        for Mention { field, compiled: formula, .. } in job.mentions()? {
            let role = field.replace(|letter: char| letter.is_ascii_digit(), "");
            let sink = if field.starts_with("headers.") { ValueUse::Header } else { ValueUse::Job };
            let mut reading = FormulaUse { field, role, formula, sink, origin: None, follows_link: false };
            if let Some((prefix, request, origin)) = requests.iter().find(|(at, ..)| reading.field.starts_with(at)) {
                reading.note_request(prefix, request, origin.clone());
            }
            exposure.readings.push(reading);
        }
        Some(exposure)
    }

    fn note_host(&mut self, field: &str, headers: &Option<Strings>) {
        for (name, value) in headers.iter().flatten().filter(|(name, _)| name.trim().eq_ignore_ascii_case("host")) {
            self.hosts.extend(value.clone().map(|value| (format!("{field}.{name}"), value)));
        }
    }

    pub fn readers_of(&self, var: &str) -> impl Iterator<Item = &FormulaUse> {
        self.readings.iter().filter(move |reading| reading.may_read_var(var))
    }

    pub fn has(&self, reading: &FormulaUse) -> bool {
        self.readings.iter().any(|own| own.role == reading.role && own.formula.source() == reading.formula.source())
    }

    /// Whether the var is in a part of a URL that is not shown, but that expressions can read back.
    pub fn has_in_url(&self, var: &str) -> bool {
        let mut of_upstream = self.readers_of(var).filter(|reading| !is_notify(&reading.field));
        of_upstream.any(|reading| matches!(reading.sink, ValueUse::Url | ValueUse::Query) && !reading.has_in_path(var))
    }

    /// A var is a secret unless the job shows it in a URL's path, or reads it only outside its requests.
    pub fn treats_as_secret(&self, var: &str) -> bool {
        let is_shown = self.readers_of(var).any(|reading| reading.has_in_path(var));
        let is_sent = self.readers_of(var).any(|reading| reading.sink != ValueUse::Job);
        !is_shown && (is_sent || self.readers_of(var).next().is_none())
    }
}

impl FormulaUse {
    /// It stands in that request, whose field is `prefix`.
    fn note_request(&mut self, prefix: &str, request: &RequestFields, origin: Option<Origin>) {
        let within = &self.field[prefix.len()..];
        self.sink = match within.split('.').next() {
            Some("url") => ValueUse::Url,
            Some("headers") => ValueUse::Header,
            Some("query") => ValueUse::Query,
            _ => ValueUse::Body,
        };
        let url = request.url.as_deref().unwrap_or_default();
        let goes_anywhere = self.sink == ValueUse::Url || is_notify(prefix);
        self.follows_link = origin.is_none() && ((goes_anywhere && is_link(url)) || request.uploads_to_link());
        self.origin = origin;
        if is_notify(prefix) {
            self.role += url;
        }
    }

    pub fn may_read_var(&self, var: &str) -> bool {
        self.formula.may_read_var(var)
    }

    /// Whether it has a say in where a link leads.
    pub fn steers(&self) -> bool {
        self.sink == ValueUse::Url || matches!(&*self.role, "remote_id" | "fetch[].for_each" | "fetch[].next")
    }

    pub fn may_read_urls(&self) -> bool {
        [Name::Steps, Name::Submit, Name::Poll, Name::Source, Name::Parts]
            .into_iter()
            .any(|name| self.formula.may_read_url(name))
    }

    /// A URL's template before its query, and from there on.
    fn split_at_query(&self) -> (&str, &str) {
        let source = self.formula.source();
        let mut marks = source.match_indices(['?', '&']).map(|(at, _)| at);
        source.split_at(marks.find(|at| Template::shared(&source[..*at]).is_ok()).unwrap_or(source.len()))
    }

    fn has_in_path(&self, var: &str) -> bool {
        if self.sink != ValueUse::Url || is_notify(&self.field) {
            return false;
        }
        let (address, _) = self.split_at_query();
        // A user and a password are not shown.
        let shown = Template::shared(address.rsplit('@').next().unwrap_or_default());
        shown.is_ok_and(|shown| shown.members(Name::Vars).iter().any(|read| read == var))
    }

    /// Whether it only passes the var on, whole, in a header or a query that goes to an origin which the job trusts.
    pub fn only_sends(&self, var: &str) -> bool {
        let rest = match self.sink {
            _ if self.follows_link || is_notify(&self.field) => return false,
            ValueUse::Header | ValueUse::Query => BARE_VAR.replace_all(self.formula.source(), "x").into_owned(),
            ValueUse::Url => {
                let (address, query) = self.split_at_query();
                [address, &BARE_VAR_IN_QUERY.replace_all(query, "=x")].concat()
            }
            ValueUse::Body | ValueUse::Job => return false,
        };
        Template::shared(&rest).is_ok_and(|rest| !AnyFormula::Template(rest).may_read_var(var))
    }
}
