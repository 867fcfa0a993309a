"""A job as it stood when it was read, with its downloads; and an event."""

from __future__ import annotations

import os
import uuid
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx

from .._errors import JobCanceledError, JobFailedError, JobTimeoutError, PolldError
from .._twins import async_from_property
from .._wire import load
from ..replies import EventFields, Group, JobFields, PartFields
from .connection import AsyncConnection

T = TypeVar("T")

ERRORS = {"failed": JobFailedError, "canceled": JobCanceledError, "timed_out": JobTimeoutError}


def _connected(connection: AsyncConnection | None) -> AsyncConnection:
    if connection is None:
        raise PolldError("this job came with no client: read it from `client.get(job)`")
    return connection


class AsyncDownload:
    """The upstream's own bytes, which polld keeps. Each call reads them anew."""

    def __init__(self, connection: AsyncConnection | None, route: str, *names: object) -> None:
        self._connection, self._route, self._names = connection, route, names

    async def _send(self, read: Callable[[httpx.Response], Awaitable[T]]) -> T:
        return await _connected(self._connection).send(self._route, self._names, read)

    async def _whole(self) -> httpx.Response:
        async def read(response: httpx.Response) -> httpx.Response:
            await response.aread()
            return response

        return await self._send(read)

    async def read(self) -> bytes:
        response = await self._whole()
        return response.content

    async def text(self) -> str:
        """In the charset that the upstream named, or else UTF-8."""
        response = await self._whole()
        return response.text

    async def json(self) -> Any:
        response = await self._whole()
        return response.json()

    async def save(self, path: str | os.PathLike[str]) -> Path:
        """Streams to a file, which appears only once it is whole. Missing folders are made."""
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.parent / f".polld-{uuid.uuid4().hex}"

        async def write(response: httpx.Response) -> None:
            with partial.open("wb") as file:
                async for chunk in response.aiter_bytes():
                    file.write(chunk)

        try:
            await self._send(write)
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connection": None}


class AsyncPart(PartFields, AsyncDownload):
    """One of a job's downloads."""


class AsyncJob(JobFields):
    """Two are equal if they have the same id, so a job can be a key for what you know of it."""

    raw: dict[str, Any]
    """The API's own JSON."""
    _connection: AsyncConnection | None
    _parts: list[AsyncPart] | None = None

    @classmethod
    def _of(cls, raw: dict[str, Any], connection: AsyncConnection | None) -> AsyncJob:
        job = load(cls, raw)
        job.raw, job._connection = raw, connection
        return job

    @property
    def result(self) -> AsyncDownload:
        """The upstream's last reply."""
        return AsyncDownload(self._connection, "GET /v1/jobs/{id}/result", self.id)

    @property
    def parts(self) -> list[AsyncPart]:
        if self._parts is None:
            raw = self.raw
            if len(raw.get("parts", ())) < (self.part_count or 0):
                connection = _connected(self._connection)
                refusal = "a job from a list or an event comes without its parts: take them from `client.get(job)`"
                raw = async_from_property(lambda: connection.call("GET /v1/jobs/{id}", self.id), refusal)
            self._parts = [load(AsyncPart, fields) for fields in raw.get("parts", ())]
            for part in self._parts:
                AsyncDownload.__init__(part, self._connection, "GET /v1/jobs/{id}/parts/{index}", self.id, part.index)
        return self._parts

    def raise_for_status(self) -> AsyncJob:
        """Raises a `JobError` if the job has ended and did not succeed."""
        if self.finished_at and self.state != "succeeded":
            raise ERRORS.get(self.state, JobFailedError)(self)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobFields) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.state}{f' {self.error.code}' if self.error else ''}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connection": None}


class AsyncEvent(EventFields):
    """From the feed, or from a webhook, which has no `cursor`."""

    data: AsyncJob | Group

    @classmethod
    def _of(cls, raw: Mapping[str, Any], connection: AsyncConnection | None) -> AsyncEvent:
        event = load(cls, raw)
        is_group = event.type.startswith("group.")
        event.data = load(Group, raw["data"]) if is_group else AsyncJob._of(raw["data"], connection)
        return event

    @property
    def job(self) -> AsyncJob | None:
        """`data`, if the event is a job's."""
        return None if isinstance(self.data, Group) else self.data

    @property
    def group(self) -> Group | None:
        """`data`, if the event is a group's."""
        return self.data if isinstance(self.data, Group) else None
