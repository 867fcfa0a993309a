from __future__ import annotations

import logging
import mimetypes
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any

import httpx
from typing_extensions import Self, Unpack

from .. import replies, requests
from .._batches import batches, refusal_at, with_keys
from .._errors import ApiError, BatchError, PolldError
from .._twins import async_in_thread, async_sleep
from .._waiting import Deadline, naming_on_interrupt, still_running
from .._wire import load
from ..replies import Count, Group, JobFields, Preview
from ..requests import Filters, JobRequest
from .connection import AsyncConnection
from .endings import AsyncEndings
from .job import AsyncEvent, AsyncJob

# A node that is stopping answers a wait at once, so each wait pauses for this long before it asks again.
BREATH = 0.05


def _id(job: JobFields | str) -> str:
    return job.id if isinstance(job, JobFields) else str(job)


class AsyncClient:
    """A client of the polld at `url`. The defaults are POLLD_URL, or else http://127.0.0.1:8080, and POLLD_KEY.

    While the server is away, a call is tried again for `retry_for` seconds, and a wait for `outlast` seconds.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, retry_for: float = 10, outlast: float = 300
    ) -> None:
        self._connection = AsyncConnection(url, key, retry_for, outlast)
        self._call = self._connection.call
        self._advice_given: set[str] = set()

    @property
    def url(self) -> str:
        return self._connection.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    async def close(self) -> None:
        """Also stops the server of `local()`."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _job(self, raw: dict[str, Any]) -> AsyncJob:
        job = AsyncJob._of(raw, self._connection)
        for advice in job.warnings:
            if advice.field not in self._advice_given:
                self._advice_given.add(advice.field)
                logging.getLogger("polld").warning("job %s: %s: %s", job.id, advice.field, advice.message)
        return job

    # Submitting and waiting

    async def submit(self, job: JobRequest | None = None, **fields: Unpack[JobRequest]) -> AsyncJob:
        """Returns once the job is stored. `fields` take the place of those in `job`."""
        [keyed] = with_keys([{**(job or {}), **fields}])
        return self._job(await self._call("POST /v1/jobs", body=keyed, repeatable=True))

    async def submit_many(self, jobs: Iterable[JobRequest], defaults: JobRequest | None = None) -> list[AsyncJob]:
        """Stores any number of jobs, each laid over `defaults`. If only some are stored, `BatchError` has both kinds."""
        keyed, stored, refused = with_keys(jobs), list[AsyncJob](), dict[int, ApiError]()
        with naming_on_interrupt(lambda: still_running([job.id for job in stored])):
            for places, body in batches(keyed, defaults):
                try:
                    reply = await self._call("POST /v1/jobs/batch", body=body, repeatable=True)
                except PolldError as error:
                    is_refusal = isinstance(error, ApiError) and error.status < 500
                    if isinstance(error, ApiError) and error.code == "too_large" and len(places) == 1:
                        refused[places.start] = error
                        continue
                    if places.start == 0 and (is_refusal or not self._connection.has_answered):
                        raise
                    raise BatchError(stored, refused, keyed[places.start :], str(error)) from error
                for index, item in zip(places, reply["items"], strict=True):
                    if "job" in item:
                        stored.append(self._job(item["job"]))
                    else:
                        refused[index] = refusal_at(index, item["error"])
        if refused:
            raise BatchError(stored, refused, [], "")
        return stored

    async def submit_and_wait(
        self, job: JobRequest | None = None, *, timeout: float | None = None, **fields: Unpack[JobRequest]
    ) -> AsyncJob:
        """The job, once it has succeeded. Any other ending is a `JobError`."""
        ended = await self.wait_for_job(await self.submit(job, **fields), timeout)
        return ended.raise_for_status()

    async def wait_for_job(self, job_or_id: JobFields | str, timeout: float | None = None) -> AsyncJob:
        """Returns on any ending. After `timeout` seconds it raises `TimeoutError`, and the job goes on."""
        id = _id(job_or_id)
        deadline = Deadline(timeout, lambda: still_running([id]))
        with naming_on_interrupt(lambda: still_running([id])):
            while True:
                job = self._job(await self._call("GET /v1/jobs/{id}", id, waiting=deadline, hold=True))
                if job.finished_at:
                    return job
                deadline.check()
                await async_sleep(BREATH)

    async def as_completed(
        self, jobs: Iterable[JobFields | str], timeout: float | None = None
    ) -> AsyncIterator[AsyncJob]:
        """Each job once, as it ends, however it ends. Those that have already ended come first."""
        ids = [jobs] if isinstance(jobs, str) else map(_id, jobs)
        async for raw in AsyncEndings(self._connection, ids, timeout).follow():
            yield self._job(raw)

    async def events(
        self,
        after: str | None = None,
        *,
        follow: bool = False,
        type: str | list[str] | None = None,
        label: str | list[str] | dict[str, str] | None = None,
        group: str | None = None,
        job_id: str | None = None,
    ) -> AsyncIterator[AsyncEvent]:
        """The feed after a cursor, or "now", or from its start. It ends once caught up, unless you `follow` it."""
        query = {"type": type, "label": label, "group": group, "job_id": job_id, "limit": 1000}
        hold, waiting = False, Deadline(None) if follow else None
        while True:
            page = await self._call("GET /v1/events", query={**query, "after": after}, waiting=waiting, hold=hold)
            for raw in page["items"]:
                yield AsyncEvent._of(raw, self._connection)
            if not page["items"] and not follow:
                return
            if not page["items"] and hold:
                await async_sleep(BREATH)
            # The first request is not held: if it broke off, "now" would be a later time when it is sent again.
            after, hold = page["next_cursor"], follow

    async def upload(
        self, path: str | os.PathLike[str], *, name: str | None = None, content_type: str | None = None
    ) -> replies.UploadedFile:
        """Streams a file to polld. A job names it in `files`, by its `id`."""
        source = Path(path)
        guess, packing = mimetypes.guess_type(name or source.name)
        content_type = content_type or (None if packing else guess) or "application/octet-stream"

        async def chunks() -> AsyncIterator[bytes]:
            with await async_in_thread(lambda: source.open("rb")) as file:
                while chunk := await async_in_thread(lambda: file.read(2**20)):
                    yield chunk

        async def read(response: httpx.Response) -> replies.UploadedFile:
            await response.aread()
            return load(replies.UploadedFile, response.json())

        headers = {"Content-Type": content_type, "Content-Length": str(source.stat().st_size)}
        query = {"name": name or source.name}
        return await self._connection.send("POST /v1/files", (), read, query, headers, chunks, repeatable=True)

    async def preview(
        self, job: JobRequest, replies: Iterable[requests.ScriptedReply], durations: list[float] | None = None
    ) -> Preview:
        """Plays a job against replies of yours, on a simulated clock. Nothing is stored or sent."""
        body = {"job": job, "replies": list(replies), "durations": durations}
        return load(Preview, await self._call("POST /v1/jobs/preview", body=body, repeatable=True))

    # One job

    async def get(self, id: JobFields | str) -> AsyncJob:
        return self._job(await self._call("GET /v1/jobs/{id}", _id(id)))

    async def cancel(self, job: JobFields | str) -> AsyncJob:
        return self._job(await self._call("POST /v1/jobs/{id}/cancel", _id(job)))

    async def resume(self, job: JobFields | str, *, resubmit: bool = False, **change: Unpack[JobRequest]) -> AsyncJob:
        """Follows the same work again, with `change` laid over the job."""
        query = {"resubmit": resubmit}
        return self._job(await self._call("POST /v1/jobs/{id}/resume", _id(job), query=query, body=change))

    async def rerun(
        self, job: JobFields | str, *, force: bool = False, replace: bool = False, **change: Unpack[JobRequest]
    ) -> AsyncJob:
        """Starts the work anew. Work that succeeded, or may still be running, needs `force`."""
        query = {"force": force, "replace": replace}
        return self._job(await self._call("POST /v1/jobs/{id}/rerun", _id(job), query=query, body=change))

    async def poll_now(self, job: JobFields | str) -> AsyncJob:
        return self._job(await self._call("POST /v1/jobs/{id}/poll", _id(job)))

    async def redeliver(self, job: JobFields | str) -> AsyncJob:
        return self._job(await self._call("POST /v1/jobs/{id}/redeliver", _id(job)))

    async def delete(self, job: JobFields | str) -> None:
        await self._call("DELETE /v1/jobs/{id}", _id(job))

    async def history(self, job: JobFields | str) -> list[replies.Step]:
        reply = await self._call("GET /v1/jobs/{id}/history", _id(job))
        return [load(replies.Step, item) for item in reply["items"]]

    async def deliveries(self, job: JobFields | str) -> list[replies.Delivery]:
        reply = await self._call("GET /v1/jobs/{id}/deliveries", _id(job))
        return [load(replies.Delivery, item) for item in reply["items"]]

    async def spec(self, job: JobFields | str) -> dict[str, Any]:
        """The job as it runs, with its secrets masked."""
        return dict(await self._call("GET /v1/jobs/{id}/spec", _id(job)))

    async def links(self, job: JobFields | str, **fields: Unpack[requests.LinksRequest]) -> replies.Links:
        """Links to the result and the parts, which need no key."""
        return load(replies.Links, await self._call("POST /v1/jobs/{id}/links", _id(job), body=fields, repeatable=True))

    # The jobs that filters select

    async def jobs(self, **filters: Unpack[Filters]) -> AsyncIterator[AsyncJob]:
        """The newest first."""
        async for raw in self._connection.items("GET /v1/jobs", filters):
            yield self._job(raw)

    async def summary(self, **filters: Unpack[Filters]) -> replies.JobSummary:
        return load(replies.JobSummary, await self._call("GET /v1/jobs/summary", query=filters))

    async def _act_on_all(self, route: str, query: Mapping[str, object], change: JobRequest | None = None) -> Count:
        for name, value in query.items():
            if value is None:
                raise ValueError(f"{name} is None; without that filter, this would reach more jobs")
        return load(Count, await self._call(route, query=query, body=change))

    async def cancel_jobs(self, **filters: Unpack[Filters]) -> Count:
        return await self._act_on_all("POST /v1/jobs/cancel", filters)

    async def resume_jobs(
        self, change: JobRequest | None = None, *, resubmit: bool = False, **filters: Unpack[Filters]
    ) -> Count:
        return await self._act_on_all("POST /v1/jobs/resume", {**filters, "resubmit": resubmit}, change)

    async def rerun_jobs(
        self, change: JobRequest | None = None, *, force: bool = False, **filters: Unpack[Filters]
    ) -> Count:
        return await self._act_on_all("POST /v1/jobs/rerun", {**filters, "force": force}, change)

    async def redeliver_jobs(self, **filters: Unpack[Filters]) -> Count:
        return await self._act_on_all("POST /v1/jobs/redeliver", filters)

    async def delete_jobs(self, **filters: Unpack[Filters]) -> Count:
        return await self._act_on_all("POST /v1/jobs/delete", filters)

    async def withdraw_jobs(self, **filters: Unpack[Filters]) -> Count:
        """Erases those of which no upstream has taken anything."""
        return await self._act_on_all("POST /v1/jobs/withdraw", filters)

    # Groups

    async def put_group(self, name: str, **fields: Unpack[requests.GroupRequest]) -> Group:
        return load(Group, await self._call("PUT /v1/groups/{name}", name, body=fields))

    async def patch_group(self, name: str, **fields: Unpack[requests.GroupSize]) -> Group:
        return load(Group, await self._call("PATCH /v1/groups/{name}", name, body=fields))

    async def get_group(self, name: str) -> Group:
        return load(Group, await self._call("GET /v1/groups/{name}", name))

    async def wait_for_group(self, name: str, timeout: float | None = None) -> Group:
        deadline = Deadline(timeout, lambda: f"the group {name} has not ended")
        while True:
            group = load(Group, await self._call("GET /v1/groups/{name}", name, waiting=deadline, hold=True))
            if group.finished_at:
                return group
            deadline.check()
            await async_sleep(BREATH)

    async def groups(self) -> AsyncIterator[Group]:
        async for raw in self._connection.items("GET /v1/groups", {}):
            yield load(Group, raw)

    async def redeliver_group(self, name: str) -> Group:
        return load(Group, await self._call("POST /v1/groups/{name}/redeliver", name))

    async def delete_group(self, name: str) -> None:
        await self._call("DELETE /v1/groups/{name}", name)

    # Credentials, files, upstreams, presets and the webhook secret

    async def put_credential(self, name: str, **fields: Unpack[requests.CredentialRequest]) -> replies.Credential:
        return load(replies.Credential, await self._call("PUT /v1/credentials/{name}", name, body=fields))

    async def get_credential(self, name: str) -> replies.Credential:
        return load(replies.Credential, await self._call("GET /v1/credentials/{name}", name))

    async def credentials(self) -> list[replies.Credential]:
        reply = await self._call("GET /v1/credentials")
        return [load(replies.Credential, item) for item in reply["items"]]

    async def delete_credential(self, name: str) -> None:
        await self._call("DELETE /v1/credentials/{name}", name)

    async def get_file(self, id: str) -> replies.UploadedFile:
        return load(replies.UploadedFile, await self._call("GET /v1/files/{id}", id))

    async def delete_file(self, id: str) -> None:
        await self._call("DELETE /v1/files/{id}", id)

    async def put_upstream(self, name: str, **limits: Unpack[requests.UpstreamLimits]) -> replies.Upstream:
        """Replaces all of its limits."""
        return load(replies.Upstream, await self._call("PUT /v1/upstreams/{name}", name, body=limits))

    async def patch_upstream(self, name: str, **limits: Unpack[requests.UpstreamLimits]) -> replies.Upstream:
        """Changes only the limits that are given."""
        return load(replies.Upstream, await self._call("PATCH /v1/upstreams/{name}", name, body=limits))

    async def get_upstream(self, name: str) -> replies.Upstream:
        return load(replies.Upstream, await self._call("GET /v1/upstreams/{name}", name))

    async def upstreams(self) -> AsyncIterator[replies.Upstream]:
        async for raw in self._connection.items("GET /v1/upstreams", {}):
            yield load(replies.Upstream, raw)

    async def delete_upstream(self, name: str) -> None:
        await self._call("DELETE /v1/upstreams/{name}", name)

    async def presets(self, *, short: bool = False) -> list[replies.ListedPreset]:
        reply = await self._call("GET /v1/presets", query={"short": short})
        return [load(replies.ListedPreset, item) for item in reply["items"]]

    async def get_preset(self, name: str) -> replies.Preset:
        return load(replies.Preset, await self._call("GET /v1/presets/{name}", name))

    async def put_preset(self, **fields: Unpack[requests.PresetRequest]) -> replies.Preset:
        return load(replies.Preset, await self._call("PUT /v1/presets/{name}", fields["name"], body=fields))

    async def delete_preset(self, name: str) -> None:
        await self._call("DELETE /v1/presets/{name}", name)

    async def webhook_secret(self) -> str:
        reply = await self._call("GET /v1/webhook-secret")
        return str(reply["secret"])

    async def rotate_webhook_secret(self) -> str:
        reply = await self._call("POST /v1/webhook-secret/rotate")
        return str(reply["secret"])
