//! The tools: one for each preset with `tool`, and two for the jobs that those start.

use std::time::Duration;

use rmcp::model::{
    CallToolResult, ContentBlock, CreateTaskResult, ErrorData, JsonObject, ListToolsResult, ServerResult, Tool,
    ToolAnnotations,
};
use serde::Deserialize;
use serde_json::json;

use super::message::Call;
use super::{Agent, object, protocol_error, tasks};
use crate::base::id::JobId;
use crate::domain::input::{self, Invalid};
use crate::domain::spec::{CANCEL_TOOL, KEY_ARGUMENT, Preset, WAIT_TOOL};
use crate::formats::json::{Json, Kind};
use crate::service::{Action, Admitted, Error, NO_SUCH_JOB};
use crate::tenants::Permission;
use crate::web::Problem;

/// Clients commonly give up on a request after 60 s.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobArgument {
    id: String,
}

impl Agent<'_> {
    /// Only those that the caller's role may call.
    pub(super) async fn list_tools(&self) -> Result<ListToolsResult, ErrorData> {
        let wait = "Waits up to 45 seconds for a job to end, and gives its state and its result. It starts no work, so \
                    call it again for as long as the job has not ended.";
        let mut tools = vec![job_tool(WAIT_TOOL, wait).annotate(ToolAnnotations::new().read_only(true))];
        if self.caller.may(Permission::Write) {
            let cancel = job_tool(CANCEL_TOOL, "Cancels a job, and the work that it started where that can be done.");
            tools.push(cancel.annotate(ToolAnnotations::new().idempotent(true)));
            let presets = self.service.list_presets(self.caller).await.map_err(protocol_error)?;
            tools.extend(presets.iter().filter(|preset| preset.tool).map(preset_tool));
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    pub(super) async fn call_tool(&self, call: &Call) -> Result<ServerResult, ErrorData> {
        let name = call.text("name")?;
        let arguments = call.param("arguments").or_else(|| Json::parse("{}".into()));
        let arguments = arguments.filter(|arguments| arguments.kind() == Kind::Object);
        let arguments =
            arguments.ok_or_else(|| ErrorData::invalid_params("params.arguments must be an object", None))?;
        let result = match name.as_str() {
            WAIT_TOOL => self.wait_for_job(&arguments).await,
            CANCEL_TOOL => self.cancel_job(&arguments).await,
            _ => match self.start(&self.tool_preset(&name).await?, &arguments).await {
                Ok(job) if call.declares_tasks() => {
                    return Ok(ServerResult::CreateTaskResult(CreateTaskResult::new(tasks::task(&job.view))));
                }
                // The work has begun, so the agent must get its id even if the database has just gone away.
                Ok(job) => {
                    Ok(self.result_within(job.view.id, PATIENCE).await.unwrap_or_else(|_| Agent::unfinished(&job.view)))
                }
                Err(error) => Err(error),
            },
        };
        // A refusal is a result, not an error of the protocol, so that the model reads it and can mend its call.
        let refusal = |error| CallToolResult::error(vec![ContentBlock::text(Problem::from(error).detail)]);
        Ok(ServerResult::CallToolResult(result.unwrap_or_else(refusal)))
    }

    async fn tool_preset(&self, name: &str) -> Result<Preset, ErrorData> {
        match self.service.preset(self.caller, name).await {
            Ok(preset) if preset.tool && preset.name == name => Ok(preset),
            Ok(_) | Err(Error::NotFound(_)) => Err(protocol_error(Error::NotFound("tool; tools/list has them all"))),
            Err(error) => Err(protocol_error(error)),
        }
    }

    async fn start(&self, preset: &Preset, arguments: &Json) -> Result<Admitted, Error> {
        let job = serde_json::to_vec(&preset.call(input::read(arguments)?)?).expect("a job has string keys");
        let job = Json::parse_or_explain(job.into()).map_err(|why| Invalid::new("arguments", why.to_string()))?;
        let mut outcomes = self.service.register(self.caller, vec![(job, None)], None, None).await?;
        outcomes.pop().expect("each job has an outcome")
    }

    async fn wait_for_job(&self, arguments: &Json) -> Result<CallToolResult, Error> {
        self.result_within(job_id(arguments)?, PATIENCE).await
    }

    async fn cancel_job(&self, arguments: &Json) -> Result<CallToolResult, Error> {
        let id = job_id(arguments)?;
        self.cancel(id).await?;
        self.result_within(id, Duration::ZERO).await
    }

    /// A job that has ended meanwhile stays as it is.
    pub(super) async fn cancel(&self, id: JobId) -> Result<(), Error> {
        match self.service.act(self.caller, id, &Action::Cancel).await {
            Err(Error::Conflict(_)) => Ok(()),
            outcome => outcome,
        }
    }

    async fn result_within(&self, id: JobId, patience: Duration) -> Result<CallToolResult, Error> {
        self.result_of(id, &self.service.job(self.caller, id, patience).await?).await
    }
}

fn job_id(arguments: &Json) -> Result<JobId, Error> {
    let JobArgument { id } = input::read(arguments)?;
    JobId::parse(id.trim()).ok_or(NO_SUCH_JOB)
}

fn input_schema(properties: JsonObject, required: &[&str]) -> JsonObject {
    object(json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}))
}

fn job_tool(name: &'static str, description: &'static str) -> Tool {
    let id = json!({"id": {"type": "string", "description": "The job's id, as the tool that started it gave it."}});
    Tool::new(name, description, input_schema(object(id), &["id"]))
}

fn preset_tool(preset: &Preset) -> Tool {
    let mut properties = JsonObject::new();
    for var in preset.arguments() {
        let mut schema = json!({"description": var.description});
        if let Some(kind) = var.kind {
            schema["type"] = json!(kind);
        }
        properties.insert(var.name.clone(), schema);
    }
    let key = "Any text that is unique to this piece of work. A call that repeats it, with the same arguments, gives \
               the same job and starts no second one.";
    properties.insert(KEY_ARGUMENT.into(), json!({"type": "string", "description": key}));
    let required: Vec<_> = preset.arguments().filter(|var| preset.needs(var)).map(|var| var.name.as_str()).collect();
    Tool::new(preset.name.clone(), preset.description.clone(), input_schema(properties, &required))
}
