//! A reply's `url` shows its query, so a resume or a rerun may add a formula that reads one only if its caller knows
//! the job's queries. One request's URL can lead to the next, so those of all its requests count.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::secrets::{Amendment, Occasion, scalars};
use crate::domain::input::Invalid;
use crate::domain::job::Job;
use crate::domain::spec::{Presets, values_in};

/// These bound the search. What lies beyond them counts as unknown.
const MAX_BYTES_SEARCHED: usize = 1 << 20;
const MAX_VALUES_SOUGHT: usize = 1000;

impl Job {
    pub(super) fn withhold_queries(&self, amendment: Amendment, presets: &Presets) -> Result<(), Invalid> {
        let Some(reader) = amendment.amended.new_url_reader(amendment.stored)? else { return Ok(()) };
        let known = self.text_known_to_caller(amendment, presets);
        let known = &known[..known.floor_char_boundary(MAX_BYTES_SEARCHED)];
        let mut sought = 0;
        let mut is_known = |value: &str| {
            sought += 1;
            let decoded = percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned();
            sought <= MAX_VALUES_SOUGHT && (known.contains(value) || known.contains(&decoded))
        };

        // A later rerun brings back what earlier resumes have replaced.
        let mut on_a_rerun = amendment.amended.clone();
        self.progress.own_naming.clone().into_iter().for_each(|naming| naming.restore(&mut on_a_rerun));
        let mut written = amendment.amended.written_query_values().into_iter().chain(on_a_rerun.written_query_values());
        if let Some((field, _)) = written.find(|(_, value)| !is_known(value)) {
            let why =
                format!("may hold a secret, which {reader} can read in a URL; give it again, there or in any var");
            return Err(Invalid::new(field, why));
        }

        // These may have been asked for with a value that the job no longer has. A rerun sees none of them.
        let mut asked = self.replies.iter().filter_map(|(_, reply)| reply.url.query()).flat_map(values_in);
        if matches!(amendment.occasion, Occasion::Resume { .. }) && !asked.all(is_known) {
            let why = "can read a URL that the job has asked for, whose query may hold a secret; give that query's \
                       values in any var, or name the member that is needed, such as `body`";
            return Err(Invalid::new(reader, why));
        }
        Ok(())
    }

    /// What stands in a reply is no secret from a formula either.
    fn text_known_to_caller(&self, amendment: Amendment, presets: &Presets) -> String {
        let preset = amendment.amended.preset.as_deref().and_then(|name| presets.find(name));
        let given = serde_json::json!([amendment.overlay, preset.map(|preset| &preset.job)]);
        let text_of = |scalar: &Value| scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned);
        let mut known: Vec<_> = scalars(&given).into_iter().filter(|scalar| !scalar.is_null()).map(text_of).collect();
        known.extend([self.id_for_upstream().to_string(), self.progress.remote_id().unwrap_or_default()]);
        for (_, reply) in &self.replies {
            let body = Some(&reply.body[..]).filter(|body| body.len() <= MAX_BYTES_SEARCHED);
            let texts = reply.headers.values().map(|value| value.as_bytes()).chain(body);
            known.extend(texts.map(|text| String::from_utf8_lossy(text).into_owned()));
        }
        known.join("\n")
    }
}
