//! Registers many jobs, in as few requests as the server takes.

use http::Method;
use serde::Deserialize;

use super::client::{ApiProblem, Client};
use super::received::Received;
use crate::cli::console::Error;
use crate::domain::view::JobView;
use crate::formats::json::Json;

/// The most that the server takes at a time.
pub const BATCH_JOBS: usize = 1000;
/// Half of what the server takes, which leaves room for the JSON around the jobs.
const BATCH_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
struct BatchReply {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    job: Option<Received<JobView>>,
    error: Option<ApiProblem>,
}

/// For each job, given as JSON, what the server made of it. A refusal's `field` and `detail` start at the job.
pub async fn register(
    client: &Client,
    mut jobs: &[String],
    defaults: Option<&Json>,
) -> Result<Vec<Result<Received<JobView>, ApiProblem>>, Error> {
    let mut outcomes = Vec::with_capacity(jobs.len());
    let defaults = defaults.map_or("null", Json::text);
    while !jobs.is_empty() {
        let batch;
        (batch, jobs) = jobs.split_at(batch_length(jobs, defaults));
        let body = format!(r#"{{"defaults":{defaults},"jobs":[{}]}}"#, batch.join(","));
        let reply: BatchReply = client.call(client.request(Method::POST, &["jobs", "batch"], &[]).body(body)).await?;
        for (index, item) in reply.items.into_iter().enumerate() {
            outcomes.push(item.job.ok_or_else(|| without_index(item.error.unwrap_or_default(), index)));
        }
    }
    Ok(outcomes)
}

fn without_index(problem: ApiProblem, index: usize) -> ApiProblem {
    let prefix = format!("jobs[{index}]");
    let strip = |text: &str| text.trim_start_matches(&prefix).trim_start_matches(['.', ':', ' ']).to_owned();
    ApiProblem { field: strip(&problem.field), detail: strip(&problem.detail), code: problem.code }
}

/// How many of the first jobs go in one request. The server counts the defaults once for each.
fn batch_length(jobs: &[String], defaults: &str) -> usize {
    let mut bytes = 0;
    let fits = |job: &&String| {
        bytes += job.len() + defaults.len();
        bytes <= BATCH_BYTES
    };
    jobs.iter().take(BATCH_JOBS).take_while(fits).count().max(1)
}
