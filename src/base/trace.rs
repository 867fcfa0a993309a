//! The trace that a job belongs to, in the form of W3C Trace Context's `traceparent` header.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::id::JobId;

pub const TRACEPARENT: &str = "traceparent";

/// A span in a trace, as the parent of whatever follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub flags: u8,
}

impl TraceParent {
    pub const SAMPLED: u8 = 1;

    /// `None` for a malformed header, which the standard says to ignore.
    pub fn parse(text: &str) -> Option<TraceParent> {
        let mut fields = text.trim().split('-');
        let mut next = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let version = next(2).filter(|&version| version != 0xff)?;
        let trace_id = next(32).filter(|&id| id != 0)?;
        let span_id = next(16).filter(|&id| id != 0)? as u64;
        let flags = next(2)? as u8;
        // Only a later version may have more fields.
        (version > 0 || fields.next().is_none()).then_some(TraceParent { trace_id, span_id, flags })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

impl From<TraceParent> for String {
    fn from(parent: TraceParent) -> String {
        parent.to_string()
    }
}

impl TryFrom<String> for TraceParent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<TraceParent, Self::Error> {
        TraceParent::parse(&text).ok_or("a traceparent is malformed")
    }
}

/// All that any node needs to place a span under one run of a job.
#[derive(Clone, Copy)]
pub struct JobTrace {
    pub job_id: JobId,
    pub run: u32,
    /// That of the registration.
    pub parent: Option<TraceParent>,
}

impl JobTrace {
    /// The run's own span. Its ids follow from the job's, so nodes agree on them with nothing stored.
    pub fn span(&self) -> TraceParent {
        let JobId { key, salt } = self.job_id;
        TraceParent {
            trace_id: self
                .parent
                .map_or(u128::from(key as u64) << 64 | u128::from(salt as u64), |parent| parent.trace_id),
            span_id: (salt as u64).wrapping_add(self.run.into()).max(1),
            flags: self.parent.map_or(TraceParent::SAMPLED, |parent| parent.flags),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_is_read() {
        const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";
        for text in [GOOD.to_owned(), format!(" {GOOD}\t"), format!("01{}-more", &GOOD[2..])] {
            assert_eq!(TraceParent::parse(&text).unwrap().to_string(), GOOD, "{text}");
        }
        for text in [
            String::new(),
            GOOD.to_uppercase(),
            GOOD[..54].to_owned(),
            format!("{GOOD}-more"),
            format!("ff{}", &GOOD[2..]),
            GOOD.replace("-0af", "-+af"),
            GOOD.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
            GOOD.replace("00ad6b7169203331", &"0".repeat(16)),
        ] {
            assert_eq!(TraceParent::parse(&text), None, "{text}");
        }
    }
}
