//! Reads a reply's body in pieces, inflating it a little at a time so that no small reply can fill the memory.

use std::io::{Read, Write};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use tokio::time::{Instant, timeout_at};

use super::{Room, Rooms, root_cause};
use crate::domain::exchange::ByteLimits;
use crate::domain::job::Fault;
use crate::domain::json::Json;
use crate::domain::upstream::Lane;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Body {
    response: reqwest::Response,
    inflater: Option<Inflater>,
    /// Without one, `timeout` bounds each silence instead.
    deadline: Option<Instant>,
    timeout: Duration,
}

struct Inflater {
    decoder: Box<MultiGzDecoder<Vec<u8>>>,
    input: Bytes,
    has_begun: bool,
}

impl Body {
    pub(super) fn split(
        mut response: reqwest::Response,
        deadline: Option<Instant>,
        timeout: Duration,
    ) -> (u16, HeaderMap, Body) {
        let headers = std::mem::take(response.headers_mut());
        let encoding = headers.get(CONTENT_ENCODING).map_or(&[][..], |value| value.as_bytes().trim_ascii());
        let is_gzip = encoding.eq_ignore_ascii_case(b"gzip") || encoding.eq_ignore_ascii_case(b"x-gzip");
        let inflater = is_gzip.then(|| Inflater {
            decoder: Box::new(MultiGzDecoder::new(Vec::new())),
            input: Bytes::new(),
            has_begun: false,
        });
        (response.status().as_u16(), headers, Body { response, inflater, deadline, timeout })
    }

    /// What is left to read, if the reply says.
    pub fn length(&self) -> Option<u64> {
        self.response.content_length().filter(|_| self.inflater.is_none())
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let broken = |error: std::io::Error| Fault::Broken(format!("the reply's gzip is broken: {error}"));
        loop {
            if let Some(Inflater { decoder, input, .. }) =
                self.inflater.as_mut().filter(|inflater| !inflater.input.is_empty())
            {
                // One write fills the decoder's own buffer at most, which is 32 KiB.
                let taken = decoder.write(input).map_err(broken)?;
                *input = if taken == 0 { Bytes::new() } else { input.slice(taken..) };
                tokio::task::coop::consume_budget().await;
                match std::mem::take(decoder.get_mut()) {
                    inflated if inflated.is_empty() => continue,
                    inflated => return Ok(Some(inflated.into())),
                }
            }
            match (self.receive().await?, &mut self.inflater) {
                (piece, None) => return Ok(piece),
                (Some(piece), Some(inflater)) => (inflater.input, inflater.has_begun) = (piece, true),
                (None, inflater) => {
                    let rest = inflater.take().filter(|inflater| inflater.has_begun).map(|last| last.decoder.finish());
                    return Ok(rest.transpose().map_err(broken)?.map(Bytes::from));
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, Fault> {
        let deadline = self.deadline.unwrap_or_else(|| Instant::now() + self.timeout);
        match timeout_at(deadline, self.response.chunk()).await {
            // A timeout is not looked at while data is ready, which a reply that never ends could go on providing.
            Ok(Ok(piece)) if piece.is_none() || Instant::now() <= deadline + Duration::from_secs(1) => Ok(piece),
            Ok(Err(error)) => Err(Fault::Broken(format!("the reply was cut off: {}", root_cause(&error)))),
            _ => Err(Fault::Broken(format!("the reply stalled past the timeout of {} s", self.timeout.as_secs_f64()))),
        }
    }

    /// The whole body. The room must be held for as long as the bytes are.
    pub async fn read_all(mut self, limits: ByteLimits, rooms: &Rooms, lane: &Lane) -> Result<(Bytes, Room), Fault> {
        let stated = self.length();
        limits.check_reply(stated.unwrap_or(0))?;
        let (mut body, mut room) = (Vec::new(), Room::default());
        loop {
            if !room.is_reserved() && stated.unwrap_or(body.len() as u64) > Room::FREE_BYTES {
                // The wait is polld's doing, so the upstream is not charged for it.
                let asked = Instant::now();
                room = rooms.reserve(lane, stated.unwrap_or(limits.reply)).await;
                self.deadline = self.deadline.map(|deadline| deadline + asked.elapsed());
                body.reserve_exact(stated.unwrap_or(0) as usize);
            }
            let Some(piece) = self.next().await? else { break };
            limits.check_reply((body.len() + piece.len()) as u64)?;
            body.extend_from_slice(&piece);
        }
        if body.starts_with(&GZIP_MAGIC) {
            if !room.is_reserved() {
                room = rooms.reserve(lane, limits.reply).await;
            }
            if let Some(json) = tokio::task::block_in_place(|| undeclared_gzip_json(&body, limits.reply)) {
                limits.check_reply(json.len() as u64)?;
                return Ok((json, room));
            }
        }
        Ok((body.into(), room))
    }

    /// Reads up to `most` bytes, and leaves the rest.
    pub async fn read_some(mut self, most: usize) -> Result<Bytes, Fault> {
        let mut body = Vec::new();
        while body.len() < most
            && let Some(piece) = self.next().await?
        {
            body.extend_from_slice(&piece);
        }
        Ok(body.into())
    }
}

/// JSON that was gzipped with no `Content-Encoding` to say so, cut one byte past `most`. Any other file stays packed.
fn undeclared_gzip_json(packed: &[u8], most: u64) -> Option<Bytes> {
    let mut inflated = Vec::new();
    flate2::read::MultiGzDecoder::new(packed).take(most.saturating_add(1)).read_to_end(&mut inflated).ok()?;
    let inflated = Bytes::from(inflated);
    let is_cut_json = inflated.len() as u64 > most && matches!(inflated.trim_ascii_start().first(), Some(b'{' | b'['));
    (is_cut_json || Json::parse(inflated.clone()).is_some()).then_some(inflated)
}
