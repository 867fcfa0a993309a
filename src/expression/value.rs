//! What an evaluation gives its caller.

use super::budget::Budget;
use super::data::Data;
use crate::formats::json::{Json, Kind};

/// A result: undefined, a scalar, or a list or map that is already JSON text, so nothing here can fail or be costly.
#[derive(Clone, Debug)]
pub struct Value(pub(super) Data);

impl Value {
    pub fn is_true(&self) -> bool {
        self.0.is_true()
    }

    /// Whether it is undefined or null.
    pub fn is_absent(&self) -> bool {
        self.0.is_absent()
    }

    /// Text as it is, and anything else as compact JSON. `None` if absent.
    pub fn to_text(&self) -> Option<String> {
        match self.0.as_text() {
            Some(text) => Some(text.to_owned()),
            None if self.is_absent() => None,
            None => String::from_utf8(self.json_text()?).ok(),
        }
    }

    /// `None` for anything but a number, numeric text included.
    pub fn as_number(&self) -> Option<f64> {
        match &self.0 {
            Data::Number(number, _) => Some(number.as_f64()).filter(|number| number.is_finite()),
            _ => None,
        }
    }

    /// `None` if undefined.
    pub fn to_json(&self) -> Option<Json> {
        match &self.0 {
            Data::Undefined => None,
            Data::Json(json) => Some(json.clone()),
            _ => Json::parse(self.json_text()?.into()),
        }
    }

    /// The first `most` items. `None` unless this is a list.
    pub fn items(&self, most: usize) -> Option<Vec<Json>> {
        match &self.0 {
            Data::Json(json) if json.kind() == Kind::Array => Some(json.items().take(most).collect()),
            _ => None,
        }
    }

    fn json_text(&self) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        self.0.write_json(&mut out, &Budget::unlimited()).ok()?;
        Some(out)
    }
}
