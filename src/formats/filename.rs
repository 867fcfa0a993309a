//! The names under which results and parts are saved. Their pieces come from upstreams, so each is made harmless.

/// At four bytes each, two pieces and an extension stay well within a file name's 255 bytes.
const MAX_PIECE_CHARS: usize = 24;
const MAX_EXTENSION_BYTES: usize = 10;

/// The upstream's own name for a download: that of its `Content-Disposition`, else the end of its URL.
/// `None` unless it has an extension.
pub fn offered(disposition: Option<&str>, url_path: &str) -> Option<String> {
    let declared = disposition.and_then(declared_name);
    let path = declared.as_deref().unwrap_or(url_path);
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

pub fn of_result(stem: &str, content_type: Option<&str>) -> String {
    match content_type.and_then(extension_of_type) {
        Some(extension) => format!("{stem}.{extension}"),
        None => stem.into(),
    }
}

/// The end is kept, since that is where ids differ and where an extension is.
pub fn safe(text: &str) -> String {
    let skipped = text.chars().count().saturating_sub(MAX_PIECE_CHARS);
    let replace = |c: char| if c.is_alphanumeric() || "-.".contains(c) { c } else { '_' };
    text.chars().skip(skipped).map(replace).collect::<String>().replace("..", "__")
}

pub fn extension_of_name(name: &str) -> Option<&str> {
    let (_, extension) = name.rsplit_once('.')?;
    let is_plain = extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_plain && (1..=MAX_EXTENSION_BYTES).contains(&extension.len())).then_some(extension)
}

pub fn extension_of_type(content_type: &str) -> Option<&'static str> {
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
