//! Lays one job over another: objects merge, lists replace, and the upper job's rules go first.

use indexmap::IndexMap;

use super::wire::{
    JobRequest, PollManyFields, RequestFields, RetryFields, StatusFields, StrategyFields, Strings, Values,
    WebhookFields,
};
use crate::formats::json::{Json, Kind};

fn both<T>(upper: Option<T>, lower: Option<T>, merge: impl FnOnce(T, T) -> T) -> Option<T> {
    match (upper, lower) {
        (Some(upper), Some(lower)) => Some(merge(upper, lower)),
        (upper, lower) => upper.or(lower),
    }
}

pub fn json(upper: Json, lower: Json) -> Json {
    if (upper.kind(), lower.kind()) != (Kind::Object, Kind::Object) {
        return upper;
    }
    let mut members: IndexMap<_, _> = lower.members().collect();
    for (name, value) in upper.members() {
        let value = match members.get(&name) {
            Some(under) => json(value, under.clone()),
            None => value,
        };
        members.insert(name, value);
    }
    let merged = serde_json::to_vec(&members).ok().and_then(|text| Json::parse(text.into()));
    merged.unwrap_or_else(|| upper.clone())
}

fn values(upper: Values, mut lower: Values) -> Values {
    for (name, value) in upper {
        let under = lower.entry(name).or_default();
        *under = both(value, under.take(), json);
    }
    lower
}

fn strings<T>(
    upper: IndexMap<String, Option<T>>,
    mut lower: IndexMap<String, Option<T>>,
) -> IndexMap<String, Option<T>> {
    lower.extend(upper.into_iter().filter(|(_, value)| value.is_some()));
    lower
}

fn headers(upper: Strings, mut lower: Strings) -> Strings {
    let is_replaced =
        |name: &str| upper.iter().any(|(given, value)| value.is_some() && given.trim().eq_ignore_ascii_case(name));
    lower.retain(|name, _| !is_replaced(name));
    strings(upper, lower)
}

fn request(upper: RequestFields, lower: RequestFields) -> RequestFields {
    let multipart = upper.multipart.filter(|fields| !fields.is_empty());
    let has_other_body = upper.text.is_some() || upper.file.is_some() || multipart.is_some();
    let has_body = upper.json.is_some() || upper.form.is_some() || has_other_body;
    RequestFields {
        url: upper.url.or(lower.url),
        method: upper.method.or(lower.method),
        query: both(upper.query, lower.query, values),
        headers: both(upper.headers, lower.headers, headers),
        // A body of another kind takes the place of the lower one.
        json: if has_body && upper.json.is_none() { None } else { both(upper.json, lower.json, json) },
        form: if has_body && upper.form.is_none() { None } else { both(upper.form, lower.form, values) },
        // Only JSON and a form have members for the lower one's `fill` to join.
        fill: if has_other_body { upper.fill } else { both(upper.fill, lower.fill, json) },
        text: if has_body { upper.text } else { lower.text },
        file: if has_body { upper.file } else { lower.file },
        multipart: if has_body { multipart } else { lower.multipart },
        timeout: upper.timeout.or(lower.timeout),
        idempotent: upper.idempotent.or(lower.idempotent),
        idempotent_methods: upper.idempotent_methods.or(lower.idempotent_methods),
    }
}

fn poll_many(upper: PollManyFields, lower: PollManyFields) -> PollManyFields {
    // `pending` and `reply` take each other's place.
    let has_either = upper.pending.is_some() || upper.reply.is_some();
    PollManyFields {
        request: both(upper.request, lower.request, request),
        items: upper.items.or(lower.items),
        id: upper.id.or(lower.id),
        max: upper.max.or(lower.max),
        pending: if has_either { upper.pending } else { lower.pending },
        reply: if has_either { upper.reply } else { lower.reply },
    }
}

fn status(upper: StatusFields, lower: StatusFields) -> StatusFields {
    let words = |upper: Option<Vec<Json>>, lower| upper.filter(|words| !words.is_empty()).or(lower);
    StatusFields {
        from: upper.from.or(lower.from),
        succeeded: words(upper.succeeded, lower.succeeded),
        failed: words(upper.failed, lower.failed),
        canceled: words(upper.canceled, lower.canceled),
        pending: words(upper.pending, lower.pending),
    }
}

fn strategy(upper: StrategyFields, lower: StrategyFields) -> StrategyFields {
    StrategyFields {
        initial_interval: upper.initial_interval.or(lower.initial_interval),
        max_interval: upper.max_interval.or(lower.max_interval),
        multiplier: upper.multiplier.or(lower.multiplier),
        jitter: upper.jitter.or(lower.jitter),
        max_wait: upper.max_wait.or(lower.max_wait),
        max_attempts: upper.max_attempts.or(lower.max_attempts),
        initial_delay: upper.initial_delay.or(lower.initial_delay),
        final_poll: upper.final_poll.or(lower.final_poll),
        adaptive: upper.adaptive.or(lower.adaptive),
        function: upper.function.or(lower.function),
    }
}

fn retry(upper: RetryFields, lower: RetryFields) -> RetryFields {
    RetryFields {
        retry_on_status: upper.retry_on_status.or(lower.retry_on_status),
        max_retries: upper.max_retries.or(lower.max_retries),
        strategy: upper.strategy.or(lower.strategy),
        base_delay_seconds: upper.base_delay_seconds.or(lower.base_delay_seconds),
        max_delay_seconds: upper.max_delay_seconds.or(lower.max_delay_seconds),
        jitter: upper.jitter.or(lower.jitter),
        not_found_grace_seconds: upper.not_found_grace_seconds.or(lower.not_found_grace_seconds),
    }
}

fn webhook(upper: WebhookFields, lower: WebhookFields) -> WebhookFields {
    WebhookFields {
        url: upper.url.or(lower.url),
        headers: both(upper.headers, lower.headers, headers),
        secret: upper.secret.or(lower.secret),
        retry_schedule: upper.retry_schedule.or(lower.retry_schedule),
        events: upper.events.or(lower.events),
        links: upper.links.or(lower.links),
    }
}

impl JobRequest {
    /// A job of a batch, over the batch's defaults. One that names work which has begun must not pay for more.
    pub fn over_defaults(self, mut defaults: JobRequest) -> JobRequest {
        let names_work = self.remote_id.is_some() || self.poll.as_ref().is_some_and(|poll| poll.url.is_some());
        if names_work && self.submit.is_none() {
            defaults.prepare = None;
            defaults.submit = None;
            defaults.remote_id = None;
            defaults.poll_many.take_if(|_| self.remote_id.is_none());
        }
        self.over(defaults)
    }

    pub fn over(self, lower: JobRequest) -> JobRequest {
        // `status` and `until` take each other's place.
        let lower_status = lower.status.filter(|_| self.until.is_none());
        let lower_until = lower.until.filter(|_| self.status.as_ref().is_none_or(StatusFields::is_empty));
        JobRequest {
            schema: self.schema,
            preset: self.preset.or(lower.preset),
            base_url: self.base_url.or(lower.base_url),
            headers: both(self.headers, lower.headers, headers),
            vars: both(self.vars, lower.vars, values),
            fixed_vars: lower.fixed_vars,
            lets: both(self.lets, lower.lets, strings),
            credential: self.credential.or(lower.credential),
            trusted_origins: self.trusted_origins.or(lower.trusted_origins),
            cookies: self.cookies.or(lower.cookies),
            files: both(self.files, lower.files, strings),
            prepare: self.prepare.or(lower.prepare),
            submit: both(self.submit, lower.submit, request),
            remote_id: self.remote_id.or(lower.remote_id),
            poll: both(self.poll, lower.poll, request),
            poll_many: both(self.poll_many, lower.poll_many, poll_many),
            status: both(self.status, lower_status, status),
            until: self.until.or(lower_until),
            rules: both(self.rules, lower.rules, |upper, lower| [upper, lower].concat()),
            strategy: both(self.strategy, lower.strategy, strategy),
            retry: both(self.retry, lower.retry, retry),
            progress: self.progress.or(lower.progress),
            keep_replies: self.keep_replies.or(lower.keep_replies),
            output: both(self.output, lower.output, json),
            fetch: self.fetch.or(lower.fetch),
            cancel: both(self.cancel, lower.cancel, request),
            cancel_on_timeout: self.cancel_on_timeout.or(lower.cancel_on_timeout),
            webhook: both(self.webhook, lower.webhook, webhook),
            notify: self.notify.or(lower.notify),
            upstream: self.upstream.or(lower.upstream),
            kind: self.kind.or(lower.kind),
            group: self.group.or(lower.group),
            labels: both(self.labels, lower.labels, strings),
            metadata: both(self.metadata, lower.metadata, json),
            idempotency_key: self.idempotency_key.or(lower.idempotency_key),
        }
    }
}
