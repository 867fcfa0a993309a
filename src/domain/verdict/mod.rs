//! What a reply means. Each function here depends only on a job's rules, on what its earlier replies have shown, and
//! on the reply.

pub mod advice;
pub mod detect;
pub mod json_error;
pub mod judge;
pub mod quote;
pub mod status;
pub mod until;
mod vocabulary;
