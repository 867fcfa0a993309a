//! The fixed words of the API: states, verdicts, error codes.

use serde::{Deserialize, Serialize};

/// An enum of words that are read in any letter case.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:tt),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, utoipa::ToSchema)]
        $(#[$meta])*
        pub enum $name {
            $(#[serde(rename = $text)] $variant),+
        }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $($name::$variant => $text),+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("must be one of {}", [$($text),+].join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use keywords;

keywords! {
    /// Where a job is. The last four are endings, which only `resume` and `rerun` leave.
    State {
        Submitting = "submitting",
        Polling = "polling",
        Fetching = "fetching",
        Succeeded = "succeeded",
        Failed = "failed",
        Canceled = "canceled",
        TimedOut = "timed_out",
    }
}

impl State {
    pub fn can_resume(self) -> bool {
        matches!(self, State::Failed | State::TimedOut)
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, State::Submitting | State::Polling | State::Fetching)
    }
}

keywords! {
    /// The upstream's own verdict on the work.
    Outcome { Succeeded = "succeeded", Failed = "failed", Canceled = "canceled" }
}

keywords! {
    /// What a reply means. `renew` reads it as a 401 to the credential, and `error` fails the job with no outcome.
    Verdict {
        Pending = "pending",
        Succeeded = "succeeded",
        Failed = "failed",
        Canceled = "canceled",
        Retry = "retry",
        Throttled = "throttled",
        Renew = "renew",
        Error = "error",
    }
}

impl Verdict {
    /// Those that a step can have. The history shows `renew` as `retry`, and `error` as `failed`.
    pub const OF_STEPS: &[Verdict] =
        &[Verdict::Pending, Verdict::Succeeded, Verdict::Failed, Verdict::Canceled, Verdict::Retry, Verdict::Throttled];

    pub fn is_bad_news(self) -> bool {
        matches!(self, Verdict::Failed | Verdict::Canceled)
    }
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Verdict {
        match outcome {
            Outcome::Succeeded => Verdict::Succeeded,
            Outcome::Failed => Verdict::Failed,
            Outcome::Canceled => Verdict::Canceled,
        }
    }
}

keywords! {
    /// A kind of request.
    #[schema(as = RulePhase)]
    Phase { Prepare = "prepare", Submit = "submit", Poll = "poll", Fetch = "fetch", Cancel = "cancel" }
}

keywords! {
    /// How the delay grows with failures in a row.
    Backoff { Exponential = "exponential", Linear = "linear", Fixed = "fixed" }
}

keywords! {
    /// The JSON type of a preset's var, as JSON Schema names it.
    VarType {
        String = "string",
        Number = "number",
        Integer = "integer",
        Boolean = "boolean",
        Array = "array",
        Object = "object",
    }
}

keywords! {
    DeliveryState { Pending = "pending", Delivered = "delivered", Failed = "failed" }
}

keywords! {
    /// Where a token request carries the client's id and secret.
    ClientAuth { Body = "body", Basic = "basic" }
}

keywords! {
    ErrorCode {
        UpstreamFailed = "upstream_failed",
        HttpError = "http_error",
        RetriesExhausted = "retries_exhausted",
        UnknownStatus = "unknown_status",
        AmbiguousStatus = "ambiguous_status",
        NoStatus = "no_status",
        NoPollUrl = "no_poll_url",
        SubmitUnknown = "submit_unknown",
        FetchFailed = "fetch_failed",
        ExpressionError = "expression_error",
        CredentialError = "credential_error",
        BlockedAddress = "blocked_address",
        TooLarge = "too_large",
        InternalError = "internal_error",
        UpstreamCanceled = "upstream_canceled",
        CanceledByClient = "canceled_by_client",
        MaxWait = "max_wait",
        MaxAttempts = "max_attempts",
        GaveUp = "gave_up",
    }
}

impl ErrorCode {
    /// The state in which this error leaves a job.
    pub fn state(self) -> State {
        match self {
            ErrorCode::UpstreamCanceled | ErrorCode::CanceledByClient => State::Canceled,
            ErrorCode::MaxWait | ErrorCode::MaxAttempts | ErrorCode::GaveUp => State::TimedOut,
            _ => State::Failed,
        }
    }

    pub fn because(self, message: impl AsRef<str>) -> Failure {
        Failure { code: self, message: crate::base::text::clean(message.as_ref()) }
    }
}

/// Why a job did not succeed. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
}

keywords! {
    /// `failing` is pending after a failed try, or failed.
    DeliveryFilter { Pending = "pending", Failed = "failed", Failing = "failing" }
}

keywords! {
    /// What an event tells.
    EventType {
        JobSucceeded = "job.succeeded",
        JobFailed = "job.failed",
        JobCanceled = "job.canceled",
        JobTimedOut = "job.timed_out",
        JobProgress = "job.progress",
        GroupEnded = "group.ended",
    }
}

impl EventType {
    /// The event that shows a job in this state.
    pub fn of(state: State) -> EventType {
        match state {
            State::Succeeded => EventType::JobSucceeded,
            State::Failed => EventType::JobFailed,
            State::Canceled => EventType::JobCanceled,
            State::TimedOut => EventType::JobTimedOut,
            State::Submitting | State::Polling | State::Fetching => EventType::JobProgress,
        }
    }
}
