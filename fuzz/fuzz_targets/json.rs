//! The JSON view reads what serde_json reads.

#![no_main]

use polld_fuzz::formats::json::{Json, Kind};
use serde_json::Value;

fn assert_same(json: &Json, value: &Value) {
    match value {
        Value::Null => assert_eq!(json.kind(), Kind::Null),
        Value::Bool(value) => assert_eq!(json.as_bool(), Some(*value)),
        Value::Number(number) => assert_eq!(&json.text().parse::<serde_json::Number>().unwrap(), number),
        Value::String(text) => assert_eq!(json.as_str().unwrap(), text.as_str()),
        Value::Array(items) => {
            assert_eq!(json.count_metered().0, items.len());
            json.items().zip(items).for_each(|(json, value)| assert_same(&json, value));
        }
        Value::Object(members) => members.iter().for_each(|(key, value)| assert_same(&json.get(key).unwrap(), value)),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let json = Json::parse_or_explain(bytes.to_vec().into());
    if let Ok(json) = &json {
        let mut compact = Vec::new();
        json.write_compact(&mut compact);
        assert_eq!(Json::parse(compact.into()).unwrap().members().count(), json.members().count());
    }
    if let Ok(value) = serde_json::from_slice::<Value>(bytes) {
        assert_same(&json.unwrap(), &value);
    }
});
