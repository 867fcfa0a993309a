//! Makes a row's job from the job file.
//!
//! The job's own templates read the row when they are rendered, as `vars.row`. The fields that are not templates to
//! the server, such as the submit's body and the labels, are filled in here, so a cell reaches it only as a value.

use indexmap::IndexMap;
use regex::Captures;

use super::mentions::{Mentions, PLACEHOLDER, mentions, other_name};
use crate::cli::wait::explain;
use crate::domain::input;
use crate::domain::spec::JobRequest;
use crate::domain::spec::headers::header_value;
use crate::domain::spec::wire::Values;
use crate::expression::{self, Lets, Name, Scope, Template};
use crate::formats::json::{Json, Kind};

const FILLED_HERE: [(&str, Rendering); 11] = [
    ("submit.json", Rendering::Value),
    ("submit.form", Rendering::Value),
    ("submit.text", Rendering::Text),
    ("vars", Rendering::Value),
    ("metadata", Rendering::Value),
    ("labels", Rendering::Text),
    ("upstream", Rendering::Text),
    ("kind", Rendering::Text),
    ("base_url", Rendering::Url),
    ("webhook.url", Rendering::Url),
    ("webhook.headers", Rendering::Header),
];
/// The fields that hold an expression, with no `{{ }}` around it. So does each member of `let`.
const EXPRESSIONS: [&str; 8] = ["when", "for_each", "next", "from", "progress", "keep_replies", "function", "until"];
/// A template under one of these ends the job if it cannot be rendered.
const REQUESTS: [&str; 7] = ["headers", "prepare", "submit", "remote_id", "poll", "fetch", "cancel"];
const KNOWN_HERE: [Name; 2] = [Name::Row, Name::Vars];

/// How a template is rendered.
#[derive(Clone, Copy, PartialEq)]
enum Rendering {
    /// As text, but one that is a single `{{ … }}` keeps its value's type.
    Value,
    Text,
    Url,
    Header,
}

struct Blank {
    field: String,
    template: Template,
    form: Rendering,
}

enum Piece {
    Fixed(Json),
    Blank(Blank),
    List(Vec<Piece>),
    /// Each member's name is written as JSON.
    Object(Vec<(Json, Piece)>),
}

pub struct JobFile {
    vars: Piece,
    /// Without `vars`.
    job: Piece,
    pub mentions: Mentions,
    /// Whether the server needs the row. Jobs without it are smaller, and more alike.
    sends_row: bool,
    /// What the server will render from the row, to be tried before anything is paid for.
    trials: Vec<Blank>,
}

/// Where a value is in the job.
#[derive(Clone, Copy)]
struct Spot<'a> {
    field: &'a str,
    /// Set within the fields that are filled in here.
    form: Option<Rendering>,
    /// It is under a `when`, which may keep some rows from it.
    is_optional: bool,
}

#[derive(Default)]
struct Scan {
    lets: Lets,
    mentions: Mentions,
    sends_row: bool,
    trials: Vec<Blank>,
}

impl JobFile {
    /// `preset` is the job of the preset that `job` names.
    pub fn new(mut job: JobRequest, preset: Option<&JobRequest>) -> Result<JobFile, String> {
        if job.idempotency_key.is_some() {
            return Err("idempotency_key: each row gets its own; to say what a row is known by, give --key".into());
        }
        let vars = job.vars.take().unwrap_or_default();
        if vars.contains_key("row") {
            return Err("vars.row: is where the row goes; give this var another name".into());
        }
        let lets = preset.into_iter().chain([&job]).flat_map(|job| job.lets.iter().flatten());
        let lets: IndexMap<_, _> = lets.filter_map(|(name, source)| Some((name.clone(), source.clone()?))).collect();
        let mut scan = Scan { lets: Lets::new(lets.into_iter().collect()), ..Scan::default() };
        let top = |field| Spot { field, form: None, is_optional: false };
        if let Some(preset) = preset {
            // The job may replace any of the preset's fields, so none of them is tried.
            scan.piece(to_json(preset)?, Spot { is_optional: true, ..top("preset") })?;
        }
        let (vars, job) = (scan.piece(to_json(&vars)?, top("vars"))?, scan.piece(to_json(&job)?, top(""))?);
        Ok(JobFile { vars, job, mentions: scan.mentions, sends_row: scan.sends_row, trials: scan.trials })
    }

    /// `row` is a JSON object of the cells.
    pub fn job(&self, row: &Json) -> Result<JobRequest, String> {
        self.job_and_scope(row).map(|(job, _)| job)
    }

    /// The same, if the job's own templates can also be rendered, as far as they depend on the row.
    pub fn tried_job(&self, row: &Json) -> Result<JobRequest, String> {
        let (job, scope) = self.job_and_scope(row)?;
        self.trials.iter().try_for_each(|trial| trial.fill(&scope).map(drop))?;
        Ok(job)
    }

    fn job_and_scope(&self, row: &Json) -> Result<(JobRequest, Scope), String> {
        let mut scope = Scope { vars: Some(parsed(format!(r#"{{"row":{}}}"#, row.text()))?), ..Scope::default() };
        let mut vars: Values = input::read(&self.vars.to_json(&scope)?).map_err(explain)?;
        vars.insert("row".into(), Some(row.clone()));
        scope.vars = Some(to_json(&vars)?);
        let mut job: JobRequest = input::read(&self.job.to_json(&scope)?).map_err(explain)?;
        if !self.sends_row {
            vars.pop();
        }
        job.vars = Some(vars).filter(|vars| !vars.is_empty());
        Ok((job, scope))
    }
}

pub fn parsed(text: String) -> Result<Json, String> {
    Json::parse_or_explain(text.into()).map_err(|why| format!("the job is {why}"))
}

fn to_json(value: &impl serde::Serialize) -> Result<Json, String> {
    parsed(serde_json::to_string(value).map_err(|error| error.to_string())?)
}

impl Scan {
    fn piece(&mut self, json: Json, spot: Spot) -> Result<Piece, String> {
        let own_form = FILLED_HERE.iter().find(|(field, _)| *field == spot.field).map(|(_, form)| *form);
        let spot = Spot { form: spot.form.or(own_form), ..spot };
        let piece = match json.kind() {
            Kind::String => return self.string(json, spot),
            Kind::Array => {
                let item =
                    |(index, item)| self.piece(item, Spot { field: &format!("{}[{index}]", spot.field), ..spot });
                Piece::List(json.items().enumerate().map(item).collect::<Result<_, _>>()?)
            }
            Kind::Object => {
                let is_optional = spot.is_optional || json.get("when").is_some();
                let mut members = Vec::new();
                for (name, member) in json.members() {
                    let field = if spot.field.is_empty() { name.to_string() } else { format!("{}.{name}", spot.field) };
                    members
                        .push((Json::string(&name), self.piece(member, Spot { field: &field, is_optional, ..spot })?));
                }
                Piece::Object(members)
            }
            _ => return Ok(Piece::Fixed(json)),
        };
        Ok(if piece.has_blanks() { piece } else { Piece::Fixed(json) })
    }

    fn string(&mut self, json: Json, spot: Spot) -> Result<Piece, String> {
        let (source, field) = (json.as_str().unwrap_or_default().into_owned(), spot.field);
        let mentions_row = self.mentions.scan_template(&source);
        let Some(form) = spot.form else {
            let mut names = field.rsplit('.');
            let is_expression =
                names.next().is_some_and(|name| EXPRESSIONS.contains(&name)) || names.next() == Some("let");
            self.sends_row |= mentions_row || (is_expression && self.mentions.scan_expression(&source));
            if mentions_row && !spot.is_optional {
                self.trials.extend(trial(&source, field));
            }
            return Ok(Piece::Fixed(json));
        };
        // Other names in braces are left alone: they may be meant for the upstream's own templates.
        if !(mentions_row || mentions(&source, "let") || (field.starts_with("submit.") && mentions(&source, "vars"))) {
            return Ok(Piece::Fixed(json));
        }
        let template = self.lets.compile(&source, expression::Form::Template, Template::compile);
        let template = template.map_err(|error| format!("{field}: {error}"))?;
        if let Some(name) = other_name(&template, &KNOWN_HERE) {
            let mend = if field.starts_with("submit.") { "; put this template in submit.fill" } else { "" };
            return Err(format!("{field}: only `row` and `vars` are known here, and not `{}`{mend}", name.as_str()));
        }
        Ok(Piece::Blank(Blank { field: field.into(), template, form }))
    }
}

/// The template with a stand-in for each value that is not from the row. `None` if it cannot be tried by itself.
fn trial(source: &str, field: &str) -> Option<Blank> {
    let names: Vec<_> = field.split(['.', '[']).collect();
    let form = match names[..] {
        [top, ..] if !REQUESTS.contains(&top) => return None,
        [_, "url"] | [_, _, "request", "url"] => Rendering::Url,
        ["headers", ..] | [_, "headers", ..] | [_, _, "request", "headers", ..] => Rendering::Header,
        ["remote_id"] => Rendering::Text,
        _ => Rendering::Value,
    };
    let stand_in = |code: &Captures| if mentions(&code[0], "row") { code[0].to_owned() } else { "x".into() };
    let template = Template::compile(&PLACEHOLDER.replace_all(source, stand_in)).ok()?;
    // A query or a body leaves out a single value that a row lacks.
    let may_be_absent = form == Rendering::Value && template.is_single_value() && !template.required().is_empty();
    (!may_be_absent && other_name(&template, &[Name::Row]).is_none()).then(|| Blank {
        field: field.into(),
        template,
        form,
    })
}

impl Blank {
    /// `None` if an expression chose to give nothing, as `{{ row.note if row.note }}` may.
    fn fill(&self, scope: &Scope) -> Result<Option<Json>, String> {
        let blame = |why: &dyn std::fmt::Display| format!("{}: {why}", self.field);
        let text = match self.form {
            Rendering::Value => match self.template.render_value(scope) {
                Ok(None) if !self.template.required().is_empty() => self.template.render(scope),
                value => return Ok(value.map_err(|error| blame(&error))?.and_then(|value| value.to_json())),
            },
            Rendering::Text | Rendering::Header => self.template.render(scope),
            Rendering::Url => self.template.render_url(scope),
        };
        let text = text.map_err(|error| blame(&error))?;
        if self.form == Rendering::Header {
            header_value(&text).map_err(|why| blame(&why))?;
        }
        Ok(Some(Json::string(&text)))
    }
}

impl Piece {
    fn has_blanks(&self) -> bool {
        let is_fixed = |piece: &Piece| matches!(piece, Piece::Fixed(_));
        match self {
            Piece::Fixed(_) => false,
            Piece::Blank(_) => true,
            Piece::List(items) => !items.iter().all(is_fixed),
            Piece::Object(members) => !members.iter().all(|(_, member)| is_fixed(member)),
        }
    }

    fn to_json(&self, scope: &Scope) -> Result<Json, String> {
        parsed(self.fill(scope)?.unwrap_or_default())
    }

    /// As JSON. An item or a member that has no value is left out.
    fn fill(&self, scope: &Scope) -> Result<Option<String>, String> {
        let mut filled = Vec::new();
        Ok(match self {
            Piece::Fixed(json) => Some(json.text().to_owned()),
            Piece::Blank(blank) => blank.fill(scope)?.map(|json| json.text().to_owned()),
            Piece::List(items) => {
                for item in items {
                    filled.extend(item.fill(scope)?);
                }
                Some(format!("[{}]", filled.join(",")))
            }
            Piece::Object(members) => {
                for (name, member) in members {
                    filled.extend(member.fill(scope)?.map(|value| format!("{}:{value}", name.text())));
                }
                Some(format!("{{{}}}", filled.join(",")))
            }
        })
    }
}
