//! The values that an expression works on, and how they are printed.

use std::sync::Arc;

use bytes::Bytes;

use super::budget::{Budget, ITEM};
use super::error::{Evaluated, fail};
use super::number::Number;
use crate::formats::json::{Json, Kind};
use crate::formats::reply::Reply;

/// Cheap to clone, whatever its size.
#[derive(Clone)]
pub enum Data {
    Undefined,
    Null,
    Bool(bool),
    /// With its spelling, if it comes untouched from JSON.
    Number(Number, Option<Bytes>),
    /// Always UTF-8. Bytes, so that it can be a slice of a reply.
    Text(Bytes),
    /// Text that keeps its slashes in a URL.
    Safe(Bytes),
    List(Arc<Vec<Data>>),
    /// Its keys are distinct.
    Map(Arc<Vec<(Bytes, Data)>>),
    /// An array or object, read only as far as it is needed. An empty one has no whitespace in it.
    Json(Json),
    Headers(Arc<Reply>),
    Reply(Arc<ReplyView>),
}

/// What `submit`, `poll`, `source` and each of `steps` stand for.
pub struct ReplyView {
    /// `poll` has a URL before it has a reply.
    pub reply: Option<Arc<Reply>>,
    pub url: Bytes,
    /// Only `source` and each of `parts` may have one.
    pub item: Option<Json>,
    /// Only each of `parts` has one.
    pub name: Option<Bytes>,
}

/// Shows no content, which may be secret.
impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.kind())
    }
}

impl From<Number> for Data {
    fn from(number: Number) -> Data {
        Data::Number(number, None)
    }
}

impl From<String> for Data {
    fn from(text: String) -> Data {
        Data::Text(text.into())
    }
}

impl From<&str> for Data {
    fn from(text: &str) -> Data {
        Data::Text(Bytes::copy_from_slice(text.as_bytes()))
    }
}

impl From<Vec<Data>> for Data {
    fn from(items: Vec<Data>) -> Data {
        Data::List(Arc::new(items))
    }
}

/// The text in bytes that are known to be UTF-8.
pub fn utf8(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

impl Data {
    pub fn int(value: impl Into<i128>) -> Data {
        Number::Int(value.into()).into()
    }

    pub fn from_json(json: Json, budget: &Budget) -> Evaluated<Data> {
        let bytes = json.bytes();
        Ok(match json.kind() {
            Kind::Null => Data::Null,
            Kind::Bool => Data::Bool(json.as_bool() == Some(true)),
            Kind::Number => {
                budget.spend(bytes.len() * 2)?;
                Number::parse(json.text()).map_or(Data::Undefined, |number| Data::Number(number, Some(bytes.clone())))
            }
            Kind::String if bytes.contains(&b'\\') => {
                budget.spend(bytes.len())?;
                json.as_str().map_or(Data::Undefined, |text| text.into_owned().into())
            }
            Kind::String => {
                budget.spend(bytes.len() / 16)?;
                Data::Text(bytes.slice(1..bytes.len() - 1))
            }
            Kind::Array | Kind::Object => {
                // Leading whitespace may be long, so it is read once, here, and never to test for emptiness.
                let inside = bytes[1..].trim_ascii_start();
                budget.spend(bytes.len() - inside.len())?;
                let empty = match inside {
                    b"]" => Json::parse("[]".into()),
                    b"}" => Json::parse("{}".into()),
                    _ => None,
                };
                Data::Json(empty.unwrap_or(json))
            }
        })
    }

    /// For error messages, which never show a value.
    pub fn kind(&self) -> &'static str {
        match self {
            Data::Undefined => "undefined",
            Data::Null => "null",
            Data::Bool(_) => "a boolean",
            Data::Number(..) => "a number",
            Data::Text(_) | Data::Safe(_) => "text",
            _ if self.is_list() => "a list",
            _ => "a map",
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Data::Undefined | Data::Null)
    }

    pub fn is_undefined(&self) -> bool {
        matches!(self, Data::Undefined)
    }

    pub fn is_list(&self) -> bool {
        match self {
            Data::Json(json) => json.kind() == Kind::Array,
            other => matches!(other, Data::List(_)),
        }
    }

    pub fn is_map(&self) -> bool {
        match self {
            Data::Json(json) => json.kind() == Kind::Object,
            other => matches!(other, Data::Map(_) | Data::Headers(_) | Data::Reply(_)),
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Data::Undefined | Data::Null => false,
            Data::Bool(value) => *value,
            Data::Number(number, _) => !number.is_zero(),
            Data::Text(text) | Data::Safe(text) => !text.is_empty(),
            Data::List(items) => !items.is_empty(),
            Data::Map(members) => !members.is_empty(),
            Data::Json(json) => json.bytes().len() > 2,
            Data::Headers(reply) => !reply.headers.is_empty(),
            Data::Reply(_) => true,
        }
    }

    pub fn text_bytes(&self) -> Option<&Bytes> {
        match self {
            Data::Text(text) | Data::Safe(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        self.text_bytes().map(|bytes| utf8(bytes))
    }

    /// A number, or a boolean as 0 or 1.
    pub fn as_number(&self) -> Option<Number> {
        match self {
            Data::Number(number, _) => Some(*number),
            Data::Bool(value) => Some(Number::Int((*value).into())),
            _ => None,
        }
    }

    /// Like [`Data::as_number`], but numeric text counts too.
    pub fn read_number(&self, budget: &Budget) -> Evaluated<Option<Number>> {
        let Some(text) = self.text_bytes() else { return Ok(self.as_number()) };
        budget.spend(text.len() * 2)?;
        Ok(Number::parse(utf8(text)))
    }

    /// A whole number for an index or a count; `None` if absent.
    pub fn optional_integer(&self) -> Evaluated<Option<i64>> {
        match self.as_number() {
            Some(Number::Int(value)) => Ok(Some(value.clamp((-i64::MAX).into(), i64::MAX.into()) as i64)),
            Some(Number::Wide(_)) => Ok(Some(i64::MAX)),
            Some(Number::Float(_)) => fail("an integer is needed, not a float; use `| int`"),
            None if self.is_absent() => Ok(None),
            None => fail(format!("an integer is needed, not {}", self.kind())),
        }
    }

    /// Text as it is, undefined as nothing, and the rest as JSON.
    pub fn printed(&self, budget: &Budget) -> Evaluated<Bytes> {
        match self {
            Data::Undefined => Ok(Bytes::new()),
            Data::Text(text) | Data::Safe(text) | Data::Number(_, Some(text)) => Ok(text.clone()),
            _ => self.json_text(budget),
        }
    }

    pub fn json_text(&self, budget: &Budget) -> Evaluated<Bytes> {
        let mut out = Vec::new();
        self.write_json(&mut out, budget)?;
        Ok(out.into())
    }

    /// Undefined is left out of a map, and is null elsewhere.
    pub fn write_json(&self, out: &mut Vec<u8>, budget: &Budget) -> Evaluated<()> {
        match self {
            Data::Undefined | Data::Null => append(out, b"null", budget)?,
            Data::Bool(value) => append(out, if *value { b"true" } else { b"false" }, budget)?,
            Data::Number(_, Some(spelling)) => append(out, spelling, budget)?,
            Data::Number(number, None) => append(out, number.to_text()?.as_bytes(), budget)?,
            Data::Text(text) | Data::Safe(text) => write_string(out, text, budget)?,
            Data::Json(json) => {
                budget.spend(json.bytes().len() * 2)?;
                json.write_compact(out);
            }
            Data::List(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    budget.spend(ITEM)?;
                    out.extend((index > 0).then_some(b','));
                    item.write_json(out, budget)?;
                }
                out.push(b']');
            }
            Data::Map(_) | Data::Headers(_) | Data::Reply(_) => {
                out.push(b'{');
                let members = self.members(budget)?;
                for (index, (key, value)) in members.iter().filter(|(_, value)| !value.is_undefined()).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    write_string(out, key, budget)?;
                    out.push(b':');
                    value.write_json(out, budget)?;
                }
                out.push(b'}');
            }
        }
        Ok(())
    }
}

pub fn append(out: &mut Vec<u8>, bytes: &[u8], budget: &Budget) -> Evaluated<()> {
    budget.spend(bytes.len())?;
    out.extend_from_slice(bytes);
    Ok(())
}

fn write_string(out: &mut Vec<u8>, text: &[u8], budget: &Budget) -> Evaluated<()> {
    let escaped = text.iter().filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).count();
    budget.spend(text.len() + escaped * 5 + 2)?;
    serde_json::to_writer(out, utf8(text)).or_else(|_| fail("text cannot be written as JSON"))
}
