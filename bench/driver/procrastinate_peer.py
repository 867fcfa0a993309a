"""Procrastinate as a poller: one task a job, retried at a fixed interval until the job is done.

Arguments: a database URL, then `migrate`, `work`, or `register MOCK_URL`, which reads the bare loop's input.
"""

import logging
import sys

import aiohttp
import uvloop
from procrastinate import App, BaseRetryStrategy, JobContext, PsycopgConnector, RetryDecision
from procrastinate.jobs import Job
from procrastinate.types import JSONDict

CONCURRENCY = 4


class StillRunning(Exception):
    pass


class FixedInterval(BaseRetryStrategy):
    def get_retry_decision(self, *, exception: BaseException, job: Job) -> RetryDecision:
        return RetryDecision(retry_in={"milliseconds": int(str(job.task_kwargs["interval_ms"]))})


async def poll(context: JobContext, url: str, hook: str, interval_ms: int) -> None:
    http: aiohttp.ClientSession = context.additional_context["http"]
    async with http.get(url) as reply:
        body = await reply.json()
    if body["status"] != "succeeded":
        raise StillRunning
    async with http.post(hook, json=body, raise_for_status=True):
        pass


async def work(app: App) -> None:
    async with app.open_async(), aiohttp.ClientSession() as http:
        await app.run_worker_async(
            concurrency=CONCURRENCY, fetch_job_polling_interval=0.02, additional_context={"http": http}
        )


def register(app: App, mock: str) -> None:
    for line in sys.stdin:
        prefix, jobs, polls, interval = line.split()
        batch: list[JSONDict] = [
            {
                "url": f"{mock}/jobs/{prefix}{n}?polls={polls}",
                "hook": f"{mock}/hook?id={prefix}{n}",
                "interval_ms": round(float(interval) * 1e3),
            }
            for n in range(int(jobs))
        ]
        app.tasks["poll"].batch_defer(*batch)


def main(database_url: str, role: str, mock: str = "") -> None:
    logging.basicConfig(level=logging.ERROR)
    app = App(connector=PsycopgConnector(conninfo=database_url, min_size=4, max_size=8))
    app.task(name="poll", retry=FixedInterval(), pass_context=True)(poll)
    if role == "work":
        uvloop.run(work(app))
        return
    with app.open():
        if role == "migrate":
            app.schema_manager.apply_schema()
        else:
            register(app, mock)


if __name__ == "__main__":
    main(*sys.argv[1:])
