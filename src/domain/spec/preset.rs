//! Ready-made jobs for known vendors, from the data files in `presets/`, the operator's own and the tenants'.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobSpec;
use super::masked::MASK;
use super::wire::{FetchFields, JobRequest, RequestFields};
use crate::base::text::suggest;
use crate::domain::input::{self, Invalid, require};
use crate::domain::keywords::VarType;
use crate::domain::yaml;
use crate::expression::{Expression, Form, Lets, Name, Template};
use crate::formats::json::Json;

const STAND_IN_URL: &str = "https://vendor.invalid/";

/// A job for one vendor, which a caller's fields are laid over.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    pub name: String,
    pub description: String,
    /// Offer it to agents, as an MCP tool whose arguments are its vars. Default false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tool: bool,
    pub vars: Vec<PresetVar>,
    pub job: JobRequest,
}

/// A value that the preset reads from the job's `vars`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PresetVar {
    pub name: String,
    pub description: String,
    pub required: bool,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<VarType>,
    /// Fixes the var, so that no job may give it. It is shown as `***`, and saving that again keeps the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub value: Option<Json>,
}

impl PresetVar {
    pub fn is_masked(&self) -> bool {
        self.value.as_ref().and_then(Json::as_str).is_some_and(|value| value == MASK)
    }
}

impl Preset {
    pub fn masked(mut self) -> Preset {
        self.vars.iter_mut().filter_map(|var| var.value.as_mut()).for_each(|value| *value = Json::string(MASK));
        self
    }

    /// Lets a preset that was shown be edited and saved again.
    pub fn unmask_from(&mut self, earlier: &Preset) {
        for var in self.vars.iter_mut().filter(|var| var.is_masked()) {
            let kept = earlier.vars.iter().find(|known| known.name == var.name).and_then(|known| known.value.clone());
            var.value = kept.or(var.value.take());
        }
    }

    /// Whether a job must give the var. A credential stands in for `token`.
    pub fn needs(&self, var: &PresetVar) -> bool {
        let is_covered = var.name == "token" && self.job.credential.is_some();
        var.required && var.value.is_none() && var_of(&self.job, &var.name).is_none() && !is_covered
    }

    /// Finds the faults that no caller's fields could mend.
    pub fn check(&self) -> Result<(), Invalid> {
        for (index, var) in self.vars.iter().enumerate() {
            let field = |member: &str| format!("vars[{index}].{member}");
            let is_new = self.vars[..index].iter().all(|earlier| earlier.name != var.name);
            require(is_new && !var.name.is_empty(), &field("name"), "each var needs a name of its own")?;
            require(!var.is_masked(), &field("value"), "is masked, and none is stored; give the value itself")?;
            var.value.iter().try_for_each(|value| var.check_type(value, &field("value")))?;
        }
        self.check_job().map_err(|invalid| invalid.within("job"))?;
        if self.tool { self.check_tool() } else { Ok(()) }
    }

    fn check_job(&self) -> Result<(), Invalid> {
        require(self.job.preset.is_none(), "preset", "a preset cannot build on another")?;
        self.job.check_lets()?;
        // Stand-ins take the place of what a caller would give, up to the URL of the first request.
        let mut job = JobRequest { preset: Some(self.name.clone()), ..self.job.clone() };
        job.base_url.get_or_insert_with(|| STAND_IN_URL.into());
        let submit = job.submit.get_or_insert_default();
        submit.url.get_or_insert_with(|| STAND_IN_URL.into());
        let (field, first) = match job.prepare.iter_mut().flatten().next() {
            Some(step) => ("prepare[0].request.url", &mut step.request),
            None => ("submit.url", submit),
        };
        if let Some(url) = first.url.as_mut().filter(|url| url.contains("{{")) {
            self.job
                .lets()
                .compile(url, Form::Template, Template::compile)
                .map_err(|error| Invalid::new(field, error.to_string()))?;
            *url = STAND_IN_URL.into();
        }
        JobSpec::compile(&mut job).map(drop)
    }
}

/// The presets that jobs can name.
#[derive(Clone)]
pub struct Presets(Vec<Preset>);

impl IntoIterator for Presets {
    type Item = Preset;
    type IntoIter = std::vec::IntoIter<Preset>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Presets {
    pub fn built_in() -> Presets {
        let text = include_str!(concat!(env!("OUT_DIR"), "/presets.yaml"));
        let documents = yaml::documents(text).expect("preset files are tested");
        Presets(documents.iter().map(|json| input::read(json).expect("preset files are tested")).collect())
    }

    pub fn only(preset: Preset) -> Presets {
        Presets(vec![preset])
    }

    /// It replaces any of the same name.
    pub fn insert(&mut self, preset: Preset) {
        match self.0.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&preset.name)) {
            Some(known) => *known = preset,
            None => self.0.push(preset),
        }
    }

    pub fn all(&self) -> &[Preset] {
        &self.0
    }

    pub fn find(&self, name: &str) -> Option<&Preset> {
        self.0.iter().find(|preset| preset.name.eq_ignore_ascii_case(name.trim()))
    }
}

/// The caller's job laid over the preset that it names, if any.
pub fn apply(caller: JobRequest, presets: &Presets) -> Result<JobRequest, Invalid> {
    let Some(name) = &caller.preset else { return Ok(caller) };
    let preset = presets.find(name).ok_or_else(|| {
        let mend = suggest(name, presets.all().iter().map(|preset| preset.name.as_str()));
        Invalid::new("preset", format!("is not known; {mend}"))
    })?;
    let mut base = preset.job.clone();
    for var in &preset.vars {
        let field = || format!("vars.{}", var.name);
        match (var_of(&caller, &var.name), &var.value) {
            (Some(_), Some(_)) => {
                return Err(Invalid::new(field(), format!("is fixed by the preset `{}`; leave it out", preset.name)));
            }
            (Some(given), None) => var.check_type(given, &field())?,
            (None, Some(fixed)) => {
                drop(base.vars.get_or_insert_default().insert(var.name.clone(), Some(fixed.clone())))
            }
            (None, None) if preset.needs(var) && !(var.name == "token" && caller.credential.is_some()) => {
                let message = format!("is required by the preset `{}`: {}", preset.name, var.description);
                return Err(Invalid::new(field(), message));
            }
            (None, None) => {}
        }
    }
    // The preset's shared request stands in for the preset's poll, and for no other.
    base.poll_many.take_if(|_| caller.poll.is_some() && caller.poll_many.is_none());
    if caller.submit.is_none() {
        base.prepare = None;
        base.submit = None;
        base.remote_id = None;
        if caller.remote_id.is_none() {
            let named = |job: &JobRequest| JobRequest { lets: job.lets.clone(), ..JobRequest::default() };
            let lets = named(&caller).over(named(&base)).lets();
            drop_what_needs_remote_id(&mut base, &lets);
        }
    }
    Ok(caller.over(base))
}

fn var_of<'a>(job: &'a JobRequest, name: &str) -> Option<&'a Json> {
    job.vars.as_ref()?.get(name)?.as_ref()
}

fn drop_what_needs_remote_id(base: &mut JobRequest, lets: &Lets) {
    let in_text = |text: &str| {
        lets.compile(text, Form::Template, Template::compile).is_ok_and(|template| template.reads(Name::RemoteId))
    };
    let in_request = |request: &RequestFields| {
        let values = [&request.query, &request.form].into_iter().flatten().flat_map(|map| map.values().flatten());
        let mut strings = values.chain(&request.json).flat_map(|json| json.strings());
        let mut texts = [&request.url, &request.text].into_iter().flatten();
        texts.any(|text| in_text(text)) || strings.any(|(_, json)| json.as_str().is_some_and(|text| in_text(&text)))
    };
    let in_entry = |entry: &FetchFields| {
        let for_each = entry.for_each.as_deref();
        let for_each = for_each.and_then(|source| lets.compile(source, Form::Expression, Expression::compile).ok());
        in_request(&entry.request) || for_each.is_some_and(|expression| expression.reads(Name::RemoteId))
    };
    base.poll_many = None;
    base.cancel.take_if(|cancel| in_request(cancel));
    if let Some(fetch) = &mut base.fetch {
        let mut kept: Vec<FetchFields> = Vec::new();
        for entry in fetch.drain(..).filter(|entry| !in_entry(entry)) {
            if entry.from.as_ref().is_none_or(|from| kept.iter().any(|earlier| earlier.name == *from)) {
                kept.push(entry);
            }
        }
        *fetch = kept;
    }
    if let Some(poll) = base.poll.as_mut().filter(|poll| poll.url.as_deref().is_some_and(in_text)) {
        poll.url = None;
    }
}
