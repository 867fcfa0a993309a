import { openAsBlob } from "node:fs";
import { stat } from "node:fs/promises";
import { basename } from "node:path";

import { batches, refusalAt, withKeys } from "./batches.js";
import { type Call, type CallOptions, Connection, type Page, type Server } from "./connection.js";
import { Endings } from "./endings.js";
import { ApiError, BatchError } from "./errors.js";
import { type Event, eventOf, Job, type RawEvent, type RawJob } from "./job.js";
import type * as replies from "./replies.js";
import type * as requests from "./requests.js";
import type { Filters, JobRequest } from "./requests.js";
import { stillRunning, Wait } from "./waiting.js";

export interface ClientOptions {
  /** For how many seconds a call is tried again while the server is away. Default 10. */
  retryFor?: number;
  /** The same for a wait. Default 300. */
  outlast?: number;
  /** Set by `local()`. */
  server?: Server;
}

export interface WaitOptions extends CallOptions {
  /** After this many seconds the wait throws `TimeoutError`, and its jobs go on. */
  timeout?: number;
}

export interface EventQuery extends CallOptions {
  /** A cursor, or "now". Without it, the feed starts at its oldest event. */
  after?: string;
  /** Goes on waiting for more, once it has caught up. */
  follow?: boolean;
  type?: string | string[];
  label?: Filters["label"];
  group?: string;
  job_id?: string;
}

type JobOrId = { id: string } | string;
type Count = replies.Count;
type Group = replies.Group;

/** A node that is stopping answers a wait at once, so each wait pauses for this long before it asks again. */
const BREATH = 0.05;

const idOf = (job: JobOrId): string => (typeof job === "string" ? job : job.id);

export class Client {
  readonly url: string;
  readonly #connection: Connection;
  readonly #adviceGiven = new Set<string>();

  /** The defaults are POLLD_URL, or else http://127.0.0.1:8080, and POLLD_KEY. */
  constructor(url?: string, key?: string, { retryFor = 10, outlast = 300, server }: ClientOptions = {}) {
    const address = url || process.env.POLLD_URL || "http://127.0.0.1:8080";
    this.#connection = new Connection(address, (key ?? process.env.POLLD_KEY ?? "").trim(), retryFor, outlast);
    this.#connection.server = server;
    this.url = this.#connection.url;
  }

  /** Also stops the server of `local()`. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #job(raw: RawJob): Job {
    for (const { field, message } of raw.warnings ?? []) {
      if (!this.#adviceGiven.has(field)) process.emitWarning(`job ${raw.id}: ${field}: ${message}`, "PolldWarning");
      this.#adviceGiven.add(field);
    }
    return new Job(raw, this.#connection);
  }

  #call<T>(route: string, name: string | undefined, { signal }: CallOptions = {}, call: Call = {}): Promise<T> {
    return this.#connection.call(route, { ...call, names: name === undefined ? [] : [name], signal });
  }

  async #list<T>(route: string, name?: string, options?: CallOptions, call?: Call): Promise<T[]> {
    return (await this.#call<Page<T>>(route, name, options, call)).items;
  }

  async #actOn(route: string, job: JobOrId, options?: CallOptions, call?: Call): Promise<Job> {
    return this.#job(await this.#call(route, idOf(job), options, call));
  }

  async #waitFor<T extends { finished_at?: string }>(route: string, name: string, waiting: Wait): Promise<T> {
    try {
      for (;;) {
        const found: T = await this.#connection.call(route, { names: [name], waiting, hold: true });
        if (found.finished_at) return found;
        await waiting.pause(BREATH);
      }
    } catch (error) {
      throw waiting.explain(error);
    } finally {
      waiting.close();
    }
  }

  // Submitting and waiting

  /** Resolves once the job is stored. */
  async submit(job: JobRequest, options?: CallOptions): Promise<Job> {
    return this.#job(
      await this.#call("POST /v1/jobs", undefined, options, { body: withKeys([job])[0], repeatable: true }),
    );
  }

  /** Stores any number of jobs, each laid over `defaults`. If only some are stored, `BatchError` has both kinds. */
  async submitMany(jobs: Iterable<JobRequest>, defaults?: JobRequest, options?: CallOptions): Promise<Job[]> {
    const keyed = withKeys(jobs);
    const stored: Job[] = [];
    const refused = new Map<number, ApiError>();
    for (const { start, end, body } of batches(keyed, defaults)) {
      let items: ({ job: RawJob } | { error: replies.Problem })[] = [];
      try {
        items = await this.#list("POST /v1/jobs/batch", undefined, options, { body, repeatable: true });
      } catch (error) {
        const isRefusal = error instanceof ApiError && error.status < 500;
        if (isRefusal && error.code === "too_large" && end === start + 1) refused.set(start, error);
        else if (start === 0 && (isRefusal || !this.#connection.hasAnswered)) throw error;
        else throw new BatchError(stored, refused, keyed.slice(start), error as Error);
      }
      for (const [place, item] of items.entries()) {
        if ("job" in item) stored.push(this.#job(item.job));
        else refused.set(start + place, refusalAt(start + place, item.error));
      }
    }
    if (refused.size) throw new BatchError(stored, refused);
    return stored;
  }

  /** The job, once it has succeeded. Any other ending is a `JobError`. */
  async submitAndWait(job: JobRequest, options?: WaitOptions): Promise<Job> {
    return (await this.waitForJob(await this.submit(job, options), options)).raiseForStatus();
  }

  /** Resolves on any ending. */
  async waitForJob(job: JobOrId, options: WaitOptions = {}): Promise<Job> {
    const id = idOf(job);
    return this.#job(await this.#waitFor("GET /v1/jobs/{id}", id, new Wait(() => stillRunning([id]), options)));
  }

  /** Each job once, as it ends, however it ends. Those that have already ended come first. */
  async *asCompleted(jobs: Iterable<JobOrId>, options: WaitOptions = {}): AsyncGenerator<Job, void> {
    const ids = typeof jobs === "string" ? [jobs] : [...jobs].map(idOf);
    for await (const raw of new Endings(this.#connection, ids, options).follow()) yield this.#job(raw);
  }

  /** The feed. It ends once caught up, unless you `follow` it. */
  async *events({ follow = false, signal, ...filters }: EventQuery = {}): AsyncGenerator<Event, void> {
    let after = filters.after;
    const waiting = follow ? new Wait(() => `the feed was read up to ${after}`, { signal }) : undefined;
    try {
      // The first request is not held: if it broke off, "now" would be a later time when it is sent again.
      for (let hold = false; ; hold = follow) {
        const query = { ...filters, after, limit: 1000 };
        const page: Page<RawEvent> = await this.#connection.call("GET /v1/events", { query, signal, waiting, hold });
        for (const raw of page.items) {
          after = raw.cursor;
          yield eventOf(raw, this.#connection);
        }
        after = page.next_cursor;
        if (page.items.length) continue;
        if (!waiting) return;
        await waiting.pause(BREATH);
      }
    } catch (error) {
      throw waiting?.explain(error) ?? error;
    } finally {
      waiting?.close();
    }
  }

  /** Streams a file to polld. A job names it in `files`, by its `id`. */
  async upload(
    path: string,
    options: CallOptions & { name?: string; contentType?: string } = {},
  ): Promise<replies.UploadedFile> {
    // For a missing file, `openAsBlob` would not say which.
    await stat(path);
    const body = await openAsBlob(path, { type: options.contentType ?? "application/octet-stream" });
    const query = { name: options.name ?? basename(path) };
    return this.#call("POST /v1/files", undefined, options, { query, body, repeatable: true });
  }

  /** Plays a job against replies of yours, on a simulated clock. Nothing is stored or sent. */
  preview(
    job: JobRequest,
    replies: requests.ScriptedReply[],
    options: CallOptions & { durations?: number[] } = {},
  ): Promise<replies.Preview> {
    const body = { job, replies, durations: options.durations };
    return this.#call("POST /v1/jobs/preview", undefined, options, { body, repeatable: true });
  }

  // One job

  get(job: JobOrId, options?: CallOptions): Promise<Job> {
    return this.#actOn("GET /v1/jobs/{id}", job, options);
  }

  cancel(job: JobOrId, options?: CallOptions): Promise<Job> {
    return this.#actOn("POST /v1/jobs/{id}/cancel", job, options);
  }

  /** Follows the same work again, with the other fields laid over the job. */
  resume(
    job: JobOrId,
    { resubmit, ...change }: JobRequest & { resubmit?: boolean } = {},
    options?: CallOptions,
  ): Promise<Job> {
    return this.#actOn("POST /v1/jobs/{id}/resume", job, options, { query: { resubmit }, body: change });
  }

  /** Starts the work anew. Work that succeeded, or may still be running, needs `force`. */
  rerun(
    job: JobOrId,
    { force, replace, ...change }: JobRequest & { force?: boolean; replace?: boolean } = {},
    options?: CallOptions,
  ): Promise<Job> {
    return this.#actOn("POST /v1/jobs/{id}/rerun", job, options, { query: { force, replace }, body: change });
  }

  pollNow(job: JobOrId, options?: CallOptions): Promise<Job> {
    return this.#actOn("POST /v1/jobs/{id}/poll", job, options);
  }

  redeliver(job: JobOrId, options?: CallOptions): Promise<Job> {
    return this.#actOn("POST /v1/jobs/{id}/redeliver", job, options);
  }

  delete(job: JobOrId, options?: CallOptions): Promise<void> {
    return this.#call("DELETE /v1/jobs/{id}", idOf(job), options);
  }

  history(job: JobOrId, options?: CallOptions): Promise<replies.Step[]> {
    return this.#list("GET /v1/jobs/{id}/history", idOf(job), options);
  }

  deliveries(job: JobOrId, options?: CallOptions): Promise<replies.Delivery[]> {
    return this.#list("GET /v1/jobs/{id}/deliveries", idOf(job), options);
  }

  /** The job as it runs, with its secrets masked. */
  spec(job: JobOrId, options?: CallOptions): Promise<Record<string, unknown>> {
    return this.#call("GET /v1/jobs/{id}/spec", idOf(job), options);
  }

  /** Links to the result and the parts, which need no key. */
  links(job: JobOrId, body: requests.LinksRequest = {}, options?: CallOptions): Promise<replies.Links> {
    return this.#call("POST /v1/jobs/{id}/links", idOf(job), options, { body, repeatable: true });
  }

  // The jobs that filters select

  /** The newest first. */
  async *jobs(filters: Filters = {}, options: CallOptions = {}): AsyncGenerator<Job, void> {
    for await (const raw of this.#connection.items<RawJob>("GET /v1/jobs", filters, options)) yield this.#job(raw);
  }

  summary(filters: Filters = {}, options?: CallOptions): Promise<replies.JobSummary> {
    return this.#call("GET /v1/jobs/summary", undefined, options, { query: filters });
  }

  async #actOnAll(route: string, query: object, options?: CallOptions, body?: JobRequest): Promise<Count> {
    for (const [name, value] of Object.entries(query)) {
      if (value === undefined || value === null) {
        throw new TypeError(`${name} is ${value}; without that filter, this would reach more jobs`);
      }
    }
    return this.#call(route, undefined, options, { query, body });
  }

  cancelJobs(filters: Filters, options?: CallOptions): Promise<Count> {
    return this.#actOnAll("POST /v1/jobs/cancel", filters, options);
  }

  resumeJobs(filters: Filters & { resubmit?: boolean }, change?: JobRequest, options?: CallOptions): Promise<Count> {
    return this.#actOnAll("POST /v1/jobs/resume", filters, options, change);
  }

  rerunJobs(filters: Filters & { force?: boolean }, change?: JobRequest, options?: CallOptions): Promise<Count> {
    return this.#actOnAll("POST /v1/jobs/rerun", filters, options, change);
  }

  redeliverJobs(filters: Filters, options?: CallOptions): Promise<Count> {
    return this.#actOnAll("POST /v1/jobs/redeliver", filters, options);
  }

  deleteJobs(filters: Filters, options?: CallOptions): Promise<Count> {
    return this.#actOnAll("POST /v1/jobs/delete", filters, options);
  }

  /** Erases those of which no upstream has taken anything. */
  withdrawJobs(filters: Filters, options?: CallOptions): Promise<Count> {
    return this.#actOnAll("POST /v1/jobs/withdraw", filters, options);
  }

  // Groups

  putGroup(name: string, body: requests.GroupRequest, options?: CallOptions): Promise<Group> {
    return this.#call("PUT /v1/groups/{name}", name, options, { body });
  }

  patchGroup(name: string, body: requests.GroupSize, options?: CallOptions): Promise<Group> {
    return this.#call("PATCH /v1/groups/{name}", name, options, { body });
  }

  getGroup(name: string, options?: CallOptions): Promise<Group> {
    return this.#call("GET /v1/groups/{name}", name, options);
  }

  waitForGroup(name: string, options: WaitOptions = {}): Promise<Group> {
    return this.#waitFor("GET /v1/groups/{name}", name, new Wait(() => `the group ${name} has not ended`, options));
  }

  groups(options: CallOptions = {}): AsyncGenerator<Group, void> {
    return this.#connection.items("GET /v1/groups", {}, options);
  }

  redeliverGroup(name: string, options?: CallOptions): Promise<Group> {
    return this.#call("POST /v1/groups/{name}/redeliver", name, options);
  }

  deleteGroup(name: string, options?: CallOptions): Promise<void> {
    return this.#call("DELETE /v1/groups/{name}", name, options);
  }

  // Credentials, files, upstreams, presets and the webhook secret

  putCredential(name: string, body: requests.CredentialRequest, options?: CallOptions): Promise<replies.Credential> {
    return this.#call("PUT /v1/credentials/{name}", name, options, { body });
  }

  getCredential(name: string, options?: CallOptions): Promise<replies.Credential> {
    return this.#call("GET /v1/credentials/{name}", name, options);
  }

  credentials(options?: CallOptions): Promise<replies.Credential[]> {
    return this.#list("GET /v1/credentials", undefined, options);
  }

  deleteCredential(name: string, options?: CallOptions): Promise<void> {
    return this.#call("DELETE /v1/credentials/{name}", name, options);
  }

  getFile(id: string, options?: CallOptions): Promise<replies.UploadedFile> {
    return this.#call("GET /v1/files/{id}", id, options);
  }

  deleteFile(id: string, options?: CallOptions): Promise<void> {
    return this.#call("DELETE /v1/files/{id}", id, options);
  }

  /** Replaces all of its limits. */
  putUpstream(name: string, body: requests.UpstreamLimits, options?: CallOptions): Promise<replies.Upstream> {
    return this.#call("PUT /v1/upstreams/{name}", name, options, { body });
  }

  /** Changes only the limits that are given. */
  patchUpstream(name: string, body: requests.UpstreamLimits, options?: CallOptions): Promise<replies.Upstream> {
    return this.#call("PATCH /v1/upstreams/{name}", name, options, { body });
  }

  getUpstream(name: string, options?: CallOptions): Promise<replies.Upstream> {
    return this.#call("GET /v1/upstreams/{name}", name, options);
  }

  upstreams(options: CallOptions = {}): AsyncGenerator<replies.Upstream, void> {
    return this.#connection.items("GET /v1/upstreams", {}, options);
  }

  deleteUpstream(name: string, options?: CallOptions): Promise<void> {
    return this.#call("DELETE /v1/upstreams/{name}", name, options);
  }

  presets(options: CallOptions & { short?: boolean } = {}): Promise<replies.ListedPreset[]> {
    return this.#list("GET /v1/presets", undefined, options, { query: { short: options.short } });
  }

  getPreset(name: string, options?: CallOptions): Promise<replies.Preset> {
    return this.#call("GET /v1/presets/{name}", name, options);
  }

  putPreset(body: requests.PresetRequest, options?: CallOptions): Promise<replies.Preset> {
    return this.#call("PUT /v1/presets/{name}", body.name, options, { body });
  }

  deletePreset(name: string, options?: CallOptions): Promise<void> {
    return this.#call("DELETE /v1/presets/{name}", name, options);
  }

  async webhookSecret(options?: CallOptions): Promise<string> {
    return (await this.#call<replies.WebhookSecret>("GET /v1/webhook-secret", undefined, options)).secret;
  }

  async rotateWebhookSecret(options?: CallOptions): Promise<string> {
    return (await this.#call<replies.WebhookSecret>("POST /v1/webhook-secret/rotate", undefined, options)).secret;
  }
}
