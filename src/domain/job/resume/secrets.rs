//! A resume or a rerun reads no stored secret, and sends a new origin only the secrets that its own body gives.

use http::HeaderMap;
use indexmap::IndexSet;
use serde_json::Value;
use url::Url;

use crate::base::text::excerpt;
use crate::domain::input::Invalid;
use crate::domain::job::Job;
use crate::domain::spec::{JobRequest, JobSpec, Presets};
use crate::expression::{Form, Lets, Name, Template};

const HEADERS_WITHOUT_SECRETS: [&str; 5] =
    ["accept", "accept-encoding", "accept-language", "content-type", "user-agent"];
const BODIES: [&str; 5] = ["json", "form", "text", "multipart", "fill"];

#[derive(Clone, Copy)]
pub enum Occasion {
    /// Of the job's steps and its submit, those from `first_unsent` on are still to be sent.
    Resume {
        first_unsent: usize,
    },
    Rerun,
}

#[derive(Clone, Copy)]
pub struct Amendment<'a> {
    pub stored: &'a JobRequest,
    pub overlay: &'a JobRequest,
    /// What `overlay` has made of `stored`.
    pub amended: &'a JobRequest,
    pub occasion: Occasion,
}

impl Amendment<'_> {
    /// The requests that upload to a link which they did not have. They take their headers wherever that leads.
    fn new_uploads(self) -> impl Iterator<Item = String> {
        let earlier = self.stored.uploads_to_links();
        let mut uploads = self.amended.uploads_to_links();
        uploads.retain(|upload| !earlier.contains(upload) || self.overlay.gives_let_of(Some(upload.1), self.amended));
        uploads.into_iter().map(|(field, _)| field)
    }
}

impl Job {
    /// The job has the amended spec.
    pub(super) fn withhold_secrets(
        &mut self,
        earlier: &JobSpec,
        amendment: Amendment,
        presets: &Presets,
    ) -> Result<(), Invalid> {
        self.withhold_from_new_origins(earlier, amendment, presets)?;
        amendment.amended.check_stored_vars(amendment.stored, amendment.overlay)?;
        self.withhold_queries(amendment, presets)
    }

    fn withhold_from_new_origins(
        &mut self,
        earlier: &JobSpec,
        amendment: Amendment,
        presets: &Presets,
    ) -> Result<(), Invalid> {
        let Amendment { overlay, amended, occasion, .. } = amendment;
        let spec = self.spec.clone();
        let added: Vec<_> = spec.trusted.iter().filter(|origin| !earlier.trusted.contains(origin)).collect();
        let mut new_receivers = new_receivers(&spec, earlier);
        new_receivers.extend(amendment.new_uploads().map(|field| (field, "the link of an upload".to_owned())));
        if added.is_empty() && new_receivers.is_empty() {
            return Ok(());
        }
        let preset = amended.preset.as_deref().and_then(|name| presets.find(name));
        let tree = |job| serde_json::to_value(job).map_err(|error| Invalid::new("body", error.to_string()));
        let mut audit = Audit {
            job: amended,
            lets: amended.lets(),
            amended: &tree(Some(amended))?,
            overlay: tree(Some(overlay))?,
            preset: tree(preset.map(|preset| &preset.job))?,
            missing: IndexSet::new(),
        };
        for (request, origin) in &new_receivers {
            audit.check_request(request, true);
            audit.refusal(origin, occasion).map_or(Ok(()), Err)?;
        }
        let Some(first_added) = added.first() else { return Ok(()) };
        audit.check_members("/headers");
        let later = spec.fetch.iter().map(|entry| &entry.request).chain(spec.cancel.as_deref());
        let first_unsent = if let Occasion::Resume { first_unsent } = occasion { first_unsent } else { 0 };
        let unsent = spec.start[first_unsent..].iter().map(|start| &start.request);
        let shared = spec.poll_many.as_ref().map(|many| &many.request);
        for request in unsent.chain([&spec.poll]).chain(shared).chain(later) {
            // A link may lead anywhere, and an origin is listed as trusted so that redirects take everything there.
            let may_go_there = overlay.trusted_origins.is_some()
                || request.written.as_ref().is_none_or(|url| added.contains(&&url.origin()));
            audit.check_request(&request.field, may_go_there);
        }
        if let Some(refusal) = audit.refusal(&first_added.ascii_serialization(), occasion) {
            return Err(refusal);
        }
        // Cookies cannot be given again, and go by host whatever the port.
        let mut cookies = HeaderMap::new();
        let written = spec.poll.written.iter().chain(&spec.base_url).filter(|url| added.contains(&&url.origin()));
        let roots = added.iter().filter_map(|origin| Url::parse(&origin.ascii_serialization()).ok());
        roots.chain(written.cloned()).for_each(|url| self.progress.cookies.add_to(&mut cookies, &url));
        if !cookies.is_empty() {
            self.progress.cookies = Default::default();
        }
        Ok(())
    }
}

/// The field and the origin of each request of `notify` that goes where that entry did not go before.
fn new_receivers(spec: &JobSpec, earlier: &JobSpec) -> Vec<(String, String)> {
    let (given, given_earlier) = (spec.given_scope(), earlier.given_scope());
    let entries = spec.notify.iter().enumerate().filter_map(|(index, entry)| {
        let before = earlier.notify.get(index).and_then(|entry| entry.origin(&given_earlier));
        let origin = entry.origin(&given).filter(|origin| Some(origin) != before.as_ref())?;
        Some((entry.request.field.clone(), origin.ascii_serialization()))
    });
    entries.collect()
}

/// Fields are named by JSON pointers, which fit the job, the resume's body and the preset alike.
struct Audit<'a> {
    job: &'a JobRequest,
    lets: Lets,
    amended: &'a Value,
    overlay: Value,
    preset: Value,
    /// The fields that would be sent, may hold a secret, and have not been given again.
    missing: IndexSet<String>,
}

impl Audit<'_> {
    fn check_request(&mut self, request: &str, may_go_there: bool) {
        let root = format!("/{}", request.replace(['[', '.'], "/").replace(']', ""));
        self.check_members(&format!("{root}/headers"));
        if !may_go_there {
            return;
        }
        self.check_members(&format!("{root}/query"));
        let url = format!("{root}/url");
        let has_query = self.amended.pointer(&url).and_then(Value::as_str).is_some_and(|url| url.contains(['?', '&']));
        self.check(&url, has_query);
        // What starts the work is the job's input, which a resume is meant to send and cannot give.
        let is_input = root.starts_with("/submit") || root.starts_with("/prepare");
        BODIES.into_iter().for_each(|body| self.check(&format!("{root}/{body}"), !is_input));
    }

    fn check_members(&mut self, field: &str) {
        for name in self.amended.pointer(field).and_then(Value::as_object).into_iter().flat_map(|all| all.keys()) {
            let is_harmless = field.ends_with("/headers")
                && HEADERS_WITHOUT_SECRETS.iter().any(|known| known.eq_ignore_ascii_case(name.trim()));
            self.check(&member(field, name), !is_harmless);
        }
    }

    /// The vars that the field reads must be given again. So must the field, if it `may_hold_secret` of its own.
    fn check(&mut self, field: &str, may_hold_secret: bool) {
        let Some(value) = self.amended.pointer(field) else { return };
        let mut has_secret = false;
        for scalar in scalars(value) {
            self.check_lets(scalar, may_hold_secret);
            let compile = |text| self.lets.compile(text, Form::Template, Template::shared).ok();
            let template = scalar.as_str().and_then(compile);
            let Some(template) = template.filter(|template| template.literal().is_none()) else {
                has_secret |= scalar.is_string() || scalar.is_number();
                continue;
            };
            // A step's reply may be that of a sign-in, and fixed text beside a value that is no var may be a key.
            let reads_vars = template.reads(Name::Vars);
            has_secret |= template.reads(Name::Steps) || !(reads_vars || template.is_single_value());
            let all = self.amended["vars"].as_object().into_iter().flat_map(|vars| vars.keys());
            let named = template.only_members(Name::Vars);
            for name in all.filter(|name| named.is_none_or(|named| named.contains(name))) {
                self.require(&member("/vars", name));
            }
        }
        if has_secret && may_hold_secret {
            self.require(field);
        }
    }

    /// Text that is written in a let is as secret as in the field that uses it, or as a URL's query.
    fn check_lets(&mut self, scalar: &Value, may_hold_secret: bool) {
        let template = scalar.as_str().filter(|text| text.contains("{{"));
        for name in self.job.lets_used_by(template.into_iter()) {
            let source = self.amended["let"][name].as_str().unwrap_or_default();
            if source.contains(['\'', '"']) && (may_hold_secret || source.contains(['?', '&'])) {
                self.require(&member("/let", name));
            }
        }
    }

    fn require(&mut self, field: &str) {
        let value = self.amended.pointer(field).filter(|value| !value.is_null());
        if value.is_some() && value != self.overlay.pointer(field) && value != self.preset.pointer(field) {
            self.missing.insert(field[1..].replace('/', ".").replace("~1", "/").replace("~0", "~"));
        }
    }

    fn refusal(&self, origin: &str, occasion: Occasion) -> Option<Invalid> {
        let is_resume = matches!(occasion, Occasion::Resume { .. });
        let action = if is_resume { "resume" } else { "rerun" };
        let is_fixed = |field: &&String| field.starts_with("submit.") || field.starts_with("prepare.");
        let cause = format!("would be sent to {origin}, which this {action} adds to the job");
        if let Some(fixed) = self.missing.iter().find(is_fixed).filter(|_| is_resume) {
            return Some(Invalid::new(fixed, format!("{cause}, and cannot be given again; rerun the job instead")));
        }
        let all: Vec<_> = self.missing.iter().take(20).map(|field| excerpt(field).to_string()).collect();
        Some(Invalid::new(self.missing.first()?, format!("{cause}; give again in the {action}: {}", all.join(", "))))
    }
}

fn member(object: &str, name: &str) -> String {
    format!("{object}/{}", name.replace('~', "~0").replace('/', "~1"))
}

pub fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(members) => members.values().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}
