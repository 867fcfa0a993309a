//! Downloads that break off and go on, and their digests.

use crate::harness::*;
use crate::signing::sha256_hex;

on_both_databases!(a_download_that_always_breaks_off_ends_whole, a_download_goes_on_after_a_kill);

/// No two stretches of it are alike.
pub fn content(bytes: usize) -> Vec<u8> {
    (0..bytes.div_ceil(4) as u32).flat_map(u32::to_be_bytes).take(bytes).collect()
}

pub fn fetching(upstream: &Mock, link: &str) -> Value {
    polling(upstream.on("/job", [done()])).with(json!({"fetch": [{"name": "file", "request": {"url": link}}]}))
}

/// What a server that obeys `Range` and `If-Range` answers. It breaks off after `most` bytes.
pub fn ranged(request: &Request, file: &[u8], tag: &str, most: usize) -> Reply {
    let range = request.header("range").filter(|_| request.header("if-range") == Some(tag));
    let start = range.map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap());
    let rest = &file[start..];
    let reply = Reply::bytes("application/octet-stream", rest[..rest.len().min(most)].to_vec());
    let reply = reply.header("etag", tag).header("content-length", &rest.len().to_string());
    let reply = if rest.len() > most { reply.broken_off() } else { reply };
    match range {
        Some(_) => reply.code(206).header("content-range", &format!("bytes {start}-{}/{}", file.len() - 1, file.len())),
        None => reply,
    }
}

/// The job has succeeded, with this as its only part.
#[track_caller]
pub fn assert_fetched(polld: &Api, id: &str, file: &[u8]) -> Value {
    let job = polld.assert_ends(id, "succeeded");
    assert_has(&job["parts"], json!([{"size": file.len(), "sha256": sha256_hex(file)}]));
    assert!(polld.get(job["parts"][0]["url"].text()).body == file, "the part is not the file");
    job
}

fn starts_asked_for(files: &Mock) -> Vec<usize> {
    let start = |range: &str| range["bytes=".len()..range.len() - 1].parse().unwrap();
    files.seen("/file").iter().map(|request| request.header("range").map_or(0, start)).collect()
}

fn a_download_that_always_breaks_off_ends_whole(site: &Site) {
    let (polld, upstream, files, file) = (site.start(), Mock::start(), Mock::start(), content(3_000_000));
    let served = file.clone();
    let link = files.answer("/file", move |request, earlier| match earlier {
        0 => ranged(request, &served, "\"1\"", 100_000).header("content-disposition", "attachment; filename=a.parquet"),
        2 => code(503),
        _ => ranged(request, &served, "\"1\"", 700_000),
    });
    // More breaks than retries: a try that gets further is no failure in a row.
    let mut job = fetching(&upstream, &link);
    job["retry"]["max_retries"] = 2.into();
    let job = assert_fetched(&polld, &polld.add(&job), &file);
    assert_has(&job["parts"][0], json!({"code": 200, "filename": "0000-file-a.parquet"}));
    assert_eq!(starts_asked_for(&files), [0, 100_000, 800_000, 800_000, 1_500_000, 2_200_000, 2_900_000]);
}

fn a_download_goes_on_after_a_kill(site: &Site) {
    let (polld, upstream, files, file) = (site.start(), Mock::start(), Mock::start(), content(3_000_000));
    let served = file.clone();
    let link = files.answer("/file", move |request, earlier| match earlier {
        0 => ranged(request, &served, "\"1\"", 2_000_000).stalled(),
        _ => ranged(request, &served, "\"1\"", usize::MAX),
    });
    let id = polld.add(&fetching(&upstream, &link));
    let job = polld.job_when(&id, |job| job["downloading"]["bytes"].as_u64() > Some(1_900_000));
    assert_eq!(job["downloading"]["total_bytes"], 3_000_000);
    assert!(job["downloading"]["bytes_per_second"].number() > 0.0 && job["downloading"]["seconds_left"].is_number());
    polld.kill();

    let job = assert_fetched(&site.start(), &id, &file);
    assert!(matches!(starts_asked_for(&files)[..], [0, 1_900_000..=2_000_000]) && job["downloading"].is_null());
}

#[test]
fn a_reply_that_is_not_the_rest_of_the_same_file_starts_it_again() {
    let (polld, upstream) = (polld(), Mock::start());
    let old = content(1_000_000);
    let new: Vec<u8> = old.iter().rev().copied().collect();
    let partial = |tag: &str, range: &str, bytes: &[u8]| {
        let reply = Reply::bytes("application/octet-stream", bytes.to_vec()).code(206);
        reply.header("etag", tag).header("content-range", &format!("bytes {range}/1000000"))
    };
    let second_replies = [
        Reply::bytes("application/octet-stream", new.clone()).header("etag", "\"2\""),
        partial("\"2\"", "600000-999999", &new[600_000..]),
        partial("\"1\"", "500000-999999", &old[500_000..]),
        partial("\"1\"", "600000-999999", &old),
        partial("\"1\"", "600000-999999", &old[700_000..]),
        code(416),
    ];
    let run = |second: Reply| {
        let (files, old, new) = (Mock::start(), old.clone(), new.clone());
        let link = files.answer("/file", move |request, earlier| match earlier {
            0 => ranged(request, &old, "\"1\"", 600_000),
            1 => second.clone(),
            _ => ranged(request, &new, "\"2\"", usize::MAX),
        });
        (polld.add(&fetching(&upstream, &link)), files)
    };
    for (id, files) in second_replies.map(run) {
        assert_fetched(&polld, &id, &new);
        assert!(matches!(starts_asked_for(&files)[..], [0, 600_000] | [0, 600_000, 0]));
    }
}

#[test]
fn a_download_that_gets_no_further_runs_out_of_retries() {
    let (polld, upstream) = (polld(), Mock::start());
    let ignoring_ranges = Reply::bytes("text/csv", content(400_000)).header("etag", "\"1\"").broken_off();
    let mut job = fetching(&upstream, &upstream.on("/file", [ignoring_ranges]));
    job["retry"]["max_retries"] = 2.into();
    polld.run_to("fetch_failed", &job);
    assert_eq!(upstream.count("/file"), 3);
}

#[test]
fn a_compressed_reply_that_breaks_off_is_asked_for_plain_and_then_gone_on_with() {
    let (polld, upstream, files, file) = (polld(), Mock::start(), Mock::start(), content(1_000_000));
    let served = file.clone();
    let link = files.answer("/file", move |request, _| match request.header("accept-encoding") {
        Some("identity") => ranged(request, &served, "\"1\"", 600_000),
        _ => ranged(request, &gzip(&served), "\"1\"", 200_000).header("content-encoding", "gzip"),
    });
    assert_fetched(&polld, &polld.add(&fetching(&upstream, &link)), &file);
    assert_eq!(starts_asked_for(&files), [0, 0, 600_000]);
}

#[test]
fn rules_and_cursors_see_the_whole_of_a_page_that_came_in_pieces() {
    let (polld, upstream, files) = (polld(), Mock::start(), Mock::start());
    let page = json!({"padding": "x".repeat(400_000), "next": "last"}).to_string().into_bytes();
    let md5 = hex::encode(<md5::Md5 as md5::Digest>::digest(&page));
    let is_right = format!("size == {} and sha256 == '{}' and md5 == '{md5}'", page.len(), sha256_hex(&page));
    files.on("/last", [Reply::json(json!({}))]);
    files.answer("/file", move |request, earlier| match earlier {
        0 => Reply::json(json!({"next": "last"})),
        _ => ranged(request, &page, "\"1\"", 150_000),
    });
    let mut job = fetching(&upstream, &files.at("/{{ cursor or 'file' }}"));
    job["fetch"][0]["next"] = "body.next".into();
    job["rules"] = json!([{"phases": ["fetch"], "when": format!("not cursor and not ({is_right})"), "then": "retry"}]);
    assert_eq!(polld.run_to("succeeded", &job)["part_count"], 2);
    assert_eq!(starts_asked_for(&files), [0, 0, 150_000, 300_000]);
}

#[test]
fn a_large_page_that_comes_again_is_known_by_its_digest() {
    let (polld, upstream) = (polld(), Mock::start());
    let page = |row: &str| Reply::bytes("text/csv", row.repeat(100_000)).header("locator", "same");
    let mut job = fetching(&upstream, &upstream.on("/file", [page("a\n"), page("b\n"), page("b\n")]));
    job["fetch"][0]["next"] = "headers.locator".into();
    assert_eq!(polld.run_to("succeeded", &job)["part_count"], 2);
    assert_eq!(upstream.count("/file"), 3);
}
