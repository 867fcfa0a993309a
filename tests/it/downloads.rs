//! Results and parts as downloads: names, tags and ranges.

mod links;
mod output;
mod saving;

use crate::harness::*;

on_both_databases!(any_range_of_a_large_part_is_exact);

fn fetching(upstream: &Mock, file: Reply) -> Value {
    let fetch = json!([{"name": "données", "request": {"url": upstream.on("/file", [file])}}]);
    polling(upstream.on("/job", [done()])).with(json!({"fetch": fetch}))
}

fn any_range_of_a_large_part_is_exact(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let bytes: Vec<u8> = (0..700_000_u32).flat_map(u32::to_be_bytes).collect();
    let size = bytes.len();
    let job = polld.run_to("succeeded", &fetching(&upstream, Reply::bytes("image/x-raw", bytes.clone())));
    let get = |range: &str| polld.with_header("Range", range).get(job["parts"][0]["url"].text());
    let mut ranges = vec![
        ("bytes=0-0".to_owned(), 0..1),
        ("bytes=1-".to_owned(), 1..size),
        ("bytes=-3".to_owned(), size - 3..size),
        ("bytes=-99999999".to_owned(), 0..size),
        (format!("bytes={}-99999999", size - 1), size - 1..size),
    ];
    // Together these cross every border between two chunks, wherever those fall.
    let pieces = (7..size - 300_001).step_by(299_999);
    ranges.extend(pieces.map(|start| (format!("bytes={start}-{}", start + 300_000), start..start + 300_001)));
    for (header, range) in ranges {
        let piece = get(&header);
        let described = format!("bytes {}-{}/{size}", range.start, range.end - 1);
        assert_eq!((piece.status, piece.header("content-range")), (206, described.as_str()), "{header}");
        assert!(piece.body == bytes[range], "{header}");
    }
    for ignored in ["bytes=5-2", "bytes=0-1,4-5", "lines=1-2", "bytes=x"] {
        let whole = get(ignored);
        assert!(whole.status == 200 && whole.body == bytes, "{ignored}");
    }
    let past_the_end = get(&format!("bytes={size}-"));
    past_the_end.problem(416, "invalid_range");
    assert_eq!(past_the_end.header("content-range"), format!("bytes */{size}"));
}

#[test]
fn a_jobs_page_shows_how_far_its_download_is() {
    let (polld, upstream) = (polld(), Mock::start());
    let slow = Reply::bytes("application/zip", vec![7; 1 << 20]).header("content-length", "3221225472");
    let id = polld.add(&fetching(&upstream, slow.repeated(3072, 0.2)));
    let shown = regex::Regex::new(r"[\d.]+ MiB of 3.00 GiB, .*iB/s.* left<").unwrap();
    until("the page has the figures", || shown.is_match(&polld.get(&format!("/ui/jobs/{id}")).text()));
}

#[test]
fn a_tag_lasts_until_a_resume_changes_the_bytes() {
    let (polld, upstream) = (polld(), Mock::start());
    let fetch = json!([{"name": "log", "when": "true",
        "request": {"url": upstream.on("/log", [Reply::text("first"), Reply::text("later")])}}]);
    let url = upstream.on("/job", [word("failed"), word("passed")]);
    let job = polling(url).with(json!({"fetch": fetch, "status": {"succeeded": ["passed"]}}));
    let id = polld.run_to("upstream_failed", &job).id();
    let paths = [format!("/v1/jobs/{id}/result"), format!("/v1/jobs/{id}/parts/0")];
    let tags = paths.each_ref().map(|path| polld.get(path).header("etag").to_owned());
    let statuses = |path: &str, tag: &str| {
        let if_range = polld.with_header("Range", "bytes=1-").with_header("If-Range", tag);
        [polld.with_header("If-None-Match", &format!("\"other\", W/{tag}")).get(path).status, if_range.get(path).status]
    };
    for (path, tag) in paths.iter().zip(&tags) {
        assert_eq!(statuses(path, tag), [304, 206], "{path}");
        assert_eq!(statuses(path, "Fri, 01 Jan 2100 00:00:00 GMT"), [200, 200], "{path}");
    }
    polld.act(&id, "resume").ok();
    polld.assert_ends(&id, "succeeded");
    for (path, tag) in paths.iter().zip(&tags) {
        assert_eq!(statuses(path, tag), [200, 200], "{path}");
    }
}

#[test]
fn downloads_are_named() {
    let (polld, upstream) = (polld(), Mock::start());
    let file = Reply::bytes("application/octet-stream", "").header("Content-Disposition", "inline; filename=../a.bin");
    let job = polld.run_to("succeeded", &fetching(&upstream, file));
    assert_eq!(job["parts"][0]["filename"], "0000-données-a.bin");
    let part = polld.get(job["parts"][0]["url"].text());
    assert_eq!(
        part.header("content-disposition"),
        "attachment; filename=\"0000-donn_es-a.bin\"; filename*=UTF-8''0000%2Ddonn%C3%A9es%2Da%2Ebin"
    );
    assert_eq!((part.status, part.header("content-length"), part.header("accept-ranges")), (200, "0", "bytes"));
    let result = polld.result(&job.id());
    assert_eq!(result.header("content-disposition"), format!("attachment; filename=\"{}.json\"", job.id()));
}
