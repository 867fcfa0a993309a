//! Local paths on the command line. Jobs are read as YAML if the file's name says so, and otherwise as JSON.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::domain::spec::link;
use crate::domain::yaml::{self, decode};
use crate::formats::json::Json;

/// As for a request to the server.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const MAX_FILE_BYTES: u64 = 1 << 30;

/// One of a file's documents.
pub struct Document {
    /// Such as "line 3".
    pub location: String,
    pub json: Json,
}

/// For a flag that names a folder. `s3://bucket` would otherwise make a local folder named `s3:`.
pub fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match link::has_scheme(&path.to_string_lossy()) {
        true => Err("it must be a local folder, and not a URL"),
        false => Ok(path),
    })
}

/// For a flag that names a folder, or a place in a bucket.
pub fn folder_or_bucket() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        let text = path.to_string_lossy();
        let is_bucket = ["s3://", "gs://", "az://"].iter().any(|scheme| text.starts_with(scheme));
        match is_bucket || !link::has_scheme(&text) {
            true => Ok(path.clone()),
            false => Err("it must be a local folder, or a URL that starts with s3://, gs:// or az://"),
        }
    })
}

pub fn read_one(path: &Path) -> Result<Json, String> {
    let bytes = read_bytes(path, MAX_DOCUMENT_BYTES)?;
    yaml::or_json(path, bytes)
}

/// JSON values one after another, as in JSON Lines, or YAML documents with `---` between them.
pub fn read_all(path: &Path) -> Result<Vec<Document>, String> {
    let text = decode(&read_bytes(path, MAX_FILE_BYTES)?)?;
    if !yaml::is_named(path) {
        return json_values(&text);
    }
    let numbered = yaml::documents(&text)?.into_iter().zip(1..);
    Ok(numbered.map(|(json, number)| Document { location: format!("document {number}"), json }).collect())
}

fn read_bytes(path: &Path, most: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(most + 1).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes)),
    };
    if read.map_err(|error| error.to_string())? as u64 > most {
        return Err(format!("it may be at most {} MiB", most >> 20));
    }
    Ok(bytes)
}

fn json_values(text: &str) -> Result<Vec<Document>, String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Json>();
    let mut entries = Vec::new();
    let mut line = 1;
    let mut counted_to = 0;
    while let Some(value) = values.next() {
        let json = value.map_err(|error| format!("not JSON: {error}"))?;
        let start = values.byte_offset() - json.bytes().len();
        line += text[counted_to..start].matches('\n').count();
        counted_to = start;
        entries.push(Document { location: format!("line {line}"), json });
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(entries: Result<Vec<Document>, String>) -> Vec<String> {
        entries.unwrap().iter().map(|entry| format!("{}: {}", entry.location, entry.json.text())).collect()
    }

    #[test]
    fn json_values_know_their_lines() {
        let text = decode("\u{feff}{\"a\":\n1.10}\r\n\r\n {\"é\":2}\n{}".as_bytes()).unwrap();
        assert_eq!(shown(json_values(&text)), ["line 1: {\"a\":\n1.10}", "line 4: {\"é\":2}", "line 5: {}"]);
        assert!(json_values("{}\n{\"a\":}\n").err().unwrap().contains("line 2"));
    }
}
