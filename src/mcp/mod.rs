//! The Model Context Protocol at `/mcp`: presets are tools, and jobs are tasks.
//!
//! Nothing is kept between requests, so any node can answer any of them, after a restart too.

mod message;
mod outcome;
mod tasks;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use rmcp::model::{
    DiscoverResult, ErrorData, Implementation, InitializeResult, JsonObject, ProtocolVersion, ServerCapabilities,
    ServerResult, TASKS_EXTENSION_ID, ToolsCapability,
};

use self::message::Call;
use crate::service::{Error, Service};
use crate::tenants::Principal;
use crate::web::body::Body;
use crate::web::caller::ReadingCaller;
use crate::web::{Problem, Shared, Web};

const INSTRUCTIONS: &str = "These tools start slow work that may cost money, and each call starts it anew. If a call \
                            gives a job that has not ended, do not repeat it: call wait_for_job with the job's id.";

/// One request's way to the service.
struct Agent<'a> {
    service: &'a Service,
    caller: &'a Principal,
    /// Where the caller reached polld, for the links of a server that has no public URL.
    origin: String,
}

pub fn router() -> Router<Arc<Web>> {
    Router::new().route("/mcp", post(answer))
}

async fn answer(State(web): Shared, ReadingCaller(caller): ReadingCaller, headers: HeaderMap, body: Body) -> Response {
    let call = match Call::read(body.json()) {
        Ok(Some(call)) => call,
        Ok(None) => return StatusCode::ACCEPTED.into_response(),
        Err(error) => return message::refuse(error),
    };
    // A call may wait for long, and the memory for bodies is shared.
    drop(body);
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let agent = Agent { service: &web.service, caller: &caller, origin: format!("http://{host}") };
    let result = match call.check(&headers) {
        Ok(()) => agent.dispatch(&call).await,
        Err(error) => Err(error),
    };
    call.reply(result)
}

impl Agent<'_> {
    async fn dispatch(&self, call: &Call) -> Result<ServerResult, ErrorData> {
        Ok(match call.method.as_str() {
            "initialize" => {
                let asked = call.text("protocolVersion")?;
                let mut known = ProtocolVersion::KNOWN_VERSIONS.iter().filter(|version| version.has_initialize());
                let agreed = known.find(|version| version.as_str() == asked).cloned();
                let version = agreed.unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE);
                ServerResult::InitializeResult(description(false).with_protocol_version(version))
            }
            "server/discover" => {
                let versions = ProtocolVersion::KNOWN_VERSIONS.to_vec();
                ServerResult::DiscoverResult(DiscoverResult::from_server_info(versions, description(true)))
            }
            "ping" if !call.is_modern() => ServerResult::empty(()),
            "tools/list" => ServerResult::ListToolsResult(self.list_tools().await?),
            "tools/call" => self.call_tool(call).await?,
            "tasks/get" => ServerResult::GetTaskResult(self.get_task(call).await?),
            "tasks/cancel" => self.cancel_task(call).await.map(ServerResult::task_ack)?,
            // A job never asks for input, so there is nothing that an update could answer.
            "tasks/update" => self.task_job(call).await.map(drop).map(ServerResult::task_ack)?,
            _ => return Err(message::no_such_method()),
        })
    }
}

fn description(has_tasks: bool) -> InitializeResult {
    let mut capabilities = ServerCapabilities::default();
    capabilities.tools = Some(ToolsCapability::default());
    capabilities.extensions = has_tasks.then(|| [(TASKS_EXTENSION_ID.to_owned(), JsonObject::new())].into());
    InitializeResult::new(capabilities)
        .with_server_info(Implementation::new("polld", env!("CARGO_PKG_VERSION")))
        .with_instructions(INSTRUCTIONS)
}

/// The service's refusal, in the words that the API has for it.
fn protocol_error(error: Error) -> ErrorData {
    let problem = Problem::from(error);
    match problem.status {
        500.. => ErrorData::internal_error(problem.detail, None),
        _ => ErrorData::invalid_params(problem.detail, None),
    }
}

fn object(value: serde_json::Value) -> JsonObject {
    if let serde_json::Value::Object(members) = value { members } else { JsonObject::new() }
}
