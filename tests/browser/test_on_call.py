"""Finding the jobs that are in trouble, and acting on many at once."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import Dialog, Page, expect
from servers import ALPHA_KEY, BRAVO_KEY, DONE, RUNNING, Mock, Polld, Reply, eventually
from test_access import sign_in
from test_lists import expect_rows

ONE_POLL = {"max_attempts": 1}


def go_to(page: Page, polld: Polld, text: str) -> None:
    page.goto(f"{polld.url}/ui")
    page.get_by_label("Job id").fill(text)
    page.keyboard.press("Enter")


def test_a_job_is_found_by_the_vendors_id_or_its_short_id(page: Page, keyed: Polld, mock: Mock) -> None:
    url = mock.on("/job", RUNNING)
    like_ours = "019b53c1-7d2a-7c41-9e0b-5f3a8d21c6e4"
    job, other, *twins = (keyed.add(url, remote_id=name) for name in ("batch/7 #1", like_ours, "twin", "twin"))
    foreign = keyed.add(url, key=BRAVO_KEY)
    sign_in(page, f"{keyed.url}/ui", ALPHA_KEY)
    expect(page.locator(f"[id='{job}']")).to_contain_text("batch/7 #1")
    short = page.locator(f"[id='{job}'] .id").inner_text()
    for text, found in (" batch/7 #1 ", job), (short, job), (short[1:].upper(), job), (like_ours, other):
        go_to(page, keyed, text)
        expect(page).to_have_url(keyed.page_of(found))
    go_to(page, keyed, "twin")
    expect_rows(page, *reversed(twins))
    go_to(page, keyed, foreign[-12:])
    expect(page.get_by_role("alert")).to_have_text("There is no such job.")


def test_bulk_actions_count_confirm_and_say_what_they_skipped(page: Page, polld: Polld, mock: Mock) -> None:
    url, team = mock.on("/job", RUNNING), {"team": "a"}
    timed_out = [polld.run(url, strategy=ONE_POLL, labels=team) for _ in range(3)]
    unselected = polld.run(url, strategy=ONE_POLL)
    polld.run(mock.on("/done", DONE), labels=team, webhook={"url": mock.on("/hook", Reply())})
    active = polld.add(mock.on("/slow", RUNNING), labels=team)
    page.goto(f"{polld.url}/ui")
    expect(page.locator("#bulk")).to_have_count(0)
    page.goto(f"{polld.url}/ui?label=team:a&limit=2")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#bulk b")).to_have_text("5 jobs selected")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Cancel all").click()
    assert polld.job(active)["state"] == "polling"

    questions: list[str] = []

    def agree(dialog: Dialog) -> None:
        questions.append(dialog.message.partition(" with ")[0])
        dialog.accept()

    page.on("dialog", agree)
    page.get_by_role("button", name="Redeliver all").click()
    expect(page.get_by_role("status")).to_have_text("Queued the webhooks of 1 job, and skipped 3.")
    eventually(lambda: mock.hits["/hook"] == 2)
    mock.on("/job", DONE)
    page.get_by_role("button", name="Resume all").click()
    expect(page.get_by_role("status")).to_have_text("Resumed 3 jobs.")
    eventually(lambda: all(polld.job(job)["state"] == "succeeded" for job in timed_out))
    expect(page.locator(".tile.active b")).to_have_text("1")
    page.get_by_role("button", name="Cancel all").click()
    expect(page.get_by_role("status")).to_have_text("Canceled the work of 1 job.")
    assert questions == ["Redeliver the webhooks of 4 jobs", "Resume 3 jobs", "Cancel 1 job"]
    assert [polld.job(job)["state"] for job in (active, unselected)] == ["canceled", "timed_out"]


def test_a_failing_webhook_is_marked_from_its_first_try(page: Page, polld: Polld, mock: Mock) -> None:
    url = mock.on("/job", DONE)
    fine = polld.run(url, webhook={"url": mock.on("/up", Reply())})
    job = polld.run(url, webhook={"url": mock.on("/down", Reply(code=500)), "retry_schedule": [630]})
    page.goto(f"{polld.url}/ui")
    expect(page.locator(f"[id='{job}']")).to_contain_text("webhook failing")
    expect(page.locator(f"[id='{fine}'] .mark")).to_have_count(0)
    page.get_by_role("combobox", name="Webhook").select_option("failing")
    page.get_by_role("button", name="Filter").click()
    expect_rows(page, job)
    page.goto(polld.page_of(job))
    expect(page.locator("#webhook-failing")).to_contain_text("HTTP 500. The next try is in 10 min.")


def test_a_retrying_job_is_marked(page: Page, polld: Polld, mock: Mock) -> None:
    polld.add(mock.on("/fine", RUNNING))
    job = polld.add(mock.on("/job", Reply(code=502)), retry={"base_delay_seconds": 60}, upstream="flaky")
    page.goto(f"{polld.url}/ui")
    page.get_by_role("link", name="retrying").click()
    expect_rows(page, job)
    expect(page.get_by_role("checkbox", name="Retrying")).to_be_checked()
    page.goto(polld.page_of(job))
    expect(page.locator("#retrying")).to_contain_text("502")


def test_a_cancel_that_comes_too_late_says_so_once(page: Page, polld: Polld, mock: Mock) -> None:
    strategy = {"max_attempts": 2, "initial_interval": 300, "max_interval": 300}
    job = polld.add(mock.on("/job", RUNNING), strategy=strategy, cancel={"url": mock.on("/cancel", Reply())})
    eventually(lambda: polld.job(job)["attempts"])
    page.goto(polld.page_of(job) + "?done=cancel")
    expect(page.get_by_role("status")).to_have_count(0)
    page.get_by_role("button", name="Live").click()
    polld.call("POST", f"/v1/jobs/{job}/poll")
    eventually(lambda: polld.job(job)["state"] == "timed_out")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_contain_text("The job had timed out already, and stays so.")
    page.reload()
    expect(page.get_by_role("status")).to_have_count(0)


def test_a_double_click_is_one_action(page: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(mock.on("/job", RUNNING, DONE), strategy=ONE_POLL, webhook={"url": mock.on("/hook", Reply())})
    eventually(lambda: mock.hits["/hook"] == 1)
    page.goto(polld.page_of(job))
    page.get_by_role("button", name="Resume").dblclick(delay=20)
    expect(page.get_by_role("status")).to_contain_text("The job was resumed")
    expect(page.locator("#webhooks .badge")).to_have_text(["delivered"] * 2)

    # Without the script's guard, both posts reach the server.
    posts = """() => Promise.all([0, 100].map(async (delay) => {
        await new Promise((resolve) => setTimeout(resolve, delay));
        return (await fetch("", {method: "POST", body: new URLSearchParams({press: "redeliver"})})).status;
    }))"""
    assert page.evaluate(posts) == [200, 200]
    eventually(lambda: mock.hits["/hook"] >= 3)
    page.wait_for_timeout(1000)
    assert mock.hits["/hook"] == 3


def test_tiles_count_what_is_selected_and_labels_add_up(page: Page, polld: Polld, mock: Mock) -> None:
    url = mock.on("/job", DONE)
    both = polld.run(url, labels={"team": "pricing", "k8s:env": "test"})
    one = polld.run(mock.on("/bad", Reply(code=400)), labels={"team": "pricing", "padded": " x "})
    polld.run(url, labels={"k8s:env": "test"})
    page.goto(f"{polld.url}/ui")
    page.get_by_label("Label").fill("team: pricing ")
    page.get_by_label("Created after").fill(f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}")
    page.get_by_role("button", name="Filter").click()
    expect_rows(page, one, both)
    expect(page.locator(".tile:not(.zero)")).to_have_text(["all 2", "succeeded 1", "failed 1"])
    page.get_by_role("link", name="k8s:env:test").click()
    expect_rows(page, both)
    page.goto(f"{polld.url}/ui")
    page.get_by_role("link", name="padded").click()
    expect_rows(page, one)
    page.get_by_label("Created after").fill(f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d}")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("No job matches.")).to_be_visible()


def test_the_jobs_of_a_paused_upstream_say_why_they_wait(page: Page, polld: Polld, mock: Mock) -> None:
    polld.call("PUT", "/v1/upstreams/held", {"paused": True})
    job = polld.add(mock.on("/job", RUNNING), upstream="held")
    page.goto(f"{polld.url}/ui")
    expect(page.locator("#jobs .whole")).to_have_text(re.compile(r"^\s*upstream paused Held until [^.]*\.$"))
    page.goto(polld.page_of(job))
    expect(page.locator("#facts")).to_contain_text("after the pause")


def test_a_second_tabs_tenant_is_never_shown_under_the_old_name(page: Page, keyed: Polld, mock: Mock) -> None:
    url, team = mock.on("/job", RUNNING), {"team": "a"}
    keyed.add(url, labels=team)
    theirs = keyed.add(url, key=BRAVO_KEY, labels=team)
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, f"{keyed.url}/ui", ALPHA_KEY)
    stale = page.context.new_page()
    stale.goto(f"{keyed.url}/ui?label=team:a")
    stale.get_by_role("button", name="Live").click()
    reply = page.request.post(f"{keyed.url}/ui/sign-in", form={"key": BRAVO_KEY}, headers={"Origin": keyed.url})
    assert reply.ok
    expect_rows(page, theirs)
    assert page.locator(".tenant").inner_text() == "bravo"
    expect(page.locator(".tenant")).to_be_in_viewport(ratio=1)

    stale.once("dialog", lambda dialog: dialog.accept())
    stale.get_by_role("button", name="Cancel all").click()
    expect(stale.get_by_role("alert")).to_contain_text("another tenant")
    assert keyed.call("GET", f"/v1/jobs/{theirs}", key=BRAVO_KEY)["state"] == "polling"
