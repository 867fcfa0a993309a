//! `GET /v1/groups`.

use crate::harness::*;

on_both_databases!(groups_are_paged_newest_first_and_show_their_delivery);

fn groups_are_paged_newest_first_and_show_their_delivery(site: &Site) {
    let polld = site.start_with(&[
        "--api-key",
        "alpha=alpha-0123456789abcdef",
        "--api-key",
        "bravo=bravo-0123456789abcdef",
        "--allow-network",
        "127.0.0.1/32",
    ]);
    let (alpha, bravo) = (polld.with_key("alpha-0123456789abcdef"), polld.with_key("bravo-0123456789abcdef"));
    let mock = Mock::start();
    let webhook = json!({"url": mock.on("/hook", [code(500)]), "retry_schedule": []});
    // Declaring a group again does not move it.
    for name in ["m", "z", "a", "m"] {
        alpha.put(&format!("/v1/groups/{name}"), &json!({"size": 1, "webhook": webhook})).ok();
    }
    bravo.put("/v1/groups/theirs", &json!({"size": 1})).ok();
    alpha.run(&polling(mock.on("/job", [done()])).with(json!({"group": "z"})));
    until("the webhook has failed", || alpha.get("/v1/groups/z").ok()["delivery"]["state"] == "failed");

    let first = alpha.get("/v1/groups?limit=2&cursor=").ok();
    assert_eq!(first["items"], json!([alpha.get("/v1/groups/a").ok(), alpha.get("/v1/groups/z").ok()]));
    alpha.delete("/v1/groups/z").expect(204);
    let second = alpha.get(&format!("/v1/groups?limit=2&cursor={}", first["next_cursor"].text())).ok();
    assert_has(&second, json!({"items": [{"name": "m"}], "next_cursor": null}));
    assert_eq!(column(&bravo.items("/v1/groups"), "name"), json!(["theirs"]));
    for query in ["cursor=abc", "limit=0", "state=failed"] {
        alpha.get(&format!("/v1/groups?{query}")).problem(400, "invalid_query");
    }
}
