//! Finds the fields of a changed job that may hold a secret which the caller has not given again.

use indexmap::IndexSet;
use serde_json::Value;

use crate::base::text::excerpt;
use crate::domain::input::Invalid;
use crate::domain::spec::{JobRequest, Presets};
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

impl Occasion {
    pub fn first_unsent(self) -> usize {
        if let Occasion::Resume { first_unsent } = self { first_unsent } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Amendment<'a> {
    pub stored: &'a JobRequest,
    pub overlay: &'a JobRequest,
    /// What `overlay` has made of `stored`.
    pub amended: &'a JobRequest,
    pub occasion: Occasion,
}

/// Fields are named by JSON pointers, which fit the job, the resume's body and the preset alike.
pub struct Audit<'a> {
    job: &'a JobRequest,
    lets: Lets,
    occasion: Occasion,
    amended: Value,
    overlay: Value,
    preset: Value,
    /// The fields that would be sent, may hold a secret, and have not been given again.
    missing: IndexSet<String>,
}

impl<'a> Audit<'a> {
    pub fn new(amendment: Amendment<'a>, presets: &Presets) -> Result<Audit<'a>, Invalid> {
        let Amendment { overlay, amended, occasion, .. } = amendment;
        let preset = amended.preset.as_deref().and_then(|name| presets.find(name));
        let tree = |job| serde_json::to_value(job).map_err(|error| Invalid::new("body", error.to_string()));
        Ok(Audit {
            job: amended,
            lets: amended.lets(),
            occasion,
            amended: tree(Some(amended))?,
            overlay: tree(Some(overlay))?,
            preset: tree(preset.map(|preset| &preset.job))?,
            missing: IndexSet::new(),
        })
    }

    /// The caller's own fields, and the preset's.
    pub fn given_text(&self) -> String {
        let given = [&self.overlay, &self.preset].into_iter().flat_map(scalars);
        given.map(|scalar| scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned) + "\n").collect()
    }

    pub fn check_request(&mut self, request: &str, may_go_there: bool) {
        let root = pointer_to(request);
        self.check_members(&format!("{root}/headers"));
        if !may_go_there {
            return;
        }
        self.check_members(&format!("{root}/query"));
        self.check(&format!("{root}/url"), self.has_query_in_url(&root));
        // What starts the work is the job's input, which a resume is meant to send and cannot give.
        let is_input = root.starts_with("/submit") || root.starts_with("/prepare");
        BODIES.into_iter().for_each(|body| self.check(&format!("{root}/{body}"), !is_input));
    }

    pub fn check_query(&mut self, request: &str) {
        let root = pointer_to(request);
        self.check_members(&format!("{root}/query"));
        if self.has_query_in_url(&root) {
            self.check(&format!("{root}/url"), true);
        }
    }

    fn has_query_in_url(&self, request: &str) -> bool {
        self.amended.pointer(&format!("{request}/url")).and_then(Value::as_str).is_some_and(|url| url.contains('?'))
    }

    pub fn check_members(&mut self, field: &str) {
        for name in &names_in(self.amended.pointer(field)) {
            let is_harmless = field.ends_with("/headers")
                && HEADERS_WITHOUT_SECRETS.iter().any(|known| known.eq_ignore_ascii_case(name.trim()));
            self.check(&member(field, name), !is_harmless);
        }
    }

    /// The vars that the field reads must be given again. So must the field, if it `may_hold_secret` of its own.
    fn check(&mut self, field: &str, may_hold_secret: bool) {
        let Some(value) = self.amended.pointer(field).cloned() else { return };
        let mut has_secret = false;
        for scalar in scalars(&value) {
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
            let named = template.only_members(Name::Vars);
            for name in
                names_in(self.amended.get("vars")).iter().filter(|name| named.is_none_or(|named| named.contains(name)))
            {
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
            if source.contains(['\'', '"']) && (may_hold_secret || source.contains('?')) {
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

    pub fn refuse_sending_to(&self, origin: &str) -> Result<(), Invalid> {
        self.refuse(&format!("would be sent to {origin}, which this {} adds to the job", self.action()))
    }

    pub fn refuse_reading_by(&self, reader: &str) -> Result<(), Invalid> {
        self.refuse(&format!("may be a secret, and is in a URL that {reader} can read"))
    }

    fn refuse(&self, cause: &str) -> Result<(), Invalid> {
        let Some(first) = self.missing.first() else { return Ok(()) };
        let is_resume = matches!(self.occasion, Occasion::Resume { .. });
        let is_fixed = |field: &&String| field.starts_with("submit.") || field.starts_with("prepare.");
        if let Some(fixed) = self.missing.iter().find(is_fixed).filter(|_| is_resume) {
            return Err(Invalid::new(fixed, format!("{cause}, and cannot be given again; rerun the job instead")));
        }
        let all: Vec<_> = self.missing.iter().take(20).map(|field| excerpt(field).to_string()).collect();
        Err(Invalid::new(first, format!("{cause}; give again in the {}: {}", self.action(), all.join(", "))))
    }

    fn action(&self) -> &'static str {
        if matches!(self.occasion, Occasion::Resume { .. }) { "resume" } else { "rerun" }
    }
}

fn pointer_to(field: &str) -> String {
    format!("/{}", field.replace(['[', '.'], "/").replace(']', ""))
}

fn names_in(object: Option<&Value>) -> Vec<String> {
    object.and_then(Value::as_object).into_iter().flat_map(|members| members.keys().cloned()).collect()
}

fn member(object: &str, name: &str) -> String {
    format!("{object}/{}", name.replace('~', "~0").replace('/', "~1"))
}

fn scalars(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(members) => members.values().flat_map(scalars).collect(),
        scalar => vec![scalar],
    }
}
