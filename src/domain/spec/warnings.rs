//! What is almost surely wrong with a job that is accepted all the same.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wire::{JobRequest, RequestFields, RuleFields, Strings, Values};
use crate::base::text::excerpt;
use crate::domain::input::scalar_text;
use crate::domain::keywords::{Phase, Verdict};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("it is valid")
}

static OWN_NAME_IN_BRACES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\{\{ *((vars|steps|files)\.[A-Za-z0-9_]|job_id|remote_id|callback_url)"));
static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{\{.*?\}\}"));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{[A-Za-z0-9_.-]+\}|<[A-Za-z0-9_-]+>|/:[A-Za-z_]+"));
static ERROR_CODE_TEST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(^|[ (])code *(==|>=|>|in) *[\[(]? *[345][0-9][0-9]"));
static BARE_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ *(submit\.(body|headers|xml)|steps\.|vars\.|body\.)"));
static SHELL_VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{[A-Za-z_][A-Za-z0-9_]*(:-[^}]*)?\}"));
/// Bodies and vars may hold scripts, so there only a JSON string that is a variable and little else counts.
static QUOTED_SHELL_VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(^|[^\\])"(Bearer )?\$\{[A-Za-z_][A-Za-z0-9_]*\}""#));
static LEADING_REMOTE_ID: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ *\{\{ *remote_id *\}\}"));

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    #[schema(example = "poll.url")]
    pub field: String,
    pub message: String,
}

/// `None` for a job with nothing to warn of.
pub fn warnings(job: &JobRequest) -> Option<Vec<Warning>> {
    let mut found = Vec::new();
    let mut warn = |field: String, message: String| found.push(Warning { field, message });
    if let Some(kind) = job.submit.as_ref().and_then(body_with_template) {
        let message = "is sent exactly as written, {{ … }} included; put templates in submit.fill";
        warn(format!("submit.{kind}"), message.into());
    }
    if job.cancel_on_timeout == Some(true) && job.cancel.is_none() {
        warn("cancel_on_timeout".into(), "does nothing, as the job has no cancel request".into());
    }
    if job.remote_id.as_ref().and_then(scalar_text).is_some_and(|id| BARE_PATH.is_match(&id) && !id.contains("{{")) {
        warn("remote_id".into(), "is taken as the id itself; to read it from a reply, put it in {{ … }}".into());
    }
    for field in fields_with_shell_variables(job) {
        let message = "holds a ${…}, which is sent as it is: polld reads no environment variables. Put the value in \
                       vars or a credential, and write {{ vars.NAME }}";
        warn(field, message.into());
    }
    for (field, request) in requests(job) {
        // A preset that does this expects a whole URL as the id.
        let has_base = job.base_url.is_some() && job.preset.is_none();
        if has_base && request.url.as_ref().is_some_and(|url| LEADING_REMOTE_ID.is_match(url)) {
            let message = "starts with {{, so it is followed as a link and not appended to base_url; for a path under \
                           base_url, write /{{ remote_id }}";
            warn(format!("{field}.url"), message.into());
        }
        if let Some(placeholder) = request.url.as_deref().and_then(placeholder_in) {
            let message = format!("`{placeholder}` is sent as it is; a template is written {{{{ remote_id }}}}");
            warn(format!("{field}.url"), message);
        }
    }
    for (index, rule) in job.rules.iter().flatten().enumerate() {
        if rule.codes.as_ref().is_none_or(Vec::is_empty)
            && rule.when.as_ref().is_some_and(|when| ERROR_CODE_TEST.is_match(when))
        {
            let message =
                "tests for an error code, but a rule with no codes sees only 2xx replies; list the code in codes";
            warn(format!("rules[{index}].when"), message.into());
        }
        if job.until.is_none() && status_word_can_overrule(job, index) {
            let message = "does not hold a success back: where it is false, a status word such as \"done\" still ends \
                           the job; add a last rule, {\"then\": \"pending\"}, after any for failures";
            warn(format!("rules[{index}].when"), message.into());
        }
    }
    Some(found).filter(|found| !found.is_empty())
}

/// Whether the rule at `index` names a condition for success, and a 200 that fails it is left to the status word.
fn status_word_can_overrule(job: &JobRequest, index: usize) -> bool {
    let rules = job.rules.as_deref().unwrap_or_default();
    let sees_200 = |rule: &RuleFields| {
        rule.codes.as_ref().is_none_or(|codes| codes.is_empty() || codes.contains(&200))
            && rule.phases.as_ref().is_none_or(|phases| phases.is_empty() || phases.contains(&Phase::Poll))
    };
    let takes_the_rest = |rule: &RuleFields| match &rule.when {
        Some(when) => rule.then == Verdict::Pending && (when.contains("not ") || when.contains("!=")),
        None => true,
    };
    let means_the_word = job.preset.is_some() || job.status.as_ref().is_some_and(|status| status.succeeded.is_some());
    let rule = &rules[index];
    rule.then == Verdict::Succeeded
        && sees_200(rule)
        && !means_the_word
        && !rules.iter().any(|other| sees_200(other) && takes_the_rest(other))
}

fn fields_with_shell_variables(job: &JobRequest) -> Vec<String> {
    let in_text = |text: &str| text.contains("${") && SHELL_VARIABLE.is_match(text);
    let in_json = |text: &str| text.contains("${") && QUOTED_SHELL_VARIABLE.is_match(text);
    let in_headers = |field: &str, headers: &Option<Strings>| -> Vec<String> {
        let found = headers.iter().flatten().filter(|(_, value)| value.as_deref().is_some_and(in_text));
        found.map(|(name, _)| format!("{field}headers.{name}")).collect()
    };
    let in_values = |field: &str, name: &str, values: &Option<Values>| -> Vec<String> {
        let found =
            values.iter().flatten().filter(|(_, value)| value.as_ref().is_some_and(|json| in_json(json.text())));
        found.map(|(key, _)| format!("{field}{name}.{key}")).collect()
    };
    let mut fields = [in_headers("", &job.headers), in_values("", "vars", &job.vars)].concat();
    fields.extend(job.base_url.as_deref().is_some_and(in_text).then(|| "base_url".into()));
    if let Some(webhook) = &job.webhook {
        fields.extend(webhook.url.as_deref().is_some_and(in_text).then(|| "webhook.url".into()));
        fields.extend(in_headers("webhook.", &webhook.headers));
    }
    for (field, request) in requests(job) {
        let field = field + ".";
        fields.extend(request.url.as_deref().is_some_and(in_text).then(|| format!("{field}url")));
        fields.extend(request.json.as_ref().is_some_and(|json| in_json(json.text())).then(|| format!("{field}json")));
        fields.extend(in_headers(&field, &request.headers));
        fields.extend(in_values(&field, "query", &request.query));
        fields.extend(in_values(&field, "form", &request.form));
    }
    fields
}

/// Other names in braces are left alone: they may be meant for the upstream's own templates.
fn body_with_template(submit: &RequestFields) -> Option<&'static str> {
    let has_template = |text: &str| text.contains("{{") && OWN_NAME_IN_BRACES.is_match(text);
    let mut form = submit.form.iter().flatten().filter_map(|(_, value)| value.as_ref());
    [
        ("json", submit.json.as_ref().is_some_and(|json| has_template(json.text()))),
        ("form", form.any(|value| has_template(value.text()))),
        ("text", submit.text.as_deref().is_some_and(has_template)),
    ]
    .into_iter()
    .find_map(|(kind, has_one)| has_one.then_some(kind))
}

/// A placeholder of the kind that API references use. The query is not looked at, since a warning would show it.
fn placeholder_in(url: &str) -> Option<String> {
    if url.contains("${") || (!url.contains(['{', '<']) && !url.contains("/:")) {
        return None;
    }
    let literal = TEMPLATE.replace_all(url, "x");
    let path = literal.split('?').next()?.rsplit('@').next()?;
    PLACEHOLDER.find(path).map(|found| excerpt(found.as_str().trim_start_matches('/')))
}

fn requests(job: &JobRequest) -> impl Iterator<Item = (String, &RequestFields)> {
    let steps = job
        .prepare
        .iter()
        .flatten()
        .enumerate()
        .map(|(index, step)| (format!("prepare[{index}].request"), &step.request));
    let entries = job
        .fetch
        .iter()
        .flatten()
        .enumerate()
        .map(|(index, entry)| (format!("fetch[{index}].request"), &entry.request));
    let named = [("submit", &job.submit), ("poll", &job.poll), ("cancel", &job.cancel)];
    let named = named.into_iter().filter_map(|(name, request)| Some((name.to_owned(), request.as_ref()?)));
    let shared = job.poll_many.iter().filter_map(|many| Some(("poll_many.request".to_owned(), many.request.as_ref()?)));
    steps.chain(named).chain(shared).chain(entries)
}
