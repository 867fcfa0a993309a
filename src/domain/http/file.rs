//! Files that callers upload for their jobs to send on, and the request bodies that carry them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::input::{Invalid, require};

pub const DEFAULT_CONTENT_TYPE: &str = "application/octet-stream";
/// A file is stored, and sent on, in pieces of about this size.
pub const CHUNK_BYTES: usize = 512 * 1024;
/// In object storage, where each piece costs a request, they are this large.
pub const LARGEST_CHUNK_BYTES: usize = 2 << 20;

/// An uploaded file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = UploadedFile)]
pub struct FileInfo {
    /// What a job's `files` names it by.
    pub id: String,
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// In hexadecimal.
    pub sha256: String,
    pub content_type: String,
}

pub fn new_id() -> String {
    format!("file_{:032x}", rand::random::<u128>())
}

/// The id as it is stored, if the text has the form of one.
pub fn parse_id(text: &str) -> Option<String> {
    let id = text.trim().to_ascii_lowercase();
    let digits = id.strip_prefix("file_")?;
    (digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

pub fn check_name(name: &str, field: &str) -> Result<String, Invalid> {
    let name = name.trim();
    let fits = (1..=255).contains(&name.len()) && !name.chars().any(char::is_control);
    require(fits, field, "a file's name takes 1 to 255 bytes, with no control characters")?;
    Ok(name.to_owned())
}

pub fn check_content_type(text: &str, field: &str) -> Result<String, Invalid> {
    let text = text.trim();
    let is_type = text.len() <= 255 && text.is_ascii() && text.parse::<mime::Mime>().is_ok();
    require(is_type, field, "must be a media type of at most 255 characters, such as text/csv")?;
    Ok(text.to_owned())
}

/// The body of a request, rendered.
#[derive(Clone)]
pub enum Payload {
    Bytes(Bytes),
    File(Box<FileInfo>),
    Multipart(Vec<FormField>),
}

#[derive(Clone)]
pub struct FormField {
    pub name: String,
    pub filename: Option<String>,
    pub content_type: Option<String>,
    pub value: FormValue,
}

#[derive(Clone)]
pub enum FormValue {
    Text(String),
    File(FileInfo),
}

impl Payload {
    /// Such a body is streamed, goes to untrusted links too, and follows no redirect.
    pub fn is_upload(&self) -> bool {
        !matches!(self, Payload::Bytes(_))
    }

    pub fn files(&self) -> Vec<&FileInfo> {
        match self {
            Payload::Bytes(_) => Vec::new(),
            Payload::File(file) => vec![file],
            Payload::Multipart(fields) => fields.iter().filter_map(|field| field.value.file()).collect(),
        }
    }

    /// What it takes while it is sent: of a file, the chunk that is going out.
    pub fn memory_bytes(&self) -> usize {
        let text = match self {
            Payload::Bytes(bytes) => bytes.len(),
            Payload::File(_) => 0,
            Payload::Multipart(fields) => fields.iter().map(|field| field.value.text().len()).sum(),
        };
        let largest_file = self.files().iter().map(|file| file.size).max().unwrap_or(0);
        text + largest_file.min(LARGEST_CHUNK_BYTES as u64) as usize
    }

    /// For a preview, which shows a file's name in place of its bytes.
    pub fn to_text(&self) -> String {
        let of_file = |file: &FileInfo, sent_as: Option<&str>| {
            format!("<the file {}, {} bytes>", sent_as.unwrap_or(&file.name), file.size)
        };
        match self {
            Payload::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Payload::File(file) => of_file(file, None),
            Payload::Multipart(fields) => {
                let value = |field: &FormField| match field.value.file() {
                    Some(file) => of_file(file, field.filename.as_deref()),
                    None => field.value.text().to_owned(),
                };
                fields.iter().map(|field| format!("{}: {}\n", field.name, value(field))).collect()
            }
        }
    }
}

impl FormValue {
    fn file(&self) -> Option<&FileInfo> {
        match self {
            FormValue::Text(_) => None,
            FormValue::File(file) => Some(file),
        }
    }

    fn text(&self) -> &str {
        match self {
            FormValue::Text(text) => text,
            FormValue::File(_) => "",
        }
    }
}
