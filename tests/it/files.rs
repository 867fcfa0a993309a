//! Uploaded files, and the `file` and `multipart` bodies that send them on.

use std::io::{Read, Write};
use std::net::TcpStream;

use sqlx::{Connection, SqliteConnection};

use crate::harness::*;
use crate::signing::{assert_signed, sha256_hex, signing_credential};

on_both_databases!(
    a_file_is_sent_whole_after_a_restart_and_kept_while_a_job_needs_it,
    an_upload_that_breaks_off_or_is_too_large_leaves_nothing,
    a_file_goes_when_the_retention_has_passed_since_its_last_job,
);

/// Several chunks long, and different in each.
fn content() -> Vec<u8> {
    (0..400_000_u32).flat_map(u32::to_le_bytes).collect()
}

fn upload(polld: &Api, name: &str, bytes: &[u8]) -> String {
    let client = polld.with_header("content-type", "text/csv");
    client.send("POST", &format!("/v1/files?name={name}"), bytes.to_vec()).expect(201).id()
}

fn count_rows(site: &Site, table: &str) -> i64 {
    let select: &'static str = format!("SELECT count(*) FROM {table}").leak();
    let Some(database) = site.database() else {
        let url = format!("sqlite://{}?mode=ro", site.folder().join("polld.db").display());
        return block_on(async {
            let mut connection = SqliteConnection::connect(&url).await.unwrap();
            sqlx::query_scalar(select).fetch_one(&mut connection).await.unwrap()
        });
    };
    database.count(select)
}

/// A job that sends `body` as its submit, to `/start`.
fn sending(upstream: &Mock, file: &str, body: Value) -> Value {
    let submit = body.with(json!({"url": upstream.on("/start", [code(200)])}));
    polling(upstream.on("/job", [done()])).with(json!({"files": {"input": file}, "submit": submit}))
}

fn a_file_is_sent_whole_after_a_restart_and_kept_while_a_job_needs_it(site: &Site) {
    let (polld, upstream, content) = (site.start(), Mock::start(), content());
    let file = upload(&polld, "rows.csv", &content);
    let path = format!("/v1/files/{file}");
    let described = json!({"name": "rows.csv", "size": content.len(), "sha256": sha256_hex(&content)});
    assert_eq!(polld.get(&path).ok(), described.with(json!({"id": file, "content_type": "text/csv"})));
    polld.set_upstream(&upstream.name, json!({"paused": true}));
    let submit =
        json!({"file": "input", "query": {"size": "{{ files.input.size }}", "name": "{{ files.input.name }}"}});
    let id =
        polld.add(&sending(&upstream, &file, submit).with(json!({"headers": {"Content-Type": "application/json"}})));
    polld.delete(&path).problem(409, "conflict");
    polld.kill();

    let polld = site.start();
    polld.set_upstream(&upstream.name, json!({}));
    polld.assert_ends(&id, "succeeded");
    let sent = upstream.first("/start");
    assert!(sent.body == content);
    assert_eq!([sent.header("content-length"), sent.header("content-type")], [Some("1600000"), Some("text/csv")]);
    assert_eq!(sent.query, json!({"size": "1600000", "name": "rows.csv"}));
    polld.delete(&path).expect(204);
    polld.get(&path).problem(404, "not_found");
    until("nothing is left", || count_rows(site, "blob_chunks") + count_rows(site, "blobs") == 0);
}

fn an_upload_that_breaks_off_or_is_too_large_leaves_nothing(site: &Site) {
    let polld = site.start_with(&["--max-file-bytes", "2000000"]);
    let begin = |framing: &str| {
        let mut connection = TcpStream::connect(polld.address()).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(connection, "POST /v1/files HTTP/1.1\r\nHost: localhost\r\n{framing}").unwrap();
        connection
    };
    let status = |mut connection: TcpStream| {
        let mut line = [0; 12];
        connection.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line).into_owned()
    };
    let mut broken = begin("Content-Length: 2000000\r\n\r\n");
    broken.write_all(&content()).unwrap();
    until("some of it is stored", || count_rows(site, "blob_chunks") > 0);
    drop(broken);
    until("nothing is left", || count_rows(site, "blob_chunks") + count_rows(site, "files") == 0);

    assert_eq!(status(begin("Content-Length: 2000001\r\n\r\n")), "HTTP/1.1 413", "before any of it is sent");
    let mut unstated = begin("Transfer-Encoding: chunked\r\n\r\n1e8481\r\n");
    unstated.write_all(&vec![0; 2_000_001]).unwrap();
    assert_eq!(status(unstated), "HTTP/1.1 413");
    until("nothing is left", || count_rows(site, "blob_chunks") + count_rows(site, "files") == 0);
}

fn a_file_goes_when_the_retention_has_passed_since_its_last_job(site: &Site) {
    let (polld, upstream) = (site.start_with(&["--retention", "2"]), Mock::start());
    let used = upload(&polld, "used", b"1");
    let job = sending(&upstream, &used, json!({"file": "input"}));
    upstream.on("/job", [running()]);
    let id = polld.add(&job);
    let unused = upload(&polld, "unused", b"2");
    let is_gone = |file: &str| polld.get(&format!("/v1/files/{file}")).status == 404;
    until("the unused file goes", || is_gone(&unused));
    assert!(!is_gone(&used));
    polld.act(&id, "cancel").ok();
    until("the used file goes", || is_gone(&used));
    until("nothing is left", || count_rows(site, "blob_chunks") + count_rows(site, "job_files") == 0);
}

#[test]
fn a_multipart_body_has_its_fields_in_order_and_a_length() {
    let (polld, upstream) = (polld(), Mock::start());
    let file = upload(&polld, "a%22b.csv", b"1,{{ 2 }}\r\n");
    let fields = json!([
        {"name": "rows[] é", "text": "{{ files.input.size }} bytes"},
        {"name": "file", "file": "input"},
        {"name": "copy", "file": "input", "filename": "c.txt", "content_type": "text/plain"},
    ]);
    for (headers, kind) in [(json!({}), "form-data"), (json!({"Content-Type": "multipart/related"}), "related")] {
        let job = sending(&upstream, &file, json!({"multipart": fields, "headers": headers}));
        polld.run_to("succeeded", &job.with(json!({"headers": {"Content-Type": "application/json"}})));
        let sent = upstream.seen("/start").pop().unwrap();
        let boundary = sent.header("content-type").unwrap().strip_prefix(&format!("multipart/{kind}; boundary="));
        let expected = "--B\nContent-Disposition: form-data; name=\"rows[] é\"\n\n11 bytes\n\
            --B\nContent-Disposition: form-data; name=\"file\"; filename=\"a\\\"b.csv\"\nContent-Type: text/csv\n\n1,{{ 2 }}\n\n\
            --B\nContent-Disposition: form-data; name=\"copy\"; filename=\"c.txt\"\nContent-Type: text/plain\n\n1,{{ 2 }}\n\n--B--\n";
        assert_eq!(sent.body, expected.replace('\n', "\r\n").replace('B', boundary.unwrap()));
        assert_eq!(sent.header("content-length").unwrap(), sent.body.len().to_string());
    }
}

#[test]
fn an_untrusted_link_gets_the_file_and_the_requests_own_headers_and_no_redirect_is_followed() {
    let (polld, upstream, bucket) = (polld(), Mock::start(), Mock::start());
    polld.set_credential("vendor", json!({"origins": [upstream.url], "headers": {"X-Credential": "secret"}}));
    let link = upstream.on("/link", [Reply::json(json!({"url": bucket.on("/put", [code(200)])}))]);
    let put = json!({"method": "PUT", "url": "{{ steps.link.body.url }}", "file": "input", "headers": {"X-Own": "1"}});
    let job = sending(&upstream, &upload(&polld, "rows.csv", b"rows"), json!({})).with(json!({
        "credential": "vendor", "headers": {"X-Job": "secret"},
        "prepare": [{"name": "link", "request": {"url": link}}, {"name": "put", "request": put}],
    }));
    polld.run_to("succeeded", &job);
    let sent = bucket.first("/put");
    assert_eq!(sent.body, "rows");
    let headers = ["x-own", "content-type", "x-job", "x-credential"].map(|name| sent.header(name));
    assert_eq!(headers, [Some("1"), Some("text/csv"), None, None]);

    bucket.on("/put", [code(307).header("location", "/elsewhere")]);
    assert_eq!(polld.run(&job)["state"], "failed");
    assert_eq!(bucket.paths(), ["/put", "/put"]);
}

#[test]
fn a_file_is_signed_for_s3_with_its_hash() {
    let (polld, bucket) = (polld(), Mock::start());
    polld.set_credential("cloud", signing_credential(&[&bucket.url], "s3"));
    for content in [content(), Vec::new()] {
        let job = sending(&bucket, &upload(&polld, "rows.csv", &content), json!({"method": "PUT", "file": "input"}));
        polld.run_to("succeeded", &job.with(json!({"credential": "cloud"})));
        let sent = bucket.seen("/start").pop().unwrap();
        assert_eq!(sent.header("x-amz-content-sha256").unwrap(), sha256_hex(&sent.body));
        assert_eq!(sent.header("content-length").unwrap(), content.len().to_string());
        assert_signed(&sent, "s3", "/start");
    }
}

#[test]
fn a_refused_submit_whose_file_is_gone_can_be_sent_again_with_another() {
    let (polld, upstream) = (polld(), Mock::start());
    let [old, new] = ["old", "new"].map(|text| upload(&polld, text, text.as_bytes()));
    let job = sending(&upstream, &old, json!({"file": "input"}));
    upstream.on("/start", [code(403), code(200)]);
    let id = polld.run_to("http_error", &job).id();
    polld.delete(&format!("/v1/files/{old}")).expect(204);

    polld.act(&id, "resume?resubmit=true").ok();
    assert!(polld.ended(&id)["error"]["message"].text().contains("has been deleted"));
    upstream.on("/job", [running()]);
    polld.post(&format!("/v1/jobs/{id}/resume?resubmit=true"), &json!({"files": {"input": new}})).ok();
    assert_eq!(upstream.wait_for("/start", 2)[1].body, "new");
    polld.delete(&format!("/v1/files/{new}")).problem(409, "conflict");
}

#[test]
fn a_mistake_in_a_jobs_files_is_refused_by_its_field() {
    let site = Site::sqlite();
    let node = site.start_with(&["--api-key", "a=key-a", "--api-key", "b=key-b", "--allow-network", "127.0.0.1"]);
    let (polld, upstream) = (node.with_key("key-a"), Mock::start());
    let [own, foreign] = [&polld, &node.with_key("key-b")].map(|api| upload(api, "rows.csv", b"a private row"));
    for method in ["GET", "DELETE"] {
        polld.send(method, &format!("/v1/files/{foreign}"), "").problem(404, "not_found");
    }
    for (file, body, field) in [
        (foreign.as_str(), json!({"file": "input"}), "files.input"),
        ("rows\u{0}.csv", json!({"file": "input"}), "files.input"),
        (&own, json!({"file": "inptu"}), "submit.file"),
        (&own, json!({"file": "input", "json": {}}), "submit"),
        (&own, json!({"file": "input", "fill": {"a": "b"}}), "submit.fill"),
        (&own, json!({"file": "input", "query": {"n": "{{ files.inptu.size }}"}}), "submit.query.n"),
        (&own, json!({"multipart": [{"name": "a", "file": "inptu"}]}), "submit.multipart[0].file"),
        (&own, json!({"multipart": [{"name": "a"}]}), "submit.multipart[0]"),
        (&own, json!({"multipart": [{"name": "a\"\r\n", "text": ""}]}), "submit.multipart[0].name"),
    ] {
        let job = sending(&upstream, file, body);
        assert_eq!(polld.post("/v1/jobs", &job).problem(422, "invalid_field")["field"], field, "{job}");
    }
    let mut stored = files_under(site.folder()).into_iter().map(|path| std::fs::read(path).unwrap());
    assert!(stored.all(|bytes| !String::from_utf8_lossy(&bytes).contains("a private row")), "files are sealed");
}

#[test]
fn wait_uploads_a_file_and_uses_a_credential() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let job = sending(&upstream, "", json!({"file": "input"})).with(json!({"files": null}));
    let credential = json!({"origins": [upstream.url], "headers": {"X-Key": "secret"}});
    for (name, bytes) in
        [("job.json", job.to_string().into()), ("key.json", credential.to_string().into()), ("a.csv", content())]
    {
        std::fs::write::<_, Vec<u8>>(site.folder().join(name), bytes).unwrap();
    }
    let wait = |file| {
        site.command(&["wait", "--job", "job.json", "--credential", "key.json", "--file", file]).output().unwrap()
    };
    let missing = wait("input=b.csv");
    assert!(
        missing.status.code() == Some(2) && String::from_utf8_lossy(&missing.stderr).contains("b.csv"),
        "{missing:?}"
    );
    let done = wait("input=a.csv");
    assert!(done.status.success(), "{done:?}");
    let sent = upstream.first("/start");
    assert!(sent.body == content());
    assert_eq!([sent.header("x-key"), sent.header("content-type")], [Some("secret"), Some("text/csv")]);
}
