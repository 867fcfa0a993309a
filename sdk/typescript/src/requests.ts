// Written by sdk/generate.py from openapi/openapi.json. Change that, and run it again.

import type { PollingStrategy } from "./strategy.js";

/** A key that signs each request with Signature Version 4. */
export interface AwsKey {
  access_key_id: string;
  /** Such as `eu-west-1`. */
  region: string;
  secret_access_key: string;
  /** The service's signing name, such as `s3`. */
  service: string;
  session_token?: string;
}

/** How the delay grows with failures in a row. */
export type Backoff = "exponential" | "linear" | "fixed";

/** Where a token request carries the client's id and secret. */
export type ClientAuth = "body" | "basic";

/** Secrets to send with the requests of every job that names them. It takes at most one of `oauth2`, `jwt`, `aws` and
`login`, but a `login` may have a `jwt` beside it, which its request then bears. */
export interface CredentialRequest {
  aws?: AwsKey;
  /** Sent over the job's own headers. */
  headers?: Record<string, string>;
  jwt?: JwtKey;
  login?: Login;
  oauth2?: OauthClient;
  /** The only origins (`https://host[:port]`) that receive it. */
  origins: Array<string>;
  query?: Record<string, string>;
}

/** Something to download once the upstream has finished. Each reply becomes a part. */
export interface FetchSpec {
  /** Seconds to wait before the first request of each download. Default 0. */
  delay?: number;
  /** An expression that gives a list: one fetch for each `item`. */
  for_each?: string;
  /** The name of an earlier entry. This one then runs for each part of that one, which it sees as `source`. */
  from?: string;
  name: string;
  /** An expression read from each page: the next page's `cursor`. */
  next?: string;
  request: HttpRequestSpec;
  /** An expression. Default `outcome == "succeeded"`. */
  when?: string;
}

/** A group, as it is declared. A `PUT` replaces both fields. */
export interface GroupRequest {
  /** How many jobs it will have. */
  size: number;
  /** Where `group.ended` is sent. */
  webhook?: WebhookSpec;
}

/** A group's new size. */
export interface GroupSize {
  /** At least as many as the jobs that have joined. */
  size: number;
}

/** One HTTP request: `submit` starts the upstream job, `poll` asks how it is, `cancel` stops it. */
export interface HttpRequestSpec {
  /** A name from `files`: that file's bytes are the body. */
  file?: string;
  /** In `submit` only: an object of templates that is merged into its `json` or `form`, which win over it. */
  fill?: Record<string, unknown>;
  /** A form body. Its values are templates, except in `submit`. */
  form?: Record<string, string> | null;
  /** Laid over the job's headers. Values are templates. */
  headers?: Record<string, string>;
  /** In `submit` and `prepare` only: it is safe to send again, under one `Idempotency-Key`. Default false. */
  idempotent?: boolean;
  /** The methods with which it is idempotent, for a preset that leaves the method to the caller. */
  idempotent_methods?: Array<string> | null;
  /** A JSON body. Its strings are templates, except in `submit`. */
  json?: unknown;
  /** Default POST for `prepare`, `submit`, `cancel` and `notify`, else GET. */
  method?: string;
  /** A `multipart/form-data` body of at most 100 fields. */
  multipart?: Array<MultipartField> | null;
  /** Values are templates; numbers, booleans and lists of these are taken too. */
  query?: Record<string, string>;
  /** A text body. A template, except in `submit`. */
  text?: string;
  /** Seconds, at most 600. Default 30. For a fetch, a `file` or a `multipart` it bounds silence, not the transfer. */
  timeout?: number;
  /** A template. Without a scheme it is appended to `base_url`; if it starts with `{{` it is a link. */
  url?: string;
}

/** A job to register. The least is `{"poll": {"url": "https://api.example.com/jobs/42"}}`. */
export interface JobRequest {
  /** What a request's `url` is appended to when it has no scheme. */
  base_url?: string;
  cancel?: HttpRequestSpec;
  /** Send `cancel` when the job times out. Default false. */
  cancel_on_timeout?: boolean;
  /** Keep the cookies that replies set, and send them back to trusted origins. Default false. */
  cookies?: boolean;
  /** The name of a stored credential. */
  credential?: string;
  /** What to download after the terminal reply. */
  fetch?: Array<FetchSpec> | null;
  /** Up to 16 ids from `POST /v1/files`, each under the name by which requests send it. */
  files?: Record<string, string>;
  /** The name of a group that has been declared, and has a place left. */
  group?: string;
  /** Sent with every request to a trusted origin. Values are templates. */
  headers?: Record<string, string>;
  /** The same job under the same key is registered once. The `Idempotency-Key` header does the same. */
  idempotency_key?: string;
  /** An expression over each pending or terminal poll reply. Where it is true, the reply becomes a part. */
  keep_replies?: string;
  /** Adaptive jobs with one upstream and one kind are expected to take alike, and are learned from together. */
  kind?: string;
  /** For finding jobs again. At most 32. */
  labels?: Record<string, string>;
  /** Up to 64 named expressions, used as `let.NAME`. Each is evaluated where it is used, and may use others. */
  let?: Record<string, string>;
  /** Any JSON up to 16 KiB, given back with the job. */
  metadata?: unknown;
  /** Up to 8 requests of your own making, which are sent when the job ends. */
  notify?: Array<NotifySpec> | null;
  /** Templates that are rendered when the job succeeds, and shown as its `output`. At most 64 KiB of them. */
  output?: Record<string, unknown>;
  poll?: HttpRequestSpec;
  /** A request that asks after many jobs at once, in place of the `poll` of each. It needs `remote_id`. */
  poll_many?: PollManySpec;
  /** Up to 8 requests that go before `submit`, in order. */
  prepare?: Array<PrepareStep> | null;
  /** A name from `GET /v1/presets`. The other fields are laid over that job. */
  preset?: string;
  /** An expression over each pending or terminal poll reply. Its latest value, up to 1 KiB, is the job's `progress`. */
  progress?: string;
  /** The upstream's own id for the job: a literal, or a template rendered after the submit. */
  remote_id?: string;
  retry?: RetrySpec;
  /** Judged before anything else, in order; the first match wins. At most 32. */
  rules?: Array<Rule> | null;
  status?: StatusSpec;
  strategy?: StrategySpec | PollingStrategy;
  submit?: HttpRequestSpec;
  /** More origins (`https://host[:port]`) that may receive the job's headers, query and bodies. */
  trusted_origins?: Array<string> | null;
  /** An expression, in place of `status`: the job succeeds at the first poll reply for which it is true. Until then
  every reply is pending, 404s, 5xx and refused connections too. Rules, throttling, 401 and 403 hold as ever. */
  until?: string;
  /** Jobs with one upstream name share its pauses and limits. Default: the `host:port` of the first URL. */
  upstream?: string;
  /** Values for expressions, as `vars.NAME`. Never shown again. */
  vars?: Record<string, unknown>;
  webhook?: WebhookSpec;
}

export type JwtAlgorithm = "RS256" | "ES256" | "HS256";

/** A JWT that polld signs, and signs anew before it expires. */
export interface JwtKey {
  /** Default `RS256`, or `HS256` where there is a `secret`. */
  algorithm?: JwtAlgorithm;
  /** polld sets `iat` and `exp`, and a fresh `jti` unless one is given. */
  claims?: Record<string, unknown>;
  /** The header's `kid`. */
  key_id?: string;
  /** Seconds from `iat` to `exp`. Default 3600, or 300 beside `login`; at least 5. */
  lifetime?: number;
  /** PEM with no passphrase: PKCS#8, PKCS#1 or SEC1. Required, but for `HS256`. */
  private_key?: string;
  /** The shared secret of `HS256`. */
  secret?: string;
  /** Where the JWT is exchanged for a token, by RFC 7523's grant. Without it, the JWT is the bearer token. */
  token_url?: string;
}

/** How long the links are to last. */
export interface LinksRequest {
  /** In seconds. Default 3600. */
  expires_in?: number;
}

/** A sign-in call of the API's own. All jobs and nodes share its session, which polld renews after a 401. */
export interface Login {
  /** The header that takes the session. Default `Authorization`. */
  header?: string;
  /** For how many seconds a session lasts. polld signs in again shortly before. */
  lifetime?: number;
  request: LoginRequest;
  /** An expression over the reply that gives the session's token. */
  token: string;
  /** Text with `{{ token }}` in it. Default: the token alone, or after `Bearer` if `header` is left out too. */
  value?: string;
}

/** Its strings are sent as they are written, but for `{{ jwt }}` in a header or the body. It takes at most one of
`json`, `form` and `text`. */
export interface LoginRequest {
  form?: Record<string, string> | null;
  headers?: Record<string, string>;
  json?: unknown;
  /** Default `POST`. */
  method?: string;
  query?: Record<string, string>;
  text?: string;
  url: string;
}

/** One field of a multipart body, with `text` or `file`. */
export interface MultipartField {
  /** Default: the file's own type. */
  content_type?: string;
  /** A name from `files`. */
  file?: string;
  /** Default: the file's own name. */
  filename?: string;
  name: string;
  /** A template, in `submit` too. */
  text?: string;
}

/** A request that is sent when the job ends, and retried as a webhook is. */
export interface NotifySpec {
  /** The name of a stored credential. */
  credential?: string;
  /** Some of `succeeded`, `failed`, `canceled` and `timed_out`. Default: all four. */
  on?: Array<string> | null;
  /** All of it is a template over `job`, `vars` and `links`. It gets none of the job's own headers. */
  request: HttpRequestSpec;
  /** As a webhook's. */
  retry_schedule?: Array<number> | null;
}

/** The OAuth2 client credentials grant, or the refresh grant. polld fetches a token, shares it between jobs, and renews
it. */
export interface OauthClient {
  /** Default `body`. */
  client_auth?: ClientAuth;
  client_id: string;
  /** Required, unless `refresh_token` is given. */
  client_secret?: string;
  /** More form fields for the token request, such as `audience`. */
  params?: Record<string, string>;
  /** Selects the refresh grant. If the endpoint rotates it, polld keeps the latest, also when this same one is stored
  again. */
  refresh_token?: string;
  scope?: string;
  /** A header that takes the bare token, in place of `Authorization: Bearer`. */
  token_header?: string;
  token_url: string;
}

/** The upstream's own verdict on the work. */
export type Outcome = "succeeded" | "failed" | "canceled";

/** How one request asks after many jobs. Give exactly one of `pending` and `reply`. */
export interface PollManySpec {
  /** An expression that gives the `remote_id` of an `item`, such as `item.id`. */
  id?: string;
  /** An expression that gives the reply's list, such as `body.results`. */
  items?: string;
  /** The most jobs in one request, from 1 to 1,000. With 1, nothing is shared. Default 100. */
  max?: number;
  /** An expression over the job's `item`. Where it is not true, the job's own poll is sent, and decides. */
  pending?: string;
  /** An expression over the job's `item`, whose value is taken as the body of a 200 to the job's own poll. */
  reply?: string;
  /** Its templates have `ids`, the list of the jobs' `remote_id`s. */
  request?: HttpRequestSpec;
}

/** A request that goes before the submit. Later expressions see its reply as `steps.NAME`. */
export interface PrepareStep {
  name: string;
  request: HttpRequestSpec;
  /** An expression. Where it is false, the step is skipped. Default: always. */
  when?: string;
}

/** A job for one vendor, which a caller's fields are laid over. */
export interface PresetRequest {
  description: string;
  job: JobRequest;
  name: string;
  /** Offer it to agents, as an MCP tool whose arguments are its vars. Default false. */
  tool?: boolean;
  vars: Array<PresetVar>;
}

/** A value that the preset reads from the job's `vars`. */
export interface PresetVar {
  description: string;
  name: string;
  required: boolean;
  type?: VarType;
  /** Fixes the var, so that no job may give it. It is shown as `***`, and saving that again keeps the value. */
  value?: unknown;
}

/** A job, and the replies that its upstream would give. */
export interface PreviewRequest {
  /** For an adaptive job: how many seconds earlier jobs took, in any order. At most 10,000. Default: no history. */
  durations?: Array<number> | null;
  job: JobRequest;
  /** They answer the requests in order, at once, and the last one repeats. */
  replies: Array<ScriptedReply>;
}

/** Paces requests after transient failures. Times are seconds. */
export interface RetrySpec {
  /** At least 0.1. Default 2, growing exponentially unless `strategy` says otherwise. */
  base_delay_seconds?: number;
  /** Default true. */
  jitter?: boolean;
  /** At least 0.1. Default 60. */
  max_delay_seconds?: number;
  /** Retries in a row. Default: 5 until the job has had a good reply, then only time limits them. */
  max_retries?: number;
  /** For how long a poll's 404 is transient. Default 10 after a submit, else 0. */
  not_found_grace_seconds?: number;
  /** Default: 408, 429 and every 5xx but 501. */
  retry_on_status?: Array<number> | null;
  strategy?: Backoff;
}

/** Says what a kind of reply means. */
export interface Rule {
  /** HTTP codes. Default: any 2xx. */
  codes?: Array<number> | null;
  /** The least wait before the job's next request, in seconds. */
  delay?: number;
  /** A template, for the history and the job's error. */
  message?: string;
  /** In the `fetch` phase only: `failed` or `canceled`, for an upstream that tells its verdict in the download. */
  outcome?: Outcome;
  /** Default: `poll`. */
  phases?: Array<RulePhase> | null;
  then: Verdict;
  /** An expression. Default: always. */
  when?: string;
}

/** A kind of request. */
export type RulePhase = "prepare" | "submit" | "poll" | "fetch" | "cancel";

export interface ScriptedReply {
  /** Default 200. */
  code?: number;
  headers?: Record<string, string>;
  json?: unknown;
  /** It answers the request of `poll_many`, as if other jobs were due too. Default false: a lone job polls by itself.
  */
  shared?: boolean;
  text?: string;
}

/** Where a reply's status word is, and what the words mean. Words are compared whole and without case. */
export interface StatusSpec {
  /** Extends the default: canceled, cancelled, aborted, dismissed. */
  canceled?: Array<string> | null;
  /** Extends the default: failed, fail, failure, error, errored, faulted, expired, timeout, timed_out, timed-out. */
  failed?: Array<string> | null;
  /** An expression, such as `body.job.state`. Default: polld looks in the usual places. */
  from?: string;
  /** If given, a word in no list fails the job with `unknown_status`. Default: any other word is pending. */
  pending?: Array<string> | null;
  /** Replaces the default: succeeded, succeed, success, successful, completed, complete, done, finished. */
  succeeded?: Array<string> | null;
}

/** Paces the polls while the job is pending. Times are seconds. */
export interface StrategySpec {
  /** Time the polls from how long earlier jobs of this `kind` took. Default false. */
  adaptive?: boolean;
  /** Shorten the last sleep so that one poll is made at `max_wait`. Default false. */
  final_poll?: boolean;
  /** An expression that gives each sleep, or calls `give_up("why")`. */
  function?: string;
  /** The wait before the first poll. Default 0. */
  initial_delay?: number;
  /** The first sleep, at least 0.1. Default 1. */
  initial_interval?: number;
  /** Multiply each sleep by uniform(0.5, 1.5). Default true. */
  jitter?: boolean;
  /** The job times out after this many pending replies, at least 1. Default: no limit. */
  max_attempts?: number;
  /** The cap on a sleep before jitter, at least 0.1. Default 30. */
  max_interval?: number;
  /** The job times out when its next poll would be later than this; at least 1, or null for never. Default 600, or
  never with a `function`. */
  max_wait?: number | null;
  /** Each sleep is this many times the last, at least 1. Default 2. */
  multiplier?: number;
}

/** Limits for all of a tenant's jobs on one upstream. The other fields that a `GET` shows are accepted, and ignored. */
export interface UpstreamLimits {
  /** Past this many active jobs, those with a `submit` wait unsubmitted, oldest first. Default: no limit. */
  max_active_jobs?: number;
  /** Requests at once on each node, at least 1. Default 256. */
  max_concurrent?: number;
  /** Send nothing. Default false, which also ends a pause that the upstream caused. */
  paused?: boolean;
  /** Over all nodes, from 0.001 to 100000. Default: no set rate. */
  requests_per_second?: number;
}

/** The JSON type of a preset's var, as JSON Schema names it. */
export type VarType = "string" | "number" | "integer" | "boolean" | "array" | "object";

/** What a reply means. `renew` reads it as a 401 to the credential, and `error` fails the job with no outcome. */
export type Verdict = "pending" | "succeeded" | "failed" | "canceled" | "retry" | "throttled" | "renew" | "error";

/** Where polld POSTs the job when it ends, signed as Standard Webhooks says. */
export interface WebhookSpec {
  /** List `job.progress` to get those events too. Endings are always sent. */
  events?: Array<string> | null;
  headers?: Record<string, string>;
  /** Add `links` to the message of a job's ending: URLs of its result and its parts that need no key, for 7 days. */
  links?: boolean;
  /** Seconds between tries: at most 20 of them, each from 0.1 to 86400. Default 5 s, 5 min, 30 min, 2 h, 5 h, 10 h, 14
  h, 20 h, 24 h, each ±10%. */
  retry_schedule?: Array<number> | null;
  /** `whsec_` and the base64 of 24 to 64 bytes. Default: the tenant's, from `GET /v1/webhook-secret`. */
  secret?: string;
  url?: string;
}

/** Selects jobs. */
export interface Filters {
  /** One or more states, with commas. `active` stands for all that have not ended. */
  state?: string | string[];
  /** `name:value`. Repeat it for jobs that have several. A colon within the name is written `\:`. */
  label?: string | string[] | Record<string, string>;
  /** The upstream's name. */
  upstream?: string;
  /** Such as `max_wait`. */
  error_code?: string;
  /** An RFC 3339 time. */
  created_after?: string;
  /** An RFC 3339 time. */
  created_before?: string;
  /** An RFC 3339 time. */
  finished_after?: string;
  /** The upstream's own id for the job. */
  remote_id?: string;
  group?: string;
  /** Only `true`: active jobs whose latest request was transient or throttled. */
  retrying?: boolean;
  /** The webhook of the job's present ending is `pending`, `failed`, or `failing` (pending after a failed try, or
  failed). */
  delivery?: string;
}
