//! Reading what a browser sends.

/// The first value of that name in a query or a form.
pub fn parameter(encoded: &[u8], name: &str) -> Option<String> {
    url::form_urlencoded::parse(encoded).find(|(given, _)| given == name).map(|(_, value)| value.into_owned())
}
