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

    /// Checks a preset that was shown, edited and saved again. It gets the masked values of `earlier`, unless the edit
    /// would give them away.
    pub fn check_edit(&mut self, earlier: &Preset) -> Result<(), Invalid> {
        let mut kept = Vec::new();
        for var in self.vars.iter_mut().filter(|var| var.is_masked()) {
            let value = earlier.vars.iter().find(|known| known.name == var.name).and_then(|known| known.value.clone());
            var.value = value.or(var.value.take());
            kept.push(var.name.clone());
        }
        self.check()?;
        let checked = self.job_with_fixed_vars().check_kept_vars(&earlier.job_with_fixed_vars(), &kept);
        checked.map_err(|invalid| invalid.within("job"))
    }

    pub(super) fn job_with_fixed_vars(&self) -> JobRequest {
        let mut job = JobRequest { fixed_vars: None, ..self.job.clone() };
        for var in self.vars.iter().filter(|var| var.value.is_some()) {
            job.vars.get_or_insert_default().insert(var.name.clone(), var.value.clone());
            job.fixed_vars.get_or_insert_default().push(var.name.clone());
        }
        job
    }

    /// Whether a job must give the var. A credential stands in for `token`.
    pub fn needs(&self, var: &PresetVar) -> bool {
        let is_covered = var.name == "token" && self.job.credential.is_some();
        var.required && var.value.is_none() && self.job.var(&var.name).is_none() && !is_covered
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
        let mut job = JobRequest { preset: Some(self.name.clone()), ..self.job.clone() };
        job.complete_with_stand_ins();
        let (field, first) = match job.prepare.iter_mut().flatten().next() {
            Some(step) => ("prepare[0].request.url", &mut step.request),
            None => ("submit.url", job.submit.get_or_insert_default()),
        };
        // The first URL is rendered at registration, from vars that a preset lacks.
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

impl JobRequest {
    /// Fills in what a caller would give to a preset's job, so that all of it can be compiled.
    pub(super) fn complete_with_stand_ins(&mut self) {
        self.base_url.get_or_insert_with(|| STAND_IN_URL.into());
        self.submit.get_or_insert_default().url.get_or_insert_with(|| STAND_IN_URL.into());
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
    let mut base = preset.job_with_fixed_vars();
    for var in &preset.vars {
        let field = || format!("vars.{}", var.name);
        match (caller.var(&var.name), &var.value) {
            (Some(_), Some(_)) => {
                return Err(Invalid::new(field(), format!("is fixed by the preset `{}`; leave it out", preset.name)));
            }
            (Some(given), None) => var.check_type(given, &field())?,
            (None, None) if preset.needs(var) && !(var.name == "token" && caller.credential.is_some()) => {
                let message = format!("is required by the preset `{}`: {}", preset.name, var.description);
                return Err(Invalid::new(field(), message));
            }
            (None, _) => {}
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
