//! A preset as an agent's tool: its arguments, the job that a call registers, and what a tool may not do.

use indexmap::IndexMap;
use serde_json::Value;

use super::wire::{JobRequest, RequestFields, Values};
use super::{Admission, Preset, PresetVar, Presets};
use crate::base::text::suggest;
use crate::domain::http::address::AddressRule;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::VarType;
use crate::expression::{Expression, Form, Lets, Name, Template};
use crate::formats::json::{Json, Kind};

pub const WAIT_TOOL: &str = "wait_for_job";
pub const CANCEL_TOOL: &str = "cancel_job";
/// The one argument that is no var.
pub const KEY_ARGUMENT: &str = "idempotency_key";

impl VarType {
    fn admits(self, value: &Json) -> bool {
        match self {
            VarType::String => value.kind() == Kind::String,
            VarType::Number => value.kind() == Kind::Number,
            VarType::Integer => value.text().parse::<f64>().is_ok_and(|number| number.fract() == 0.0),
            VarType::Boolean => value.kind() == Kind::Bool,
            VarType::Array => value.kind() == Kind::Array,
            VarType::Object => value.kind() == Kind::Object,
        }
    }

    fn stand_in(self) -> Option<Json> {
        let text = match self {
            VarType::String => r#""1""#,
            VarType::Number | VarType::Integer => "1",
            VarType::Boolean => "true",
            VarType::Array => r#"["1"]"#,
            VarType::Object => "{}",
        };
        Json::parse(text.into())
    }
}

impl PresetVar {
    pub(super) fn check_type(&self, value: &Json, field: &str) -> Result<(), Invalid> {
        match self.kind.filter(|kind| !kind.admits(value)) {
            Some(kind) => Err(Invalid::new(field, format!("must be of the type {kind}"))),
            None => Ok(()),
        }
    }
}

impl Preset {
    /// The vars that a caller gives.
    pub fn arguments(&self) -> impl Iterator<Item = &PresetVar> {
        self.vars.iter().filter(|var| var.value.is_none())
    }

    /// The job that a call of the tool registers. A null argument is an absent one.
    pub fn call(&self, mut arguments: Values) -> Result<JobRequest, Invalid> {
        let key = arguments.shift_remove(KEY_ARGUMENT).flatten();
        require(key.as_ref().is_none_or(|key| key.kind() == Kind::String), KEY_ARGUMENT, "must be a string")?;
        let names = || self.arguments().map(|var| var.name.as_str());
        if let Some(unknown) = arguments.keys().find(|given| names().all(|name| name != given.as_str())) {
            let mend = suggest(unknown, names().chain([KEY_ARGUMENT]));
            return Err(Invalid::new(unknown, format!("is no argument of this tool; {mend}")));
        }
        arguments.retain(|_, value| value.is_some());
        // The preset's own `submit` and `remote_id` apply only to a job that asks for them.
        let submit = self.job.submit.as_ref().map(|_| RequestFields::default());
        Ok(JobRequest {
            preset: Some(self.name.clone()),
            vars: Some(arguments),
            remote_id: self.job.remote_id.clone().filter(|_| submit.is_none()),
            submit,
            idempotency_key: key.and_then(|key| Some(key.as_str()?.into_owned())),
            ..JobRequest::default()
        })
    }

    pub(super) fn check_tool(&self) -> Result<(), Invalid> {
        let is_plain = self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        require(is_plain && self.name.len() <= 64, "name", "a tool's name takes 1 to 64 of a-z, A-Z, 0-9, _, - and .")?;
        let is_taken = [WAIT_TOOL, CANCEL_TOOL].iter().any(|own| own.eq_ignore_ascii_case(&self.name));
        require(!is_taken, "name", "is that of one of polld's own tools; choose another")?;
        if let Some(index) = self.vars.iter().position(|var| var.name == KEY_ARGUMENT) {
            return Err(Invalid::new(format!("vars[{index}].name"), "is an argument of every tool; choose another"));
        }
        self.check_urls().and_then(|()| self.try_call()).map_err(|invalid| invalid.within("job"))
    }

    /// An agent gives only arguments, so the preset must be a whole job with those alone.
    fn try_call(&self) -> Result<(), Invalid> {
        let starts_or_follows =
            self.job.submit.is_some() || self.job.poll.as_ref().is_some_and(|poll| poll.url.is_some());
        require(starts_or_follows, "submit", "a tool needs a submit, or else a poll.url")?;
        let stand_in = |var: &PresetVar| (var.name.clone(), var.kind.unwrap_or(VarType::String).stand_in());
        let job = self.call(self.arguments().map(stand_in).collect::<IndexMap<_, _>>())?;
        // What the tenant may reach is asked at each call.
        let everywhere = ["0.0.0.0/0", "::/0"].map(|network| network.parse().expect("it is a network"));
        let addresses = AddressRule { local: true, allowed: everywhere.into() };
        job.admit(&Admission { addresses: &addresses, presets: &Presets::only(self.clone()), has_public_url: true })
            .map(drop)
    }

    /// The job's headers and its credential go where its URLs lead, so no argument may choose that.
    fn check_urls(&self) -> Result<(), Invalid> {
        let job = serde_json::to_value(&self.job).map_err(|error| Invalid::new("", error.to_string()))?;
        let mut reader = ArgumentReader { preset: self, lets: self.job.lets(), carriers: Vec::new() };
        if self.arguments().any(|var| var.name == "row") {
            reader.carriers.push(Name::Row);
        }
        if job["remote_id"].as_str().is_some_and(|source| reader.in_template(source)) {
            reader.carriers.push(Name::RemoteId);
        }
        let entries = |list: &str| job[list].as_array().map_or(&[][..], Vec::as_slice);
        let mut lists = entries("fetch").iter().filter_map(|entry| entry["for_each"].as_str());
        if lists.any(|source| reader.in_expression(source)) {
            reader.carriers.push(Name::Item);
        }
        for name in ["submit", "poll", "cancel"] {
            reader.check_url(&job[name]["url"], &format!("{name}.url"))?;
        }
        for list in ["prepare", "fetch", "notify"] {
            for (index, entry) in entries(list).iter().enumerate() {
                reader.check_url(&entry["request"]["url"], &format!("{list}[{index}].request.url"))?;
            }
        }
        Ok(())
    }
}

/// Tells which of a preset's formulas read an argument.
struct ArgumentReader<'a> {
    preset: &'a Preset,
    lets: Lets,
    /// The names beside `vars` whose values may come from an argument.
    carriers: Vec<Name>,
}

impl ArgumentReader<'_> {
    /// `None` stands for any of the vars.
    fn includes_argument(&self, vars: Option<&[String]>) -> bool {
        self.preset.arguments().any(|argument| vars.is_none_or(|names| names.contains(&argument.name)))
    }

    fn template(&self, source: &str) -> Option<Template> {
        self.lets.compile(source, Form::Template, Template::compile).ok()
    }

    fn in_template(&self, source: &str) -> bool {
        self.template(source).is_some_and(|template| {
            self.includes_argument(template.only_members(Name::Vars))
                || self.carriers.iter().any(|name| template.reads(*name))
        })
    }

    fn in_expression(&self, source: &str) -> bool {
        self.lets.compile(source, Form::Expression, Expression::compile).is_ok_and(|expression| {
            self.includes_argument(expression.only_members(Name::Vars))
                || self.carriers.iter().any(|name| expression.reads(*name))
        })
    }

    fn check_url(&self, url: &Value, field: &str) -> Result<(), Invalid> {
        let Some(url) = url.as_str().map(str::trim).filter(|url| self.in_template(url)) else { return Ok(()) };
        let names_origin = |head: &&str| head.starts_with("{{") || head.contains("://");
        require(
            !Some(self.before_path(url)).filter(names_origin).is_some_and(|origin| self.in_template(origin)),
            field,
            "lets an argument choose the host; write the host out, or take it from a var with a `value`",
        )?;
        let used = self.preset.job.lets_used_by([url].into_iter());
        let lets = self.preset.job.lets.iter().flatten().filter(|(name, _)| used.contains(&name.as_str()));
        let mut sources = lets.filter_map(|(_, source)| source.as_deref()).chain([url]);
        require(
            !sources.any(|source| source.split('|').skip(1).any(|filter| filter.trim_start().starts_with("safe"))),
            field,
            "uses `safe` and an argument, which could then choose the path; leave `safe` out",
        )
    }

    /// The template up to the first `/`, `?` or `#` that is neither in an expression nor in the `://` of its scheme.
    fn before_path<'u>(&self, url: &'u str) -> &'u str {
        let is_in_scheme =
            |at: usize| url[..at].ends_with(":/") || (url[..at].ends_with(':') && url[at..].starts_with("//"));
        let ends = url.match_indices(['/', '?', '#']).map(|(at, _)| at).filter(|at| !is_in_scheme(*at));
        ends.map(|at| &url[..at]).find(|head| self.template(head).is_some()).unwrap_or(url)
    }
}
