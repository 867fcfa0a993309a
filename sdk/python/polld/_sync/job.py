# Written by sdk/generate.py from _async/job.py. Change that, and run it again.
"""A job as it stood when it was read, with its downloads; and an event."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx

from .._errors import JobCanceledError, JobFailedError, JobTimeoutError, PolldError
from .._twins import from_property
from .._wire import load
from ..replies import EventFields, Group, JobFields, PartFields
from .connection import Connection

T = TypeVar("T")

ERRORS = {"failed": JobFailedError, "canceled": JobCanceledError, "timed_out": JobTimeoutError}


def _connected(connection: Connection | None) -> Connection:
    if connection is None:
        raise PolldError("this job came with no client: read it from `client.get(job)`")
    return connection


class Download:
    """The upstream's own bytes, which polld keeps. Each call reads them anew."""

    def __init__(self, connection: Connection | None, route: str, *names: object) -> None:
        self._connection, self._route, self._names = connection, route, names

    def _send(self, read: Callable[[httpx.Response], T]) -> T:
        return _connected(self._connection).send(self._route, self._names, read)

    def _whole(self) -> httpx.Response:
        def read(response: httpx.Response) -> httpx.Response:
            response.read()
            return response

        return self._send(read)

    def read(self) -> bytes:
        response = self._whole()
        return response.content

    def text(self) -> str:
        """In the charset that the upstream named, or else UTF-8."""
        response = self._whole()
        return response.text

    def json(self) -> Any:
        response = self._whole()
        return response.json()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Streams to a file, which appears only once it is whole. Missing folders are made."""
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.parent / f".polld-{uuid.uuid4().hex}"

        def write(response: httpx.Response) -> None:
            with partial.open("wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)

        try:
            self._send(write)
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connection": None}


class Part(PartFields, Download):
    """One of a job's downloads."""


class Job(JobFields):
    """Two are equal if they have the same id, so a job can be a key for what you know of it."""

    raw: dict[str, Any]
    """The API's own JSON."""
    _connection: Connection | None
    _parts: list[Part] | None = None

    @classmethod
    def _of(cls, raw: dict[str, Any], connection: Connection | None) -> Job:
        job = load(cls, raw)
        job.raw, job._connection = raw, connection
        return job

    @property
    def result(self) -> Download:
        """The upstream's last reply."""
        return Download(self._connection, "GET /v1/jobs/{id}/result", self.id)

    @property
    def parts(self) -> list[Part]:
        if self._parts is None:
            raw = self.raw
            if len(raw.get("parts", ())) < (self.part_count or 0):
                connection = _connected(self._connection)
                refusal = "a job from a list or an event comes without its parts: take them from `client.get(job)`"
                raw = from_property(lambda: connection.call("GET /v1/jobs/{id}", self.id), refusal)
            self._parts = [load(Part, fields) for fields in raw.get("parts", ())]
            for part in self._parts:
                Download.__init__(part, self._connection, "GET /v1/jobs/{id}/parts/{index}", self.id, part.index)
        return self._parts

    def raise_for_status(self) -> Job:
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


class Event(EventFields):
    """From the feed, or from a webhook, which has no `cursor`."""

    data: Job | Group

    @classmethod
    def _of(cls, raw: Mapping[str, Any], connection: Connection | None) -> Event:
        event = load(cls, raw)
        is_group = event.type.startswith("group.")
        event.data = load(Group, raw["data"]) if is_group else Job._of(raw["data"], connection)
        return event

    @property
    def job(self) -> Job | None:
        """`data`, if the event is a job's."""
        return None if isinstance(self.data, Group) else self.data

    @property
    def group(self) -> Group | None:
        """`data`, if the event is a group's."""
        return self.data if isinstance(self.data, Group) else None
