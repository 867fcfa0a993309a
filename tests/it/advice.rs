//! Advice that leads to no wrong outcome, and real successes that stand.

use crate::harness::*;

const PENDING: &str = "max_attempts";

fn three_polls() -> Value {
    json!({"strategy": {"max_attempts": 3}})
}

fn message(played: &Value) -> &str {
    played["error"]["message"].text()
}

#[test]
fn likely_members_are_ranked_by_name_and_none_gives_a_false_success() {
    let polld = polld();
    for (body, likely) in [
        (json!({"code": 0, "msg": "success", "data": {"export": {"job_status": 2}}}), "body.data.export.job_status"),
        (
            json!({"mode": "building", "run": {"diskState": "hot", "status": "x"}}),
            "body.run.status, body.run.diskState, body.mode",
        ),
        (json!({"result": "success", "status": 200, "data": {"percent": 10}}), ""),
        (json!({"info": "OK", "statusCode": 200, "message": "processing"}), ""),
        (json!({"request": {"state": "done"}, "desiredState": "complete", "onError": "fail"}), ""),
        (json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}), ""),
        (json!({"checks": [{"type": "Failed", "status": "True"}]}), ""),
        (json!({"shards": [{"status": "done"}, {"status": "running"}]}), ""),
        (json!({"jobs": [{"status": "done"}]}), "body.jobs[0].status"),
        (json!({"run": {"stage": "finished", "result": "failed"}}), "body.run.result"),
        (json!({"run": {"stage": "finished", "failureReason": "no room"}}), ""),
        (json!({"uploadState": "complete", "renderState": "running"}), "body.renderState"),
        (json!({"run": {"stage": "finished", "error": {"code": 0}}}), "body.run.stage"),
    ] {
        let played = polld.preview(three_polls(), &[Reply::json(body.clone())]);
        let named = message(&played).split_once("likely: ").and_then(|(_, rest)| rest.split_once(')'));
        assert_eq!((ending(&played), named.map_or("", |(named, _)| named)), ("no_status", likely), "{body}");
    }
    let numbered = polld.preview(three_polls(), &[Reply::json(json!({"task_state": 3}))]);
    assert!(message(&numbered).contains("body.task_state is a number, so also list"), "{numbered}");
}

#[test]
fn no_word_is_advised_as_a_success_beside_evidence_against_it() {
    let polld = polld();
    for (body, is_advised) in [
        (json!({"status": "closed"}), true),
        (json!({"status": "closed", "error": {"code": 0, "message": ""}}), true),
        (json!({"status": "closed", "error": "no room"}), false),
        (json!({"status": "closed", "result": "FAILURE"}), false),
        (json!({"status": "closed", "success": false}), false),
        (json!({"status": "terminated"}), false),
        (json!({"status": "rejected"}), false),
    ] {
        for lists in [json!({}), json!({"status": {"pending": ["busy"]}})] {
            let played = polld.preview(three_polls().with(lists), &[Reply::json(body.clone())]);
            assert!(message(&played).contains("status.failed"), "{played}");
            assert_eq!(message(&played).contains("status.succeeded"), is_advised, "{played}");
        }
    }
}

#[test]
fn no_word_of_success_is_the_reason_for_a_failure() {
    let polld = polld();
    for (beside, reason) in [
        (json!({"message": "SUCCEED", "data": {"task_status_msg": "too small"}}), Some("too small")),
        (json!({"msg": "Request successful.", "error": {"code": "0"}, "data": {"reason": "no room"}}), Some("no room")),
        (json!({"errmsg": "ok"}), None),
        (json!({"error": "No error", "message": "success"}), None),
        (json!({"message": "Upload was not successful"}), Some("Upload was not successful")),
    ] {
        let played = polld.preview(json!({}), &[Reply::json(json!({"status": "failed"}).with(beside))]);
        assert_eq!(message(&played).split(['“', '”']).nth(1), reason, "{played}");
    }
}

#[test]
fn a_built_in_word_is_known_behind_the_name_of_its_enumeration() {
    let polld = polld();
    for (lists, words, expected) in [
        (json!({}), "succeed QUERY_STATE_COMPLETED job_status_done STATE_SUCCEEDED JobStatus.FINISHED", "succeeded"),
        (json!({}), "fail JOB_STATUS_FAILED QUERY_STATE_TIMED_OUT", "upstream_failed"),
        (json!({}), "JOB_STATE_CANCELLED", "upstream_canceled"),
        (json!({}), "rejected TASK_STATE_REJECTED", "unknown_status"),
        (json!({}), "ready UPLOAD_COMPLETED JOB_STATE_UPLOAD_COMPLETED STATE_NOT_DONE ESTATE_DONE STATE_", PENDING),
        (json!({"succeeded": ["ready"]}), "JOB_STATE_COMPLETED", PENDING),
        (json!({"pending": ["timeout", "rejected", "state_done"]}), "STATE_TIMEOUT rejected STATE_DONE", PENDING),
    ] {
        for status in words.split(' ') {
            let played = polld.preview(three_polls().with(json!({"status": lists})), &[word(status)]);
            assert_eq!(ending(&played), expected, "{status} under {lists}");
        }
    }
}

#[test]
fn an_empty_error_and_the_users_own_data_are_no_evidence() {
    let polld = polld();
    let inside = |top: &str, state: &str| json!({"status": top, "data": {"state": state}});
    for (bodies, expected) in [
        (vec![json!({"status": "done", "error": {"code": 0, "message": "", "details": []}})], "succeeded"),
        (vec![json!({"status": "done", "error": {"code": "OK", "message": null}})], "succeeded"),
        (vec![json!({"done": true, "error": {"code": 0}})], "succeeded"),
        (vec![json!({"status": "done", "error": {"code": 7, "message": ""}})], "ambiguous_status"),
        (vec![json!({"status": "done", "error": {"code": 0, "message": "no room"}})], "ambiguous_status"),
        (vec![json!({"result": {"state": "CA"}, "state": "SUCCESS"})], "succeeded"),
        (vec![json!({"state": "FAILURE", "result": {"state": "CA"}})], "upstream_failed"),
        (vec![json!({"status": "completed", "result": {"status": "active"}})], "succeeded"),
        (vec![inside("success", "OK")], "succeeded"),
        (vec![json!({"status": "PENDING"}), inside("SUCCESS", "Ohio")], "succeeded"),
        (vec![inside("success", "thinking")], "ambiguous_status"),
        (vec![inside("completed", "running")], "ambiguous_status"),
        (vec![inside("completed", "crashed")], "ambiguous_status"),
        (vec![inside("running", "running"), inside("completed", "exploded")], "ambiguous_status"),
        (vec![json!({"status": "completed", "job": {"state": "exploded"}})], "ambiguous_status"),
    ] {
        let replies: Vec<_> = bodies.iter().cloned().map(Reply::json).collect();
        assert_eq!(ending(&polld.preview(three_polls(), &replies)), expected, "{bodies:?}");
    }
}

#[test]
fn a_refusal_inside_a_2xx_starts_no_work() {
    let polld = polld();
    let submit = json!({"submit": {"url": "start"}});
    let prepare = submit.with(json!({"prepare": [{"name": "slot", "request": {"url": "slots"}}]}));
    for (body, is_refusal) in [
        (json!({"success": false, "errors": [{"code": "9", "message": "no room"}]}), true),
        (json!({"ok": false, "error": "no room"}), true),
        (json!({"Success": false, "Message": "no room"}), true),
        (json!({"success": false, "errors": []}), false),
        (json!({"success": false, "message": "The export is queued"}), false),
        (json!({"success": false, "status": "running", "message": "one moment"}), false),
        (json!({"success": true, "errors": ["no room for one row"]}), false),
    ] {
        for fields in [&submit, &prepare] {
            let played = polld.preview(fields.clone(), &[Reply::json(body.clone()), done()]);
            assert_eq!(ending(&played), if is_refusal { "http_error" } else { "succeeded" }, "{body}");
            assert!(!is_refusal || message(&played).contains("no room"), "{played}");
        }
    }

    let upstream = Mock::start();
    let refusal = Reply::json(json!({"success": false, "error": "no room"}));
    let urls = json!({"submit": {"url": upstream.on("/start", [refusal, code(200)])}});
    let id = polld.run_to("http_error", &polling(upstream.on("/job", [done()])).with(urls)).id();
    polld.act(&id, "resume?resubmit=true").ok();
    assert_eq!((ending(&polld.ended(&id)), upstream.count("/start")), ("succeeded", 2));
}

#[test]
fn a_redirected_submit_says_where_to_without_the_secrets() {
    let polld = polld();
    for (status, expected) in [(301, "http_error"), (302, "submit_unknown"), (307, "http_error"), (308, "http_error")] {
        let moved = code(status).header("location", "https://me:s3cret@new.test/v2/start?key=s3cret");
        let played = polld.preview(json!({"submit": {"url": "start"}}), &[moved]);
        assert_eq!(ending(&played), expected);
        assert!(message(&played).contains("https://new.test/v2/start") && !message(&played).contains("s3cret"));
    }
}

#[test]
fn registration_warns_of_what_would_not_work_as_it_reads() {
    let polld = polld();
    let ready = json!({"when": "body.url", "then": "succeeded"});
    for (fields, field) in [
        (json!({"headers": {"Authorization": "Bearer ${TOKEN}"}}), Some("headers.Authorization")),
        (json!({"vars": {"token": "${TOKEN}"}}), Some("vars.token")),
        (json!({"poll": {"url": "jobs/${ID}"}}), Some("poll.url")),
        (json!({"poll": {"query": {"key": "${KEY}"}}}), Some("poll.query.key")),
        (json!({"submit": {"url": "start", "json": {"key": "${KEY}"}}}), Some("submit.json")),
        (json!({"submit": {"url": "start", "json": {"script": "cd \"${HOME}\"; ls ${DIR}"}}}), None),
        (json!({"rules": [ready]}), Some("rules[0].when")),
        (json!({"rules": [ready, {"codes": [404], "then": "pending"}]}), Some("rules[0].when")),
        (json!({"rules": [ready, {"then": "pending"}]}), None),
        (json!({"rules": [ready], "status": {"succeeded": ["ready"]}}), None),
        (json!({"rules": [ready.with(json!({"codes": [409]}))]}), None),
        (json!({"remote_id": "7", "poll": {"url": "{{ remote_id }}/status"}}), Some("poll.url")),
        (json!({"remote_id": "7", "poll": {"url": "/{{ remote_id }}"}}), None),
    ] {
        let played = polld.preview(fields.clone(), &[done()]);
        assert_eq!(played["warnings"][0]["field"].as_str(), field, "{fields}");
        assert!(played["warnings"][1].is_null(), "{played}");
    }
}

#[test]
fn an_upload_fits_a_link_that_is_signed_for_its_type_or_for_none() {
    let polld = polld();
    let file = polld
        .with_header("content-type", "application/pdf")
        .send("POST", "/v1/files?name=a.pdf", "%PDF")
        .expect(201)
        .id();
    for (signed_for, expected, tries) in
        [(Some("application/pdf"), "succeeded", 1), (None, "succeeded", 2), (Some("image/png"), "http_error", 2)]
    {
        let (upstream, storage) = (Mock::start(), Mock::start());
        storage.answer("/in", move |request, _| match request.header("content-type") == signed_for {
            true => code(200),
            false => {
                Reply::text("<Error><Code>SignatureDoesNotMatch</Code><Message>It differs</Message></Error>").code(403)
            }
        });
        let slot = Reply::json(json!({"url": storage.at("/in?Expires=9&OSSAccessKeyId=a&Signature=b")}));
        let job = polld.run(&polling(upstream.on("/job", [done()])).with(json!({
            "files": {"input": file},
            "prepare": [{"name": "slot", "request": {"url": upstream.on("/slots", [slot])}}],
            "submit": {"method": "PUT", "url": "{{ steps.slot.body.url }}", "file": "input"},
        })));
        assert_eq!((ending(&job), storage.count("/in")), (expected, tries), "{job}");
        assert!(!job["error"].to_string().contains("trusted_origins"), "{job}");
    }
}
