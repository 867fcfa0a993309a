import asyncio
import hashlib
import pickle
from datetime import datetime, timedelta, timezone

import polld
import pytest
from servers import until

BYTES = bytes(range(256)) * 5000


def with_parts(mock):
    files = {"bytes": (200, "application/zip", BYTES), "latin": (200, "text/plain; charset=latin1", b"caf\xe9")}
    fetch = [{"name": name, "request": {"url": mock.on(f"/{name}", reply)}} for name, reply in files.items()]
    return mock.job("/job", "done", fetch=fetch)


def test_a_job_has_typed_fields_and_its_downloads(polld_client, mock, tmp_path):
    job = polld_client.submit_and_wait(with_parts(mock), labels={"team": "a"})
    assert (job.state, job.labels, job.error, job.response.code) == ("succeeded", {"team": "a"}, None, 200)
    assert job.created_at <= job.finished_at < datetime.now(timezone.utc) + timedelta(seconds=5)
    assert job.result.json() == {"status": "done"}
    large, latin = job.parts
    assert (large.name, large.size, large.read(), latin.text()) == ("bytes", len(BYTES), BYTES, "café")
    assert large.save(tmp_path / "new/file").read_bytes() == BYTES
    [listed] = polld_client.jobs()
    assert [part.name for part in listed.parts] == ["bytes", "latin"]

    polld_client.delete(job)
    with pytest.raises(polld.ApiError):
        large.save(tmp_path / "new/file")
    assert [file.stat().st_size for file in (tmp_path / "new").iterdir()] == [len(BYTES)]


def test_the_async_client_does_the_same(mock, tmp_path):
    (tmp_path / "in.txt").write_bytes(BYTES)

    async def main():
        async with polld.local_async(None) as client:
            [job] = [job async for job in client.as_completed(await client.submit_many([with_parts(mock)]))]
            assert await job.parts[1].text() == "café"
            assert (await job.parts[0].save(tmp_path / "file")).read_bytes() == BYTES
            assert (await client.upload(tmp_path / "in.txt")).sha256 == hashlib.sha256(BYTES).hexdigest()
            with pytest.raises(polld.PolldError, match=r"client\.get"):
                _ = (await anext(client.jobs())).parts
        with pytest.raises(polld.PolldError, match="closed"):
            await job.result.read()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("status", "kind"),
    [("failed", polld.JobFailedError), ("canceled", polld.JobCanceledError), ("running", polld.JobTimeoutError)],
)
def test_each_ending_has_its_error(polld_client, mock, status, kind):
    with pytest.raises(kind) as raised:
        polld_client.submit_and_wait(mock.job("/job", status), strategy=polld.PollingStrategy(max_attempts=1))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert type(copy) is kind and copy.job.id in str(copy)
    assert polld_client.wait_for_job(copy.job).state == copy.job.state


def test_a_refusal_names_its_field(polld_client, mock):
    with pytest.raises(polld.ApiError) as raised:
        polld_client.submit(mock.job("/job", "done"), strategy={"multiplier": 0})
    assert (raised.value.status, raised.value.code, raised.value.field) == (422, "invalid_field", "strategy.multiplier")


def test_a_timeout_leaves_the_job_running(polld_client, mock):
    job = polld_client.submit(mock.job("/job", "running"))
    with pytest.raises(TimeoutError, match=job.id):
        polld_client.wait_for_job(job, timeout=0.2)
    with pytest.raises(TimeoutError, match=job.id):
        list(polld_client.as_completed([job], timeout=0))
    assert polld_client.get(job.id).raise_for_status().state == "polling"


def test_a_strategy_sends_only_what_it_was_given(polld_client, mock):
    def in_force(strategy):
        job = {"preset": "scrape-do", "base_url": mock.url, "vars": {"token": "t"}, "remote_id": "j"}
        mock.on("/jobs/j", {"Status": "pending"})
        return polld_client.submit(job, strategy=strategy).strategy

    assert in_force(polld.PollingStrategy(multiplier=3)).max_wait == 86400
    assert in_force(polld.PollingStrategy(max_wait=None)).max_wait is None
    with pytest.raises(TypeError, match="`function`"):
        in_force(lambda attempt, elapsed, job: 1)


def test_a_strategy_has_the_servers_defaults_and_sleeps(polld_client, mock):
    job = {"poll": {"url": mock.url}}
    defaults = polld_client.submit(job, strategy={"initial_delay": 500}).strategy
    for name in ("initial_interval", "max_interval", "multiplier", "jitter", "max_wait", "max_attempts"):
        assert getattr(polld.PollingStrategy(), name) == getattr(defaults, name)
    steady = polld.PollingStrategy(initial_interval=0.5, multiplier=3, jitter=False)
    steps = polld_client.preview({**job, "strategy": steady}, [{"json": {"status": "running"}}]).steps
    assert [step.delay for step in steps[:6]] == [steady.next_interval(attempt) for attempt in range(6)]
    assert steady.next_interval(10**6) == 30
    assert all(15 <= polld.PollingStrategy().next_interval(9) <= 45 for _ in range(100))


@pytest.mark.parametrize("bad", [{"multiplier": 0.5}, {"max_wait": 0}, {"max_interval": None}, {"max_wait": "9"}])
def test_a_strategy_keeps_its_bounds(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        polld.PollingStrategy(**bad)


def test_a_job_is_steered(polld_client, mock):
    client = polld_client
    job = client.submit(
        mock.job("/job", "running", submit={"url": mock.on("/start", {})}), webhook={"url": mock.on("/hook", {})}
    )
    until(lambda: mock.counts()["/job"])
    assert client.poll_now(job).state == "polling"
    assert client.cancel(job).state == "canceled"
    assert client.wait_for_job(client.rerun(job, force=True, strategy={"max_attempts": 1})).state == "timed_out"
    mock.on("/job", {"status": "done"})
    job = client.wait_for_job(client.resume(job, strategy={"max_wait": 77}))
    assert (job.run, job.strategy.max_wait, mock.counts()["/start"]) == (3, 77, 2)
    assert client.history(job)[-1].verdict == "succeeded"
    until(lambda: all(delivery.state != "pending" for delivery in client.deliveries(job)))
    assert client.redeliver(job) == job and "poll" in client.spec(job)
    assert "/v1/links/" in client.links(job, expires_in=60).result
    assert [event.type for event in client.events(job_id=job.id)] == ["job.canceled", "job.timed_out", "job.succeeded"]


def test_a_filter_with_no_value_widens_no_bulk_action(polld_client, mock):
    client = polld_client
    for team in ("a", "b"):
        client.submit(mock.job("/job", "running", labels={"x:team": team}))
    for empty in (None, {}, []):
        with pytest.raises((ValueError, polld.ApiError)):
            client.cancel_jobs(state="active", label=empty)
    an_hour_ago = datetime.now(timezone(timedelta(hours=5))) - timedelta(hours=1)
    assert client.cancel_jobs(label={"x:team": "a"}, created_after=an_hour_ago).count == 1
    assert client.summary(state=["polling", "failed"]).total == 1
    assert client.rerun_jobs(state="canceled").skipped == client.redeliver_jobs(state="canceled").skipped == 1
    assert client.resume_jobs({"strategy": {"max_wait": 99}}, state="canceled").skipped == 1
    client.put_upstream("held", paused=True)
    client.submit(submit={"url": mock.url}, poll={"url": mock.url}, upstream="held")
    assert client.withdraw_jobs(upstream="held").count == 1
    assert (client.cancel_jobs(state="active").count, client.delete_jobs(state="canceled").count) == (1, 2)


def test_the_other_routes(polld_client, mock, tmp_path):
    client, name = polld_client, "night"
    client.put_group(name, size=2, webhook={"url": mock.on("/hook", {})})
    assert client.patch_group(name, size=1).size == 1
    client.submit(mock.job("/job", "done", group=name))
    assert client.wait_for_group(name).states == {"succeeded": 1}
    assert next(client.events(type="group.ended", follow=True)).group.name == name
    until(lambda: client.get_group(name).delivery.state == "delivered")
    assert [group.name for group in client.groups()] == [client.redeliver_group(name).name]
    client.delete_group(name)

    client.put_credential("vendor", origins=[mock.url], headers={"X-Key": "k"})
    assert client.credentials() == [client.get_credential("vendor")]
    client.delete_credential("vendor")
    client.put_upstream("a b/c", max_concurrent=3)
    assert client.patch_upstream("a b/c", paused=True).max_concurrent == 3
    assert client.get_upstream("a b/c") in list(client.upstreams())
    client.delete_upstream("a b/c")

    (tmp_path / "in.csv").write_text("a,b\n")
    file = client.get_file(client.upload(tmp_path / "in.csv").id)
    assert (file.name, file.content_type, file.size) == ("in.csv", "text/csv", 4)
    client.delete_file(file.id)
    assert client.get_preset("http").name in [preset.name for preset in client.presets(short=True)]
    assert client.put_preset(name="ours", description="", vars=[], job={}) == client.get_preset("ours")
    client.delete_preset("ours")
    assert client.webhook_secret() != client.rotate_webhook_secret()


def test_a_webhook_is_verified(polld_client, mock):
    job = polld_client.submit(with_parts(mock), webhook={"url": mock.on("/hook", {})})
    [hook] = until(lambda: [request for request in mock.requests if request.route == "/hook"])
    secret = polld_client.webhook_secret()
    event = polld.verify_webhook(hook.body, hook.headers, secret)
    assert (event.id, event.type, event.data, event.group) == (hook.headers["webhook-id"], "job.succeeded", job, None)
    assert event.job.parts[1].size == 4
    for body, headers, key in [
        (hook.body + b" ", hook.headers, secret),
        (hook.body, {}, secret),
        (hook.body, hook.headers, ""),
    ]:
        with pytest.raises(polld.WebhookError):
            polld.verify_webhook(body, headers, key)
