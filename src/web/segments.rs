//! The variable segments of a route's path.

use std::collections::HashMap;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;

use super::Problem;
use crate::base::id::JobId;
use crate::domain::upstream::check_name;
use crate::service::NO_SUCH_JOB;

/// The decoded path segment that the route calls `name`.
pub async fn segment(parts: &mut Parts, name: &str) -> Option<String> {
    Path::<HashMap<String, String>>::from_request_parts(parts, &()).await.ok()?.0.remove(name)
}

/// The `{id}` of the route.
pub struct Id(pub JobId);

impl<S: Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Id, Problem> {
        segment(parts, "id").await.as_deref().and_then(JobId::parse).map(Id).ok_or_else(|| NO_SUCH_JOB.into())
    }
}

/// The `{name}` of the route.
pub struct Name(pub String);

impl<S: Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Name, Problem> {
        Ok(Name(check_name(&segment(parts, "name").await.unwrap_or_default(), "name")?))
    }
}

/// The `{index}` of the route. Text that is no index reads as one that no part has.
pub struct Index(pub u32);

impl<S: Sync> FromRequestParts<S> for Index {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Index, Self::Rejection> {
        Ok(Index(segment(parts, "index").await.and_then(|text| text.parse().ok()).unwrap_or(u32::MAX)))
    }
}
