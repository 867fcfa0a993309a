"""A job's page and its buttons."""

from playwright.sync_api import Locator, Page, expect
from servers import DONE, RUNNING, Mock, Polld, Reply, eventually


def buttons(page: Page) -> Locator:
    return page.locator("#content button")


def state(page: Page) -> Locator:
    return page.locator(".title .badge")


def test_the_timeline_shows_each_wait_to_scale_and_why(page: Page, polld: Polld, mock: Mock) -> None:
    hinted = Reply({"status": "running"}, headers={"Retry-After": "0.6"})
    url = mock.on("/job", RUNNING, Reply(code=502), hinted, DONE)
    pacing = {
        "strategy": {"initial_interval": 0.2, "jitter": False},
        "retry": {"base_delay_seconds": 0.1, "jitter": False},
    }
    page.goto(polld.page_of(polld.run(url, **pacing)))
    expect(page.locator(".timeline .request")).to_have_count(4)
    widths = page.locator(".timeline ellipse").evaluate_all("hops => hops.map(hop => hop.getBBox().width)")
    assert [round(width / widths[1]) for width in widths] == [2, 1, 6]
    rows = page.locator("#requests tbody tr")
    expect(rows.locator(".badge")).to_have_text(["succeeded", "pending", "retry", "pending"])
    expect(rows.locator('[data-name="Wait"]')).to_have_text(["", "0.6 s", "0.1 s", "0.2 s"])
    expect(page.locator("#step-1")).to_contain_text("the backoff sets the wait")
    page.locator(".timeline .request").nth(2).click()
    expect(page.locator("tr:target")).to_contain_text("hint sets the wait")
    expect(buttons(page)).to_have_count(0)


def test_poll_now_and_cancel(page: Page, polld: Polld, mock: Mock) -> None:
    job = polld.add(mock.on("/job", RUNNING, Reply({"status": "nearly"})))
    eventually(lambda: polld.job(job)["attempts"])
    page.goto(polld.page_of(job))
    expect(buttons(page)).to_have_text(["Poll now", "Cancel"])
    page.get_by_role("button", name="Poll now").click()
    expect(page.locator("#facts")).to_contain_text("nearly")

    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Cancel").click()
    assert polld.job(job)["state"] == "polling"
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(state(page)).to_have_text("canceled")
    expect(buttons(page)).to_have_count(0)
    expect(page).to_have_url(polld.page_of(job))


def test_resume(page: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(mock.on("/job", RUNNING, DONE), strategy={"max_attempts": 1})
    page.goto(polld.page_of(job))
    expect(page.locator("#error")).to_contain_text("max_attempts")
    expect(buttons(page)).to_have_text(["Resume"])
    page.get_by_role("button", name="Resume").click()
    expect(state(page)).to_have_text("succeeded")
    expect(page.locator("#facts")).to_contain_text("1 in run 2")


def test_a_job_with_nothing_to_poll_offers_no_resume(page: Page, polld: Polld, mock: Mock) -> None:
    page.goto(polld.page_of(polld.run(mock.url + "/job", submit={"url": mock.on("/start", Reply(code=400))})))
    expect(state(page)).to_have_text("failed")
    expect(buttons(page)).to_have_text(["Submit again", "Rerun"])


def test_cancel_upstream_happens_on_a_press_and_not_on_a_look(page: Page, polld: Polld, mock: Mock) -> None:
    cancel = {"url": mock.on("/cancel", Reply())}
    job = polld.run(mock.on("/job", RUNNING), strategy={"max_attempts": 1}, cancel=cancel)
    before = polld.job(job)
    page.goto(polld.page_of(job))
    page.reload()
    expect(buttons(page)).to_have_text(["Cancel upstream", "Resume"])
    assert (polld.job(job), mock.hits["/cancel"]) == (before, 0)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel upstream").click()
    expect(page.locator("#step-2")).to_contain_text("took the cancel")
    expect(buttons(page)).to_have_count(0)


def test_redeliver(page: Page, polld: Polld, mock: Mock) -> None:
    webhook = {"url": mock.on("/hook", Reply(code=500), Reply()), "retry_schedule": []}
    job = polld.run(mock.on("/job", DONE), webhook=webhook)
    eventually(lambda: polld.call("GET", "/v1/jobs?delivery=failed")["items"])
    page.goto(polld.page_of(job))
    expect(page.locator("#webhooks .badge")).to_have_text("failed")
    page.get_by_role("button", name="Redeliver").click()
    expect(page.locator("#webhooks .badge")).to_have_text("delivered")
    expect(page.locator("#webhooks .text")).to_have_text(["HTTP 200", "HTTP 500"])


def test_a_refusal_is_shown_in_words(page: Page, polld: Polld, mock: Mock) -> None:
    job = polld.add(mock.on("/job", RUNNING))
    page.goto(polld.page_of(job))
    page.get_by_role("button", name="Live").click()
    polld.call("POST", f"/v1/jobs/{job}/cancel")
    page.get_by_role("button", name="Poll now").click()
    expect(page.get_by_role("alert")).to_have_text("The job is canceled already.")
    expect(state(page)).to_have_text("canceled")


def test_html_stays_text_and_nothing_leaves_the_origin(page: Page, polld: Polld, mock: Mock) -> None:
    markup = f"\"'></title></pre></svg><img class=planted src={mock.url}/planted><script>alert(1)</script>"
    requested: list[str] = []
    page.on("request", lambda request: requested.append(request.url))
    job = polld.run(
        mock.on("/job", Reply({"status": markup}), Reply(markup, code=201)),
        rules=[{"codes": [201], "then": "failed", "message": "{{ text }}"}],
        strategy={"initial_interval": 0.1},
        fetch=[{"name": markup, "when": "true", "request": {"url": mock.url + "/job"}}],
        labels={"<b class=planted>": markup},
        metadata={markup: markup},
        remote_id=markup,
        upstream=markup,
    )
    places = {
        "/ui": [".label", "#jobs .subtle"],
        "/ui/upstreams": ["#upstreams"],
        f"/ui/jobs/{job}": [".label", "#error", "#facts", ".timeline", "#step-1", "#result", "#parts", "#metadata"],
    }
    for path, selectors in places.items():
        reply = page.goto(polld.url + path)
        assert reply and "frame-ancestors 'none'" in reply.headers["content-security-policy"]
        for selector in selectors:
            expect(page.locator(selector)).to_contain_text(markup)
        expect(page.locator(".planted, body script")).to_have_count(0)

    for section in "#result", "#parts":
        link = page.locator(section).get_by_role("link", name="Download")
        with page.expect_download() as download:
            link.click()
        assert download.value.path().read_text() == markup
        assert "sandbox" in page.request.get(download.value.url).headers["content-security-policy"]
    page.locator(".label").click()
    expect(page.get_by_label("Label").first).to_have_value(f"<b class=planted>:{markup}")
    expect(page.locator("#jobs tbody tr")).to_have_id(job)
    assert {url.partition("/ui")[0] for url in requested} == {polld.url}
    assert mock.hits["/planted"] == 0


def test_no_page_shows_a_secret_or_overflows_a_phone(page: Page, polld: Polld, mock: Mock) -> None:
    job = polld.run(
        mock.on("/job", Reply({"status": "w" * 500}), DONE).replace("//", "//me:CANARY@") + "?key=CANARY",
        strategy={"initial_interval": 0.1},
        headers={"X-Token": "CANARY"},
        vars={"token": "CANARY"},
        webhook={"url": mock.on("/hook", Reply()) + "?key=CANARY"},
        labels={"long": "w" * 200},
        upstream="w" * 200,
    )
    page.set_viewport_size({"width": 390, "height": 800})
    for url in f"{polld.url}/ui", f"{polld.url}/ui/upstreams", polld.page_of(job):
        page.goto(url)
        assert "CANARY" not in page.content()
        boxes = page.locator("html, .card")
        assert boxes.evaluate_all("boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length") == 0
