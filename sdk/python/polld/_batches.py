"""Cuts a list of jobs into the requests that carry it."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._errors import ApiError
from ._wire import encode, refusal
from .requests import JobRequest

# The API's limits on one batch are 1,000 jobs, and 16 MiB for its body and for its defaults times its jobs.
MOST_JOBS = 1000
MOST_BYTES = 4 * 2**20


def with_keys(jobs: Iterable[JobRequest]) -> list[JobRequest]:
    """An idempotency key lets the client send a job again, when it cannot tell whether it was stored."""
    prefix, keyed = uuid.uuid4().hex, list[JobRequest]()
    for index, job in enumerate(jobs):
        if not isinstance(job, Mapping):
            raise TypeError(f"jobs[{index}] must be a dict of a job's fields, not a {type(job).__name__}")
        has_key = job.get("idempotency_key") is not None
        keyed.append(job if has_key else {**job, "idempotency_key": f"{prefix}/{index}"})
    return keyed


def batches(jobs: list[JobRequest], defaults: JobRequest | None) -> Iterator[tuple[range, bytes]]:
    """Each body, with the places of its jobs. All are encoded before the first is given."""
    texts, shared = [encode(job) for job in jobs], b"" if defaults is None else b',"defaults":' + encode(defaults)
    start = 0
    while start < len(texts):
        end, size = start + 1, len(texts[start]) + len(shared)
        while end < min(len(texts), start + MOST_JOBS) and (size := size + len(texts[end]) + len(shared)) <= MOST_BYTES:
            end += 1
        yield range(start, end), b'{"jobs":[%b]%b}' % (b",".join(texts[start:end]), shared)
        start = end


def refusal_at(index: int, problem: Mapping[str, Any]) -> ApiError:
    """The server counts from the start of the batch, and the caller from the start of the list."""
    placed = {
        name: re.sub(r"^jobs\[\d+\]", f"jobs[{index}]", problem[name])
        for name in ("field", "detail")
        if name in problem
    }
    return refusal({**problem, **placed})
