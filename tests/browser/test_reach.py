"""A button acts on what its question said, and the page tells what did not work."""

import re

from playwright.sync_api import expect
from servers import ALPHA_KEY, DONE, RUNNING, Reply, eventually
from test_access import sign_in
from test_lists import expect_rows

ONE_POLL = {"max_attempts": 1}
GREEN = re.compile("succeeded")


def press(page, button, meanwhile=lambda: None):
    """Agrees to the button's question, and gives that question."""
    questions = []

    def agree(dialog):
        questions.append(dialog.message)
        meanwhile()
        dialog.accept()

    page.once("dialog", agree)
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()
    return questions[0]


def states(polld, jobs):
    return [polld.job(job)["state"] for job in jobs]


def test_cancel_all_reaches_ended_jobs_only_if_they_are_chosen(page, polld, mock):
    url, stop = mock.on("/job", RUNNING), {"url": mock.on("/stop", Reply())}
    timed_out = polld.run(url, strategy=ONE_POLL, upstream="acme", cancel=stop)
    polld.run(mock.on("/bad", Reply(code=400)), upstream="acme", cancel=stop)
    active = polld.add(url, upstream="acme")
    page.goto(f"{polld.url}/ui?upstream=acme")
    page.get_by_role("link", name="active 1").click()
    expect_rows(page, active)
    page.get_by_role("link", name="all 3").click()
    assert press(page, "Cancel all").startswith("Cancel 1 job with upstream “acme”?")
    expect(page.get_by_role("status")).to_have_text("Canceled the work of 1 job.")
    expect(page.get_by_role("button", name="Cancel all")).to_have_count(0)
    assert (states(polld, [active, timed_out]), mock.hits["/stop"]) == (["canceled", "timed_out"], 0)

    page.get_by_role("link", name="timed out 1").click()
    assert "can never be resumed" in press(page, "Cancel all")
    eventually(lambda: mock.hits["/stop"] == 1)


def test_jobs_that_arrive_during_the_question_are_left_alone(page, polld, mock):
    url, later = mock.on("/job", RUNNING), []
    shown = [polld.add(url, upstream="acme") for _ in range(3)]
    page.goto(f"{polld.url}/ui?upstream=acme")
    question = press(page, "Cancel all", lambda: later.extend(polld.add(url, upstream="acme") for _ in range(40)))
    assert question.startswith("Cancel 3 jobs")
    expect(page.get_by_role("status")).to_have_text("Canceled the work of 3 jobs.")
    assert states(polld, shown + later) == ["canceled"] * 3 + ["polling"] * 40


def test_a_job_that_fails_during_the_question_is_not_resumed(page, polld, mock):
    polld.run(mock.on("/bad", Reply(code=400)))
    late = polld.add(mock.on("/job", RUNNING, Reply(code=400)))
    eventually(lambda: polld.job(late)["attempts"])

    def fail():
        polld.call("POST", f"/v1/jobs/{late}/poll")
        eventually(lambda: polld.job(late)["state"] == "failed")

    page.goto(f"{polld.url}/ui?state=failed")
    press(page, "Resume all", fail)
    expect(page.get_by_role("status")).to_have_text("Resumed 1 job.")
    assert polld.job(late)["run"] == 1


def test_nothing_is_done_if_older_jobs_join_during_the_question(page, polld, mock):
    url = mock.on("/job", RUNNING)
    jobs = [polld.run(url, strategy=ONE_POLL), polld.add(url)]
    page.goto(f"{polld.url}/ui?state=active")
    expect(page.locator("#jobs time").last).to_have_text(re.compile(r"([2-9]|\d\d) s ago"))
    longer = {"strategy": {"max_attempts": 500}}
    press(page, "Cancel all", lambda: polld.call("POST", f"/v1/jobs/{jobs[0]}/resume", longer))
    expect(page.get_by_role("status")).to_contain_text("nothing was done")
    assert states(polld, jobs) == ["polling", "polling"]


def test_after_back_the_form_fits_the_list(page, polld, mock):
    first, second = (polld.add(mock.on("/job", RUNNING), upstream=name) for name in ("one", "two"))
    page.goto(f"{polld.url}/ui?upstream=one")
    page.get_by_role("textbox", name="Upstream").fill("two")
    page.get_by_role("button", name="Filter").click()
    expect_rows(page, second)
    page.go_back()
    expect_rows(page, first)
    expect(page.get_by_role("textbox", name="Upstream")).to_have_value("one")

    # A browser that is driven keeps no pages for Back, so this one is told that it was kept.
    page.get_by_role("textbox", name="Upstream").fill("two")
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    expect(page.get_by_role("textbox", name="Upstream")).to_have_value("one")
    assert "upstream “one”" in press(page, "Cancel all")
    assert states(polld, [first, second]) == ["canceled", "polling"]


def test_a_hidden_query_value_does_not_look_empty(page, polld, mock):
    job = polld.run(mock.on("/job", Reply(code=400)) + "?id={{ remote_id }}&empty=", remote_id="r-1")
    page.goto(polld.page_of(job))
    expect(page.locator("#step-1 .url")).to_have_text(f"{mock.url}/job?id=***&empty=")


def test_a_refused_cancel_warns_that_the_work_may_still_run(page, polld, mock):
    url = mock.on("/job", RUNNING)
    refused = polld.add(url, cancel={"url": mock.on("/no", Reply({"error": "too late to stop"}, 409))})
    taken = polld.add(url, cancel={"url": mock.on("/yes", Reply())})
    page.goto(polld.page_of(refused))
    press(page, "Cancel")
    expect(page.get_by_role("status")).not_to_have_class(GREEN)
    expect(page.locator("#cancel-refused")).to_contain_text(re.compile("may still run.*too late to stop"))
    page.goto(polld.page_of(taken))
    press(page, "Cancel")
    expect(page.locator("#requests")).to_contain_text("took the cancel")
    expect(page.locator("#cancel-refused")).to_have_count(0)


def test_resume_all_past_a_quota_says_why_it_skipped(page, start, mock, tmp_path):
    tenants = tmp_path / "tenants.toml"
    tenants.write_text("[tenants.alpha]\nmax_active_jobs = 2\n")
    polld = start(f"--tenants-file={tenants}", alpha=ALPHA_KEY)
    for _ in range(5):
        polld.run(mock.on("/job", Reply(code=400)))
    mock.on("/job", RUNNING)
    sign_in(page, f"{polld.url}/ui", ALPHA_KEY)
    page.get_by_role("link", name="failed 5").click()
    press(page, "Resume all")
    expect(page.get_by_role("status")).to_contain_text(
        re.compile("Resumed 2 jobs, and skipped 3. For 3 jobs: .*active")
    )
    expect(page.get_by_role("status")).not_to_have_class(GREEN)


def test_redeliver_all_says_whether_delivered_webhooks_go_again(page, polld, mock):
    for hook in mock.on("/up", Reply()), mock.on("/down", Reply(code=410)):
        polld.run(mock.on("/job", DONE), labels={"team": "a"}, webhook={"url": hook})
    eventually(lambda: mock.hits["/up"] and polld.call("GET", "/v1/jobs?delivery=failed")["items"])
    page.goto(f"{polld.url}/ui?label=team:a&delivery=failed")
    assert "None of them has been delivered" in press(page, "Redeliver all")
    eventually(lambda: mock.hits["/down"] == 2)
    assert mock.hits["/up"] == 1
    page.goto(f"{polld.url}/ui?label=team:a")
    assert "delivered already are sent again" in press(page, "Redeliver all")
    eventually(lambda: mock.hits["/up"] == 2)


def test_each_lost_download_is_named_with_its_reason(page, polld, mock):
    names = [f"file-{number}" for number in range(250)]
    for name in names:
        mock.on(f"/{name}", Reply({"rows": 1}))
    refusals = {
        "file-3": Reply({"error": "it has expired"}, 404),
        "file-20": Reply("<Error><Message>under a legal hold</Message></Error>", 403, {"Content-Type": "text/xml"}),
        "file-77": Reply({"error": "the disk is broken"}, 500),
    }
    for name, reply in refusals.items():
        mock.on(f"/{name}", reply)
    fetch = {"name": "file", "for_each": "body.files", "request": {"url": mock.url + "/{{ item }}"}}
    url = mock.on("/job", Reply({"status": "done", "files": names}))
    job = polld.run(url, fetch=[fetch], retry={"max_retries": 1, "base_delay_seconds": 0.1})
    page.goto(polld.page_of(job))
    losses = page.locator("#losses tr")
    expect(losses).to_have_count(3)
    for name, words in zip(refusals, ["it has expired", "under a legal hold", "the disk is broken"], strict=True):
        expect(losses.filter(has_text=f'"{name}"')).to_contain_text(words)
