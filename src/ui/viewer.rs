//! Who is looking.

use crate::tenants::Principal;

/// Someone who may see a tenant's dashboard. Anyone without a key gets the sign-in page.
pub struct Viewer {
    pub caller: Principal,
    /// By the cookie, which signing out removes.
    pub is_signed_in: bool,
}
