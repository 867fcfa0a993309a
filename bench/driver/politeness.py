"""What polld asks of an upstream, and what a troubled upstream or receiver costs the others."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from .pollers import polld_poller, run_workload
from .report import Figure, Figures, Settings
from .servers import Engine, Json, Mock, Polld, call, start_mock, start_nodes, start_polld

ONE_NODE: tuple[Engine, int] = ("SQLite", 1)
THREE_NODES: tuple[Engine, int] = ("Postgres", 3)


def endless_jobs(mock: Mock, count: int) -> list[Json]:
    """Jobs of the upstream `vendor` that each want a poll about once a second."""
    return [mock.job(f"job{n}", polls=1_000_000, jitter=True) | {"upstream": "vendor"} for n in range(count)]


def spread(nodes: Sequence[Polld], jobs: Sequence[Json]) -> None:
    for index, node in enumerate(nodes):
        node.register(jobs[index :: len(nodes)])


def watch(mock: Mock, after: float, seconds: float) -> tuple[float, float]:
    """Returns the polls answered and the polls refused, a second."""
    time.sleep(after)
    first, start = mock.counts(), time.monotonic()
    time.sleep(seconds)
    last, elapsed = mock.counts(), time.monotonic() - start
    return (last["polls"] - first["polls"]) / elapsed, (last["refused"] - first["refused"]) / elapsed


def learned_rate(settings: Settings) -> Figures:
    """2,000 jobs want ten times the 200 requests a second that an upstream allows, and polld is not told."""
    allowed = settings.size(200, 20)
    for name, cluster, together, most_refused, least_used in (
        ("1 node", ONE_NODE, True, 2, 80),
        ("3 nodes", THREE_NODES, True, 5, 70),
        ("each job by itself", ONE_NODE, False, None, None),
    ):
        with start_mock(allowed) as mock, start_nodes(*cluster) as nodes:
            jobs = endless_jobs(mock, 10 * allowed)
            # A job that is the only one of its upstream shares no pause and no rate.
            spread(nodes, jobs if together else [job | {"upstream": f"alone-{n}"} for n, job in enumerate(jobs)])
            answered, refused = watch(mock, after=settings.size(10, 2), seconds=settings.size(15 if together else 5, 3))
        refused_share = refused / (answered + refused) if refused else 0
        yield Figure(f"{name}: requests refused", 100 * refused_share, "%", at_most=most_refused)
        yield Figure(f"{name}: allowance used", 100 * answered / allowed, "%", at_least=least_used)


def set_rate(settings: Settings) -> Figures:
    """`requests_per_second: 100`, on 1 and on 3 nodes."""
    for name, cluster in (("1 node", ONE_NODE), ("3 nodes", THREE_NODES)):
        with start_mock() as mock, start_nodes(*cluster) as nodes:
            nodes[0].set_upstream("vendor", requests_per_second=100)
            spread(nodes, endless_jobs(mock, settings.size(1000, 300)))
            answered, _ = watch(mock, after=2, seconds=settings.size(8, 2))
            yield Figure(f"{name}: busiest second", mock.timings()["busiest_second"], "polls", at_most=110)
            yield Figure(f"{name}: average", answered, "polls/s", at_least=90)


def batch(settings: Settings) -> Figures:
    """5,000 jobs of five seconds each, at an upstream that allows 100 requests a second, with default settings."""
    jobs, allowed, seconds = settings.size(5000, 300), 100, 5
    with start_mock(allowed) as mock, start_polld() as polld:
        mock.reset()
        start = time.monotonic()
        polld.register(
            {
                "submit": {"url": f"{mock.url}/jobs", "json": {"name": f"job{n}"}},
                "poll": {"url": f"{mock.url}/jobs/job{n}?polls=1&seconds={seconds}"},
                "webhook": {"url": f"{mock.url}/hook?id=job{n}"},
            }
            for n in range(jobs)
        )
        # After the last submit, the jobs no longer want all of the allowance.
        mock.wait_for("submits", jobs, seconds=900)
        counts, allowance = mock.counts(), allowed * (time.monotonic() - start + 1)  # The bucket starts full.
        mock.wait_for("hooks", jobs, seconds=900)
        timings, states = mock.timings(), call("GET", f"{polld.url}/v1/jobs/summary")["states"]
        answered = counts["submits"] + counts["polls"]
        yield Figure("first result after", timings["seconds_to_first_hook"], "s", at_most=3 * seconds)
        yield Figure("last result after", timings["seconds_to_last_hook"], "s")
        yield Figure("allowance used until the last submit", 100 * answered / allowance, "%", at_least=90)
        yield Figure("requests refused", 100 * counts["refused"] / (answered + counts["refused"]), "%")
        yield Figure("jobs succeeded", states.get("succeeded", 0), at_least=jobs)
        yield Figure("jobs timed out", states.get("timed_out", 0), at_most=0)


def crowd(settings: Settings) -> Figures:
    """A healthy upstream beside 200,000 overdue jobs of a paused one, and 2,000 jobs on 8 that hang."""
    with ExitStack() as stack:
        healthy, paused, *hanging = (stack.enter_context(start_mock()) for _ in range(10))
        polld = stack.enter_context(start_polld())
        polld.set_upstream("paused", paused=True)
        polld.register(paused.job(f"job{n}") | {"upstream": "paused"} for n in range(settings.size(200_000, 2000)))
        for mock in hanging:
            polld.register([{"poll": {"url": f"{mock.url}/hang"}}] * settings.size(250, 20))
        hanging[0].wait_for("most_held", 1, seconds=20)
        run = run_workload(polld_poller(polld, healthy), healthy, settings.size(200, 20), 0.2 if settings.quick else 1)
        yield Figure("requests held by the hanging upstreams", sum(mock.counts()["most_held"] for mock in hanging))
        yield Figure("polls of the paused upstream", paused.counts()["polls"], at_most=0)
        yield Figure("healthy upstream: lateness p50", run.late_p50_ms, "ms")
        yield Figure("healthy upstream: lateness p99", run.late_p99_ms, "ms", at_most=100)


def hanging_receiver(settings: Settings) -> Figures:
    """A healthy receiver beside 2,000 webhooks to one that hangs."""
    stuck, others = settings.size(2000, 200), settings.size(200, 20)
    with start_mock() as healthy, start_mock() as hanging, start_polld() as polld:
        polld.register(hanging.job(f"job{n}") | {"webhook": {"url": f"{hanging.url}/hang"}} for n in range(stuck))
        hanging.wait_for("polls", stuck)
        hanging.wait_for("most_held", 1, seconds=20)
        polld.register(healthy.job(f"job{n}", initial_delay=3 * n / others) for n in range(others))
        healthy.wait_for("hooks", others)
        yield Figure("webhooks held by the hanging receiver", hanging.counts()["most_held"])
        yield Figure("healthy receiver: slowest webhook", healthy.timings()["hook_ms"]["max"], "ms", at_most=1000)
