//! What every phase shares in judging a reply: the job's rules, and the HTTP code.

use super::detect::{denies_success, detect, has_content, is_web_page};
use super::quote::{reason_in, tells_of_error, with_quote};
use super::vocabulary::{is_in, parts_of, suggested_by_status};
use crate::base::text::{authority, shown_url};
use crate::domain::http::answer::{Answer, Auth, Exchange, Fault};
use crate::domain::http::hint::says_throttled;
use crate::domain::keywords::{ErrorCode, Failure, Outcome, Phase, Verdict};
use crate::domain::pacing::Signal;
use crate::domain::spec::{RetryPolicy, Rule, link};
use crate::expression::Scope;
use crate::formats::reply::Reply;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Pending,
    Ended(Outcome),
    Transient,
    Throttled,
    /// A 401 to a credential that has been renewed since: worth one more try.
    Outdated,
    /// polld cannot tell what became of the work.
    Fatal(Failure),
}

pub struct Judged {
    pub finding: Finding,
    pub reason: String,
    pub status: Option<String>,
    /// The index of the rule that decided. The code then does not mean what it usually does.
    pub rule: Option<usize>,
    pub refuses_token: bool,
    /// The wait that was chosen.
    pub delay: Option<f64>,
    /// For how long the upstream wants to be left alone, whether or not this job goes on.
    pub pause: Option<f64>,
}

impl Judged {
    pub fn new(finding: Finding, reason: impl Into<String>) -> Judged {
        let reason = reason.into();
        Judged { finding, reason, status: None, rule: None, refuses_token: false, delay: None, pause: None }
    }

    pub fn of(verdict: Verdict, reason: String) -> Judged {
        let finding = match verdict {
            Verdict::Pending => Finding::Pending,
            Verdict::Succeeded => Finding::Ended(Outcome::Succeeded),
            Verdict::Failed => Finding::Ended(Outcome::Failed),
            Verdict::Canceled => Finding::Ended(Outcome::Canceled),
            Verdict::Retry => Finding::Transient,
            Verdict::Throttled => Finding::Throttled,
            Verdict::Renew => Finding::Outdated,
            Verdict::Error => return Judged::fatal(ErrorCode::HttpError.because(reason)),
        };
        Judged::new(finding, reason)
    }

    pub fn fatal(failure: Failure) -> Judged {
        Judged::new(Finding::Fatal(failure.clone()), failure.message)
    }

    pub fn of_fault(fault: &Fault) -> Judged {
        match fault {
            Fault::NotConnected(why) | Fault::Broken(why) | Fault::NoToken(why) => Judged::new(Finding::Transient, why),
            Fault::TokenThrottled(why) => Judged::new(Finding::Throttled, why),
            Fault::Fatal(failure) => Judged::fatal(failure.clone()),
        }
    }

    pub fn add(&mut self, more: &str) {
        self.reason.extend(["; ", more]);
    }

    pub fn verdict(&self) -> Verdict {
        match self.finding {
            Finding::Pending => Verdict::Pending,
            Finding::Ended(outcome) => outcome.into(),
            Finding::Transient | Finding::Outdated => Verdict::Retry,
            Finding::Throttled => Verdict::Throttled,
            Finding::Fatal(_) => Verdict::Failed,
        }
    }

    pub fn signal(&self, result: &Result<Answer, Fault>) -> Signal {
        let code = match result {
            Ok(answer) => answer.reply.code,
            Err(Fault::NotConnected(_) | Fault::Broken(_)) => return Signal::Failed,
            Err(Fault::NoToken(_) | Fault::TokenThrottled(_) | Fault::Fatal(_)) => return Signal::NotSent,
        };
        match (&self.finding, self.pause) {
            (Finding::Throttled, Some(pause)) => Signal::Throttled { pause },
            (_, Some(pause)) => Signal::Unavailable { pause },
            (Finding::Transient | Finding::Fatal(_), None) if code >= 500 => Signal::Failed,
            _ => Signal::Answered,
        }
    }
}

pub fn http_error(answer: &Answer) -> Failure {
    let code = answer.reply.code;
    let name = http::StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
    let named = format!("HTTP {code} {}", name.unwrap_or_default());
    let said = with_quote(&format!("{}{}", named.trim_end(), redirect_target(&answer.reply)), &answer.reply);
    match (code, answer.auth) {
        _ if answer.is_unauthorized() => unauthorized(&said, answer),
        (403, Auth::Withheld) => unauthorized(&said, answer),
        _ => ErrorCode::HttpError.because(said),
    }
}

/// Where a redirect leads, without the values of its query. Empty for any other reply.
pub fn redirect_target(reply: &Reply) -> String {
    let location = reply.header("location").filter(|_| (300..400).contains(&reply.code));
    let target = location.and_then(|text| link::follow(Some(&reply.url), text).ok());
    target.map(|url| format!(" to {}", shown_url(&url))).unwrap_or_default()
}

/// Whether a 2xx is a refusal all the same: `"success": false`, with an error. Some APIs mean "not yet" by that flag, so
/// a mere message counts only if nothing tells of work under way.
pub fn is_refusal_in_body(reply: &Reply) -> bool {
    let Some(body) = reply.json().filter(|body| body.members().any(|(key, value)| denies_success(&key, &value))) else {
        return false;
    };
    let has_error = body.members().any(|(key, value)| is_in("error errors", &key) && has_content(&value, 0));
    let is_progress = |word: &str| suggested_by_status(word) == Some(Verdict::Pending);
    let is_complaint = |message: String| {
        let found = detect(reply);
        let has_progress = found.words.iter().chain(&found.others).any(|word| is_progress(&word.text));
        reply.code != 202 && !has_progress && !parts_of(&message).iter().any(|word| is_progress(word))
    };
    has_error || tells_of_error(body) || reason_in(reply).is_some_and(is_complaint)
}

/// Why this reply cannot be what was asked for, if it is a web page such as a gateway's invitation to sign in.
pub fn unwanted_page(exchange: &Exchange, reply: &Reply) -> Option<String> {
    let why = match reply.code {
        203 => "came with HTTP 203, so not from the upstream itself",
        _ if !exchange.accepts_html => "is not what the request's Accept asked for",
        _ => return None,
    };
    is_web_page(reply).then(|| with_quote(&format!("the reply is a web page that {why}"), reply))
}

/// `said` tells what the reply was.
fn unauthorized(said: &str, answer: &Answer) -> Failure {
    match answer.auth {
        Auth::Own => ErrorCode::HttpError.because(said),
        Auth::Withheld if link::is_signed(&answer.reply.url) => ErrorCode::HttpError.because(format!(
            "{said}, from {}, which refused its signed link; the link may have expired, or be signed for another \
             method or Content-Type",
            authority(&answer.reply.url)
        )),
        Auth::Withheld => ErrorCode::HttpError.because(format!(
            "{said}, from {}, which is not a trusted origin and so got a bare request; if it should get the job's \
             headers, add it to trusted_origins (or to the credential's origins)",
            authority(&answer.reply.url)
        )),
        Auth::Credential | Auth::Token { .. } | Auth::Outdated => ErrorCode::CredentialError
            .because(format!("{said}; the upstream refused the credential, so replace it, then resume")),
    }
}

/// The replies that mean "not now" in every phase. `may_renew` says whether a 401 earns another try.
pub fn judge_refusal(answer: &Answer, may_renew: bool) -> Option<Judged> {
    let code = answer.reply.code;
    if says_throttled(code, &answer.reply.headers) {
        return Some(Judged::new(
            Finding::Throttled,
            with_quote(&format!("HTTP {code} is a rate limit"), &answer.reply),
        ));
    }
    let is_outdated = answer.is_unauthorized() && may_renew;
    is_outdated.then(|| {
        Judged::new(Finding::Outdated, format!("HTTP {code} to a credential that is renewed for the next try"))
    })
}

fn judge_renewal(reason: String, answer: &Answer, may_renew: bool) -> Judged {
    let judged = if may_renew {
        Judged::new(Finding::Outdated, format!("{reason}; the credential is renewed for the next try"))
    } else {
        Judged::fatal(unauthorized(&reason, answer))
    };
    Judged { refuses_token: matches!(answer.auth, Auth::Token { .. }), ..judged }
}

/// `scope` holds the answer as its reply.
pub fn judge_by_rules(rules: &[Rule], phase: Phase, answer: &Answer, may_renew: bool, scope: &Scope) -> Option<Judged> {
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.concerns(phase, answer.reply.code)) {
        match rule.holds(&answer.reply, scope) {
            Ok(false) => continue,
            Err(failure) => return Some(Judged::fatal(failure)),
            Ok(true) => {}
        }
        let reason = rule.message(scope).unwrap_or_else(|| unworded_reason(index, rule, answer));
        let judged = match rule.then {
            Verdict::Renew => judge_renewal(reason, answer, may_renew),
            verdict => Judged::of(verdict, reason),
        };
        return Some(Judged { rule: Some(index), ..judged });
    }
    None
}

/// `None` for a 2xx, which each phase reads in its own way.
pub fn judge_by_code(retry: &RetryPolicy, answer: &Answer, may_renew: bool) -> Option<Judged> {
    let code = answer.reply.code;
    if let Some(refusal) = judge_refusal(answer, may_renew) {
        Some(refusal)
    } else if retry.covers(code) || answer.is_delayed_redirect() {
        Some(Judged::new(Finding::Transient, with_quote(&format!("HTTP {code} is transient"), &answer.reply)))
    } else {
        (!answer.reply.is_2xx()).then(|| Judged::fatal(http_error(answer)))
    }
}

/// For a rule that has no message. Bad news is better told by the upstream than by a rule's number.
fn unworded_reason(index: usize, rule: &Rule, answer: &Answer) -> String {
    let numbered = format!("rules[{index}] says {}", rule.then);
    let reply = &answer.reply;
    match rule.then {
        Verdict::Pending | Verdict::Succeeded if rule.outcome.is_none() => numbered,
        Verdict::Failed | Verdict::Canceled | Verdict::Error | Verdict::Renew if !reply.is_2xx() => {
            with_quote(&format!("the upstream answered HTTP {}", reply.code), reply)
        }
        Verdict::Failed | Verdict::Canceled | Verdict::Error | Verdict::Renew if reason_in(reply).is_some() => {
            with_quote("the upstream says", reply)
        }
        _ => with_quote(&numbered, reply),
    }
}
