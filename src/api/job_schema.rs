//! The JSON Schema of a job file, for editors and linters. It is made of the same types as the OpenAPI document.

use serde_json::{Value, json};
use utoipa::{PartialSchema, ToSchema};

use crate::domain::spec::JobRequest;

pub fn job_schema() -> String {
    let mut parts = Vec::new();
    JobRequest::schemas(&mut parts);
    let mut schema = json!(JobRequest::schema());
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("A polld job");
    schema["$defs"] = parts.into_iter().map(|(name, part)| (name, json!(part))).collect();
    schema["properties"]["$schema"] = json!({"type": "string", "description": "Where an editor finds this schema."});
    allow_scalars(&mut schema);
    format!("{schema:#}\n").replace("#/components/schemas/", "#/$defs/")
}

/// Generated clients are offered only strings in these places, but a file may have a number or a boolean there.
fn allow_scalars(schema: &mut Value) {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    schema["properties"]["remote_id"]["type"] = json!(["string", "number", "null"]);
    for list in ["succeeded", "failed", "canceled", "pending"] {
        schema["$defs"]["StatusSpec"]["properties"][list]["items"] = scalar.clone();
    }
    for map in ["query", "form"] {
        schema["$defs"]["HttpRequestSpec"]["properties"][map]["additionalProperties"] =
            json!({"type": ["string", "number", "boolean", "array", "null"], "items": scalar});
    }
}
