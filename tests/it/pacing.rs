//! When the next request goes out: long schedules through preview, short ones on the real clock.

use crate::harness::*;

fn times(played: &Value) -> Value {
    column(played["steps"].list(), "time")
}

fn waits(played: &Value) -> Vec<f64> {
    times(played).list().windows(2).map(|pair| pair[1].number() - pair[0].number()).collect()
}

fn range(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)))
}

#[test]
fn the_default_schedule_has_24_polls() {
    let played = polld().preview(json!({}), &[running()]);
    assert_has(&times(&played), [0, 1, 3, 7, 15].into_iter().chain((31..=571).step_by(30)).collect());
    assert_has(&played, json!({"attempts": 24, "elapsed": 571, "outcome": null, "error": {"code": "max_wait"}}));
}

#[test]
fn strategies() {
    let polld = polld();
    for (strategy, polls, expected) in [
        (json!({"max_wait": 7}), json!([0, 1, 3, 7]), "max_wait"),
        (json!({"max_wait": 6.9}), json!([0, 1, 3]), "max_wait"),
        (json!({"max_attempts": 1}), json!([0]), "max_attempts"),
        (json!({"max_attempts": 3, "max_wait": 3}), json!([0, 1, 3]), "max_attempts"),
        (json!({"multiplier": 1, "max_attempts": 4}), json!([0, 1, 2, 3]), "max_attempts"),
        (json!({"initial_interval": 0.2, "multiplier": 1.5, "max_wait": 1}), json!([0, 0.2, 0.5, 0.95]), "max_wait"),
        (json!({"initial_interval": 50, "max_attempts": 3}), json!([0, 30, 60]), "max_attempts"),
        (json!({"multiplier": 1e300, "max_attempts": 5}), json!([0, 1, 31, 61, 91]), "max_attempts"),
        (json!({"initial_delay": 4, "max_wait": 12}), json!([4, 5, 7, 11]), "max_wait"),
        (json!({"final_poll": true, "max_wait": 5}), json!([0, 1, 3, 5]), "max_wait"),
        (json!({"final_poll": true, "max_wait": 3}), json!([0, 1, 3]), "max_wait"),
        (json!({"function": "attempt * 400", "max_attempts": 4}), json!([0, 0.1, 400.1, 1200.1]), "max_attempts"),
        (json!({"function": "interval + 10", "max_wait": 30}), json!([0, 11, 23]), "max_wait"),
        (json!({"function": "give_up('late') if elapsed > 5 else 4"}), json!([0, 4, 8]), "gave_up"),
        (json!({"function": "status"}), json!([0]), "expression_error"),
        (json!({"function": "body.eta"}), json!([0]), "expression_error"),
    ] {
        let played = polld.preview(json!({"strategy": strategy}), &[running()]);
        assert_eq!(ending(&played), expected, "{strategy}");
        assert_has(&times(&played), polls);
    }
}

#[test]
fn a_function_reads_the_reply_and_yields_to_a_hint() {
    let function = json!({"strategy": {"function": "give_up('queue is ' ~ status) if body.eta > 99 else body.eta"}});
    let eta = |seconds: u32| Reply::json(json!({"status": "long", "eta": seconds}));
    let played = polld().preview(function, &[eta(5), eta(2).header("Retry-After", "9"), eta(100)]);
    assert_has(&times(&played), json!([0, 5, 14]));
    assert!(ending(&played) == "gave_up" && played["error"]["message"].text().contains("queue is long"), "{played}");
}

#[test]
fn jitter_spreads_a_capped_sleep_by_half_each_way() {
    let fields = every(20.0).with(json!({"strategy": {"jitter": true, "max_wait": null, "max_attempts": 400}}));
    let (least, most) = range(&waits(&polld().preview(fields, &[running()])));
    assert!((9.99..12.0).contains(&least) && (28.0..30.01).contains(&most), "{least} to {most}");
}

#[test]
fn retry_policies() {
    let polld = polld();
    for (retry, delays) in [
        (json!({}), json!([2, 4, 8, 16, 32])),
        (json!({"max_retries": 0}), json!([])),
        (json!({"max_retries": 7}), json!([2, 4, 8, 16, 32, 60, 60])),
        (json!({"max_retries": 4, "strategy": "linear", "max_delay_seconds": 7}), json!([2, 4, 6, 7])),
        (json!({"max_retries": 3, "strategy": "fixed", "base_delay_seconds": 0.5}), json!([0.5, 0.5, 0.5])),
    ] {
        let played = polld.preview(json!({"retry": retry}), &[code(502)]);
        assert_has(&json!(waits(&played)), delays);
        assert_has(&played, json!({"attempts": 0, "error": {"code": "retries_exhausted"}}));
    }
}

#[test]
fn retry_jitter_adds_a_little_and_never_passes_the_cap() {
    let polld = polld();
    for (base, cap, from, to) in [(4.0, 60.0, 4.0, 5.0), (1.0, 60.0, 1.0, 1.5), (4.0, 4.0, 3.0, 4.0)] {
        let played = polld.preview(
            json!({"strategy": {"max_wait": null}, "retry": {
                "jitter": true, "strategy": "fixed", "max_retries": 300,
                "base_delay_seconds": base, "max_delay_seconds": cap,
            }}),
            &[code(500)],
        );
        let (least, most) = range(&waits(&played));
        assert!(least > from - 0.002 && most < to + 0.002 && most - least > 0.3, "{base}, {cap}: {least} to {most}");
    }
}

#[test]
fn what_limits_retries() {
    let polld = polld();
    let script = |parts: &[(Reply, usize)]| parts.iter().flat_map(|(reply, n)| vec![reply.clone(); *n]).collect();
    let cases: [(Value, Vec<Reply>, &str); 6] = [
        (json!(null), script(&[(running(), 1), (code(500), 9), (done(), 1)]), "succeeded"),
        (json!(null), script(&[(running(), 1), (code(500), 1)]), "max_wait"),
        (json!(null), script(&[(code(429), 9), (done(), 1)]), "succeeded"),
        (json!(2), script(&[(code(429), 3), (done(), 1)]), "retries_exhausted"),
        (json!(2), script(&[(running(), 1), (code(500), 3), (done(), 1)]), "retries_exhausted"),
        (json!(2), script(&[(code(500), 2), (running(), 1), (code(500), 2), (done(), 1)]), "succeeded"),
    ];
    for (max_retries, replies, expected) in cases {
        let played = polld.preview(json!({"retry": {"max_retries": max_retries}}), &replies);
        assert_eq!(ending(&played), expected, "{played}");
    }

    let played = polld.preview(json!({}), &[running(), code(500), code(500), running(), code(500), done()]);
    assert_has(&json!(waits(&played)), json!([1, 2, 4, 2, 2]));
}

#[test]
fn hints() {
    let polld = polld();
    let date = ("Date", "Tue, 14 Nov 2023 22:13:20 GMT");
    for (status, headers, wait) in [
        (200, vec![("retry-after", "12")], 12.0),
        (200, vec![("Retry-After", "0.2")], 1.0),
        (200, vec![("X-Poll-Interval", "90")], 90.0),
        (200, vec![("X-Poll-Interval", "90"), ("Retry-After", "8")], 8.0),
        (200, vec![("X-RateLimit-Reset", "50")], 1.0),
        (200, vec![("Retry-After", "9999999")], 86_400.0),
        (500, vec![("Retry-After", " 0.25 ")], 0.25),
        (500, vec![("Retry-After", "100")], 100.0),
        (500, vec![("retry-after-ms", "3")], 0.1),
        (500, vec![("Retry-After", "0")], 2.0),
        (500, vec![("Retry-After", "-5")], 2.0),
        (500, vec![("Retry-After", "NaN")], 2.0),
        (500, vec![("retry-after-ms", "later"), ("Retry-After", "6")], 6.0),
        (429, vec![("x-ms-retry-after-ms", "1500"), ("Retry-After", "6")], 1.5),
        (429, vec![("x-ms-retry-after-ms", "1500"), ("retry-after-ms", "700")], 0.7),
        (429, vec![date, ("Retry-After", "Tue, 14 Nov 2023 22:14:05 GMT")], 45.0),
        (429, vec![date, ("Retry-After", "Tue, 14 Nov 2023 22:00:00 GMT")], 2.0),
        (429, vec![("RateLimit", "\"burst\";r=0;t=17")], 17.0),
        (429, vec![("RateLimit", "\"burst\";r=0;t=17"), ("Retry-After", "4")], 4.0),
        (429, vec![("RateLimit-Reset", "21")], 21.0),
        (429, vec![("X-RateLimit-Reset", "1m30s")], 90.0),
        (429, vec![date, ("X-RateLimit-Reset", "1700000033")], 33.0),
        (429, vec![date, ("X-RateLimit-Reset", "2023-11-14T22:13:45Z")], 25.0),
    ] {
        let reply = headers.iter().fold(running().code(status), |reply, (name, value)| reply.header(name, value));
        let played = polld.preview(json!({"strategy": {"max_wait": null}}), &[reply, done()]);
        assert!((waits(&played)[0] - wait).abs() < 0.002, "{status} {headers:?}: {played}");
    }
}

#[test]
fn a_hint_is_not_undercut_for_a_final_poll() {
    let fields = json!({"strategy": {"max_wait": 10, "final_poll": true}});
    let played = polld().preview(fields, &[running().header("Retry-After", "11"), done()]);
    assert_eq!((ending(&played), played["steps"].list().len()), ("max_wait", 1));
}

#[test]
fn the_clock_of_a_submitted_job_starts_at_the_reply() {
    let fields = json!({"submit": {"url": "start"}, "strategy": {"max_wait": 8}});
    let replies = [code(429).header("Retry-After", "7"), code(202).header("Retry-After", "5"), running()];
    let played = polld().preview(fields, &replies);
    assert_has(&times(&played), json!([0, 7, 12, 13, 15]));
    assert_has(&played, json!({"attempts": 3, "elapsed": 8, "error": {"code": "max_wait"}}));
}

#[test]
fn real_polls_keep_to_the_schedule_and_to_hints() {
    let (polld, upstream) = (polld(), Mock::start());
    let url = upstream.on("/job", [running(), running(), running().header("retry-after", "1.3"), running()]);
    let strategy = json!({"initial_delay": 0.4, "initial_interval": 0.25, "max_interval": 9, "max_attempts": 4});
    let registered = std::time::Instant::now();
    let job = polld.run_to("max_attempts", &polling(url).with(json!({"strategy": strategy})));
    assert_has(&job, json!({"attempts": 4, "last_status": "running", "outcome": null}));
    assert!(job["elapsed"].number() > 2.4, "{job}");

    let polls = upstream.seen("/job");
    assert_eq!(polls.len(), 4);
    assert_apart(registered, polls[0].at, 0.4);
    for (pair, least) in polls.windows(2).zip([0.25, 0.5, 1.3]) {
        assert_apart(pair[0].at, pair[1].at, least);
    }
}

#[test]
fn no_max_wait_is_shown_as_null() {
    let (polld, upstream) = (polld(), Mock::start());
    let job = polld.run(&polling(upstream.on("/job", [done()])).with(json!({"strategy": {"max_wait": null}})));
    assert_eq!(job["strategy"].get("max_wait"), Some(&Value::Null));
}
