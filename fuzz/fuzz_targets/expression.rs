//! Any source is refused or evaluates, as an expression and as a template, and whatever evaluates can be printed.
//!
//! The input is the source, then a line end, then the reply's body.

#![no_main]

use std::sync::Arc;

use polld_fuzz::expression::{Expression, Scope, Template};
use polld_fuzz::formats::reply::Reply;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (source, body) = input.split_once('\n').unwrap_or((input, r#"{"a": [1, 2.5, "é", null, {"b": true}]}"#));
    let url = "https://vendor.test/job".parse().unwrap();
    let reply = Some(Arc::new(Reply::new(http::Method::GET, 200, Default::default(), body.to_owned().into(), url)));
    let scope = Scope { poll: reply.clone(), reply, ..Scope::default() };
    if let Ok(Ok(value)) = Expression::compile(source).map(|expression| expression.eval(&scope)) {
        assert!(value.is_absent() || value.to_text().is_some() && value.to_json().is_some());
    }
    if let Ok(template) = Template::compile(source) {
        assert!(template.render_url(&scope).is_err() || template.render(&scope).is_ok());
    }
});
