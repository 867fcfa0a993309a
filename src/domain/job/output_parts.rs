//! The parts as `output` sees them. They are in the store, so a job whose `output` reads them ends in a step of its own,
//! after its last part is stored.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

use super::progress::Part;
use super::stage::Fetching;
use super::{Effects, Job};
use crate::base::time::Time;
use crate::expression::ScopePart;
use crate::formats::reply::Reply;

pub const PARTS_IN_OUTPUT: usize = 100;

impl Part {
    /// For a kept poll reply, of which no more is stored than its description and its body.
    pub fn described_reply(&self) -> Arc<Reply> {
        let content_type = self.content_type.as_ref().and_then(|text| HeaderValue::try_from(text).ok());
        let headers = HeaderMap::from_iter(content_type.map(|value| (CONTENT_TYPE, value)));
        let url = Url::parse("about:blank").expect("it is a URL");
        Arc::new(Reply::new(Method::GET, self.code, headers, Bytes::new(), url))
    }
}

impl Job {
    pub(super) fn output_reads_parts(&self) -> bool {
        self.spec.output.as_ref().is_some_and(|output| output.reads_parts)
    }

    /// Whether all that the job still needs is [`Job::give_parts`].
    pub fn wants_parts(&self) -> bool {
        let has_fetched_all =
            |fetching: &Fetching| fetching.open.is_empty() && fetching.next.entry as usize >= self.spec.fetch.len();
        self.fetching().is_some_and(has_fetched_all)
    }

    /// Ends the job. `parts` are its first, in their order.
    pub fn give_parts(&mut self, parts: Vec<ScopePart>, now: Time) -> Effects {
        self.change(|job| job.end_with_parts(None, parts, now))
    }
}
