"""The job list and the upstreams."""

from playwright.sync_api import Page, expect
from servers import DONE, RUNNING, Mock, Polld, Reply, eventually


def expect_rows(page: Page, *jobs: str) -> None:
    expect(page.locator("#jobs .id")).to_have_text([f"…{job[-12:]}" for job in jobs])


def test_counts_and_filters(page: Page, polld: Polld, mock: Mock) -> None:
    done = polld.run(mock.on("/done", DONE), labels={"team": "r&d #1"}, upstream="one")
    failed = polld.run(mock.on("/bad", Reply(code=400)), labels={"team": "r&d #1", "env": "test"}, upstream="two")
    active = polld.add(mock.on("/job", RUNNING), upstream="two")
    page.goto(f"{polld.url}/ui")
    counts = [
        "all 3",
        "active 1",
        "submitting 0",
        "polling 1",
        "fetching 0",
        "succeeded 1",
        "failed 1",
        "canceled 0",
        "timed out 0",
    ]
    expect(page.locator(".tile")).to_have_text(counts)
    expect_rows(page, active, failed, done)

    page.get_by_role("link", name="team:r&d #1").first.click()
    expect_rows(page, failed, done)
    page.get_by_role("link", name="succeeded 1").click()
    expect_rows(page, done)
    page.get_by_role("textbox", name="Upstream").fill("two")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("No job matches.")).to_be_visible()
    page.get_by_role("link", name="Clear").click()
    expect_rows(page, active, failed, done)
    page.get_by_role("combobox", name="Error").select_option("http_error")
    page.get_by_role("button", name="Filter").click()
    expect_rows(page, failed)

    page.get_by_label("Label").fill("no colon")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("alert")).to_contain_text("must be name:value")
    page.get_by_label("Job id").fill(f" {done.upper()} ")
    page.keyboard.press("Enter")
    expect(page).to_have_url(polld.page_of(done))


def test_pages_keep_the_filters(page: Page, polld: Polld, mock: Mock) -> None:
    jobs = [polld.add(mock.on("/job", RUNNING), upstream=name) for name in "baaa"]
    page.goto(f"{polld.url}/ui?upstream=a&limit=2")
    page.get_by_role("link", name="Older").click()
    expect_rows(page, jobs[1])
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    page.get_by_role("link", name="Newest").click()
    expect_rows(page, jobs[3], jobs[2])


def test_the_list_refreshes_without_disturbing_what_is_typed(page: Page, polld: Polld, mock: Mock) -> None:
    page.clock.install()
    first = polld.add(mock.on("/job", RUNNING))
    page.goto(f"{polld.url}/ui")
    page.get_by_label("Job id").fill("01")
    page.get_by_label("Label").fill("half:typ")
    second = polld.run(mock.on("/done", DONE))
    polld.call("POST", f"/v1/jobs/{first}/cancel")
    expect(page.locator("#jobs .badge")).to_have_text(["succeeded", "canceled"])
    expect_rows(page, second, first)
    expect(page.locator(".tile.all b")).to_have_text("2")
    expect(page.get_by_label("Label")).to_have_value("half:typ")
    expect(page.get_by_label("Label")).to_be_focused()
    expect(page.get_by_label("Job id")).to_have_value("01")

    polld.stop()
    page.clock.fast_forward(3000)
    expect(page.locator("#live")).to_have_text("Offline")
    expect_rows(page, second, first)


def test_a_hidden_tab_asks_for_nothing(page: Page, polld: Polld, mock: Mock) -> None:
    # A headless browser's tabs are always visible, so the page is told otherwise.
    page.add_init_script("""
        window.isHidden = true;
        Object.defineProperty(document, "hidden", { get: () => isHidden });
        window.fetches = 0;
        window.fetch = new Proxy(fetch, { apply: (real, _, given) => (fetches++, real(...given)) });
    """)
    page.clock.install()
    page.goto(f"{polld.url}/ui")
    job = polld.add(mock.on("/job", RUNNING))
    page.clock.run_for(60_000)
    assert page.evaluate("fetches") == 0
    assert page.evaluate("isHidden = false; document.dispatchEvent(new Event('visibilitychange')); fetches") == 1
    expect_rows(page, job)


def test_upstreams_show_pauses_and_rates(page: Page, polld: Polld, mock: Mock) -> None:
    polld.call("PUT", "/v1/upstreams/held", {"paused": True, "requests_per_second": 2.5})
    job = polld.add(mock.on("/job", Reply(code=429, headers={"Retry-After": "630"})), upstream="throttling")
    eventually(lambda: polld.call("GET", "/v1/upstreams/throttling").get("paused_until"))
    page.goto(f"{polld.url}/ui/upstreams")
    held, throttling = page.locator("#upstreams tbody tr").all()
    expect(held).to_contain_text("paused Held until")
    expect(held.locator('[data-name="Set rate"]')).to_have_text("2.5/s")
    expect(throttling).to_contain_text("resumes in 10 min")
    page.goto(polld.page_of(job))
    expect(page.locator("#pause")).to_contain_text("resumes in 10 min")
