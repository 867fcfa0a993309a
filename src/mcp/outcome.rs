//! A job as the result of a tool: its state, its small texts, and links to the rest.

use bytes::Bytes;
use futures_util::TryStreamExt;
use rmcp::model::{CallToolResult, ContentBlock, Resource};
use serde::Serialize;

use super::Agent;
use crate::base::id::JobId;
use crate::domain::keywords::State;
use crate::domain::links::LinksRequest;
use crate::domain::spec::WAIT_TOOL;
use crate::domain::view::{ErrorView, JobView};
use crate::formats::json::Json;
use crate::service::{Error, StoredBody};

/// What one result may take of a model's context.
const MAX_TEXT_BYTES: u64 = 32 * 1024;
const MAX_PARTS: u32 = 100;

/// What an agent sees of a job.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct AgentSummary<'a> {
    id: JobId,
    state: State,
    progress: Option<&'a Json>,
    output: Option<&'a Json>,
    error: Option<&'a ErrorView>,
}

/// The first block repeats `structuredContent`, which many clients do not show to their model.
fn summarize(job: &JobView, rest: Vec<ContentBlock>) -> CallToolResult {
    let summary = AgentSummary {
        id: job.id,
        state: job.state,
        progress: job.progress.as_ref().filter(|_| !job.state.has_ended()),
        output: job.output.as_ref(),
        error: job.error.as_ref(),
    };
    let text = serde_json::to_string(&summary).expect("a summary has string keys");
    let mut result = CallToolResult::success([vec![ContentBlock::text(text)], rest].concat());
    result.structured_content = serde_json::to_value(&summary).ok();
    result.is_error = Some(job.state.has_ended() && job.state != State::Succeeded);
    result
}

impl Agent<'_> {
    /// This is no error, or a model would start the work again.
    pub(super) fn unfinished(job: &JobView) -> CallToolResult {
        let advice = format!("Do not start this work again. For its result, call {WAIT_TOOL} with this id.");
        summarize(job, vec![ContentBlock::text(advice)])
    }

    /// A job's result is its parts or, if it succeeded with none, its last reply.
    pub(super) async fn result_of(&self, id: JobId, job: &JobView) -> Result<CallToolResult, Error> {
        if !job.state.has_ended() {
            return Ok(Agent::unfinished(job));
        }
        let part_count = job.part_count.unwrap_or(0);
        let has_reply = job.state == State::Succeeded && job.response.as_ref().is_some_and(|reply| reply.size > 0);
        let wanted: Vec<Option<u32>> = match part_count {
            0 if has_reply => vec![None],
            _ => (0..part_count.min(MAX_PARTS)).map(Some).collect(),
        };
        let links = self.service.links(self.caller, id, &LinksRequest::default()).await?;
        let mut blocks = Vec::new();
        let mut bytes_left = MAX_TEXT_BYTES;
        for part in wanted {
            let (download, link) = match part {
                Some(index) => (self.service.part(self.caller, id, index).await?, links.parts.get(index as usize)),
                None => (self.service.result(self.caller, id).await?, links.result.as_ref()),
            };
            let link = link.map(|link| self.resource(link, &download));
            match text_of(download, bytes_left).await {
                Some(text) => {
                    bytes_left = bytes_left.saturating_sub(text.len() as u64);
                    blocks.push(ContentBlock::text(text));
                }
                None => blocks.extend(link.map(ContentBlock::resource_link)),
            }
        }
        if part_count > MAX_PARTS {
            let rest = format!("`polld jobs download {id}` gets them all");
            blocks.push(ContentBlock::text(format!(
                "These are only the first {MAX_PARTS} of {part_count} parts; {rest}."
            )));
        }
        Ok(summarize(job, blocks))
    }

    fn resource(&self, link: &str, download: &StoredBody) -> Resource {
        let origin = if link.starts_with('/') { self.origin.as_str() } else { "" };
        let mut resource = Resource::new(format!("{origin}{link}"), &download.filename).with_size(download.size);
        resource.mime_type = download.content_type.clone();
        resource
    }
}

/// `None` unless it is text in UTF-8 that fits. What cannot be read just now is left for its link.
async fn text_of(download: StoredBody, most_bytes: u64) -> Option<String> {
    let is_media =
        |kind: &str| ["image/", "audio/", "video/", "application/pdf"].iter().any(|media| kind.starts_with(media));
    if download.size > most_bytes || download.coding.is_some() || download.content_type.as_deref().is_some_and(is_media)
    {
        return None;
    }
    let pieces: Vec<Bytes> = download.read_all().try_collect().await.ok()?;
    String::from_utf8(pieces.concat()).ok().filter(|text| !text.contains('\0'))
}
