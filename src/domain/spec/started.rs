//! Compiles a stored job whose submit is behind it.
//!
//! Jobs that come from one program differ mostly in the submit's body, the webhook, the labels and the metadata. The
//! first is of no more use and the others are quick to read, so all the rest is compiled once and shared.

use std::cell::RefCell;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{JobSpec, PublicSpec, Webhook, given_labels};
use crate::base::recent::Recent;

/// Enough for the largest preset.
const MAX_SHARED_BYTES: usize = 8 * 1024;
const BODY_FIELDS: [&str; 6] = ["json", "form", "text", "fill", "file", "multipart"];

type Members<'a> = IndexMap<&'a str, &'a RawValue>;

impl JobSpec {
    /// `stored` is the JSON of the job's `JobRequest`. The result has no body for the submit, so the job must not start
    /// with it. `None` if the job has no submit, or cannot be read: [`JobSpec::compile`] then says why.
    pub fn compile_started(stored: &[u8]) -> Option<JobSpec> {
        thread_local!(static RECENT: RefCell<Recent<JobSpec>> = Recent::new(MAX_SHARED_BYTES));

        let mut members: Members = serde_json::from_str(std::str::from_utf8(stored).ok()?).ok()?;
        let mut submit: Members = take(&mut members, "submit")??;
        submit.retain(|name, _| !BODY_FIELDS.contains(name));
        let submit = to_raw_value(&submit).ok()?;
        let webhook = take(&mut members, "webhook")?.map(Webhook::new).transpose().ok()?;
        let labels = take(&mut members, "labels")?.as_ref().map(given_labels);
        let metadata = take(&mut members, "metadata")?;
        members.insert("submit", &submit);

        let compile = |source: &str| JobSpec::compile(&mut serde_json::from_str(source).map_err(drop)?).map_err(drop);
        let shared = Recent::get_or_compile(&RECENT, &serde_json::to_string(&members).ok()?, compile).ok()?;
        let public = PublicSpec { labels, metadata, ..shared.public.clone() };
        Some(JobSpec { shape: shared.shape.clone(), webhook, public })
    }
}

/// `Some(None)` if there is no such member, and `None` if it cannot be read.
fn take<'a, T: Deserialize<'a>>(members: &mut Members<'a>, name: &str) -> Option<Option<T>> {
    members.shift_remove(name).map_or(Some(None), |value| serde_json::from_str(value.get()).ok())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;

    fn started(name: &str, changes: Value) -> JobSpec {
        let mut job = json!({
            "base_url": "https://a.example/v1",
            "vars": {"token": "t"},
            "submit": {"url": "jobs", "json": {"name": name}, "fill": {"id": "{{ job_id }}"}},
            "poll": {"url": "jobs/{{ submit.body.id }}"},
            "webhook": {"url": format!("https://me.example/{name}")},
            "labels": {"name": name, "absent": null},
            "metadata": [name],
        });
        job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        JobSpec::compile_started(job.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn jobs_that_share_a_shape_keep_their_own_webhook_labels_and_metadata() {
        let (first, second) = (started("first", json!({})), started("second", json!({})));
        assert!(Arc::ptr_eq(&first.shape, &second.shape));
        assert_eq!(second.webhook.unwrap().receiver.url.as_str(), "https://me.example/second");
        assert_eq!(json!(second.public.labels), json!({"name": "second"}));
        assert_eq!(second.public.metadata.unwrap().text(), r#"["second"]"#);

        let bare = started("third", json!({"webhook": null, "labels": null, "metadata": null}));
        assert!(Arc::ptr_eq(&first.shape, &bare.shape));
        assert!(bare.webhook.is_none() && bare.public.labels.is_none() && bare.public.metadata.is_none());
    }

    #[test]
    fn any_other_difference_is_another_shape() {
        let usual = started("job", json!({}));
        for change in [
            json!({"vars": {"token": "u"}}),
            json!({"base_url": "https://b.example/v1"}),
            json!({"submit": {"url": "https://b.example/jobs"}}),
            json!({"credential": "other"}),
            json!({"group": "other"}),
        ] {
            assert!(!Arc::ptr_eq(&usual.shape, &started("job", change.clone()).shape), "{change}");
        }
    }
}
