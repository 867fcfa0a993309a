from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._async.job import AsyncJob
    from ._sync.job import Job
    from .requests import JobRequest


class PolldError(Exception):
    """The base of this package's errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Process pools and task queues pickle errors, and would call `__init__` with the message alone.
        return (BaseException.__new__, (type(self), *self.args), {**self.__dict__, "args": self.args})


class ApiError(PolldError):
    """polld refused a request. Branch on `code`; `field` names a bad value."""

    def __init__(self, status: int, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(f"{detail} ({status} {code})")
        self.status, self.code, self.detail, self.field = status, code, detail, field


class BatchError(PolldError):
    """`submit_many` stored only some of its jobs.

    `jobs` are stored, and run. `refused` has the error of each bad one, by its place in the list. `unsent` are those
    that got no answer, with their idempotency keys, so that sending them again doubles none.
    """

    def __init__(self, jobs: Sequence[Any], refused: dict[int, ApiError], unsent: list[JobRequest], why: str) -> None:
        lines = [f"{len(jobs)} of {len(jobs) + len(refused) + len(unsent)} jobs were stored, and are in `jobs`."]
        lines += [f"Job {index} was refused: {error}" for index, error in refused.items()][:20]
        if len(refused) > 20:
            lines.append(f"So were {len(refused) - 20} more, which are in `refused`.")
        if unsent:
            lines.append(f"The {len(unsent)} in `unsent` can be sent again: {why}")
        super().__init__("\n".join(lines))
        self.jobs, self.refused, self.unsent = list(jobs), refused, unsent


class UnreachableError(PolldError):
    """The server did not answer, for as long as the client tries."""


class LocalServerError(PolldError):
    """The program behind `local()` did not start, or has stopped."""


class WaitTimeoutError(PolldError, TimeoutError):
    """A wait's own `timeout` ran out. Its jobs go on."""


class WebhookError(PolldError):
    """The message is not a recent one from polld."""


class JobError(PolldError):
    """A job ended, and did not succeed."""

    def __init__(self, job: Job | AsyncJob) -> None:
        why = f": {job.error.message} ({job.error.code})" if job.error else ""
        super().__init__(f"job {job.id} ended as {job.state}{why}")
        self.job = job


class JobFailedError(JobError):
    """The work failed, or polld could not learn how it ended. `job.outcome` tells which."""


class JobCanceledError(JobError):
    """The job was canceled, here or at the upstream."""


class JobTimeoutError(JobError):
    """The job's strategy ran out. The upstream's work may go on, and `resume` follows it again."""
