"""Learns of the endings of many jobs, without asking after each."""

import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

from .._errors import ApiError
from .._twins import async_sleep
from .._waiting import Deadline, naming_on_interrupt, still_running
from .connection import AsyncConnection

Json = dict[str, Any]

ENDINGS = "job.succeeded,job.failed,job.canceled,job.timed_out"
PAGE = 1000
# A page of the job list costs about as much as reading this many jobs singly.
JOBS_WORTH_A_PAGE = 10
# The events of a deleted job go with it, so the feed alone could leave a wait open for ever.
RECHECK_INTERVAL = 300
# Lets endings gather, so that a steady trickle of them is not one request each.
GATHER_TIME = 0.02


class AsyncEndings:
    def __init__(self, connection: AsyncConnection, ids: Iterable[str], timeout: float | None) -> None:
        self._connection = connection
        # Each job that has yet to be given, with its run: a resumed job's earlier ending does not count.
        self._runs = dict.fromkeys(ids, 0)
        self._deadline = Deadline(timeout, self._describe)

    def _describe(self) -> str:
        return still_running(self._runs)

    async def follow(self) -> AsyncIterator[Json]:
        with naming_on_interrupt(self._describe):
            while self._runs:
                # The cursor is taken first, so an ending is either in what is read next, or after the cursor.
                cursor = (await self._read_feed("now", hold=False))["next_cursor"]
                for job in await self._ended_by_now():
                    del self._runs[job["id"]]
                    yield await self._with_parts(job)
                recheck_at = time.monotonic() + RECHECK_INTERVAL
                while self._runs and time.monotonic() < recheck_at:
                    try:
                        page = await self._read_feed(cursor, hold=True)
                    except ApiError as error:
                        if error.code == "cursor_expired":
                            break
                        raise
                    for job in (event["data"] for event in page["items"]):
                        if job["id"] in self._runs and job["run"] >= self._runs[job["id"]]:
                            del self._runs[job["id"]]
                            yield await self._with_parts(job)
                    cursor = page["next_cursor"]
                    if self._runs and len(page["items"]) < PAGE:
                        self._deadline.check()
                        await async_sleep(GATHER_TIME)

    async def _read_feed(self, after: str, hold: bool) -> Any:
        query = {"after": after, "type": ENDINGS, "limit": PAGE}
        return await self._connection.call("GET /v1/events", query=query, waiting=self._deadline, hold=hold)

    async def _get(self, id: str) -> Any:
        return await self._connection.call("GET /v1/jobs/{id}", id, waiting=self._deadline)

    async def _ended_by_now(self) -> list[Json]:
        """The list has the newest jobs first. It is read for as long as that is the cheaper way to find these."""
        found: dict[str, Json] = {}
        cursor, pages_in_vain = None, 0
        while len(self._runs) - len(found) > JOBS_WORTH_A_PAGE * (pages_in_vain + 1):
            query = {"limit": 500, "cursor": cursor}
            page = await self._connection.call("GET /v1/jobs", query=query, waiting=self._deadline)
            wanted = {job["id"]: job for job in page["items"] if job["id"] in self._runs}
            found |= wanted
            pages_in_vain += len(wanted) < JOBS_WORTH_A_PAGE
            if not (cursor := page.get("next_cursor")):
                break
        for id in self._runs:
            if id not in found:
                found[id] = await self._get(id)
            self._runs[id] = found[id]["run"]
        return sorted((job for job in found.values() if "finished_at" in job), key=lambda job: job["finished_at"])

    async def _with_parts(self, job: Json) -> Json:
        """Lists and events leave a job's parts out."""
        if job.get("part_count") and "parts" not in job:
            whole: Json = await self._get(job["id"])
            if whole["run"] == job["run"]:
                return whole
        return job
