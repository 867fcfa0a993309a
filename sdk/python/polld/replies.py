"""Written by sdk/generate.py from openapi/openapi.json. Change that, and run it again."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from .requests import JobRequest, JwtAlgorithm, Outcome, PresetVar


DeliveryState = Literal["pending", "delivered", "failed"]


State = Literal["submitting", "polling", "fetching", "succeeded", "failed", "canceled", "timed_out"]


@dataclass(kw_only=True)
class AwsSummary:
    region: str
    service: str


@dataclass(kw_only=True)
class Count:
    count: int
    """How many jobs were changed."""
    skipped: int
    """How many were selected and left as they were, because the action does not fit them."""


@dataclass(kw_only=True)
class Credential:
    """A credential, without its secrets."""
    aws: AwsSummary | None = None
    header_names: list[str]
    jwt: JwtSummary | None = None
    login: LoginSummary | None = None
    name: str
    oauth2: OauthSummary | None = None
    origins: list[str]
    query_names: list[str]


@dataclass(kw_only=True)
class Delivery:
    attempts: list[DeliveryAttempt]
    id: str
    """For a webhook, that of its event, which is sent as `webhook-id`."""
    next_attempt_at: datetime | None = None
    notify: int | None = None
    """The index of its entry in the job's `notify`. A webhook has none."""
    state: DeliveryState
    type: str


@dataclass(kw_only=True)
class DeliveryAttempt:
    at: datetime
    code: int | None = None
    """The receiver's HTTP code."""
    error: str | None = None
    """Why there was no reply."""


@dataclass(kw_only=True)
class Downloading:
    """The large downloads of a job that are under way, taken together."""
    bytes: int
    """How much of them is stored."""
    bytes_per_second: int
    """Over the last few seconds."""
    seconds_left: float | None = None
    total_bytes: int | None = None
    """Left out unless each has stated its length."""


@dataclass(kw_only=True)
class EventFields:
    """Something that has happened to a job or a group."""
    links: Links | None = None
    """For the ending of a job whose webhook asks for them. They last for 7 days."""
    timestamp: datetime
    type: str
    """`job.succeeded`, `job.failed`, `job.canceled`, `job.timed_out`, `job.progress` or `group.ended`."""
    cursor: str | None = None
    """Pass it as `after` to read on from this event."""
    id: str
    """Also the `webhook-id` of its webhook."""


@dataclass(kw_only=True)
class Group:
    """A group. Jobs that have been deleted still count."""
    delivery: Delivery | None = None
    """That of its webhook, once it has ended. An event has none, nor the reply to a `PUT` or to a wait for that
    event."""
    ended: int
    finished_at: datetime | None = None
    """Set while `size` jobs have ended."""
    name: str
    registered: int
    """How many jobs have joined."""
    size: int
    states: dict[str, int]
    """The ended jobs by state. A state that none has is left out."""


@dataclass(kw_only=True)
class JobFields:
    """A job. Fields without a value are left out, and new fields may appear."""
    attempts: int
    """This run's polls that were judged pending or terminal."""
    created_at: datetime
    downloading: Downloading | None = None
    """Left out of lists."""
    elapsed: float
    """Seconds from the start of polling until now, or until the job ended."""
    error: Failure | None = None
    expected_at: datetime | None = None
    """For an adaptive job: when half of the earlier jobs of its kind that ran this long had ended."""
    finished_at: datetime | None = None
    group: str | None = None
    id: str
    kind: str | None = None
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    last_status: str | None = None
    """The latest status word."""
    metadata: Any = None
    next_poll_at: datetime | None = None
    outcome: Outcome | None = None
    output: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The job's `output` templates, rendered once it has succeeded."""
    part_count: int | None = None
    progress: Any = None
    """The latest value of the job's `progress` expression."""
    remote_id: str | None = None
    """The upstream's own id for the job."""
    response: UpstreamResponse | None = None
    retrying: Retrying | None = None
    run: int
    """1, plus 1 for each resume."""
    state: State
    strategy: Strategy
    upstream: str
    warnings: list[Advice] = dataclasses.field(default_factory=list)
    """Only in the reply to a registration: what is almost surely wrong with the job."""


@dataclass(kw_only=True)
class Failure:
    """Why a job did not succeed."""
    code: str
    """With `failed`: `upstream_failed`, `http_error`, `retries_exhausted`, `unknown_status`, `ambiguous_status`,
    `no_status`, `no_poll_url`, `submit_unknown`, `fetch_failed`, `expression_error`, `credential_error`,
    `blocked_address`, `too_large`, `internal_error`. With `canceled`: `upstream_canceled`, `canceled_by_client`. With
    `timed_out`: `max_wait`, `max_attempts`, `gave_up`."""
    message: str
    """What happened, in words."""


@dataclass(kw_only=True)
class JobSummary:
    active: int
    """Those that have not ended."""
    states: dict[str, int]
    """A state that no job has is left out."""
    total: int


@dataclass(kw_only=True)
class JwtSummary:
    algorithm: JwtAlgorithm
    key_id: str | None = None
    lifetime: int
    token_url: str | None = None
    """Without query values."""


@dataclass(kw_only=True)
class KindDurations:
    """How long the adaptive jobs of one kind take, in seconds from the start of polling."""
    jobs: int
    """How many ended jobs the figures rest on, at most 200. Polls are timed by them from 20 on."""
    kind: str | None = None
    """Absent for the jobs that give no `kind`."""
    p10: float
    p50: float
    p90: float


@dataclass(kw_only=True)
class Links:
    """URLs that need no key. Each opens one download of the job's present run."""
    expires_at: datetime
    parts: list[str]
    """One for each part, in their order."""
    result: str | None = None
    """Left out if nothing ever answered the job."""


@dataclass(kw_only=True)
class ListedPreset:
    description: str
    job: JobRequest | None = None
    """Left out of the short form."""
    name: str
    tool: bool | None = None
    """True if it is an MCP tool, and otherwise left out."""
    vars: list[PresetVar]


@dataclass(kw_only=True)
class LoginSummary:
    header: str
    lifetime: int | None = None
    method: str
    url: str
    """Without query values."""


@dataclass(kw_only=True)
class OauthSummary:
    grant: str
    """`client_credentials` or `refresh_token`."""
    param_names: list[str]
    scope: str | None = None
    token_header: str | None = None
    token_url: str
    """Without query values."""


@dataclass(kw_only=True)
class PartFields:
    """One fetched page."""
    code: int
    content_type: str | None = None
    filename: str | None = None
    """A harmless name to save it under, which no other part of the job has."""
    index: int
    item: Any = None
    """Its item of `for_each`, if that is at most 4 KiB."""
    name: str
    """That of its `fetch` entry."""
    page: int
    sha256: str | None = None
    """Of its bytes, in hexadecimal."""
    size: int
    url: str
    """Where polld serves its bytes."""


@dataclass(kw_only=True)
class Preset:
    """A job for one vendor, which a caller's fields are laid over."""
    description: str
    job: JobRequest
    name: str
    tool: bool | None = None
    """Offer it to agents, as an MCP tool whose arguments are its vars. Default false."""
    vars: list[PresetVar]


@dataclass(kw_only=True)
class Preview:
    """How the job would go."""
    attempts: int
    elapsed: float
    error: Failure | None = None
    outcome: Outcome | None = None
    output: dict[str, Any] = dataclasses.field(default_factory=dict)
    part_count: int | None = None
    progress: Any = None
    remote_id: str | None = None
    state: State
    steps: list[Step]
    """At most 1,000; the job may still be active after them."""
    warnings: list[Advice] = dataclasses.field(default_factory=list)


@dataclass(kw_only=True)
class PreviewedRequest:
    """A request in full, but for a stored credential and the bytes of files."""
    body: str | None = None
    headers: dict[str, str]
    method: str
    url: str


@dataclass(kw_only=True)
class Problem:
    """An error, as RFC 9457 describes."""
    code: str
    """Stable: `invalid_json`, `invalid_query`, `unauthorized`, `forbidden`, `not_found`, `method_not_allowed`,
    `request_timeout`, `conflict`, `idempotency_conflict`, `cursor_expired`, `too_large`, `invalid_range`,
    `invalid_field`, `quota_exceeded`, `internal_error` or `unavailable`."""
    detail: str
    """What is wrong, and how to mend it."""
    field: str | None = None
    """The field at fault, such as `rules[0].when`."""
    status: int
    title: str


@dataclass(kw_only=True)
class Retrying:
    """The latest request of an active job was transient or throttled."""
    reason: str
    """That of the latest."""
    since: datetime
    """When the first of the failures in a row was sent."""


@dataclass(kw_only=True)
class Step:
    """One request, and what polld made of it."""
    at: datetime | None = None
    """When it was sent. Not in a preview."""
    code: int | None = None
    """Left out if nothing answered."""
    delay: float | None = None
    """The wait that was chosen, in seconds."""
    method: str | None = None
    phase: str
    """`prepare`, `submit`, `poll`, `fetch` or `cancel`."""
    reason: str
    """What decided the verdict and the delay."""
    request: PreviewedRequest | None = None
    """In a preview, until its requests add up to 32 MiB."""
    request_id: str | None = None
    """The upstream's id for the request, if its reply has a usual header for one."""
    status: str | None = None
    time: float | None = None
    """In a preview: seconds from registration."""
    url: str
    """Without user, password or query values."""
    verdict: str
    """`pending`, `succeeded`, `failed`, `canceled`, `retry` or `throttled`."""


@dataclass(kw_only=True)
class Strategy:
    """The strategy in force, with its defaults filled in. Times are seconds."""
    adaptive: bool | None = None
    """Left out unless it is true."""
    final_poll: bool
    function: str | None = None
    initial_delay: float
    initial_interval: float
    jitter: bool
    max_attempts: int | None = None
    max_interval: float
    max_wait: float | None
    """Null if the job never times out."""
    multiplier: float


@dataclass(kw_only=True)
class UploadedFile:
    """An uploaded file."""
    content_type: str
    id: str
    """What a job's `files` names it by."""
    name: str
    sha256: str
    """In hexadecimal."""
    size: int
    """In bytes."""


@dataclass(kw_only=True)
class Upstream:
    """An upstream's limits and its present state."""
    active_jobs: int
    """Jobs with a request to come, not counting the queued ones."""
    kinds: list[KindDurations] = dataclasses.field(default_factory=list)
    """How long its adaptive jobs take, for at most 100 kinds. Only in the reply to a `GET` of this one upstream."""
    learned_requests_per_second: float | None = None
    """The rate that polld has learned since it was throttled."""
    max_active_jobs: int | None = None
    max_concurrent: int
    """On each node."""
    name: str
    paused: bool
    """Paused through its limits."""
    paused_until: datetime | None = None
    """The end of a pause that the upstream caused, by throttling or by an outage."""
    queued_jobs: int
    """Jobs that wait, unsubmitted, for a place under `max_active_jobs`."""
    requests_per_second: float | None = None
    """The set rate, over all nodes."""
    requests_saved: int | None = None
    """The polls that shared ones have made needless, on this node since it started. Only in a `GET` of this one
    upstream."""


@dataclass(kw_only=True)
class UpstreamResponse:
    """The latest poll reply, or else the submit's."""
    code: int
    content_type: str | None = None
    json: Any = None
    """The body, if it is JSON of at most 64 KiB. Left out of lists."""
    size: int
    """In bytes, after decompression."""
    text: str | None = None
    """The body, if it is anything else of at most 64 KiB. Left out of lists."""


@dataclass(kw_only=True)
class Advice:
    field: str
    message: str


@dataclass(kw_only=True)
class WebhookSecret:
    secret: str
    """`whsec_` and base64, as Standard Webhooks libraries take it."""
