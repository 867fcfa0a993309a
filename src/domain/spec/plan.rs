//! A job's spec as it is stored: in three pieces, by who shares each and when it is read.
//!
//! These are stored formats: add fields with defaults, and rename none. Read them within [`as_accepted`], which passes
//! over any field that is no longer known.

use std::sync::Arc;

use http::HeaderValue;
use serde::{Deserialize, Serialize};

use super::formula::{Compiler, preset_vars};
use super::upload::Files;
use super::wire::{FileRefs, JobRequest, RequestFields, StepFields, Values, WebhookFields};
use super::{
    CompiledPlan, JobSpec, PublicSpec, StartSpec, Webhook, link, literal_remote_id, parse_base_url, vars_as_json,
};
use crate::domain::input::Invalid;
use crate::expression::as_accepted;
use crate::formats::json::Json;

/// How to follow and judge the work. It never changes, and alike jobs share it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// What is left of the job once [`JobInputs`], [`StartFields`] and what it shows have been taken out.
    fields: JobRequest,
    // The rest is worked out from what was taken out, so that compiling the plan needs none of that.
    start_names: Vec<String>,
    preset_vars: Option<Vec<String>>,
    trusted: Vec<String>,
    /// An origin, and its `Authorization` header.
    basic: Option<(String, String)>,
}

/// What differs from one job of a plan to the next, and is read each time that the job is loaded.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobInputs {
    /// Those that the plan reads.
    vars: Option<Values>,
    files: Option<FileRefs>,
    /// Unless it is a template.
    remote_id: Option<Json>,
    /// Unless it is a template.
    poll_url: Option<String>,
    webhook: Option<WebhookFields>,
}

/// What only starting the work needs. It may be large, and is not read while the job polls or downloads.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartFields {
    prepare: Option<Vec<StepFields>>,
    submit: Option<RequestFields>,
    /// All of them, if the plan reads only some. A preset may build the submit's body from a large one.
    vars: Option<Values>,
}

/// With the job's [`PublicSpec`], this is all of its request.
pub struct SplitSpec {
    pub plan: Plan,
    pub inputs: JobInputs,
    /// `None` for a job without a submit.
    pub start: Option<StartFields>,
}

impl SplitSpec {
    /// `spec` was compiled from `request`.
    pub fn new(mut request: JobRequest, spec: &JobSpec) -> SplitSpec {
        let preset_vars = preset_vars(&request);
        let mut inputs = JobInputs {
            vars: request.vars.take(),
            files: request.files.take(),
            remote_id: request.remote_id.take_if(|_| spec.given_remote_id.is_some()),
            poll_url: request.poll.as_mut().and_then(|poll| poll.url.take_if(|url| !url.contains("{{"))),
            webhook: request.webhook.take(),
        };
        let start = request.submit.take().map(|submit| StartFields {
            prepare: request.prepare.take(),
            submit: Some(submit),
            vars: spec.vars_read.as_deref().and_then(|read| inputs.keep_only_vars(read)),
        });
        let basic = spec.basic.as_ref().map(|(origin, header)| {
            (origin.ascii_serialization(), String::from_utf8_lossy(header.as_bytes()).into_owned())
        });
        let plan = Plan {
            fields: JobRequest { group: None, labels: None, metadata: None, idempotency_key: None, ..request },
            start_names: spec.start_names.clone(),
            preset_vars,
            trusted: spec.trusted.iter().map(|origin| origin.ascii_serialization()).collect(),
            basic,
        };
        SplitSpec { plan, inputs, start }
    }

    /// The request that was split.
    pub fn join(self, shown: &PublicSpec) -> JobRequest {
        let SplitSpec { plan: Plan { mut fields, .. }, inputs, start } = self;
        let StartFields { prepare, submit, vars } = start.unwrap_or_default();
        if let Some(url) = inputs.poll_url {
            fields.poll.get_or_insert_default().url = Some(url);
        }
        JobRequest {
            vars: vars.or(inputs.vars),
            files: inputs.files,
            remote_id: inputs.remote_id.or(fields.remote_id),
            webhook: inputs.webhook,
            prepare: prepare.or(fields.prepare),
            submit,
            group: shown.group.clone(),
            labels: shown.labels.clone().map(|all| all.into_iter().map(|(name, value)| (name, Some(value))).collect()),
            metadata: shown.metadata.clone(),
            ..fields
        }
    }
}

impl JobInputs {
    /// Gives all the vars that there were, if any has been dropped.
    fn keep_only_vars(&mut self, read: &[String]) -> Option<Values> {
        let all = self.vars.take_if(|vars| vars.keys().any(|name| !read.contains(name)))?;
        let kept = all.iter().filter(|(name, _)| read.contains(name));
        self.vars = Some(kept.map(|(name, value)| (name.clone(), value.clone())).collect());
        Some(all)
    }
}

impl Plan {
    pub fn compile(&self) -> Result<CompiledPlan, Invalid> {
        let unreadable = |_| Invalid::new("trusted_origins", "cannot be read");
        let origin = |text: &String| link::origin(text).map_err(unreadable);
        let basic = self.basic.as_ref().map(|(home, header)| {
            let mut header = HeaderValue::try_from(header).map_err(|error| unreadable(error.to_string()))?;
            header.set_sensitive(true);
            Ok::<_, Invalid>((origin(home)?, header))
        });
        let mut fields = self.fields.clone();
        let base_url = parse_base_url(&fields)?;
        let mut compiler = Compiler::for_stored(&fields, self.preset_vars.clone());
        let (compiled, _) = as_accepted(|| CompiledPlan::compile(&mut fields, base_url, &mut compiler))?;
        Ok(CompiledPlan {
            start_names: self.start_names.clone(),
            trusted: self.trusted.iter().map(origin).collect::<Result<_, _>>()?,
            basic: basic.transpose()?,
            ..compiled
        })
    }
}

impl JobSpec {
    /// For a job that is to run, and not to be resumed. `compiled` is its `plan`, which it shares with alike jobs.
    pub fn on_plan(
        plan: &Plan,
        compiled: Arc<CompiledPlan>,
        inputs: JobInputs,
        start: Option<StartFields>,
        public: PublicSpec,
    ) -> Result<JobSpec, Invalid> {
        let base_url = compiled.base_url.as_ref();
        let poll_url = inputs.poll_url.map(|url| link::append(base_url, url.trim())).transpose();
        let compile_start = |start: &StartFields| {
            let mut compiler = Compiler::for_stored(&plan.fields, plan.preset_vars.clone());
            as_accepted(|| StartSpec::compile(&start.prepare, &start.submit, base_url, &mut compiler))
        };
        Ok(JobSpec {
            start: start.as_ref().map(compile_start).transpose()?.unwrap_or_default(),
            vars: vars_as_json(&start.and_then(|start| start.vars).or(inputs.vars)),
            files: Files::of(&inputs.files),
            given_remote_id: inputs.remote_id.as_ref().and_then(literal_remote_id),
            given_poll_url: poll_url.map_err(|why| Invalid::new("poll.url", why))?,
            webhook: inputs.webhook.map(|fields| Webhook { fields }),
            public,
            plan: compiled,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn job(name: &str) -> Value {
        json!({
            "base_url": "https://me:secret@a.example/v1",
            "vars": {"input": name, "token": name},
            "headers": {"X-Token": "{{ vars.token }}"},
            "prepare": [{"name": "in", "request": {"url": format!("https://b.example/{name}")}}],
            "submit": {"url": format!("jobs/{name}"), "json": {"name": name}, "fill": {"input": "{{ vars.input }}"}},
            "remote_id": name,
            "poll": {"url": format!("jobs/{name}")},
            "webhook": {"url": format!("https://me.example/{name}")},
            "group": name,
            "labels": {"name": name},
            "metadata": [name],
        })
    }

    fn with(mut job: Value, changes: Value) -> Value {
        job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        job
    }

    fn compile(job: &Value) -> (JobRequest, JobSpec) {
        let mut request = serde_json::from_str(&job.to_string()).unwrap();
        let spec = JobSpec::compile(&mut request).unwrap();
        (request, spec)
    }

    fn split(job: &Value) -> SplitSpec {
        let (request, spec) = compile(job);
        SplitSpec::new(request, &spec)
    }

    fn text(value: &impl Serialize) -> String {
        serde_json::to_string(value).unwrap()
    }

    #[test]
    fn jobs_that_differ_only_in_their_own_values_share_a_plan() {
        let usual = text(&split(&job("first")).plan);
        assert_eq!(usual, text(&split(&job("second")).plan));
        for change in [json!({"submit": {"url": "https://c.example/jobs"}}), json!({"credential": "other"})] {
            assert_ne!(usual, text(&split(&with(job("first"), change)).plan));
        }
    }

    #[test]
    fn the_pieces_join_to_the_request() {
        let templates = json!({"remote_id": "{{ submit.body.id }}", "poll": {"url": "jobs/{{ remote_id }}"}});
        let no_submit = json!({"prepare": null, "submit": null, "remote_id": 7});
        for job in [job("a"), with(job("a"), templates), with(job("a"), no_submit)] {
            let (request, spec) = compile(&job);
            assert_eq!(text(&split(&job).join(&spec.public)), text(&request));
        }
    }

    #[test]
    fn a_started_job_has_the_vars_that_its_plan_can_read() {
        for (progress, expected) in [
            ("body.done", json!({"token": "a"})),
            ("vars['input']", json!({"input": "a", "token": "a"})),
            ("vars.token ~ vars[body.which]", json!({"input": "a", "token": "a"})),
            ("vars | tojson", json!({"input": "a", "token": "a"})),
        ] {
            let inputs = split(&with(job("a"), json!({"progress": progress}))).inputs;
            assert_eq!(text(&inputs.vars), expected.to_string(), "{progress}");
        }
    }

    #[test]
    fn a_started_job_trusts_the_origins_of_its_start() {
        let (_, whole) = compile(&job("a"));
        let SplitSpec { plan, inputs, .. } = split(&job("a"));
        let compiled = plan.compile().unwrap().into();
        let started = JobSpec::on_plan(&plan, compiled, inputs, None, whole.public.clone()).unwrap();
        assert_eq!((&started.trusted, &started.basic), (&whole.trusted, &whole.basic));
        assert!(started.basic.is_some() && started.trusted.contains(&link::origin("https://b.example").unwrap()));
        assert_eq!(started.given_poll_url.as_ref().unwrap().path(), "/v1/jobs/a");
        assert_eq!(started.start_names, ["in", "submit"]);
    }

    #[test]
    fn a_starting_job_needs_what_its_own_start_reads_beside_its_plan() {
        let submit = json!({"url": "jobs", "query": {"id": "{{ steps.in.body.id }}", "at": "{{ poll.url }}"}});
        let (request, whole) = compile(&with(job("a"), json!({"headers": null, "submit": submit})));
        let SplitSpec { plan, inputs, start } = SplitSpec::new(request, &whole);
        let compiled = Arc::new(plan.compile().unwrap());
        assert!(!compiled.has_formulas && !compiled.reads_poll_url && compiled.reply_reads.ever().is_empty());
        let starting = JobSpec::on_plan(&plan, compiled, inputs, start, whole.public.clone()).unwrap();
        assert!(starting.has_formulas() && starting.reads_poll_url() && starting.start.reply_reads.start);
        assert_eq!((starting.start.len(), text(&starting.vars)), (2, text(&whole.vars)));
    }

    #[test]
    fn a_field_that_is_no_longer_known_is_passed_over_only_in_what_is_stored() {
        let fields = r#"{"gone": [1], "poll": {"gone": {}, "url": "x"}}"#;
        let plan: Plan =
            as_accepted(|| serde_json::from_str(&format!(r#"{{"gone": 1, "fields": {fields}}}"#))).unwrap();
        assert_eq!(text(&plan.fields), r#"{"poll":{"url":"x"}}"#);
        assert!(serde_json::from_str::<JobRequest>(fields).is_err());
    }
}
