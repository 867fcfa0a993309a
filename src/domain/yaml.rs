//! Reads YAML as the JSON that it stands for.

use std::path::Path;

use encoding_rs::UTF_8;
use serde::Deserialize;

use super::input;
use crate::base::text::clean;
use crate::formats::json::Json;

/// Whether a file's name says that it holds YAML.
pub fn is_named(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["yaml", "yml"].iter().any(|yaml| extension.eq_ignore_ascii_case(yaml)))
}

/// A file's one document: YAML if its name says so, and otherwise JSON.
pub fn or_json(path: &Path, bytes: Vec<u8>) -> Result<Json, String> {
    if !is_named(path) {
        return input::document(bytes.into()).map_err(|why| why.to_string());
    }
    match <[Json; 1]>::try_from(documents(&decode(&bytes)?)?) {
        Ok([only]) => Ok(only),
        Err(all) => Err(format!("it must hold one YAML document, and has {}", all.len())),
    }
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(format!("it is not valid {}; save the text as UTF-8", encoding.name())),
    }
}

/// Empty documents are passed over.
pub fn documents(text: &str) -> Result<Vec<Json>, String> {
    let not_yaml = |error: serde_norway::Error| format!("not YAML: {}", clean(&error.to_string()));
    let mut documents = Vec::new();
    for document in serde_norway::Deserializer::from_str(text) {
        let mut value = serde_norway::Value::deserialize(document).map_err(not_yaml)?;
        value.apply_merge().map_err(not_yaml)?;
        if value.is_null() {
            continue;
        }
        let place = format!("document {}", documents.len() + 1);
        // YAML reads a bare `{{ id }}` as a map whose key is a map.
        let json = serde_json::to_vec(&value).map_err(|_| {
            format!("{place} has a key that is not text; put quotes around a value that starts with {{{{")
        })?;
        documents.push(Json::parse_or_explain(json.into()).map_err(|why| format!("{place}: {why}"))?);
    }
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_keeps_its_order_and_its_words() {
        let text =
            "---\nz: &z {on: no, id: 007}\na: {<<: *z, day: 2027-01-31, 404: [true, 1.5, ~]}\n---\nb: '{{ x }}'\n---\n";
        let first =
            r#"{"z":{"on":"no","id":"007"},"a":{"404":[true,1.5,null],"day":"2027-01-31","on":"no","id":"007"}}"#;
        let read = documents(text).unwrap();
        assert!(read[0].text().starts_with(r#"{"z":{"on":"no","id":"007"},"a""#));
        let as_value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(as_value(read[0].text()), as_value(first));
        assert_eq!(read[1..].iter().map(Json::text).collect::<Vec<_>>(), [r#"{"b":"{{ x }}"}"#]);
        for (text, said) in [("a: {{ id }}", "put quotes"), ("a: 1\na: 2", "duplicate"), ("a:\n\t- 1", "line 2")] {
            let why = documents(text).err().unwrap();
            assert!(why.contains(said), "{text}: {why}");
        }
    }
}
