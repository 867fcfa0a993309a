//! Reads callers' JSON, and says which field is wrong and how to mend it.

use std::collections::BTreeMap;
use std::fmt;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use encoding_rs::UTF_8;
use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, Error, IgnoredAny, IntoDeserializer, MapAccess,
    Visitor,
};

use crate::base::text::{clean, suggest};
pub use crate::expression::is_accepted;
use crate::formats::json::Unreadable;
use crate::formats::json::{Json, Kind, share};

/// A bad value. The message never quotes it, since it may be a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    /// Empty for the document as a whole.
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub fn new(field: impl AsRef<str>, message: impl AsRef<str>) -> Invalid {
        Invalid { field: clean(field.as_ref()), message: clean(message.as_ref()) }
    }

    /// The same fault, seen from the object that holds the field.
    pub fn within(self, parent: impl fmt::Display) -> Invalid {
        let separator = if self.field.is_empty() { "" } else { "." };
        Invalid::new(format!("{parent}{separator}{}", self.field), self.message)
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = if self.field.is_empty() { "the body" } else { &self.field };
        write!(f, "{field}: {}", self.message)
    }
}

pub fn require(holds: bool, field: &str, message: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, message)) }
}

/// Parses JSON as editors and shells save it: in UTF-8, or in the encoding that a BOM names.
pub fn document(bytes: Bytes) -> Result<Json, Unreadable> {
    let (text, encoding, is_broken) = UTF_8.decode(&bytes);
    if is_broken {
        return Err(Unreadable::NotJson(format!("it is not valid {}; save the text as UTF-8", encoding.name())));
    }
    Json::parse_or_explain(share(&bytes, text))
}

pub fn read<T: DeserializeOwned>(json: &Json) -> Result<T, Invalid> {
    // Tracking the path costs time, so it is done only to explain a failure.
    serde_json::from_str(json.text()).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.text())).map_err(|error| {
            let path = error.path().to_string();
            explain(if path == "." { "" } else { &path }, &error.inner().to_string())
        })
    })
}

/// Rewords serde's message: in JSON's terms, and without the value that it quotes.
fn explain(path: &str, message: &str) -> Invalid {
    let message = message.rsplit_once(" at line ").map_or(message, |(message, _)| message);
    let named = |prefix| message.strip_prefix(prefix).map(|name: &str| name.trim_end_matches('`'));
    let child = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    if let Some(name) = named("missing field `") {
        return Invalid::new(child(name), "is required");
    }
    if let Some(name) = named("duplicate field `") {
        return Invalid::new(child(name), "is given twice; keep one");
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return Invalid::new(path, message);
    };
    if let Some(given) = found.strip_prefix("unknown field `") {
        // Only a stored job has `fixed_vars`.
        let fields = expected.split('`').skip(1).step_by(2).filter(|field| *field != "fixed_vars");
        let mend = suggest(given.trim_end_matches('`'), fields);
        return Invalid::new(path, format!("is not a field here; {mend}"));
    }
    let expected = match expected {
        "f64" => "a number",
        "u16" => "an HTTP code, such as 404",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        other if other == "a map" || other.starts_with("struct ") => "an object",
        other => other,
    };
    Invalid::new(path, format!("must be {expected}"))
}

/// Left alone, serde also fills a struct from a list, by position.
pub struct ObjectOnly<D>(pub D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for ObjectOnly<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        match is_accepted() {
            true => self.0.deserialize_map(KnownFields { inner: visitor, fields }),
            false => self.0.deserialize_map(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Passes over the fields of a stored job that its type no longer has, which a caller would be refused.
struct KnownFields<T> {
    inner: T,
    fields: &'static [&'static str],
}

impl<'de, V: Visitor<'de>> Visitor<'de> for KnownFields<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(KnownFields { inner: map, fields: self.fields })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for KnownFields<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(name) = self.inner.next_key::<String>()? {
            if self.fields.contains(&name.as_str()) {
                return seed.deserialize(name.into_deserializer()).map(Some);
            }
            self.inner.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(seed)
    }
}

/// Completes structs that derive both serde traits with `#[serde(remote = "Self")]`, so that only an object fills them.
macro_rules! objects {
    ($($name:ident),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $name::deserialize($crate::domain::input::ObjectOnly(deserializer))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $name::serialize(self, serializer)
            }
        }
    )+};
}
pub(crate) use objects;

/// A count, which some languages and spreadsheets write as `10.0`.
pub fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let Some(number) = Option::<f64>::deserialize(deserializer)? else { return Ok(None) };
    let count = T::try_from(number as u64).ok().filter(|_| number >= 0.0 && number.fract() == 0.0);
    count.map(Some).ok_or_else(|| D::Error::custom("must be a whole number, not negative, in range"))
}

/// A string, number or boolean as text.
pub fn scalar_text(value: &Json) -> Option<String> {
    match value.kind() {
        Kind::String => value.as_str().map(Into::into),
        Kind::Number | Kind::Bool => Some(value.text().to_owned()),
        Kind::Null | Kind::Array | Kind::Object => None,
    }
}

/// The same JSON without spacing.
pub fn compact(value: &Json) -> Json {
    let mut text = Vec::new();
    value.write_compact(&mut text);
    Json::parse(text.into()).unwrap_or_else(|| value.clone())
}

/// Equal for two jobs that differ only in key order, spacing, escapes, and where the idempotency key was given.
pub fn fingerprint(job: &Json) -> Vec<u8> {
    fn feed_text(digest: &mut Context, text: &str) {
        digest.update(format!("\"{}:", text.len()).as_bytes());
        digest.update(text.as_bytes());
    }
    fn feed(digest: &mut Context, value: &Json, skipped: Option<&str>) {
        match value.kind() {
            Kind::Object => {
                digest.update(b"{");
                let members: BTreeMap<_, _> = value.members().filter(|(name, _)| Some(&**name) != skipped).collect();
                for (name, member) in members {
                    feed_text(digest, &name);
                    feed(digest, &member, None);
                }
            }
            Kind::Array => {
                digest.update(b"[");
                value.items().for_each(|item| feed(digest, &item, None));
            }
            Kind::String => feed_text(digest, &value.as_str().unwrap_or_default()),
            Kind::Null | Kind::Bool | Kind::Number => digest.update(value.text().as_bytes()),
        }
        digest.update(b";");
    }
    let mut digest = Context::new(&SHA256);
    feed(&mut digest, job, Some("idempotency_key"));
    digest.finish().as_ref().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::spec::JobRequest;

    fn json(text: &str) -> Json {
        document(Bytes::copy_from_slice(text.as_bytes())).unwrap()
    }

    #[test]
    fn a_fault_names_its_field_and_never_its_value() {
        for (job, said) in [
            (
                r#"{"strategy":{"max_intervl":1}}"#,
                "strategy.max_intervl: is not a field here; did you mean `max_interval`?",
            ),
            (r#"{"headers":"secret, expected more"}"#, "headers: must be an object"),
            (r#"{"poll":["http://a.example"]}"#, "poll: must be an object"),
            (r#"{"rules":[{"when":"true"}]}"#, "rules[0].then: is required"),
            (r#"{"retry":{"strategy":"random"}}"#, "retry.strategy: must be one of exponential, linear, fixed"),
            (r#"{"preset":"a","preset":"b"}"#, "preset: is given twice; keep one"),
            ("[]", "the body: must be an object"),
        ] {
            assert_eq!(read::<JobRequest>(&json(job)).err().unwrap().to_string(), said);
        }
    }

    #[test]
    fn a_count_may_have_a_zero_fraction() {
        let attempts = |text| read::<JobRequest>(&json(text)).map(|job| job.strategy.unwrap().max_attempts);
        assert_eq!(attempts(r#"{"strategy":{"max_attempts":10.0}}"#), Ok(Some(10)));
        assert_eq!(attempts(r#"{"strategy":{"max_attempts":2.5}}"#).unwrap_err().field, "strategy.max_attempts");
    }

    #[test]
    fn utf16_reads_like_utf8() {
        let text = r#"{"é":"日本😀"}"#;
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
            assert_eq!(document(bytes.into()).unwrap().text(), text);
        }
    }

    #[test]
    fn compacting_leaves_strings_alone() {
        assert_eq!(compact(&json("{ \"a \\\" b\\\\\" :\r\n [ 1.10 ] }")).text(), r#"{"a \" b\\":[1.10]}"#);
    }

    #[test]
    fn fingerprints_ignore_only_order_spacing_and_the_key() {
        let of = |text| fingerprint(&json(text));
        assert_eq!(of(r#"{"a":"é","b":[1,2]}"#), of(r#"{ "b":[1, 2], "a":"\u00e9", "idempotency_key":"k" }"#));
        assert_ne!(of(r#"{"b":[1,2]}"#), of(r#"{"b":[12]}"#));
        assert_ne!(of(r#"{"b":1}"#), of(r#"{"b":"1"}"#));
    }
}
