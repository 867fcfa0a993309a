//! A stored job as callers may see it again: all of it but its secrets.

use indexmap::IndexMap;

use super::notify::up_to_path;
use super::queries::query_start;
use super::wire::JobRequest;
use crate::formats::json::{Json, Kind};

pub(super) const MASK: &str = "***";

impl JobRequest {
    pub fn masked(&self) -> Json {
        let masked = mask(&to_json(&JobRequest { fixed_vars: None, ..self.clone() }));
        // A let is as secret as what uses it: one that only a header or a body uses is masked with them.
        let shown = masked.members().filter(|(name, _)| name != "let").map(|(_, value)| value).collect::<Vec<_>>();
        let sources = shown.iter().flat_map(Json::strings).filter_map(|(_, text)| Some(text.as_str()?.into_owned()));
        let sources: Vec<_> = sources.collect();
        let used = self.lets_used_by(sources.iter().map(String::as_str));
        let mask_let = |name: &str, source| if used.contains(&name) { source } else { Json::string(MASK) };
        map_members(&masked, |name, member| if name == "let" { map_members(&member, mask_let) } else { member })
    }
}

fn to_json(value: &impl serde::Serialize) -> Json {
    let text = serde_json::to_vec(value).expect("a job has string keys");
    // Only a body nested to the very limit of depth can fail here, and that would be masked anyway.
    Json::parse(text.into()).unwrap_or_else(|| Json::string(MASK))
}

fn map_members(object: &Json, change: impl Fn(&str, Json) -> Json) -> Json {
    let members = object.members().map(|(name, value)| (name.to_string(), change(&name, value)));
    to_json(&members.collect::<IndexMap<_, _>>())
}

/// Goes by the names of fields, which mean the same in every request, in the webhook and at the top.
fn mask(value: &Json) -> Json {
    match value.kind() {
        Kind::Array => to_json(&value.items().map(|item| mask(&item)).collect::<Vec<_>>()),
        Kind::Object => map_members(value, |name, member| match name {
            "headers" | "query" | "vars" => map_members(&member, |_, _| Json::string(MASK)),
            "json" | "form" | "text" | "multipart" | "fill" | "secret" => Json::string(MASK),
            "url" | "base_url" => Json::string(&mask_url(&member.as_str().unwrap_or_default())),
            "notify" => to_json(&member.items().map(|entry| mask_notify(&mask(&entry))).collect::<Vec<_>>()),
            "trusted_origins" => {
                to_json(&member.items().map(|item| mask_url(&item.as_str().unwrap_or_default())).collect::<Vec<_>>())
            }
            // Their members' names are the caller's own, and mean nothing here.
            "let" | "labels" | "metadata" | "output" => member,
            "files" => map_members(&member, |_, file| file.get("id").unwrap_or(file)),
            _ => mask(&member),
        }),
        _ => value.clone(),
    }
}

/// The receivers of `notify`, such as Slack, often have their secret in the URL's path.
fn mask_notify(entry: &Json) -> Json {
    map_members(entry, |name, member| match (name, member.as_str()) {
        ("request", _) => mask_notify(&member),
        ("url", Some(url)) if up_to_path(&url) != url => Json::string(&format!("{}/{MASK}", up_to_path(&url))),
        _ => member.clone(),
    })
}

/// The URL may be relative or a template, so it is masked as text.
fn mask_url(url: &str) -> String {
    let (url, fragment) = url
        .split_once('#')
        .filter(|(before, _)| !is_inside_braces(before))
        .map_or((url, ""), |(before, _)| (before, "#***"));
    let (address, query) = url.split_at(query_start(url).unwrap_or(url.len()));
    let mut masked = address.to_owned();
    if let Some((scheme, rest)) = address.split_once("//")
        && let Some(at) = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@')
    {
        masked = format!("{scheme}//{MASK}{}", &rest[at..]);
    }
    for (index, item) in query.get(1..).into_iter().flat_map(|items| items.split('&')).enumerate() {
        // An item with no `=` is itself a value.
        let name = item.split_inclusive('=').next().filter(|name| name.ends_with('='));
        masked.extend([if index == 0 { &query[..1] } else { "&" }, name.unwrap_or_default(), MASK]);
    }
    masked + fragment
}

fn is_inside_braces(before: &str) -> bool {
    before.rfind("{{") > before.rfind("}}")
}

#[cfg(test)]
mod tests {
    use super::mask_url;

    #[test]
    fn a_url_keeps_only_its_host_its_path_and_the_names_in_its_query() {
        for (url, masked) in [
            ("https://me:p@ss@a.example/x@y?key=s&bare#part", "https://***@a.example/x@y?key=***&***#***"),
            ("jobs/{{ remote_id }}?sig={{ vars.a }}=b", "jobs/{{ remote_id }}?sig=***"),
            ("{{ body.link }}&key=s&bare", "{{ body.link }}&key=***&***"),
            ("a&b/{{ body['c&d'] }}", "a&b/{{ body['c&d'] }}"),
            ("{{ poll.xml.Link['#text'] }}", "{{ poll.xml.Link['#text'] }}"),
        ] {
            assert_eq!(mask_url(url), masked);
        }
    }
}
