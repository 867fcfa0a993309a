//! `POST /v1/jobs/withdraw`.

use crate::harness::*;

#[test]
fn only_jobs_of_which_nothing_was_taken_are_withdrawn() {
    for site in [Some(Site::sqlite()), Site::postgres()].into_iter().flatten() {
        let (polld, upstream, gate) = (site.start(), Mock::start(), Gate::default());
        let submit = json!({"url": upstream.on("/start", [code(202).behind(&gate)])});
        let job = polling(upstream.on("/job", [done()])).with(json!({"submit": submit, "labels": {"run": "a"}}));
        polld.set_upstream(&upstream.name, json!({"max_active_jobs": 1}));
        polld.put("/v1/groups/night", &json!({"size": 1})).ok();
        let in_flight = polld.add(&job);
        upstream.wait_for("/start", 1);
        let unsent = polld.add(&job);
        let others = [json!({"group": "night"}), json!({"labels": {"run": "b"}})];
        let mut kept = polld.add_all(others.map(|fields| job.clone().with(fields)));

        let counts = polld.post("/v1/jobs/withdraw?label=run:a", &json!({})).ok();
        assert_eq!(counts, json!({"count": 1, "skipped": 2}));
        polld.get(&format!("/v1/jobs/{unsent}")).problem(404, "not_found");
        gate.open();
        kept.push(in_flight);
        polld.assert_all_end(&kept, "succeeded");
        assert_eq!(upstream.count("/start"), 3);
    }
}
