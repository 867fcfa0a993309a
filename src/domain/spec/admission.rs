//! The checks that a caller's job must pass. A stored job is only compiled, so no check added here can ever end one.

use indexmap::IndexMap;
use url::Url;

use super::formula::{AnyFormula, Compiler, Mention, Site};
use super::upload::Files;
use super::wire::JobRequest;
use super::{BLOCKED, JobSpec, preset, vars_as_json};
use crate::base::text::suggest;
use crate::domain::http::address::AddressRule;
use crate::domain::input::{Invalid, compact, require};
use crate::domain::upstream::check_name;
use crate::domain::view::JobView;
use crate::expression::{Expression, Form, Name, REPLY_FIELDS, Scope};

const MAX_RULES: usize = 32;
const MAX_STEPS: usize = 8;
const MAX_LABELS: usize = 32;
const MAX_METADATA_BYTES: usize = 16 * 1024;

/// What the node that takes a job allows it.
pub struct Admission<'a> {
    pub addresses: &'a AddressRule,
    pub presets: &'a preset::Presets,
    pub has_public_url: bool,
}

pub struct CheckedJob {
    pub spec: JobSpec,
    /// The job to store: whole, with its preset and defaults resolved.
    pub request: JobRequest,
    pub uses_callback: bool,
}

impl JobRequest {
    pub fn admit(self, admission: &Admission) -> Result<CheckedJob, Invalid> {
        self.check_rule_count()?;
        require(self.fixed_vars.is_none(), "fixed_vars", "is not a field here; a preset fixes a var by its `value`")?;
        let mut job = preset::apply(self, admission.presets)?;
        job.check_files()?;
        let step_names = check_steps(&job)?;
        drop_unwanted_steps(&mut job);
        let (checked, mentions) = job.checked(admission)?;
        mentions.iter().try_for_each(|mention| check_mention(mention, &checked.request, &step_names))?;
        let CheckedJob { request, spec, .. } = &checked;
        let fixing = request.preset.as_deref().filter(|_| request.fixed_vars.is_some());
        if let Some(preset) = fixing.and_then(|name| admission.presets.find(name)) {
            request.check_fixed_vars(&preset.job_with_fixed_vars(), &spec.trusted)?;
        }
        Ok(checked)
    }

    /// The same for the body of a resume, which is laid over the stored job.
    pub fn amend(self, stored: JobRequest, admission: &Admission) -> Result<CheckedJob, Invalid> {
        self.check_amendment()?;
        Ok(self.checked_over(stored, admission)?.0)
    }

    /// The same for the body of a rerun, which may also change how the work is started.
    pub fn amend_start(mut self, stored: JobRequest, admission: &Admission) -> Result<CheckedJob, Invalid> {
        self.check_lasting_fields()?;
        if self.prepare.is_some() {
            // Which steps are wanted depends on the vars and files of the whole job.
            let mut whole = self.clone().over(stored.clone());
            check_steps(&whole)?;
            drop_unwanted_steps(&mut whole);
            self.prepare = whole.prepare;
        }
        let (checked, mentions) = self.checked_over(stored, admission)?;
        // The steps that were ruled out are not stored, so any name may be one of theirs.
        mentions.iter().try_for_each(|mention| check_mention(mention, &checked.request, &mention.steps))?;
        Ok(checked)
    }

    fn checked_over(
        self,
        mut stored: JobRequest,
        admission: &Admission,
    ) -> Result<(CheckedJob, Vec<Mention>), Invalid> {
        if let Some(var) = stored.fixed_vars.iter().flatten().find(|var| self.var(var).is_some()) {
            return Err(Invalid::new(format!("vars.{var}"), "is fixed by the job's preset; leave it out"));
        }
        // A new poll URL may name other work than the job's id does.
        let has_new_url = self.poll.as_ref().is_some_and(|poll| poll.url.is_some());
        stored.poll_many.take_if(|_| has_new_url && self.poll_many.is_none());
        let amended = self.over(stored);
        amended.check_files()?;
        let rules = amended.rules.as_ref().map_or(0, Vec::len);
        require(rules <= 4 * MAX_RULES, "rules", "with those that the job has, there would be more than 128")?;
        amended.checked(admission)
    }

    pub fn check_amendment(&self) -> Result<(), Invalid> {
        let fixed = "a resume cannot change how the work is started; rerun the job instead";
        require(self.submit.is_none(), "submit", fixed)?;
        require(self.prepare.is_none(), "prepare", fixed)?;
        self.check_lasting_fields()
    }

    /// Refuses what neither a resume nor a rerun may lay over a job.
    pub fn check_lasting_fields(&self) -> Result<(), Invalid> {
        require(self.group.is_none(), "group", "a job stays in the group that it was registered with")?;
        require(self.preset.is_none(), "preset", "a job keeps the preset that it was registered with")?;
        self.check_rule_count()
    }

    fn check_rule_count(&self) -> Result<(), Invalid> {
        require(self.rules.as_ref().is_none_or(|rules| rules.len() <= MAX_RULES), "rules", "may hold at most 32 rules")
    }

    fn checked(mut self, admission: &Admission) -> Result<(CheckedJob, Vec<Mention>), Invalid> {
        self.idempotency_key = None;
        self.metadata = self.metadata.as_ref().map(compact);
        check_sizes(&self)?;
        let has_status = self.status.as_ref().is_some_and(|status| !status.is_empty());
        require(self.until.is_none() || !has_status, "until", "takes the place of status; give only one of them")?;
        let needs_id = "needs `remote_id`, by which a job is asked after; give one, such as \"{{ submit.body.id }}\"";
        require(self.poll_many.is_none() || self.remote_id.is_some(), "poll_many", needs_id)?;
        self.check_lets()?;
        let mut compiler = Compiler::for_admission(&self);
        let (spec, first_url) = JobSpec::compile_with(&mut self, &mut compiler)?;
        check_labels(spec.public.labels.as_ref())?;
        spec.requests().try_for_each(|request| request.check_files(&spec.files))?;
        check_addresses(&spec, &first_url, admission.addresses)?;

        let mentions = compiler.mentions.unwrap_or_default();
        let callback = mentions.iter().find(|mention| would_use_callback(mention, &spec));
        if let Some(mention) = callback.filter(|_| !admission.has_public_url) {
            let why = "uses callback_url, which needs polld to be started with --public-url";
            return Err(Invalid::new(&mention.field, why));
        }
        Ok((CheckedJob { uses_callback: callback.is_some(), spec, request: self }, mentions))
    }
}

fn check_sizes(job: &JobRequest) -> Result<(), Invalid> {
    let metadata_fits = job.metadata.as_ref().is_none_or(|json| json.text().len() <= MAX_METADATA_BYTES);
    require(metadata_fits, "metadata", "may be at most 16 KiB")?;
    let origins = job.trusted_origins.as_ref().map_or(0, Vec::len);
    require(origins <= 100, "trusted_origins", "may list at most 100 origins")?;
    let entries = job.fetch.as_ref().map_or(0, Vec::len);
    require(entries <= 1000, "fetch", "may hold at most 1,000 entries; use for_each for more")
}

fn check_labels(labels: Option<&IndexMap<String, String>>) -> Result<(), Invalid> {
    require(labels.is_none_or(|all| all.len() <= MAX_LABELS), "labels", "may hold at most 32 labels")?;
    for (name, value) in labels.into_iter().flatten() {
        let fits = (1..=256).contains(&name.len()) && value.len() <= 1024;
        require(fits, &format!("labels.{name}"), "a label's name takes 1 to 256 bytes, its value at most 1,024")?;
    }
    Ok(())
}

fn check_addresses(spec: &JobSpec, first_url: &Url, addresses: &AddressRule) -> Result<(), Invalid> {
    require(spec.base_url.as_ref().is_none_or(|url| addresses.allows_url(url)), "base_url", BLOCKED)?;
    let given = spec.given_scope();
    for entry in &spec.notify {
        require(addresses.allows_url(&entry.root_url(&given)?), &format!("{}.url", entry.request.field), BLOCKED)?;
    }
    let first = spec.start.first().map_or(&spec.poll, |start| &start.request);
    let written = spec.requests().filter_map(|request| Some((request.field.as_str(), request.written.as_ref()?)));
    let webhook_url = spec.webhook.as_ref().and_then(|webhook| webhook.url());
    let webhook = webhook_url.as_ref().map(|url| ("webhook", url));
    let mut urls = [(first.field.as_str(), first_url)].into_iter().chain(written).chain(webhook);
    match urls.find(|(_, url)| !addresses.allows_url(url)) {
        Some((field, _)) => Err(Invalid::new(format!("{field}.url"), BLOCKED)),
        None => Ok(()),
    }
}

/// Gives the names of the `prepare` steps.
fn check_steps(job: &JobRequest) -> Result<Vec<String>, Invalid> {
    let steps = job.prepare.as_deref().unwrap_or_default();
    require(steps.is_empty() || job.submit.is_some(), "prepare", "needs a submit, which follows its steps")?;
    require(steps.len() <= MAX_STEPS, "prepare", "may hold at most 8 steps")?;
    let mut names = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let field = format!("prepare[{index}].name");
        let name = check_name(&step.name, &field)?;
        require(!names.contains(&name), &field, "is the name of an earlier step; give each its own")?;
        names.push(name);
    }
    Ok(names)
}

/// A step that the job's own vars and files rule out may well need what the job lacks, so it is not checked at all.
fn drop_unwanted_steps(job: &mut JobRequest) {
    if job.prepare.is_none() {
        return;
    }
    let scope = Scope { vars: vars_as_json(&job.vars), files: Files::of(&job.files).to_json(), ..Scope::default() };
    let lets = job.lets();
    let is_ruled_out = |source: &str| {
        let Ok(when) = lets.compile(source, Form::Expression, Expression::compile) else { return false };
        let is_known_now =
            Name::ALL.into_iter().all(|name| matches!(name, Name::Vars | Name::Row | Name::Files) || !when.reads(name));
        is_known_now && when.eval(&scope).is_ok_and(|value| !value.is_true())
    };
    job.prepare.iter_mut().for_each(|steps| steps.retain(|step| !step.when.as_deref().is_some_and(is_ruled_out)));
}

/// False where the job's vars show that the template leaves it out, as `{{ callback_url if vars.callback }}` may.
fn would_use_callback(mention: &Mention, spec: &JobSpec) -> bool {
    const STAND_IN: &str = "https://callback.invalid";
    let template = match &mention.compiled {
        AnyFormula::Template(template) if template.reads(Name::CallbackUrl) => template,
        _ => return false,
    };
    let is_known_now = Name::ALL
        .into_iter()
        .all(|name| matches!(name, Name::Vars | Name::Row | Name::CallbackUrl) || !template.reads(name));
    let render = |callback_url: Option<&str>| {
        let scope = Scope { vars: spec.vars.clone(), callback_url: callback_url.map(Into::into), ..Scope::default() };
        template.render_value(&scope).ok().map(|value| value.and_then(|value| value.to_text()))
    };
    !is_known_now || render(Some(STAND_IN)) != render(None)
}

/// Refuses a template that can never render, before a submit is paid for.
fn check_mention(mention: &Mention, job: &JobRequest, step_names: &[String]) -> Result<(), Invalid> {
    // A job with no files, or a preset, may only be asking whether there is one.
    if job.preset.is_none() && job.file_ids().next().is_some() {
        let files = Files::of(&job.files);
        mention
            .files
            .iter()
            .try_for_each(|name| files.get(name).map(drop))
            .map_err(|why| Invalid::new(&mention.field, why))?;
    }
    if let Some(name) = mention.job_members.iter().find(|name| !JobView::members().contains(name)) {
        let mend = suggest(name, JobView::members().iter().map(String::as_str));
        return Err(Invalid::new(&mention.field, format!("a job has no member `{name}`; {mend}")));
    }
    // A preset's steps are left out with its submit, and what mentions them then finds them undefined.
    let has_lost_steps = job.preset.is_some() && job.prepare.is_none();
    if let Some(name) = mention.steps.iter().find(|name| !step_names.contains(name) && !has_lost_steps) {
        let mend = if step_names.is_empty() {
            "add it to prepare".into()
        } else {
            suggest(name, step_names.iter().map(String::as_str))
        };
        return Err(Invalid::new(&mention.field, format!("the job has no step `{name}`; {mend}")));
    }
    let mut faults =
        mention.required.iter().filter_map(|(name, member)| never_defined(*name, member.as_deref(), mention.site, job));
    faults.next().map_or(Ok(()), |why| Err(Invalid::new(&mention.field, why)))
}

/// Why `name`, or that member of it, can have no value at this site of the job.
fn never_defined(name: Name, member: Option<&str>, site: Site, job: &JobRequest) -> Option<String> {
    let steps = job.prepare.as_deref().unwrap_or_default();
    let entry = if let Site::Fetch(index) = site { job.fetch.as_ref()?.get(index) } else { None };
    // Such a request may be meant only for the jobs that have what it needs.
    let is_optional = match site {
        Site::Start(index) => steps.get(index).is_some_and(|step| step.when.is_some()),
        Site::Fetch(_) => job.preset.is_some() || entry.is_some_and(|entry| entry.when.is_some()),
        Site::Cancel => job.preset.is_some(),
        Site::RemoteId | Site::Output | Site::Notify | Site::SharedRequest | Site::Other => false,
    };
    let has_var = |name: &str| job.var(name).is_some();
    let is_reply_field = |member: &str| REPLY_FIELDS.contains(&member) || (name == Name::Source && member == "item");
    match (name, member, site) {
        (Name::Submit | Name::Poll | Name::Source, Some(member), _) if !is_reply_field(member) => Some(format!(
            "`{0}.{member}` is never defined, as a reply has only {1}; for a member of its JSON, write `{0}.body.{member}`",
            name.as_str(),
            REPLY_FIELDS.join(", "),
        )),
        (Name::Item, ..)
            if matches!(site, Site::Start(_) | Site::Cancel) || entry.is_some_and(|entry| entry.for_each.is_none()) =>
        {
            Some("`item` is defined only in a fetch entry with for_each".into())
        }
        (Name::Source, ..) if entry.is_none_or(|entry| entry.from.is_none()) => {
            Some("`source` is defined only in a fetch entry with from".into())
        }
        (Name::Submit, _, Site::Start(_)) => Some("`submit` is defined only once the submit has been answered".into()),
        _ if is_optional => None,
        (Name::Steps, Some(step), Site::Start(index))
            if !steps.iter().take(index).any(|earlier| earlier.name.trim() == step) =>
        {
            Some(format!("the step `{step}` does not run before this request"))
        }
        (Name::Row, ..) if !has_var("row") => Some("needs `row`, which `polld run` gives, or else `vars.row`".into()),
        (Name::Vars, Some(var), _) if !has_var(var) => Some(format!("needs `vars.{var}`, which the job does not give")),
        (Name::Files, Some(file), _) => Files::of(&job.files).get(file).err(),
        (Name::Submit, ..) if job.submit.is_none() => Some("needs `submit`, but the job has none".into()),
        (Name::RemoteId, ..) if job.remote_id.is_none() => {
            Some("needs `remote_id`, which the job does not define; give one, such as \"{{ submit.body.id }}\"".into())
        }
        _ => None,
    }
}
