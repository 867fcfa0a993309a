//! The OpenAPI document: what the handlers declare, completed with what they all have in common.

use std::sync::LazyLock;

use http::StatusCode;
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::domain::events::message::WebhookEvent;
use crate::domain::input::Invalid;
use crate::web::Problem;

#[derive(OpenApi)]
#[openapi(
    info(description = "Polling as a service. Register an asynchronous job once; polld polls it on its strategy, \
        keeps the result, and calls a signed webhook.\n\nDurations are seconds. Times are RFC 3339 in UTC. \
        In a request, null for an optional field means absent, except for `strategy.max_wait`. Replies may gain fields."),
    components(schemas(Problem, WebhookEvent)),
    tags(
        (name = "jobs", description = "Register, read and steer jobs."),
        (name = "events", description = "What has happened to jobs and groups, in order."),
        (name = "groups", description = "Many jobs that end as one."),
        (name = "webhooks", description = "The secret that signs webhooks."),
        (name = "credentials", description = "Named secrets for jobs to use."),
        (name = "files", description = "Uploads, for jobs to send on."),
        (name = "upstreams", description = "Limits and pauses, shared by the jobs of one upstream."),
        (name = "presets", description = "Ready-made jobs: for known vendors, and a tenant's own."),
        (name = "outgoing", description = "What polld sends to a webhook receiver."),
        (name = "health", description = "Probes, which need no key."),
    )
)]
pub struct Outline;

/// The document of a server whose paths all start with `path_prefix`.
pub fn document(path_prefix: &str) -> String {
    let mut document = DOCUMENT.clone();
    if !path_prefix.is_empty() {
        document["servers"] = json!([{"url": path_prefix}]);
    }
    format!("{document:#}\n")
}

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document = serde_json::to_value(super::routes().into_openapi()).expect("the document is plain JSON");
    drop_nulls(&mut document);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        item.as_object_mut().into_iter().flatten().for_each(|(_, operation)| complete(path, operation));
    }
    // A preset is read strictly, but as a reply it may gain fields, so each use has a schema of its own.
    document["components"]["schemas"]["PresetRequest"] = document["components"]["schemas"]["Preset"].clone();
    document["paths"]["/v1/presets/{name}"]["put"]["requestBody"]["content"]["application/json"]["schema"] =
        json!({"$ref": "#/components/schemas/PresetRequest"});
    for (name, schema) in document["components"]["schemas"].as_object_mut().into_iter().flatten() {
        if matches!(name.as_str(), "Preset" | "PresetVar") {
            schema["additionalProperties"] = true.into();
        } else if schema["additionalProperties"] == false {
            tell_empty_from_absent(schema);
        }
    }
    let license = env!("CARGO_PKG_LICENSE");
    document["info"]["license"] = json!({"name": license, "identifier": license});
    document["components"]["securitySchemes"] = json!({"key": {"type": "http", "scheme": "bearer", "description": "A key from `--api-key` or the tenants file, where keys are set."}});
    document["security"] = json!([{"key": []}, {}]);
    document["webhooks"] = json!({"jobEnded": {"post": webhook()}});
    document
});

/// An optional field is left out, not null, and "null or that" is what generators most often stumble on.
fn drop_nulls(value: &mut Value) {
    let is_null = |schema: &Value| *schema == "null" || schema["type"] == "null";
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(members) => {
            let other_than_null = |choices: &Value| match choices.as_array()?.as_slice() {
                [null, other] | [other, null] if is_null(null) => Some(other.clone()),
                _ => None,
            };
            if let Some(kind) = members.get("type").and_then(other_than_null) {
                members.insert("type".into(), kind);
            }
            if let Some(Value::Object(schema)) = members.get("oneOf").and_then(other_than_null) {
                members.remove("oneOf");
                members.extend(schema);
            }
            members.iter_mut().filter(|(name, _)| *name != "max_wait").for_each(|(_, member)| drop_nulls(member));
        }
        _ => {}
    }
}

/// Unless a list or map may be null, openapi-generator's Java sends it empty when it is not set. An empty list would
/// replace a preset's, and an empty form is a body; other maps merge, so for them it does no harm.
fn tell_empty_from_absent(request: &mut Value) {
    let required = request.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (name, field) in request["properties"].as_object_mut().into_iter().flatten() {
        if (field["type"] == "array" || name == "form") && !required.contains(&json!(name)) {
            field["type"] = json!([field["type"], "null"]);
        }
    }
}

fn complete(path: &str, operation: &mut Value) {
    let has_body = operation.get("requestBody").is_some();
    if path == "/v1/files" {
        let bytes = json!({"schema": {"type": "string", "format": "binary"}});
        operation["requestBody"]["content"] = json!({"application/octet-stream": bytes});
    }
    let begins_run = path.ends_with("/resume") || path.ends_with("/rerun");
    if begins_run || path.ends_with("/links") {
        operation["requestBody"]["required"] = false.into();
    }
    let segments = [
        (
            "id",
            json!({"type": "string"}),
            if path.starts_with("/v1/files") { "The file's id." } else { "The job's id." },
        ),
        ("index", json!({"type": "integer", "minimum": 0}), "The part's `index`."),
        ("name", json!({"type": "string"}), "The name, percent-encoded."),
    ];
    let segments = segments.into_iter().filter(|(name, ..)| path.contains(&format!("{{{name}}}")));
    let mut parameters: Vec<_> = segments
        .map(|(name, schema, description)| json!({"name": name, "in": "path", "required": true, "schema": schema, "description": description}))
        .collect();
    parameters.extend(operation.get("parameters").and_then(Value::as_array).into_iter().flatten().cloned());
    let has_query = parameters.iter().any(|parameter| parameter["in"] == "query");
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }

    let is_guarded = path.starts_with("/v1/");
    let adds_active_jobs = has_body && (path == "/v1/jobs" || begins_run);
    let Some(responses) = operation["responses"].as_object_mut() else { return };
    if responses.get("200").is_some_and(|ok| ok["content"].get("application/octet-stream").is_some()) {
        let bytes = json!({"application/octet-stream": {}});
        responses.insert("206".into(), json!({"description": "The bytes that `Range` asks for.", "content": bytes}));
        responses.insert("304".into(), json!({"description": "`If-None-Match` has the `ETag`."}));
        responses.insert("416".into(), json!({"description": "The `Range` lies past the end."}));
    }
    for (code, applies, description) in [
        ("400", has_body || has_query, "The body is not JSON, or the query is not valid."),
        ("401", is_guarded, "The key is missing or wrong."),
        ("403", true, "The key's role does not allow it; or, without keys, the Host or Origin is not polld's own."),
        ("404", path.contains('{'), "There is no such thing, or it is another tenant's."),
        ("413", has_body, "The body is larger than 16 MiB."),
        ("422", has_body || path.contains("{name}"), "A value is not valid; `field` names it."),
        ("429", adds_active_jobs, "The tenant has its quota of active jobs; try again after `Retry-After`."),
        ("503", is_guarded, "The database is unavailable; try again after `Retry-After`."),
    ] {
        if applies {
            responses.entry(code).or_insert(json!({"description": description}));
        }
    }
    for (code, response) in responses {
        if code.as_str() >= "400" {
            let example = example_problem(code, response["description"].as_str().unwrap_or_default());
            response["content"] = json!({"application/problem+json": {
                "schema": {"$ref": "#/components/schemas/Problem"},
                "example": example,
            }});
        } else if response["content"].get("application/octet-stream").is_some() {
            let bytes = json!({"schema": {"type": "string", "format": "binary"}});
            response["content"] = json!({"application/octet-stream": bytes, "*/*": bytes});
        }
    }
}

/// What polld answers with that status. Where the words depend on the route, its description of the status stands in.
fn example_problem(status: &str, description: &str) -> Problem {
    let described = |status, code| Problem::new(status, code, description);
    match StatusCode::from_bytes(status.as_bytes()).expect("a route declares numbers as its statuses") {
        StatusCode::UNAUTHORIZED => Problem::unauthorized(),
        StatusCode::UNPROCESSABLE_ENTITY => Invalid::new("strategy.multiplier", "must be at least 1").into(),
        status @ StatusCode::BAD_REQUEST => described(status, "invalid_query"),
        status @ StatusCode::FORBIDDEN => described(status, "forbidden"),
        status @ StatusCode::NOT_FOUND => described(status, "not_found"),
        status @ StatusCode::CONFLICT if description.contains("idempotency") => {
            described(status, "idempotency_conflict")
        }
        status @ StatusCode::CONFLICT => described(status, "conflict"),
        status @ StatusCode::GONE => described(status, "cursor_expired"),
        status @ StatusCode::PAYLOAD_TOO_LARGE => described(status, "too_large"),
        status @ StatusCode::RANGE_NOT_SATISFIABLE => described(status, "invalid_range"),
        status @ StatusCode::TOO_MANY_REQUESTS => described(status, "quota_exceeded"),
        status @ StatusCode::SERVICE_UNAVAILABLE => described(status, "unavailable"),
        _ => Problem::internal(),
    }
}

fn webhook() -> Value {
    let header = |name: &str, description: &str| json!({"name": name, "in": "header", "required": true, "schema": {"type": "string"}, "description": description});
    json!({
        "operationId": "job_ended",
        // Generators write one file for each tag, so a tag that routes have too would lose their calls.
        "tags": ["outgoing"],
        "summary": "A job has ended",
        "description": "Sent to the job's `webhook.url`, at least once, and signed as Standard Webhooks says.",
        "security": [{}],
        "parameters": [
            header("webhook-id", "The same for every try of one ending."),
            header("webhook-timestamp", "The time of this try, in seconds since the Unix epoch."),
            header("webhook-signature", "`v1,` and a signature, for each secret that signs, separated by spaces."),
        ],
        "requestBody": {
            "required": true,
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/WebhookEvent"}}},
        },
        "responses": {
            "200": {"description": "Any 2xx counts as delivered. Anything else but 410 is tried again."},
            "410": {"description": "Stops the tries."},
        },
    })
}
