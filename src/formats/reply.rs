//! What an upstream answered.

use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, Method};
use md5::Md5;
use mime::Mime;
use quick_xml::events::Event;
use sha2::{Digest, Sha256};
use url::Url;

use super::json::{Json, share};
use crate::formats::filename;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_XML_DECLARATION_BYTES: usize = 256;

/// Of a download's bytes, made as they went by.
#[derive(Clone)]
pub struct Digests {
    pub size: u64,
    pub sha256: [u8; 32],
    /// Only if the job reads it.
    pub md5: Option<[u8; 16]>,
}

pub struct Reply {
    /// The method of the request that was answered.
    pub method: Method,
    pub code: u16,
    pub headers: HeaderMap,
    /// Decompressed, and otherwise as sent.
    pub body: Bytes,
    /// The URL that answered, after any redirects. It may hold secrets.
    pub url: Url,
    /// The reply is a part that went to storage unread, so `body` is empty.
    pub is_body_left_out: bool,
    /// Whether what is stored of it is a gzip file. A part's `body` may then be unpacked, or left out.
    pub is_gzip: bool,
    /// Set for a download, whose `body` need not be the bytes that came.
    pub digests: Option<Box<Digests>>,
    json: OnceLock<Option<Json>>,
    xml: OnceLock<Option<Json>>,
}

impl Reply {
    pub fn new(method: Method, code: u16, headers: HeaderMap, body: Bytes, url: Url) -> Reply {
        let is_gzip = starts_as_gzip(&body);
        Reply {
            method,
            code,
            headers,
            body,
            url,
            is_body_left_out: false,
            is_gzip,
            digests: None,
            json: OnceLock::new(),
            xml: OnceLock::new(),
        }
    }

    /// This reply as a part's, of which expressions see `body`, or nothing.
    pub fn as_part(&self, body: Option<Bytes>, is_gzip: bool) -> Reply {
        let is_body_left_out = body.is_none();
        let Reply { method, code, headers, url, .. } = self;
        let reply = Reply::new(method.clone(), *code, headers.clone(), body.unwrap_or_default(), url.clone());
        Reply { is_body_left_out, is_gzip, digests: self.digests.clone(), ..reply }
    }

    /// A copy whose body has not been read as JSON or XML yet.
    pub fn unparsed(&self) -> Reply {
        self.as_part((!self.is_body_left_out).then(|| self.body.clone()), self.is_gzip)
    }

    /// The format that the body was asked for in, if it is in none of those that it was asked for in.
    pub fn failed_parse(&self) -> Option<&'static str> {
        match (self.json.get(), self.xml.get()) {
            (Some(None), None | Some(None)) => Some("JSON"),
            (None, Some(None)) => Some("XML"),
            _ => None,
        }
    }

    /// The content type, unless it says gzip of bytes that are not, as when a store names the coding too.
    pub fn true_content_type(&self) -> Option<&str> {
        let declared = self.header("content-type")?;
        let is_called_gzip = declared.split(';').next()?.trim().to_ascii_lowercase().ends_with("gzip");
        if !is_called_gzip || self.is_gzip {
            return Some(declared);
        }
        let unpacked_name = self.offered_name().map(|name| filename::unpacked(&name));
        let guessed = unpacked_name.and_then(|name| mime_guess::from_path(name).first_raw());
        Some(guessed.unwrap_or("application/octet-stream"))
    }

    pub fn text(&self) -> Cow<'_, str> {
        decode(&self.body, self.header("content-type"))
    }

    /// The body if it is JSON, whatever its content type says.
    pub fn json(&self) -> Option<&Json> {
        self.json.get_or_init(|| json_in(&self.body, self.header("content-type"))).as_ref()
    }

    /// The body as a tree if it is well-formed XML, whatever its content type says.
    pub fn xml(&self) -> Option<&Json> {
        self.xml.get_or_init(|| super::xml::to_json(&self.text())).as_ref()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok().map(str::trim).filter(|value| !value.is_empty())
    }

    /// The upstream's own name for this download, if it gives one.
    pub fn offered_name(&self) -> Option<String> {
        filename::offered(self.header("content-disposition"), self.url.path())
    }

    pub fn size(&self) -> u64 {
        self.digests.as_ref().map_or(self.body.len() as u64, |digests| digests.size)
    }

    pub fn sha256(&self) -> [u8; 32] {
        self.digests.as_ref().map_or_else(|| Sha256::digest(&self.body).into(), |digests| digests.sha256)
    }

    pub fn md5(&self) -> Option<[u8; 16]> {
        self.digests.as_ref().map_or_else(|| Some(Md5::digest(&self.body).into()), |digests| digests.md5)
    }

    pub fn is_2xx(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

pub fn starts_as_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&GZIP_MAGIC)
}

/// A body's text, in the charset that its BOM, its content type or its XML declaration gives, else in UTF-8.
/// Bad bytes become U+FFFD.
pub fn decode<'a>(body: &'a [u8], content_type: Option<&str>) -> Cow<'a, str> {
    content_type.and_then(declared_charset).or_else(|| declared_in_xml(body)).unwrap_or(UTF_8).decode(body).0
}

fn declared_in_xml(body: &[u8]) -> Option<&'static Encoding> {
    let body = Some(body.trim_ascii_start()).filter(|body| body.starts_with(b"<?xml"))?;
    let head = String::from_utf8_lossy(&body[..body.len().min(MAX_XML_DECLARATION_BYTES)]);
    let Event::Decl(declaration) = quick_xml::Reader::from_str(&head).read_event().ok()? else { return None };
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label_no_replacement(declaration.encoding()?.ok()?.as_bytes()).map(Encoding::output_encoding)
}

pub fn json_in(body: &Bytes, content_type: Option<&str>) -> Option<Json> {
    Json::parse(share(body, decode(body, content_type)))
}

fn declared_charset(content_type: &str) -> Option<&'static Encoding> {
    // Most content types have no parameter, and this spares each poll the parsing of those.
    let content_type: Mime = content_type.contains(';').then(|| content_type.parse().ok())??;
    Encoding::for_label_no_replacement(content_type.get_param(mime::CHARSET)?.as_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xml_is_in_the_encoding_that_it_declares_unless_a_bom_or_a_charset_says() {
        for (bom, declared, word, content_type, expected) in [
            (&b""[..], "ISO-8859-1", &b"\xe9"[..], "application/xml", "é"),
            (b"", "shift_jis", b"\x8a\xae", "text/plain", "完"),
            (b"", "utf-16", b"\xc3\xa9", "text/xml", "é"),
            (b"", "unheard-of", b"\xc3\xa9", "text/xml", "é"),
            (b"", "ISO-8859-1", b"\xc3\xa9", "text/xml; charset=utf-8", "é"),
            (b"\xef\xbb\xbf", "ISO-8859-1", b"\xc3\xa9", "text/xml", "é"),
        ] {
            let head = format!("<?xml version='1.0' encoding='{declared}'?><a>");
            let body = [bom, head.as_bytes(), word].concat();
            assert_eq!(decode(&body, Some(content_type)), head + expected, "{declared} {content_type}");
        }
    }

    #[test]
    fn a_bom_outranks_the_declared_charset_which_outranks_utf8() {
        for (body, content_type) in [
            (&b"\xc3\xa9"[..], "text/plain"),
            (b"\xc3\xa9", "text/plain; charset=unheard-of"),
            (b"\xe9", "Text/XML; Charset=\"ISO-8859-1\""),
            (b"\xef\xbb\xbf\xc3\xa9", "text/plain; charset=iso-8859-1"),
            (b"\xff\xfe\xe9\0", "application/json"),
        ] {
            assert_eq!(decode(body, Some(content_type)), "é", "{content_type}");
        }
    }
}
