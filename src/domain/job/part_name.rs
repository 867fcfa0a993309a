//! The name under which a part is saved.

use super::progress::Part;
use crate::domain::input::scalar_text;
use crate::domain::spec::link;
use crate::formats::filename::{extension_of_name, extension_of_type, safe, unpacked};

/// The index comes first, so that names differ, sort in order, and are never hidden, reserved or taken for a flag.
pub fn of_part(index: u32, part: &Part) -> String {
    let truthful = |name: &str| if part.is_gzip == Some(false) { unpacked(name) } else { name.to_owned() };
    let item = part.item.as_ref().and_then(scalar_text).map(|item| {
        // A link's query is often a signature.
        let last_segment = link::absolute(&item).ok().and_then(|url| Some(url.path_segments()?.next_back()?.into()));
        safe(&last_segment.unwrap_or(item))
    });
    let name = format!("{index:04}-{}-{}", safe(&part.name), item.as_deref().unwrap_or_default());
    let name = truthful(name.trim_end_matches(['-', '.']));
    let name = name.trim_end_matches(['-', '.']);
    if name.contains('.') {
        return name.into();
    }
    if let Some(extension) = part.content_type.as_deref().and_then(extension_of_type) {
        return format!("{name}.{extension}");
    }
    match &part.offered_name.as_deref().map(truthful).filter(|offered| extension_of_name(offered).is_some()) {
        Some(offered) if item.is_none() => format!("{name}-{offered}"),
        Some(offered) => format!("{name}.{}", extension_of_name(offered).unwrap_or_default()),
        None => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use http::header::CONTENT_DISPOSITION;
    use http::{HeaderValue, Method};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::formats::json::Json;
    use crate::formats::reply::Reply;

    fn part(name: &str, item: &str, content_type: &str) -> Part {
        Part {
            sha256: None,
            cursor_digest: None,
            content_digest: None,
            is_gzip: None,
            page: 0,
            name: name.into(),
            item: Json::parse(item.to_owned().into()),
            code: 200,
            content_type: Some(content_type.into()),
            coding: None,
            offered_name: None,
            size: 0,
        }
    }

    fn offered(path: &str, disposition: &str) -> Option<String> {
        let headers = HeaderValue::from_bytes(disposition.as_bytes()).map(|value| (CONTENT_DISPOSITION, value));
        let url = format!("https://a.example/{path}").parse().unwrap();
        Reply::new(Method::GET, 200, headers.into_iter().collect(), Default::default(), url).offered_name()
    }

    #[test]
    fn a_part_is_named_for_its_index_entry_and_item() {
        let long = format!("\"{}\"", "𝒜".repeat(500));
        for (name, item, content_type, expected) in [
            ("task", r#""t-1""#, "Application/JSON; charset=utf-8", "0007-task-t-1.json"),
            ("../up", r#""../../etc/passwd""#, "", "0007-___up-______etc_passwd"),
            ("out", r#""https://a.example/x/cat.png?sig=secret""#, "image/png", "0007-out-cat.png"),
            ("résumé", r#""a\\b:\u0000\u001b\n.""#, "application/vnd.example+ndjson", "0007-résumé-a_b____.ndjson"),
            ("rows", r#"{"id":1}"#, "text/plain", "0007-rows.txt"),
            (".", "null", "application/octet-stream", "0007"),
            ("n", &long, "", &format!("0007-n-{}", "𝒜".repeat(24))),
        ] {
            assert_eq!(of_part(7, &part(name, item, content_type)), expected);
        }
    }

    #[test]
    fn the_upstream_names_a_part_whose_type_says_nothing() {
        for (path, disposition, item, expected) in [
            ("x", r#"attachment; filename="Q3; sales.xlsx""#, "null", "0007-out-Q3__sales.xlsx"),
            ("x", "Attachment; FILENAME*=UTF-8''r%C3%A9sum%C3%A9.docx", "null", "0007-out-résumé.docx"),
            ("x", r#"attachment; filename="r.bin"; filename*=UTF-8''r%C3%A9.docx"#, "null", "0007-out-ré.docx"),
            ("x", r#"attachment; filename*=UTF-8''r%C3%A9.docx; filename="r.bin""#, "null", "0007-out-ré.docx"),
            ("x", r#"attachment; filename="r.bin"; filename*=unheard-of''r.docx"#, "null", "0007-out-r.bin"),
            ("x", r#"attachment; filename="../../rows.parquet""#, "null", "0007-out-rows.parquet"),
            ("a/rows.parquet?sig=secret", "inline", "12", "0007-out-12.parquet"),
            ("a/secret-token", "", "null", "0007-out"),
        ] {
            let part = Part { offered_name: offered(path, disposition), ..part("out", item, "binary/octet-stream") };
            assert_eq!(of_part(7, &part), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_name_is_one_short_and_harmless_segment(
            name in "[𝒜./\\\\\0\n]{0,60}|.{0,60}",
            item in proptest::option::of("𝒜{0,60}|.{0,60}"),
            disposition in r#"a(; ?filename(\*[01]?\*?)?=(utf-8'')?"?([./\\%0-9a-f]{0,9}|𝒜{0,60})(\.a{1,12})?"?){0,3}"#,
        ) {
            let item = serde_json::to_string(&item).unwrap();
            let name = of_part(9999, &Part { offered_name: offered("", &disposition), ..part(&name, &item, "") });
            prop_assert!(name.len() <= 240 && name.starts_with("9999") && !name.ends_with('.'), "{name}");
            prop_assert!(name.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)), "{name}");
        }
    }
}
