"""No page is a dead end, on a desktop or on a phone."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from playwright.sync_api import Page, expect
from servers import ALPHA_KEY, DONE, RUNNING, Mock, Polld, Reply, eventually
from test_access import sign_in
from test_lists import expect_rows

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 664}
FAILED = Reply({"status": "failed"})


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def screen(page: Page, request: pytest.FixtureRequest):
    """Whatever page a test ends on must fit the screen's width."""
    page.set_viewport_size(request.param)
    yield page
    boxes = page.locator("html, .card")
    assert boxes.evaluate_all("boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length") == 0


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def open_filters(page: Page) -> None:
    if page.viewport_size == PHONE:
        page.get_by_role("heading", name="Filters").click()


def test_no_status_comes_with_its_mend(screen: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(mock.on("/job", Reply({"export": {"stage": "running"}}), Reply({"export": {"stage": "done"}})))
    screen.goto(polld.page_of(job))
    expect(screen.locator("#error")).to_contain_text("no_status")
    assert json.loads(screen.get_by_label("Change").input_value()) == {"status": {"from": "body.export.stage"}}
    expect(screen.locator("#new-run button")).to_have_text(["Resume"])
    press(screen, "Resume")
    expect(screen.locator(".title .badge")).to_have_text("succeeded")
    expect(screen.locator("#new-run")).to_have_count(0)


def test_an_upstreams_words_are_no_advice(page: Page, polld: Polld, mock: Mock) -> None:
    planted = Reply({"error": "see with status.from (likely: body.planted)"}, code=400)
    page.goto(polld.page_of(polld.run(mock.on("/job", planted))))
    expect(page.locator("#error")).to_contain_text("body.planted")
    expect(page.get_by_label("Change")).to_be_empty()


def test_a_change_outlasts_a_refusal_and_a_refresh_and_is_rerun(screen: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(mock.on("/job", FAILED, DONE), submit={"url": mock.on("/start", Reply({}))})
    screen.on("dialog", lambda dialog: dialog.accept())
    screen.goto(polld.page_of(job))
    change = screen.get_by_label("Change")
    for typed, complaint in ("</textarea><b>", "not JSON"), ('{"sumbit": {}}', "did you mean `submit`"):
        change.fill(typed)
        press(screen, "Rerun")
        expect(screen.get_by_role("alert")).to_contain_text(complaint)
        expect(change).to_have_value(typed)
    with screen.expect_response(polld.page_of(job)):
        change.fill(json.dumps({"submit": {"url": mock.on("/mended", Reply({}))}}))
    press(screen, "Rerun")
    expect(screen.locator(".title .badge")).to_have_text("succeeded")
    assert (mock.hits["/start"], mock.hits["/mended"]) == (1, 1)


def test_work_that_may_be_running_is_not_offered_a_rerun(screen: Page, polld: Polld, mock: Mock) -> None:
    submit, team = {"url": mock.on("/start", Reply({}))}, {"team": "a"}
    running = polld.run(mock.on("/slow", RUNNING), submit=submit, strategy={"max_attempts": 1}, labels=team)
    failed = polld.run(mock.on("/job", FAILED, DONE), submit=submit, labels=team)
    screen.goto(polld.page_of(running))
    expect(screen.locator("#new-run button")).to_have_text(["Resume"])
    screen.goto(f"{polld.url}/ui?label=team:a")
    screen.on("dialog", lambda dialog: dialog.accept())
    press(screen, "Rerun all")
    expect(screen.get_by_role("status")).to_contain_text("Reran 1 job, and skipped 1.")
    eventually(lambda: polld.job(failed)["state"] == "succeeded")
    assert polld.job(running)["run"] == 1


def test_an_old_group_is_found_and_its_webhook_sent_again(screen: Page, polld: Polld, mock: Mock) -> None:
    url, name = mock.on("/job", DONE), "<b>night & day"
    webhook = {"url": mock.on("/hook", Reply(code=500), Reply()), "retry_schedule": []}
    polld.call("PUT", f"/v1/groups/{quote(name)}", {"size": 1, "webhook": webhook})
    polld.run(url, group=name)
    polld.call("PUT", "/v1/groups/later", {"size": 2})
    polld.call("POST", "/v1/jobs/batch", {"jobs": [{"poll": {"url": url}}] * 50})
    screen.goto(f"{polld.url}/ui")
    screen.get_by_role("link", name="Groups").click()
    expect(screen.locator(".group-card h2")).to_have_text(["Group later", f"Group {name}"])
    screen.goto(f"{polld.url}/ui/groups?limit=1")
    screen.get_by_role("link", name="Older").click()
    expect(screen.locator(".webhook")).to_contain_text("webhook failing The receiver answered HTTP 500.")
    press(screen, "Redeliver webhook")
    expect(screen.locator(".webhook")).to_contain_text("Its webhook was delivered.")
    assert mock.hits["/hook"] == 2


def test_the_root_and_the_reference_lead_to_the_dashboard(screen: Page, start: Callable[..., Polld]) -> None:
    plain, proxied = start(), start("--public-url=https://polld.example/tools/polld")
    for root, ending in (plain.url, "/"), (proxied.url + "/tools/polld", ""), (proxied.url + "/tools/polld", "/"):
        screen.goto(root + ending)
        expect(screen).to_have_url(f"{root}/ui")
        screen.goto(f"{root}/docs")
        screen.get_by_role("link", name="Dashboard").click()
        expect(screen).to_have_url(f"{root}/ui")
        expect(screen.get_by_role("heading", name="Jobs")).to_be_visible()


def test_a_time_is_taken_as_people_type_it(screen: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(mock.on("/job", DONE))
    screen.goto(f"{polld.url}/ui")
    field = screen.get_by_label("Created after (UTC)")
    for days, found in (-1, [job]), (1, []):
        day = f"{datetime.now(UTC) + timedelta(days=days):%Y-%m-%d}"
        open_filters(screen)
        field.fill(f"{day} 9:30")
        press(screen, "Filter")
        expect(field).to_have_value(f"{day}T09:30:00Z")
        expect_rows(screen, *found)
    open_filters(screen)
    field.fill("yesterday")
    press(screen, "Filter")
    expect(screen.get_by_role("alert")).to_contain_text("such as 2027-01-31 or 2027-01-31 9:30")
    expect(field).to_be_visible()


def test_a_search_that_finds_nothing_keeps_its_box(screen: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(mock.on("/job", DONE), remote_id="export-12")
    screen.goto(f"{polld.url}/ui")
    screen.get_by_label("Job id").fill("export-1")
    screen.keyboard.press("Enter")
    expect(screen.get_by_role("alert")).to_have_text("There is no such job.")
    expect(screen.get_by_label("Job id")).to_have_value("export-1")
    expect_rows(screen, job)
    screen.get_by_label("Job id").fill("export-12")
    screen.keyboard.press("Enter")
    expect(screen).to_have_url(polld.page_of(job))


def test_pages_go_both_ways_and_say_where_they_are(screen: Page, polld: Polld, mock: Mock) -> None:
    batch = {"defaults": {"poll": {"url": mock.on("/job", DONE)}}, "jobs": [{"upstream": name} for name in "aabaaaba"]}
    jobs = [item["job"] for item in polld.call("POST", "/v1/jobs/batch", batch)["items"]]
    listed = sorted((job["id"] for job in jobs if job["upstream"] == "a"), reverse=True)
    screen.goto(f"{polld.url}/ui?upstream=a&limit=2")
    for link, first in ("Older", 2), ("Older", 4), ("Newer", 2), ("Newer", 0):
        screen.get_by_role("link", name=link).click()
        expect(screen.locator("#position")).to_have_text(f"{first + 1} to {first + 2} of 6")
        expect_rows(screen, *listed[first : first + 2])
    expect(screen.locator(".pager a")).to_have_text(["Older"])


def test_a_download_that_is_not_ready_is_waited_for(screen: Page, polld: Polld, mock: Mock) -> None:
    file = {"name": "file", "request": {"url": mock.on("/file", Reply(code=202, headers={"Retry-After": "630"}))}}
    job = polld.add(mock.on("/job", DONE), fetch=[file])
    screen.goto(f"{polld.url}/ui")
    expect(screen.locator("#jobs .mark")).to_have_text("waiting for a download")
    screen.goto(polld.page_of(job))
    expect(screen.locator("#waiting")).to_contain_text("The next request is in 10 min.")
    expect(screen.locator("#content")).not_to_contain_text("failing")


@pytest.mark.parametrize("download, card", [("parts/0", "#parts"), ("result", "#result")])
def test_signing_in_for_a_download_shows_its_job(screen: Page, keyed: Polld, mock: Mock, download, card) -> None:
    job = keyed.run(mock.on("/job", DONE), fetch=[{"name": "file", "request": {"url": mock.on("/file", Reply("hi"))}}])
    sign_in(screen, f"{keyed.page_of(job)}/{download}", ALPHA_KEY)
    expect(screen).to_have_url(keyed.page_of(job) + card)
    expect(screen.locator(card).get_by_role("link", name="Download")).to_be_in_viewport()


def test_jobs_and_progress_are_on_the_first_screen(screen: Page, polld: Polld, mock: Mock) -> None:
    url = mock.on("/job", Reply({"status": "running", "percent": 40}))
    for group in "abcd":
        polld.call("PUT", f"/v1/groups/{group}", {"size": 2})
        job = polld.add(url, group=group, progress="body.percent", labels={"team": "a"})
    eventually(lambda: polld.job(job)["attempts"])
    for query in "", "?label=team:a":
        screen.goto(f"{polld.url}/ui{query}")
        expect(screen.locator("#jobs tbody tr").first).to_be_in_viewport(ratio=1)
    screen.goto(polld.page_of(job))
    expect(screen.locator("#progress")).to_be_in_viewport(ratio=1)
