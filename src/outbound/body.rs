//! Reads a reply's body in pieces, and decodes it a little at a time so that no small reply can fill the memory.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use async_compression::tokio::bufread::{BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::{Instant, timeout_at};
use tokio_util::io::StreamReader;

use super::faults::root_cause;
use super::routes::InUse;
use crate::domain::http::answer::Fault;

const DECODED_PIECE_BYTES: usize = 32 * 1024;
/// Each decoder costs memory, and no real server stacks more.
const MAX_CODINGS: usize = 2;

type BodyReader = Pin<Box<dyn AsyncBufRead + Send>>;

/// What a request's `timeout` bounds.
#[derive(Clone, Copy)]
pub enum TimeLimit {
    /// The whole exchange, which must be over by this moment.
    Deadline(Instant),
    /// Each silence.
    Silence,
}

impl TimeLimit {
    /// By when something must have come, for a wait that begins now.
    pub fn next_deadline(self, timeout: Duration) -> Instant {
        match self {
            TimeLimit::Deadline(deadline) => deadline,
            TimeLimit::Silence => Instant::now() + timeout,
        }
    }

    pub fn extend(&mut self, by: Duration) {
        if let TimeLimit::Deadline(deadline) = self {
            *deadline += by;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

enum BodySource {
    Plain(reqwest::Body),
    /// `undone` holds the codings whose decoders are still to be put on `reader`, the outermost last.
    Coded {
        reader: BodyReader,
        undone: Vec<Coding>,
    },
}

pub struct ReplyBody {
    source: BodySource,
    time_limit: TimeLimit,
    timeout: Duration,
    /// The most that the decoders remember of what they have put out.
    window_bytes: usize,
    _connection: Option<InUse>,
}

impl ReplyBody {
    /// Takes the codings that it will decode out of `Content-Encoding`, so that the header describes what is read.
    pub(super) fn new(
        body: reqwest::Body,
        headers: &mut HeaderMap,
        time_limit: TimeLimit,
        timeout: Duration,
        connection: Option<InUse>,
    ) -> ReplyBody {
        let codings = take_known_codings(headers);
        let window_bytes = codings.iter().map(|coding| coding.window_bytes()).sum();
        let source = if codings.is_empty() {
            BodySource::Plain(body)
        } else {
            let reader = StreamReader::new(TryStreamExt::map_err(body.into_data_stream(), io::Error::other));
            BodySource::Coded { reader: Box::pin(reader), undone: codings }
        };
        ReplyBody { source, time_limit, timeout, window_bytes, _connection: connection }
    }

    /// Reads what is inside a gzip file that is already in memory.
    pub fn unpacking(gzip: Bytes, timeout: Duration) -> ReplyBody {
        let source = BodySource::Coded { reader: Box::pin(io::Cursor::new(gzip)), undone: vec![Coding::Gzip] };
        let time_limit = TimeLimit::Deadline(Instant::now() + timeout);
        ReplyBody { source, time_limit, timeout, window_bytes: 0, _connection: None }
    }

    /// What is left to read, if the reply says.
    pub fn length(&self) -> Option<u64> {
        match &self.source {
            BodySource::Plain(body) => body.size_hint().exact(),
            BodySource::Coded { .. } => None,
        }
    }

    /// Whether what is read differs from what was sent, by a content coding.
    pub fn is_decoded(&self) -> bool {
        matches!(self.source, BodySource::Coded { .. })
    }

    /// The memory that the decoders hold once they have put out this much.
    pub fn decoder_bytes(&self, decoded: usize) -> usize {
        self.window_bytes.min(decoded)
    }

    /// For a wait that is polld's doing, and that the upstream is therefore not charged for.
    pub fn extend_deadline(&mut self, by: Duration) {
        self.time_limit.extend(by);
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let deadline = self.time_limit.next_deadline(self.timeout);
        match timeout_at(deadline, self.source.next()).await {
            // A timeout is not looked at while data is ready, which a reply that never ends could go on providing.
            Ok(Ok(piece)) if piece.is_none() || Instant::now() <= deadline + Duration::from_secs(1) => Ok(piece),
            Ok(Err(fault)) => Err(fault),
            _ => Err(Fault::Broken(format!("the reply stalled past the timeout of {} s", self.timeout.as_secs_f64()))),
        }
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

impl BodySource {
    async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let cut_off = |error: &reqwest::Error| Fault::Broken(format!("the reply was cut off: {}", root_cause(error)));
        match self {
            BodySource::Plain(body) => body.into_data_stream().try_next().await.map_err(|error| cut_off(&error)),
            BodySource::Coded { reader, undone } => next_decoded(reader, undone).await.map_err(|error| {
                match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(cause) => cut_off(cause),
                    None => Fault::Broken(format!("the reply's compression is broken: {error}")),
                }
            }),
        }
    }
}

async fn next_decoded(reader: &mut BodyReader, undone: &mut Vec<Coding>) -> io::Result<Option<Bytes>> {
    while let Some(coding) = undone.pop() {
        // A 204, a 304 or the reply to a HEAD may name a coding and have no body.
        let Some(&first_byte) = reader.fill_buf().await?.first() else { return Ok(None) };
        let coded = std::mem::replace(reader, Box::pin(tokio::io::empty()));
        *reader = coding.decoder(coded, first_byte);
    }
    let mut piece = Vec::with_capacity(DECODED_PIECE_BYTES);
    if reader.read_buf(&mut piece).await? == DECODED_PIECE_BYTES {
        // A little input may give megabytes, with no wait for the network in which other tasks could run.
        tokio::task::yield_now().await;
    }
    Ok((!piece.is_empty()).then(|| piece.into()))
}

/// Reads gzip members one after another. Some servers pad the last, which the decoder would take for a broken member.
async fn next_gunzipped(mut member: GzipDecoder<BodyReader>) -> io::Result<Option<(Bytes, GzipDecoder<BodyReader>)>> {
    let mut piece = Vec::with_capacity(DECODED_PIECE_BYTES);
    while member.read_buf(&mut piece).await? == 0 {
        let mut rest = member.into_inner();
        loop {
            let bytes = rest.fill_buf().await?;
            if bytes.is_empty() {
                return Ok(None);
            }
            match bytes.iter().take_while(|byte| **byte == 0 || byte.is_ascii_whitespace()).count() {
                0 => break,
                padding => rest.consume(padding),
            }
        }
        member = GzipDecoder::new(rest);
        tokio::task::coop::consume_budget().await;
    }
    Ok(Some((piece.into(), member)))
}

impl Coding {
    fn named(name: &str) -> Option<Coding> {
        match name {
            "gzip" | "x-gzip" => Some(Coding::Gzip),
            "deflate" => Some(Coding::Deflate),
            "br" => Some(Coding::Brotli),
            "zstd" => Some(Coding::Zstd),
            _ => None,
        }
    }

    fn window_bytes(self) -> usize {
        match self {
            Coding::Gzip | Coding::Deflate => 32 << 10,
            Coding::Brotli => 16 << 20,
            Coding::Zstd => 8 << 20,
        }
    }

    fn decoder(self, coded: BodyReader, first_byte: u8) -> BodyReader {
        match self {
            Coding::Gzip => {
                Box::pin(StreamReader::new(Box::pin(stream::try_unfold(GzipDecoder::new(coded), next_gunzipped))))
            }
            // The name means zlib, whose first byte names its method, 8. Some servers send the bare stream instead.
            Coding::Deflate if first_byte & 0x0f == 8 => Box::pin(BufReader::new(ZlibDecoder::new(coded))),
            Coding::Deflate => Box::pin(BufReader::new(DeflateDecoder::new(coded))),
            Coding::Brotli => Box::pin(BufReader::new(BrotliDecoder::new(coded))),
            Coding::Zstd => {
                let mut decoder = ZstdDecoder::new_for_http(coded);
                decoder.multiple_members(true);
                Box::pin(BufReader::new(decoder))
            }
        }
    }
}

/// The header lists codings in the order in which they were applied, so only those at its end can be undone.
fn take_known_codings(headers: &mut HeaderMap) -> Vec<Coding> {
    if !headers.contains_key(CONTENT_ENCODING) {
        return Vec::new();
    }
    let lines = headers.get_all(CONTENT_ENCODING).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let listed = lines.collect::<Vec<_>>().join(",").to_ascii_lowercase();
    let mut names: Vec<_> = listed.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "identity")).collect();
    let mut codings = Vec::new();
    while codings.len() < MAX_CODINGS
        && let Some(coding) = names.last().and_then(|name| Coding::named(name))
    {
        names.pop();
        codings.insert(0, coding);
    }
    match HeaderValue::try_from(names.join(", ")) {
        Ok(rest) if !rest.is_empty() => headers.insert(CONTENT_ENCODING, rest),
        _ => headers.remove(CONTENT_ENCODING),
    };
    codings
}

#[cfg(test)]
mod tests {
    use async_compression::tokio::bufread::{BrotliEncoder, DeflateEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
    use tokio::io::AsyncRead;

    use super::*;

    async fn all(mut encoder: impl AsyncRead + Unpin) -> Vec<u8> {
        let mut coded = Vec::new();
        encoder.read_to_end(&mut coded).await.unwrap();
        coded
    }

    /// The body as it is read, and what is left of `Content-Encoding`.
    async fn read(encoding: &str, coded: &[u8]) -> (Result<Bytes, Fault>, Option<HeaderValue>) {
        let mut headers = HeaderMap::from_iter([(CONTENT_ENCODING, encoding.parse().unwrap())]);
        let body =
            ReplyBody::new(coded.to_vec().into(), &mut headers, TimeLimit::Silence, Duration::from_secs(60), None);
        (body.read_some(usize::MAX).await, headers.remove(CONTENT_ENCODING))
    }

    #[tokio::test]
    async fn each_known_coding_is_decoded_whole_or_not_at_all() {
        let text = (0..20_000).map(|number| format!("{number},")).collect::<String>().into_bytes();
        let (text, gzip) = (&text[..], all(GzipEncoder::new(&text[..])).await);
        let (head, tail) = text.split_at(1000);
        for (encoding, coded) in [
            ("GZIP", gzip.clone()),
            ("identity, x-gzip", [all(GzipEncoder::new(head)).await, all(GzipEncoder::new(tail)).await].concat()),
            ("deflate", all(ZlibEncoder::new(text)).await),
            ("deflate", all(DeflateEncoder::new(text)).await),
            ("br", all(BrotliEncoder::with_quality(text, async_compression::Level::Fastest)).await),
            ("zstd", [all(ZstdEncoder::new(head)).await, all(ZstdEncoder::new(tail)).await].concat()),
            ("gzip , zstd", all(ZstdEncoder::new(&gzip[..])).await),
        ] {
            let (whole, rest) = read(encoding, &coded).await;
            assert!(whole.unwrap() == text && rest.is_none(), "{encoding}");
            assert!(read(encoding, &coded[..coded.len() - 3]).await.0.is_err(), "{encoding} that is cut short");
            assert_eq!(read(encoding, b"").await.0.unwrap(), "", "{encoding} with no body");
        }
    }

    #[tokio::test]
    async fn padding_after_gzip_is_skipped_but_nothing_else_is() {
        let gzip = all(GzipEncoder::new(&b"rows"[..])).await;
        for padding in [&[0; 600][..], b"\r\n"] {
            assert_eq!(read("gzip", &[&gzip, padding].concat()).await.0.unwrap(), "rows");
            assert_eq!(read("gzip", &[&gzip, padding, &gzip, padding].concat()).await.0.unwrap(), "rowsrows");
        }
        assert!(read("gzip", &[&gzip[..], &gzip[1..]].concat()).await.0.is_err(), "a damaged member may hold rows");
    }

    #[tokio::test]
    async fn an_unknown_coding_stays_on_the_bytes_and_in_the_header() {
        let gzip = all(GzipEncoder::new(&b"packed"[..])).await;
        for (encoding, bytes, rest) in [("compress, gzip", &b"packed"[..], "compress"), ("gzip, x", &gzip, "gzip, x")] {
            let (body, header) = read(encoding, &gzip).await;
            assert!(body.unwrap() == bytes && header.unwrap() == rest, "{encoding}");
        }
    }
}
