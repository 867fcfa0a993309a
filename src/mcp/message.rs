//! JSON-RPC over HTTP: one request in a POST, and its reply as JSON.

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::model::{ErrorCode, ErrorData, ProtocolVersion, RequestMetaObject, ServerResult};
use serde::Serialize;

use crate::formats::json::{Json, Kind};
use crate::web::Problem;

/// A request. Its members stay as they were written, so that a long number in an argument keeps every digit.
pub struct Call {
    id: Json,
    pub method: String,
    params: Option<Json>,
    meta: RequestMetaObject,
}

#[derive(Serialize)]
struct RpcReply<'a> {
    jsonrpc: &'static str,
    id: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<ServerResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorData>,
}

impl Call {
    /// `None` for a notification or a client's own reply, of which polld needs none.
    pub fn read(body: Result<Json, Problem>) -> Result<Option<Call>, ErrorData> {
        let message = body.map_err(|problem| ErrorData::parse_error(problem.detail, None))?;
        let text = |name| Some(message.get(name)?.as_str()?.into_owned());
        let malformed = || ErrorData::invalid_request("send one JSON-RPC 2.0 request, with an id and a method", None);
        if text("jsonrpc").as_deref() != Some("2.0") {
            return Err(malformed());
        }
        let (id, method) = match (message.get("id"), text("method")) {
            (Some(id), Some(method)) if matches!(id.kind(), Kind::String | Kind::Number) => (id, method),
            (None, Some(_)) => return Ok(None),
            (_, None) if message.get("result").or(message.get("error")).is_some() => return Ok(None),
            _ => return Err(malformed()),
        };
        let params = message.get("params");
        let meta = params.as_ref().and_then(|params| serde_json::from_slice(params.get("_meta")?.bytes()).ok());
        Ok(Some(Call { id, method, params, meta: meta.unwrap_or_default() }))
    }

    pub fn param(&self, name: &str) -> Option<Json> {
        self.params.as_ref()?.get(name).filter(|value| value.kind() != Kind::Null)
    }

    pub fn text(&self, name: &str) -> Result<String, ErrorData> {
        let text = self.param(name).and_then(|value| Some(value.as_str()?.into_owned()));
        text.ok_or_else(|| ErrorData::invalid_params(format!("params.{name} must be a string"), None))
    }

    /// Whether it is of a revision in which each request names its version and its client's capabilities.
    pub fn is_modern(&self) -> bool {
        self.meta.protocol_version().is_some_and(|version| !version.has_initialize())
    }

    pub fn declares_tasks(&self) -> bool {
        self.is_modern() && self.meta.client_capabilities().is_some_and(|declared| declared.supports_tasks())
    }

    /// A gateway may route or allow a request by its headers, so they must not differ from its body.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), ErrorData> {
        let version = self.meta.protocol_version();
        let name = self.text(if self.method.starts_with("tasks/") { "taskId" } else { "name" }).ok();
        let in_body = [
            ("MCP-Protocol-Version", version.as_ref().map(ProtocolVersion::as_str)),
            ("Mcp-Method", Some(self.method.as_str())),
            ("Mcp-Name", name.as_deref()),
        ];
        for (header, stated) in in_body {
            if stated.is_some_and(|stated| headers.get_all(header).iter().any(|given| given != stated)) {
                return Err(ErrorData::header_mismatch(format!("the header {header} differs from the body"), None));
            }
        }
        match version.filter(|version| !ProtocolVersion::KNOWN_VERSIONS.contains(version)) {
            Some(unknown) => Err(ErrorData::unsupported_protocol_version(unknown, ProtocolVersion::KNOWN_VERSIONS)),
            None => Ok(()),
        }
    }

    pub fn reply(&self, result: Result<ServerResult, ErrorData>) -> Response {
        let (status, result, error) = match result {
            Ok(result) => (StatusCode::OK, Some(self.shaped(result)), None),
            Err(error) => (self.status_of(error.code), None, Some(error)),
        };
        (status, axum::Json(RpcReply { jsonrpc: "2.0", id: Some(&self.id), result, error })).into_response()
    }

    fn shaped(&self, mut result: ServerResult) -> ServerResult {
        if self.is_modern() {
            result.fill_missing_result_type();
            result.fill_missing_cache_hints();
        } else {
            result.strip_result_type_for_legacy_peer();
            result.strip_cache_hints_for_legacy_peer();
        }
        result
    }

    fn status_of(&self, code: ErrorCode) -> StatusCode {
        match code {
            ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
            | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
            | ErrorCode::HEADER_MISMATCH => StatusCode::BAD_REQUEST,
            // An older client would take a 404 for the end of its session.
            ErrorCode::METHOD_NOT_FOUND if self.is_modern() => StatusCode::NOT_FOUND,
            _ => StatusCode::OK,
        }
    }
}

/// The reply to a body that is no request.
pub fn refuse(error: ErrorData) -> Response {
    let reply = RpcReply { jsonrpc: "2.0", id: None, result: None, error: Some(error) };
    (StatusCode::BAD_REQUEST, axum::Json(reply)).into_response()
}

pub fn no_such_method() -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "polld has no such method; it serves tools and tasks", None)
}
