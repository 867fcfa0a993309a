//! Secrets go only where they belong, and are written down nowhere.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::harness::*;

/// Every secret in these tests holds this.
const MARK: &str = "hunter2";

on_both_databases!(secrets_are_sent_and_appear_nowhere_else);

fn secret(place: &str) -> String {
    format!("{MARK}-{place}")
}

fn holds(haystack: &[u8], needle: &str) -> bool {
    regex::bytes::Regex::new(&regex::escape(needle)).unwrap().is_match(haystack)
}

fn carries_secrets(request: &Request) -> bool {
    format!("{request:?}").contains(MARK)
}

fn secrets_are_sent_and_appear_nowhere_else(site: &Site) {
    let polld = site.start_with(&["--log-level", "trace"]);
    let (upstream, receiver, nobody) = (Mock::start(), Mock::start(), Mock::refusing());
    let token_url = receiver.on("/token", [code(500), Reply::json(json!({"access_token": secret("access")}))]);
    let credential = json!({
        "origins": [upstream.url, nobody.url], "headers": {"X-Key": secret("key")}, "query": {"key": secret("key")},
        "oauth2": {"token_url": token_url, "client_id": "me", "client_secret": secret("client")},
    });
    polld.set_credential("vendor", credential);
    upstream.on("/start", [accepted(&format!("/job?signature={}", secret("link")))]);
    upstream.on("/job", [running(), Reply::dropped(), code(500), done()]);
    upstream.on("/file", [code(403)]);
    let signing = STANDARD.encode(secret("signs-the-webhooks-of-this-job"));
    let fields = json!({
        "headers": {"X-Token": secret("header")}, "vars": {"v": secret("var")}, "credential": "vendor",
        "webhook": {
            "url": format!("{}?key={}", receiver.on("/hook", [Reply::dropped(), code(204)]), secret("hook-url")),
            "headers": {"X-Hook": secret("hook")}, "secret": format!("whsec_{signing}"), "retry_schedule": [0.1],
        },
    });
    let busy = job(fields.with(json!({
        "submit": {"url": upstream.at("/start"), "json": {"prompt": secret("body")}, "query": {"q": secret("query")}},
        "fetch": [{"name": "file", "request": {"url": upstream.at("/file?v={{ vars.v }}")}}],
    })));
    let url = format!("http://me:{}@{}/job?key={}", secret("password"), nobody.name, secret("url"));
    let unreachable = polling(url).with(fields).with(json!({"retry": {"max_retries": 1}}));
    let ids = [polld.run_to("fetch_failed", &busy).id(), polld.run_to("retries_exhausted", &unreachable).id()];

    let mut places: Vec<(String, Vec<u8>)> = Vec::new();
    let mut paths = ["/v1/jobs", "/v1/credentials", "/v1/credentials/vendor", "/v1/upstreams", "/metrics", "/ui"]
        .map(String::from)
        .to_vec();
    for id in &ids {
        polld.delivery(id, "delivered");
        paths.extend(["", "/history", "/deliveries"].map(|tail| format!("/v1/jobs/{id}{tail}")));
    }
    for path in paths {
        let shown = polld.get(&path);
        assert_eq!(shown.status, 200, "{path}");
        places.push((path, shown.body.into()));
    }
    for broken in [
        json!({"headers": {"X-Token": secret("{{ unclosed")}}),
        json!({"headers": {"X-Token": secret("\n")}}),
        json!({"headers": secret("header")}),
        json!({"submit": {"url": format!("gopher://me:{0}@vendor.test/?key={0}", secret("url"))}}),
        json!({"webhook": {"secret": secret("unfit")}}),
    ] {
        let problem = polld.post("/v1/jobs", &busy.with(broken)).problem(422, "invalid_field");
        places.push((format!("the problem with {}", problem["field"]), problem.to_string().into()));
    }
    places.extend(receiver.seen("/hook").iter().map(|hook| ("a webhook".to_owned(), hook.body.to_vec())));
    assert_eq!(upstream.first("/file").query, json!({"key": secret("key"), "v": secret("var")}));
    assert_eq!(upstream.first("/job").query["signature"], secret("link"));
    assert_eq!(receiver.first("/hook").query["key"], secret("hook-url"));

    let tenant_secret = polld.webhook_secret();
    let mut stored: Vec<u8> = files_under(site.folder()).iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
    stored.extend(site.database().map(|database| database.rows().concat()).unwrap_or_default().bytes());
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert!(holds(&stored, &upstream.name), "the search must reach what is stored in the clear");
    places.extend([("the database".to_owned(), stored), ("the log".to_owned(), polld.stop().into())]);

    let password = STANDARD.encode(format!("me:{}", secret("password")));
    for (place, content) in &places {
        for needle in [MARK, &signing, &password, tenant_secret.trim_start_matches("whsec_")] {
            assert!(!holds(content, needle) && !holds(content, &hex(needle)), "{needle} is in {place}");
        }
    }
}

#[test]
fn a_redirect_to_another_origin_is_bare_unless_that_origin_is_trusted() {
    let (polld, upstream, other) = (polld(), Mock::start(), Mock::start());
    other.answer("/moved", |request, _| if request.header("x-token").is_some() { done() } else { code(403) });
    upstream.on("/job", [code(307).header("location", &other.at("/moved"))]);
    let job = job(json!({"headers": {"X-Token": secret("job")}, "poll": {
        "url": format!("http://me:{}@{}/job", secret("password"), upstream.name), "method": "POST",
        "headers": {"X-Own": secret("own")}, "query": {"key": secret("query")}, "json": {"key": secret("body")},
    }}));

    let refused = polld.run_to("http_error", &job);
    assert!(refused["error"]["message"].text().contains("trusted_origins"), "{refused}");
    let bare = other.first("/moved");
    assert!(!carries_secrets(&bare) && bare.header("authorization").is_none(), "{bare:?}");

    polld.run_to("succeeded", &job.with(json!({"trusted_origins": [other.url]})));
    assert_eq!(other.seen("/moved")[1].json(), job["poll"]["json"]);
}

#[test]
fn a_link_is_bare_but_a_url_that_the_caller_wrote_is_trusted() {
    let (polld, upstream, linked, written) = (polld(), Mock::start(), Mock::start(), Mock::start());
    let link = linked.on("/file", [Reply::text("x")]) + "?signature=theirs";
    polld.set_credential("vendor", json!({"origins": [upstream.url], "headers": {"X-Key": secret("credential")}}));
    let job = job(json!({
        "headers": {"X-Token": secret("job")}, "credential": "vendor",
        "poll": {"url": upstream.on("/job", [Reply::json(json!({"status": "done", "file": link}))])},
        "fetch": [
            {"name": "linked", "request": {"url": "{{ poll.body.file }}", "query": {"key": secret("query")}}},
            {"name": "written", "request": {"url": written.on("/file", [Reply::text("y")])}},
        ],
    }));
    polld.run_to("succeeded", &job.with(upstream.as_receiver()));

    assert_eq!(linked.first("/file").query, json!({"signature": "theirs"}));
    assert!(!carries_secrets(&linked.first("/file")) && !carries_secrets(&upstream.first("/hook")));
    let trusted = written.first("/file");
    assert_eq!((trusted.header("x-token"), trusted.header("x-key")), (Some(secret("job").as_str()), None));
}

#[test]
fn a_browser_will_not_run_what_an_upstream_sent() {
    let (polld, upstream) = (polld(), Mock::start());
    let page = Reply::bytes("image/svg+xml", "<svg><script>run()</script></svg>").header("set-cookie", "theirs=1");
    let url = upstream.on("/job", [page]);
    let fields = json!({"rules": [{"then": "succeeded"}], "fetch": [{"name": "page", "request": {"url": url}}]});
    let job = polld.run_to("succeeded", &polling(&url).with(fields));
    for served in [polld.result(&job.id()), polld.get(job["parts"][0]["url"].text())] {
        assert!(served.header("content-security-policy").contains("sandbox"), "{served:?}");
        assert_eq!((served.header("x-content-type-options"), served.header("set-cookie")), ("nosniff", ""));
    }
}

#[test]
fn errors_quote_nothing_from_inside_a_headers_template() {
    let (polld, upstream) = (polld(), Mock::start());
    let with_header = |value: &str| polling(upstream.at("/job")).with(json!({"headers": {"X-Key": value}}));
    let refusal = polld.post("/v1/jobs", &with_header("abc{{hidden}}")).problem(422, "invalid_field");
    let ended = polld.run_to("expression_error", &with_header("{{ 'hidden' + vars.missing }}"));
    assert!(!format!("{refusal}{ended}{}", polld.process.log()).contains("hidden"), "{refusal} {ended}");
}

#[test]
fn a_jobs_host_header_does_not_travel_with_a_credential() {
    let (polld, upstream) = (polld(), Mock::start());
    polld.set_credential("vendor", json!({"origins": [upstream.url], "headers": {"X-Key": "k"}}));
    let steered = json!({"credential": "vendor", "headers": {"Host": "other.example"}});
    polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(steered));
    assert_eq!(upstream.first("/job").header("host"), Some(upstream.name.as_str()));
}
