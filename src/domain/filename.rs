//! The names under which results and parts are saved. Their pieces come from upstreams, so each is made harmless.

use super::input::scalar_text;
use super::job::progress::Part;
use super::reply::Reply;
use super::spec::link;

/// At four bytes each, two pieces and an extension stay well within a file name's 255 bytes.
const MAX_PIECE_CHARS: usize = 24;
const MAX_EXTENSION_BYTES: usize = 10;

/// The upstream's own name for a download: that of its `Content-Disposition`, else the end of its URL.
/// `None` unless it has an extension.
pub fn offered_by(reply: &Reply) -> Option<String> {
    let declared = reply.header("content-disposition").and_then(declared_name);
    let path = declared.as_deref().unwrap_or(reply.url.path());
    let name = safe(path.rsplit(['/', '\\']).next()?);
    extension_of_name(&name).is_some().then_some(name)
}

/// `filename*` wins over `filename`, which is only its stand-in for old clients.
fn declared_name(disposition: &str) -> Option<String> {
    let mut parameters = mailparse::parse_content_disposition(disposition).params;
    // The parser is for mail, and leaves `filename*` undecoded beside a `filename`.
    let extended = parameters.remove("filename*").and_then(|encoded| {
        mailparse::parse_content_disposition(&format!("attachment; filename*={encoded}")).params.remove("filename")
    });
    extended.or_else(|| parameters.remove("filename"))
}

/// The name of what is inside a gzip file of this name. Any other name stays as it is.
pub fn unpacked(name: &str) -> String {
    match name.rsplit_once('.').map(|(stem, extension)| (stem, extension.to_ascii_lowercase())) {
        Some((stem, extension)) if extension == "gz" || extension == "gzip" => stem.into(),
        Some((stem, extension)) if extension == "tgz" => format!("{stem}.tar"),
        _ => name.into(),
    }
}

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

pub fn of_result(stem: &str, content_type: Option<&str>) -> String {
    match content_type.and_then(extension_of_type) {
        Some(extension) => format!("{stem}.{extension}"),
        None => stem.into(),
    }
}

/// The end is kept, since that is where ids differ and where an extension is.
fn safe(text: &str) -> String {
    let skipped = text.chars().count().saturating_sub(MAX_PIECE_CHARS);
    let replace = |c: char| if c.is_alphanumeric() || "-.".contains(c) { c } else { '_' };
    text.chars().skip(skipped).map(replace).collect::<String>().replace("..", "__")
}

fn extension_of_name(name: &str) -> Option<&str> {
    let (_, extension) = name.rsplit_once('.')?;
    let is_plain = extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_plain && (1..=MAX_EXTENSION_BYTES).contains(&extension.len())).then_some(extension)
}

fn extension_of_type(content_type: &str) -> Option<&'static str> {
    let essence = content_type.split(';').next()?.trim().to_ascii_lowercase();
    let subtype = essence.rsplit(['/', '+']).next()?.trim_start_matches("x-");
    const SAME_AS_SUBTYPE: [&str; 12] =
        ["json", "jsonl", "ndjson", "csv", "html", "xml", "pdf", "zip", "png", "webp", "mp4", "wav"];
    match subtype {
        "plain" => Some("txt"),
        "jpeg" => Some("jpg"),
        "gzip" => Some("gz"),
        _ => SAME_AS_SUBTYPE.into_iter().find(|known| *known == subtype),
    }
}

#[cfg(test)]
mod tests {
    use http::header::CONTENT_DISPOSITION;
    use http::{HeaderValue, Method};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::domain::json::Json;

    fn part(name: &str, item: &str, content_type: &str) -> Part {
        Part {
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
        offered_by(&Reply::new(Method::GET, 200, headers.into_iter().collect(), Default::default(), url))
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
