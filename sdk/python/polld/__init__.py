"""Polling as a service: submit a job once, and wait for it for as long as it takes.

with polld.local() as client:
    job = client.submit_and_wait(poll={"url": "https://api.example.com/jobs/42"})
    print(job.result.json())
"""

from ._async.client import AsyncClient
from ._async.job import AsyncDownload, AsyncEvent, AsyncJob, AsyncPart
from ._errors import (
    ApiError,
    BatchError,
    JobCanceledError,
    JobError,
    JobFailedError,
    JobTimeoutError,
    LocalServerError,
    PolldError,
    UnreachableError,
    WaitTimeoutError,
    WebhookError,
)
from ._local import local, local_async
from ._strategy import PollingStrategy
from ._sync.client import Client
from ._sync.job import Download, Event, Job, Part
from ._webhooks import verify_webhook
from .replies import Group
from .requests import JobRequest

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncDownload",
    "AsyncEvent",
    "AsyncJob",
    "AsyncPart",
    "BatchError",
    "Client",
    "Download",
    "Event",
    "Group",
    "Job",
    "JobCanceledError",
    "JobError",
    "JobFailedError",
    "JobRequest",
    "JobTimeoutError",
    "LocalServerError",
    "Part",
    "PolldError",
    "PollingStrategy",
    "UnreachableError",
    "WaitTimeoutError",
    "WebhookError",
    "local",
    "local_async",
    "verify_webhook",
]
