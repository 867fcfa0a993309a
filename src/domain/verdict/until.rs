//! What a poll's reply means to a job with `until`, where no rule has said.

use std::sync::Arc;

use super::judge::{Finding, Judged, judge_by_code};
use super::quote::with_quote;
use crate::domain::http::answer::{Answer, Fault};
use crate::domain::http::hint::says_throttled;
use crate::domain::keywords::Outcome;
use crate::domain::spec::{Formula, RetryPolicy};
use crate::expression::{Expression, Name, Scope};
use crate::formats::reply::Reply;

/// `scope` holds the answer as its reply.
pub fn judge(
    until: &Formula<Expression>,
    retry: &RetryPolicy,
    answer: &Answer,
    may_renew: bool,
    scope: &Scope,
) -> Judged {
    let reply = &answer.reply;
    let is_refused = reply.code == 403 || answer.is_unauthorized() || says_throttled(reply.code, &reply.headers);
    if is_refused && let Some(judged) = judge_by_code(retry, answer, may_renew) {
        return judged;
    }
    let pending = |why: &str| Judged::new(Finding::Pending, why);
    if reply.code == 304 {
        return pending("HTTP 304: unchanged, so until is still false");
    }
    match until.eval(scope).map(|value| value.is_true()) {
        Ok(true) if is_true_only_by_absence(until, reply, scope) => {
            pending(&with_quote(&format!("the HTTP {} lacks what until reads", reply.code), reply))
        }
        Ok(true) => Judged::new(Finding::Ended(Outcome::Succeeded), "until is true"),
        Ok(false) if reply.is_2xx() => pending("until is false"),
        Ok(false) => pending(&with_quote(&format!("until is false for HTTP {}", reply.code), reply)),
        // A server on its way up may well answer in a shape that the expression was not written for.
        Err(failure) => pending(&failure.message),
    }
}

/// The server may be the very thing that is waited for.
pub fn judge_fault(fault: &Fault) -> Judged {
    match fault {
        Fault::NotConnected(why) | Fault::Broken(why) => Judged::new(Finding::Pending, why),
        _ => Judged::of_fault(fault),
    }
}

/// `body.version != '1'` is true of a proxy's error page too, which says nothing about the version. So an error, or a
/// reply in another format, counts only if an empty one would not do as well. Who reads `code` has thought of errors.
fn is_true_only_by_absence(until: &Formula<Expression>, reply: &Reply, scope: &Scope) -> bool {
    let reads = |name| until.inner.reads(name);
    let is_readable = (reads(Name::Body) && reply.json().is_some()) || (reads(Name::Xml) && reply.xml().is_some());
    let is_in_doubt = match reply.is_2xx() {
        true => (reads(Name::Body) || reads(Name::Xml)) && !is_readable,
        false => !reads(Name::Code),
    };
    if !is_in_doubt {
        return false;
    }
    let empty = Reply::new(reply.method.clone(), 200, Default::default(), Default::default(), reply.url.clone());
    let scope = Scope { reply: Some(Arc::new(empty)), status: None, ..scope.clone() };
    until.eval(&scope).is_ok_and(|value| value.is_true())
}
