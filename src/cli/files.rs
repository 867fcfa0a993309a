//! Local paths on the command line. Jobs are read as YAML if the file's name says so, and otherwise as JSON.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use encoding_rs::UTF_8;
use serde::Deserialize;

use crate::domain::input;
use crate::domain::json::Json;
use crate::domain::spec::link;
use crate::domain::text::clean;

/// As for a request to the server.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const MAX_FILE_BYTES: u64 = 1 << 30;

/// One of a file's documents.
pub struct Entry {
    /// Such as "line 3".
    pub place: String,
    pub json: Json,
}

/// For a flag that names a folder. `s3://bucket` would otherwise make a local folder named `s3:`.
pub fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match link::has_scheme(&path.to_string_lossy()) {
        true => Err("it must be a local folder, and not a URL"),
        false => Ok(path),
    })
}

pub fn read_one(path: &Path) -> Result<Json, String> {
    let bytes = read_bytes(path, MAX_DOCUMENT_BYTES)?;
    if !is_yaml(path) {
        return input::document(bytes.into()).map_err(|why| why.to_string());
    }
    match <[Entry; 1]>::try_from(yaml_documents(&decode(&bytes)?)?) {
        Ok([only]) => Ok(only.json),
        Err(all) => Err(format!("it must hold one YAML document, and has {}", all.len())),
    }
}

/// JSON values one after another, as in JSON Lines, or YAML documents with `---` between them.
pub fn read_all(path: &Path) -> Result<Vec<Entry>, String> {
    let text = decode(&read_bytes(path, MAX_FILE_BYTES)?)?;
    if is_yaml(path) { yaml_documents(&text) } else { json_values(&text) }
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["yaml", "yml"].iter().any(|yaml| extension.eq_ignore_ascii_case(yaml)))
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

fn decode(bytes: &[u8]) -> Result<String, String> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(format!("it is not valid {}; save the text as UTF-8", encoding.name())),
    }
}

fn json_values(text: &str) -> Result<Vec<Entry>, String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Json>();
    let mut entries = Vec::new();
    let mut line = 1;
    let mut counted_to = 0;
    while let Some(value) = values.next() {
        let json = value.map_err(|error| format!("not JSON: {error}"))?;
        let start = values.byte_offset() - json.bytes().len();
        line += text[counted_to..start].matches('\n').count();
        counted_to = start;
        entries.push(Entry { place: format!("line {line}"), json });
    }
    Ok(entries)
}

fn yaml_documents(text: &str) -> Result<Vec<Entry>, String> {
    let not_yaml = |error: serde_norway::Error| format!("not YAML: {}", clean(&error.to_string()));
    let mut entries = Vec::new();
    for document in serde_norway::Deserializer::from_str(text) {
        let mut value = serde_norway::Value::deserialize(document).map_err(not_yaml)?;
        value.apply_merge().map_err(not_yaml)?;
        if value.is_null() {
            continue;
        }
        let place = format!("document {}", entries.len() + 1);
        // YAML reads a bare `{{ id }}` as a map whose key is a map.
        let json = serde_json::to_vec(&value).map_err(|_| {
            format!("{place} has a key that is not text; put quotes around a value that starts with {{{{")
        })?;
        let json = Json::parse_or_explain(json.into()).map_err(|why| format!("{place}: {why}"))?;
        entries.push(Entry { place, json });
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(entries: Result<Vec<Entry>, String>) -> Vec<String> {
        entries.unwrap().iter().map(|entry| format!("{}: {}", entry.place, entry.json.text())).collect()
    }

    #[test]
    fn json_values_know_their_lines() {
        let text = decode("\u{feff}{\"a\":\n1.10}\r\n\r\n {\"é\":2}\n{}".as_bytes()).unwrap();
        assert_eq!(shown(json_values(&text)), ["line 1: {\"a\":\n1.10}", "line 4: {\"é\":2}", "line 5: {}"]);
        assert!(json_values("{}\n{\"a\":}\n").err().unwrap().contains("line 2"));
    }

    #[test]
    fn yaml_keeps_its_order_and_its_words() {
        let text =
            "---\nz: &z {on: no, id: 007}\na: {<<: *z, day: 2027-01-31, 404: [true, 1.5, ~]}\n---\nb: '{{ x }}'\n---\n";
        let first =
            r#"{"z":{"on":"no","id":"007"},"a":{"404":[true,1.5,null],"day":"2027-01-31","on":"no","id":"007"}}"#;
        let documents = yaml_documents(text).unwrap();
        assert!(documents[0].json.text().starts_with(r#"{"z":{"on":"no","id":"007"},"a""#));
        let as_value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(as_value(documents[0].json.text()), as_value(first));
        assert_eq!(shown(Ok(documents))[1..], [r#"document 2: {"b":"{{ x }}"}"#]);
        for (text, said) in [("a: {{ id }}", "put quotes"), ("a: 1\na: 2", "duplicate"), ("a:\n\t- 1", "line 2")] {
            let why = yaml_documents(text).err().unwrap();
            assert!(why.contains(said), "{text}: {why}");
        }
    }
}
