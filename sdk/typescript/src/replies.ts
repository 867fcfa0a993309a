// Written by sdk/generate.py from openapi/openapi.json. Change that, and run it again.

import type { JobRequest, JwtAlgorithm, Outcome, PresetVar } from "./requests.js";

export interface AwsSummary {
  region: string;
  service: string;
}

export interface Count {
  /** How many jobs were changed. */
  count: number;
  /** How many were selected and left as they were, because the action does not fit them. */
  skipped: number;
}

/** A credential, without its secrets. */
export interface Credential {
  aws?: AwsSummary;
  header_names: Array<string>;
  jwt?: JwtSummary;
  login?: LoginSummary;
  name: string;
  oauth2?: OauthSummary;
  origins: Array<string>;
  query_names: Array<string>;
}

export interface Delivery {
  attempts: Array<DeliveryAttempt>;
  /** For a webhook, that of its event, which is sent as `webhook-id`. */
  id: string;
  next_attempt_at?: string;
  /** The index of its entry in the job's `notify`. A webhook has none. */
  notify?: number;
  state: DeliveryState;
  type: string;
}

export interface DeliveryAttempt {
  at: string;
  /** The receiver's HTTP code. */
  code?: number;
  /** Why there was no reply. */
  error?: string;
}

export type DeliveryState = "pending" | "delivered" | "failed";

/** The large downloads of a job that are under way, taken together. */
export interface Downloading {
  /** How much of them is stored. */
  bytes: number;
  /** Over the last few seconds. */
  bytes_per_second: number;
  seconds_left?: number;
  /** Left out unless each has stated its length. */
  total_bytes?: number;
}

/** Something that has happened to a job or a group. */
export interface EventFields {
  /** For the ending of a job whose webhook asks for them. They last for 7 days. */
  links?: Links;
  timestamp: string;
  /** `job.succeeded`, `job.failed`, `job.canceled`, `job.timed_out`, `job.progress` or `group.ended`. */
  type: string;
  /** Pass it as `after` to read on from this event. */
  cursor?: string;
  /** Also the `webhook-id` of its webhook. */
  id: string;
}

/** A group. Jobs that have been deleted still count. */
export interface Group {
  /** That of its webhook, once it has ended. An event has none, nor the reply to a `PUT` or to a wait for that event.
  */
  delivery?: Delivery;
  ended: number;
  /** Set while `size` jobs have ended. */
  finished_at?: string;
  name: string;
  /** How many jobs have joined. */
  registered: number;
  size: number;
  /** The ended jobs by state. A state that none has is left out. */
  states: Record<string, number>;
}

/** A job. Fields without a value are left out, and new fields may appear. */
export interface JobFields {
  /** This run's polls that were judged pending or terminal. */
  attempts: number;
  created_at: string;
  /** Left out of lists. */
  downloading?: Downloading;
  /** Seconds from the start of polling until now, or until the job ended. */
  elapsed: number;
  error?: Failure;
  /** For an adaptive job: when half of the earlier jobs of its kind that ran this long had ended. */
  expected_at?: string;
  finished_at?: string;
  group?: string;
  id: string;
  kind?: string;
  labels?: Record<string, string>;
  /** The latest status word. */
  last_status?: string;
  metadata?: unknown;
  next_poll_at?: string;
  outcome?: Outcome;
  /** The job's `output` templates, rendered once it has succeeded. */
  output?: Record<string, unknown>;
  part_count?: number;
  /** The latest value of the job's `progress` expression. */
  progress?: unknown;
  /** The upstream's own id for the job. */
  remote_id?: string;
  response?: UpstreamResponse;
  retrying?: Retrying;
  /** 1, plus 1 for each resume. */
  run: number;
  state: State;
  strategy: Strategy;
  upstream: string;
  /** Only in the reply to a registration: what is almost surely wrong with the job. */
  warnings?: Array<Advice>;
}

/** Why a job did not succeed. */
export interface Failure {
  /** With `failed`: `upstream_failed`, `http_error`, `retries_exhausted`, `unknown_status`, `ambiguous_status`,
  `no_status`, `no_poll_url`, `submit_unknown`, `fetch_failed`, `expression_error`, `credential_error`,
  `blocked_address`, `too_large`, `internal_error`. With `canceled`: `upstream_canceled`, `canceled_by_client`. With
  `timed_out`: `max_wait`, `max_attempts`, `gave_up`. */
  code: string;
  /** What happened, in words. */
  message: string;
}

export interface JobSummary {
  /** Those that have not ended. */
  active: number;
  /** A state that no job has is left out. */
  states: Record<string, number>;
  total: number;
}

export interface JwtSummary {
  algorithm: JwtAlgorithm;
  key_id?: string;
  lifetime: number;
  /** Without query values. */
  token_url?: string;
}

/** How long the adaptive jobs of one kind take, in seconds from the start of polling. */
export interface KindDurations {
  /** How many ended jobs the figures rest on, at most 200. Polls are timed by them from 20 on. */
  jobs: number;
  /** Absent for the jobs that give no `kind`. */
  kind?: string;
  p10: number;
  p50: number;
  p90: number;
}

/** URLs that need no key. Each opens one download of the job's present run. */
export interface Links {
  expires_at: string;
  /** One for each part, in their order. */
  parts: Array<string>;
  /** Left out if nothing ever answered the job. */
  result?: string;
}

export interface ListedPreset {
  description: string;
  /** Left out of the short form. */
  job?: JobRequest;
  name: string;
  /** True if it is an MCP tool, and otherwise left out. */
  tool?: boolean;
  vars: Array<PresetVar>;
}

export interface LoginSummary {
  header: string;
  lifetime?: number;
  method: string;
  /** Without query values. */
  url: string;
}

export interface OauthSummary {
  /** `client_credentials` or `refresh_token`. */
  grant: string;
  param_names: Array<string>;
  scope?: string;
  token_header?: string;
  /** Without query values. */
  token_url: string;
}

/** One fetched page. */
export interface PartFields {
  code: number;
  content_type?: string;
  /** A harmless name to save it under, which no other part of the job has. */
  filename?: string;
  index: number;
  /** Its item of `for_each`, if that is at most 4 KiB. */
  item?: unknown;
  /** That of its `fetch` entry. */
  name: string;
  page: number;
  /** Of its bytes, in hexadecimal. */
  sha256?: string;
  size: number;
  /** Where polld serves its bytes. */
  url: string;
}

/** A job for one vendor, which a caller's fields are laid over. */
export interface Preset {
  description: string;
  job: JobRequest;
  name: string;
  /** Offer it to agents, as an MCP tool whose arguments are its vars. Default false. */
  tool?: boolean;
  vars: Array<PresetVar>;
}

/** How the job would go. */
export interface Preview {
  attempts: number;
  elapsed: number;
  error?: Failure;
  outcome?: Outcome;
  output?: Record<string, unknown>;
  part_count?: number;
  progress?: unknown;
  remote_id?: string;
  state: State;
  /** At most 1,000; the job may still be active after them. */
  steps: Array<Step>;
  warnings?: Array<Advice>;
}

/** A request in full, but for a stored credential and the bytes of files. */
export interface PreviewedRequest {
  body?: string;
  headers: Record<string, string>;
  method: string;
  url: string;
}

/** An error, as RFC 9457 describes. */
export interface Problem {
  /** Stable: `invalid_json`, `invalid_query`, `unauthorized`, `forbidden`, `not_found`, `method_not_allowed`,
  `request_timeout`, `conflict`, `idempotency_conflict`, `cursor_expired`, `too_large`, `invalid_range`,
  `invalid_field`, `quota_exceeded`, `internal_error` or `unavailable`. */
  code: string;
  /** What is wrong, and how to mend it. */
  detail: string;
  /** The field at fault, such as `rules[0].when`. */
  field?: string;
  status: number;
  title: string;
}

/** The latest request of an active job was transient or throttled. */
export interface Retrying {
  /** That of the latest. */
  reason: string;
  /** When the first of the failures in a row was sent. */
  since: string;
}

/** Where a job is. The last four are endings, which only `resume` and `rerun` leave. */
export type State = "submitting" | "polling" | "fetching" | "succeeded" | "failed" | "canceled" | "timed_out";

/** One request, and what polld made of it. */
export interface Step {
  /** When it was sent. Not in a preview. */
  at?: string;
  /** Left out if nothing answered. */
  code?: number;
  /** The wait that was chosen, in seconds. */
  delay?: number;
  method?: string;
  /** `prepare`, `submit`, `poll`, `fetch` or `cancel`. */
  phase: string;
  /** What decided the verdict and the delay. */
  reason: string;
  /** In a preview, until its requests add up to 32 MiB. */
  request?: PreviewedRequest;
  /** The upstream's id for the request, if its reply has a usual header for one. */
  request_id?: string;
  status?: string;
  /** In a preview: seconds from registration. */
  time?: number;
  /** Without user, password or query values. */
  url: string;
  /** `pending`, `succeeded`, `failed`, `canceled`, `retry` or `throttled`. */
  verdict: string;
}

/** The strategy in force, with its defaults filled in. Times are seconds. */
export interface Strategy {
  /** Left out unless it is true. */
  adaptive?: boolean;
  final_poll: boolean;
  function?: string;
  initial_delay: number;
  initial_interval: number;
  jitter: boolean;
  max_attempts?: number;
  max_interval: number;
  /** Null if the job never times out. */
  max_wait: number | null;
  multiplier: number;
}

/** An uploaded file. */
export interface UploadedFile {
  content_type: string;
  /** What a job's `files` names it by. */
  id: string;
  name: string;
  /** In hexadecimal. */
  sha256: string;
  /** In bytes. */
  size: number;
}

/** An upstream's limits and its present state. */
export interface Upstream {
  /** Jobs with a request to come, not counting the queued ones. */
  active_jobs: number;
  /** How long its adaptive jobs take, for at most 100 kinds. Only in the reply to a `GET` of this one upstream. */
  kinds?: Array<KindDurations>;
  /** The rate that polld has learned since it was throttled. */
  learned_requests_per_second?: number;
  max_active_jobs?: number;
  /** On each node. */
  max_concurrent: number;
  name: string;
  /** Paused through its limits. */
  paused: boolean;
  /** The end of a pause that the upstream caused, by throttling or by an outage. */
  paused_until?: string;
  /** Jobs that wait, unsubmitted, for a place under `max_active_jobs`. */
  queued_jobs: number;
  /** The set rate, over all nodes. */
  requests_per_second?: number;
  /** The polls that shared ones have made needless, on this node since it started. Only in a `GET` of this one
  upstream. */
  requests_saved?: number;
}

/** The latest poll reply, or else the submit's. */
export interface UpstreamResponse {
  code: number;
  content_type?: string;
  /** The body, if it is JSON of at most 64 KiB. Left out of lists. */
  json?: unknown;
  /** In bytes, after decompression. */
  size: number;
  /** The body, if it is anything else of at most 64 KiB. Left out of lists. */
  text?: string;
}

export interface Advice {
  field: string;
  message: string;
}

export interface WebhookSecret {
  /** `whsec_` and base64, as Standard Webhooks libraries take it. */
  secret: string;
}
