"""Written by sdk/generate.py from openapi/openapi.json. Change that, and run it again."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from typing_extensions import Required, TypedDict

from ._strategy import PollingStrategy


Backoff = Literal["exponential", "linear", "fixed"]


ClientAuth = Literal["body", "basic"]


JwtAlgorithm = Literal["RS256", "ES256", "HS256"]


Outcome = Literal["succeeded", "failed", "canceled"]


RulePhase = Literal["prepare", "submit", "poll", "fetch", "cancel"]


VarType = Literal["string", "number", "integer", "boolean", "array", "object"]


Verdict = Literal["pending", "succeeded", "failed", "canceled", "retry", "throttled", "renew", "error"]


class AwsKey(TypedDict, total=False):
    """A key that signs each request with Signature Version 4."""
    access_key_id: Required[str]
    region: Required[str]
    """Such as `eu-west-1`."""
    secret_access_key: Required[str]
    service: Required[str]
    """The service's signing name, such as `s3`."""
    session_token: str


class CredentialRequest(TypedDict, total=False):
    """Secrets to send with the requests of every job that names them. It takes at most one of `oauth2`, `jwt`, `aws`
    and `login`, but a `login` may have a `jwt` beside it, which its request then bears."""
    aws: AwsKey
    headers: dict[str, str]
    """Sent over the job's own headers."""
    jwt: JwtKey
    login: Login
    oauth2: OauthClient
    origins: Required[list[str]]
    """The only origins (`https://host[:port]`) that receive it."""
    query: dict[str, str]


FetchSpec = TypedDict("FetchSpec", {
    "delay": "float",
    "for_each": "str",
    "from": "str",
    "name": "Required[str]",
    "next": "str",
    "request": "Required[HttpRequestSpec]",
    "when": "str",
}, total=False)


class GroupRequest(TypedDict, total=False):
    """A group, as it is declared. A `PUT` replaces both fields."""
    size: Required[int]
    """How many jobs it will have."""
    webhook: WebhookSpec
    """Where `group.ended` is sent."""


class GroupSize(TypedDict, total=False):
    """A group's new size."""
    size: Required[int]
    """At least as many as the jobs that have joined."""


class HttpRequestSpec(TypedDict, total=False):
    """One HTTP request: `submit` starts the upstream job, `poll` asks how it is, `cancel` stops it."""
    file: str
    """A name from `files`: that file's bytes are the body."""
    fill: dict[str, Any]
    """In `submit` only: an object of templates that is merged into its `json` or `form`, which win over it."""
    form: dict[str, str] | None
    """A form body. Its values are templates, except in `submit`."""
    headers: dict[str, str]
    """Laid over the job's headers. Values are templates."""
    idempotent: bool
    """In `submit` and `prepare` only: it is safe to send again, under one `Idempotency-Key`. Default false."""
    idempotent_methods: list[str] | None
    """The methods with which it is idempotent, for a preset that leaves the method to the caller."""
    json: Any
    """A JSON body. Its strings are templates, except in `submit`."""
    method: str
    """Default POST for `prepare`, `submit`, `cancel` and `notify`, else GET."""
    multipart: list[MultipartField] | None
    """A `multipart/form-data` body of at most 100 fields."""
    query: dict[str, str]
    """Values are templates; numbers, booleans and lists of these are taken too."""
    text: str
    """A text body. A template, except in `submit`."""
    timeout: float
    """Seconds, at most 600. Default 30. For a fetch, a `file` or a `multipart` it bounds silence, not the transfer."""
    url: str
    """A template. Without a scheme it is appended to `base_url`; if it starts with `{{` it is a link."""


class JobRequest(TypedDict, total=False):
    """A job to register. The least is `{"poll": {"url": "https://api.example.com/jobs/42"}}`."""
    base_url: str
    """What a request's `url` is appended to when it has no scheme."""
    cancel: HttpRequestSpec
    cancel_on_timeout: bool
    """Send `cancel` when the job times out. Default false."""
    cookies: bool
    """Keep the cookies that replies set, and send them back to trusted origins. Default false."""
    credential: str
    """The name of a stored credential."""
    fetch: list[FetchSpec] | None
    """What to download after the terminal reply."""
    files: dict[str, str]
    """Up to 16 ids from `POST /v1/files`, each under the name by which requests send it."""
    group: str
    """The name of a group that has been declared, and has a place left."""
    headers: dict[str, str]
    """Sent with every request to a trusted origin. Values are templates."""
    idempotency_key: str
    """The same job under the same key is registered once. The `Idempotency-Key` header does the same."""
    keep_replies: str
    """An expression over each pending or terminal poll reply. Where it is true, the reply becomes a part."""
    kind: str
    """Adaptive jobs with one upstream and one kind are expected to take alike, and are learned from together."""
    labels: dict[str, str]
    """For finding jobs again. At most 32."""
    let: dict[str, str]
    """Up to 64 named expressions, used as `let.NAME`. Each is evaluated where it is used, and may use others."""
    metadata: Any
    """Any JSON up to 16 KiB, given back with the job."""
    notify: list[NotifySpec] | None
    """Up to 8 requests of your own making, which are sent when the job ends."""
    output: dict[str, Any]
    """Templates that are rendered when the job succeeds, and shown as its `output`. At most 64 KiB of them."""
    poll: HttpRequestSpec
    poll_many: PollManySpec
    """A request that asks after many jobs at once, in place of the `poll` of each. It needs `remote_id`."""
    prepare: list[PrepareStep] | None
    """Up to 8 requests that go before `submit`, in order."""
    preset: str
    """A name from `GET /v1/presets`. The other fields are laid over that job."""
    progress: str
    """An expression over each pending or terminal poll reply. Its latest value, up to 1 KiB, is the job's
    `progress`."""
    remote_id: str
    """The upstream's own id for the job: a literal, or a template rendered after the submit."""
    retry: RetrySpec
    rules: list[Rule] | None
    """Judged before anything else, in order; the first match wins. At most 32."""
    status: StatusSpec
    strategy: StrategySpec | PollingStrategy
    submit: HttpRequestSpec
    trusted_origins: list[str] | None
    """More origins (`https://host[:port]`) that may receive the job's headers, query and bodies."""
    until: str
    """An expression, in place of `status`: the job succeeds at the first poll reply for which it is true. Until then
    every reply is pending, 404s, 5xx and refused connections too. Rules, throttling, 401 and 403 hold as ever."""
    upstream: str
    """Jobs with one upstream name share its pauses and limits. Default: the `host:port` of the first URL."""
    vars: dict[str, Any]
    """Values for expressions, as `vars.NAME`. Never shown again."""
    webhook: WebhookSpec


class JwtKey(TypedDict, total=False):
    """A JWT that polld signs, and signs anew before it expires."""
    algorithm: JwtAlgorithm
    """Default `RS256`, or `HS256` where there is a `secret`."""
    claims: dict[str, Any]
    """polld sets `iat` and `exp`, and a fresh `jti` unless one is given."""
    key_id: str
    """The header's `kid`."""
    lifetime: int
    """Seconds from `iat` to `exp`. Default 3600, or 300 beside `login`; at least 5."""
    private_key: str
    """PEM with no passphrase: PKCS#8, PKCS#1 or SEC1. Required, but for `HS256`."""
    secret: str
    """The shared secret of `HS256`."""
    token_url: str
    """Where the JWT is exchanged for a token, by RFC 7523's grant. Without it, the JWT is the bearer token."""


class LinksRequest(TypedDict, total=False):
    """How long the links are to last."""
    expires_in: float
    """In seconds. Default 3600."""


class Login(TypedDict, total=False):
    """A sign-in call of the API's own. All jobs and nodes share its session, which polld renews after a 401."""
    header: str
    """The header that takes the session. Default `Authorization`."""
    lifetime: int
    """For how many seconds a session lasts. polld signs in again shortly before."""
    request: Required[LoginRequest]
    token: Required[str]
    """An expression over the reply that gives the session's token."""
    value: str
    """Text with `{{ token }}` in it. Default: the token alone, or after `Bearer` if `header` is left out too."""


class LoginRequest(TypedDict, total=False):
    """Its strings are sent as they are written, but for `{{ jwt }}` in a header or the body. It takes at most one of
    `json`, `form` and `text`."""
    form: dict[str, str] | None
    headers: dict[str, str]
    json: Any
    method: str
    """Default `POST`."""
    query: dict[str, str]
    text: str
    url: Required[str]


class MultipartField(TypedDict, total=False):
    """One field of a multipart body, with `text` or `file`."""
    content_type: str
    """Default: the file's own type."""
    file: str
    """A name from `files`."""
    filename: str
    """Default: the file's own name."""
    name: Required[str]
    text: str
    """A template, in `submit` too."""


class NotifySpec(TypedDict, total=False):
    """A request that is sent when the job ends, and retried as a webhook is."""
    credential: str
    """The name of a stored credential."""
    on: list[str] | None
    """Some of `succeeded`, `failed`, `canceled` and `timed_out`. Default: all four."""
    request: Required[HttpRequestSpec]
    """All of it is a template over `job`, `vars` and `links`. It gets none of the job's own headers."""
    retry_schedule: list[float] | None
    """As a webhook's."""


class OauthClient(TypedDict, total=False):
    """The OAuth2 client credentials grant, or the refresh grant. polld fetches a token, shares it between jobs, and
    renews it."""
    client_auth: ClientAuth
    """Default `body`."""
    client_id: Required[str]
    client_secret: str
    """Required, unless `refresh_token` is given."""
    params: dict[str, str]
    """More form fields for the token request, such as `audience`."""
    refresh_token: str
    """Selects the refresh grant. If the endpoint rotates it, polld keeps the latest, also when this same one is stored
    again."""
    scope: str
    token_header: str
    """A header that takes the bare token, in place of `Authorization: Bearer`."""
    token_url: Required[str]


class PollManySpec(TypedDict, total=False):
    """How one request asks after many jobs. Give exactly one of `pending` and `reply`."""
    id: str
    """An expression that gives the `remote_id` of an `item`, such as `item.id`."""
    items: str
    """An expression that gives the reply's list, such as `body.results`."""
    max: int
    """The most jobs in one request, from 1 to 1,000. With 1, nothing is shared. Default 100."""
    pending: str
    """An expression over the job's `item`. Where it is not true, the job's own poll is sent, and decides."""
    reply: str
    """An expression over the job's `item`, whose value is taken as the body of a 200 to the job's own poll."""
    request: HttpRequestSpec
    """Its templates have `ids`, the list of the jobs' `remote_id`s."""


class PrepareStep(TypedDict, total=False):
    """A request that goes before the submit. Later expressions see its reply as `steps.NAME`."""
    name: Required[str]
    request: Required[HttpRequestSpec]
    when: str
    """An expression. Where it is false, the step is skipped. Default: always."""


class PresetRequest(TypedDict, total=False):
    """A job for one vendor, which a caller's fields are laid over."""
    description: Required[str]
    job: Required[JobRequest]
    name: Required[str]
    tool: bool
    """Offer it to agents, as an MCP tool whose arguments are its vars. Default false."""
    vars: Required[list[PresetVar]]


class PresetVar(TypedDict, total=False):
    """A value that the preset reads from the job's `vars`."""
    description: Required[str]
    name: Required[str]
    required: Required[bool]
    type: VarType
    value: Any
    """Fixes the var, so that no job may give it. It is shown as `***`, and saving that again keeps the value."""


class PreviewRequest(TypedDict, total=False):
    """A job, and the replies that its upstream would give."""
    durations: list[float] | None
    """For an adaptive job: how many seconds earlier jobs took, in any order. At most 10,000. Default: no history."""
    job: Required[JobRequest]
    replies: Required[list[ScriptedReply]]
    """They answer the requests in order, at once, and the last one repeats."""


class RetrySpec(TypedDict, total=False):
    """Paces requests after transient failures. Times are seconds."""
    base_delay_seconds: float
    """At least 0.1. Default 2, growing exponentially unless `strategy` says otherwise."""
    jitter: bool
    """Default true."""
    max_delay_seconds: float
    """At least 0.1. Default 60."""
    max_retries: int
    """Retries in a row. Default: 5 until the job has had a good reply, then only time limits them."""
    not_found_grace_seconds: float
    """For how long a poll's 404 is transient. Default 10 after a submit, else 0."""
    retry_on_status: list[int] | None
    """Default: 408, 429 and every 5xx but 501."""
    strategy: Backoff


class Rule(TypedDict, total=False):
    """Says what a kind of reply means."""
    codes: list[int] | None
    """HTTP codes. Default: any 2xx."""
    delay: float
    """The least wait before the job's next request, in seconds."""
    message: str
    """A template, for the history and the job's error."""
    outcome: Outcome
    """In the `fetch` phase only: `failed` or `canceled`, for an upstream that tells its verdict in the download."""
    phases: list[RulePhase] | None
    """Default: `poll`."""
    then: Required[Verdict]
    when: str
    """An expression. Default: always."""


class ScriptedReply(TypedDict, total=False):
    code: int
    """Default 200."""
    headers: dict[str, str]
    json: Any
    shared: bool
    """It answers the request of `poll_many`, as if other jobs were due too. Default false: a lone job polls by
    itself."""
    text: str


StatusSpec = TypedDict("StatusSpec", {
    "canceled": "list[str] | None",
    "failed": "list[str] | None",
    "from": "str",
    "pending": "list[str] | None",
    "succeeded": "list[str] | None",
}, total=False)


class StrategySpec(TypedDict, total=False):
    """Paces the polls while the job is pending. Times are seconds."""
    adaptive: bool
    """Time the polls from how long earlier jobs of this `kind` took. Default false."""
    final_poll: bool
    """Shorten the last sleep so that one poll is made at `max_wait`. Default false."""
    function: str
    """An expression that gives each sleep, or calls `give_up("why")`."""
    initial_delay: float
    """The wait before the first poll. Default 0."""
    initial_interval: float
    """The first sleep, at least 0.1. Default 1."""
    jitter: bool
    """Multiply each sleep by uniform(0.5, 1.5). Default true."""
    max_attempts: int
    """The job times out after this many pending replies, at least 1. Default: no limit."""
    max_interval: float
    """The cap on a sleep before jitter, at least 0.1. Default 30."""
    max_wait: float | None
    """The job times out when its next poll would be later than this; at least 1, or null for never. Default 600, or
    never with a `function`."""
    multiplier: float
    """Each sleep is this many times the last, at least 1. Default 2."""


class UpstreamLimits(TypedDict, total=False):
    """Limits for all of a tenant's jobs on one upstream. The other fields that a `GET` shows are accepted, and
    ignored."""
    max_active_jobs: int
    """Past this many active jobs, those with a `submit` wait unsubmitted, oldest first. Default: no limit."""
    max_concurrent: int
    """Requests at once on each node, at least 1. Default 256."""
    paused: bool
    """Send nothing. Default false, which also ends a pause that the upstream caused."""
    requests_per_second: float
    """Over all nodes, from 0.001 to 100000. Default: no set rate."""


class WebhookSpec(TypedDict, total=False):
    """Where polld POSTs the job when it ends, signed as Standard Webhooks says."""
    events: list[str] | None
    """List `job.progress` to get those events too. Endings are always sent."""
    headers: dict[str, str]
    links: bool
    """Add `links` to the message of a job's ending: URLs of its result and its parts that need no key, for 7 days."""
    retry_schedule: list[float] | None
    """Seconds between tries: at most 20 of them, each from 0.1 to 86400. Default 5 s, 5 min, 30 min, 2 h, 5 h, 10 h, 14
    h, 20 h, 24 h, each ±10%."""
    secret: str
    """`whsec_` and the base64 of 24 to 64 bytes. Default: the tenant's, from `GET /v1/webhook-secret`."""
    url: str


class Filters(TypedDict, total=False):
    """Selects jobs."""
    state: str | list[str]
    """One or more states, with commas. `active` stands for all that have not ended."""
    label: str | list[str] | dict[str, str]
    """`name:value`. Repeat it for jobs that have several. A colon within the name is written `\\:`."""
    upstream: str
    """The upstream's name."""
    error_code: str
    """Such as `max_wait`."""
    created_after: datetime
    """An RFC 3339 time."""
    created_before: datetime
    """An RFC 3339 time."""
    finished_after: datetime
    """An RFC 3339 time."""
    remote_id: str
    """The upstream's own id for the job."""
    group: str
    retrying: bool
    """Only `true`: active jobs whose latest request was transient or throttled."""
    delivery: str
    """The webhook of the job's present ending is `pending`, `failed`, or `failing` (pending after a failed try, or
    failed)."""
