"""Memory and concurrency under the heaviest work that polld accepts."""

import signal
import time

from .processes import MIB, Broken, peak_resident_mib, resident_mib
from .report import Figure, Figures, Settings
from .servers import call, http, load, start_mock, start_polld

DEFAULT_UPSTREAM_CONCURRENCY = 256


def large_replies(settings: Settings) -> Figures:
    """1,000 jobs whose upstream sends 15 MiB each."""
    jobs = settings.size(1000, 8)
    # Short retention spares the disk 15 GiB. It also deletes failed jobs, so they are looked for as the run goes.
    with start_mock() as mock, start_polld("SQLite", "--retention", "5") as polld:
        start = time.monotonic()
        polld.register(mock.job(f"job{n}") | {"poll": {"url": f"{mock.url}/large/15"}} for n in range(jobs))
        while (ended := mock.counts()["hooks"]) < jobs and time.monotonic() < start + 300:
            time.sleep(1)
            if polld.has_jobs("state=failed"):
                raise Broken(f"a job failed: {call('GET', f'{polld.url}/v1/jobs?state=failed')['items'][0]['error']}")
        yield Figure("jobs ended", ended, at_least=jobs)
        yield Figure("time taken", time.monotonic() - start, "s")
        yield Figure("peak resident", peak_resident_mib(polld.child), "MiB", at_most=1024)


def large_part(settings: Settings) -> Figures:
    """A part of 200 MiB, fetched and read back."""
    part_mib = settings.size(200, 20)
    with start_mock() as mock, start_polld() as polld:
        before = resident_mib(polld.child)
        fetch = [{"name": "file", "request": {"url": f"{mock.url}/large/{part_mib}"}}]
        job = call("POST", f"{polld.url}/v1/jobs?wait=100", mock.job("job") | {"fetch": fetch})
        if job["state"] != "succeeded":
            raise Broken(f"the job is {job['state']}: {job.get('error')}")
        with http.open(f"{polld.url}/v1/jobs/{job['id']}/parts/0", timeout=60) as part:
            size = sum(map(len, iter(lambda: part.read(MIB), b"")))
        yield Figure("read back", size / MIB, "MiB", at_least=part_mib)
        yield Figure("rise in resident memory", peak_resident_mib(polld.child) - before, "MiB", at_most=50)


def overdue_restart(settings: Settings) -> Figures:
    """A start after `kill -9` with 100,000 overdue jobs, whose upstream takes 25 ms a reply."""
    jobs = settings.size(100_000, 2000)
    with start_mock() as mock, start_polld() as polld:
        # A pause lets the jobs fall overdue; it is lifted at the moment of the crash.
        polld.set_upstream("vendor", paused=True)
        ids = polld.register(
            {"poll": {"url": f"{mock.url}/jobs/job{n}?polls=1&hold_ms=25"}, "upstream": "vendor"} for n in range(jobs)
        )
        polld.set_upstream("vendor", paused=False)
        polld.stop(signal.SIGKILL)
        time.sleep(0.2)
        polled_before = mock.counts()["polls"]
        mock.reset()

        start = time.monotonic()
        yield Figure("overdue at the start", jobs - polled_before)
        yield Figure("ready after", polld.start(), "s", at_most=2)
        reads = load([f"{polld.url}/v1/jobs/{job}" for job in ids[::100]], seconds=settings.size(5, 1), rest=0.01)
        mock.wait_for("polls", jobs - polled_before)
        yield Figure("backlog polled after", time.monotonic() - start, "s")
        most_held = mock.counts()["most_held"]
        yield Figure("most requests at the upstream at once", most_held, at_most=DEFAULT_UPSTREAM_CONCURRENCY)
        yield Figure("get meanwhile: p50", reads["latency_ms"]["p50"], "ms")
        yield Figure("get meanwhile: p99", reads["latency_ms"]["p99"], "ms", at_most=1000)
        yield Figure("peak resident", peak_resident_mib(polld.child), "MiB")
