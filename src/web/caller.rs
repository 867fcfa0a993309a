//! A route's caller. These refuse a wrong key or role before the body is read; the service has the last word.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::tenants::{Permission, Principal};
use crate::web::Problem;

/// A caller that may read, if the method only reads, and otherwise one that may write.
pub struct Caller(pub Principal);

/// A caller that may read, for a POST that changes nothing.
pub struct ReadingCaller(pub Principal);

/// A caller with any valid key.
pub struct AnyRole(pub Principal);

fn principal(parts: &Parts) -> Result<Principal, Problem> {
    parts.extensions.get().cloned().ok_or_else(Problem::unauthorized)
}

fn permitted(parts: &Parts, permission: Permission) -> Result<Principal, Problem> {
    let principal = principal(parts)?;
    principal.tenant_for(permission)?;
    Ok(principal)
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Caller, Problem> {
        permitted(parts, if parts.method.is_safe() { Permission::Read } else { Permission::Write }).map(Caller)
    }
}

impl<S: Sync> FromRequestParts<S> for ReadingCaller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<ReadingCaller, Problem> {
        permitted(parts, Permission::Read).map(ReadingCaller)
    }
}

impl<S: Sync> FromRequestParts<S> for AnyRole {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<AnyRole, Problem> {
        principal(parts).map(AnyRole)
    }
}
