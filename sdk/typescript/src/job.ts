// A job as it stood when it was read, with its downloads; and an event.

import { randomUUID } from "node:crypto";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

import type { CallOptions, Connection } from "./connection.js";
import { JobCanceledError, JobFailedError, JobTimeoutError, PolldError } from "./errors.js";
import type { EventFields, Group, JobFields, PartFields } from "./replies.js";

export type RawJob = JobFields & { parts?: PartFields[] };
export type RawEvent = EventFields & { data: RawJob | Group };

/** From the feed, or from a webhook, which has no `cursor`. Its `type` tells what `data` is. */
export type Event = Omit<EventFields, "type"> &
  (
    | { type: "job.succeeded" | "job.failed" | "job.canceled" | "job.timed_out" | "job.progress"; data: Job }
    | { type: "group.ended"; data: Group }
  );

/** One of a job's downloads. */
export type Part = PartFields & Download;

/** The upstream's own bytes, which polld keeps. Each call reads them anew. */
export class Download {
  readonly #send: <T>(options: CallOptions, read: (response: Response) => Promise<T>) => Promise<T>;

  constructor(connection: Connection | undefined, route: string, ...names: (string | number)[]) {
    this.#send = async ({ signal }, read) => {
      if (!connection) throw new PolldError("this job came with no client: read it from `client.get(job)`");
      return connection.send(route, { names, signal }, read);
    };
  }

  read(options: CallOptions = {}): Promise<Buffer> {
    return this.#send(options, async (response) => Buffer.from(await response.arrayBuffer()));
  }

  /** In the charset that the upstream named, or else UTF-8. */
  text(options: CallOptions = {}): Promise<string> {
    return this.#send(options, async (response) => {
      const charset = response.headers.get("content-type")?.match(/charset="?([\w-]+)/i)?.[1];
      return new TextDecoder(charset).decode(await response.arrayBuffer());
    });
  }

  async json<T = unknown>(options: CallOptions = {}): Promise<T> {
    return JSON.parse(await this.text(options));
  }

  /** Streams to a file, which appears only once it is whole. Missing folders are made. */
  async save(path: string, options: CallOptions = {}): Promise<string> {
    await mkdir(dirname(path), { recursive: true });
    const partial = join(dirname(path), `.polld-${randomUUID()}`);
    try {
      await this.#send(options, (response) => writeFile(partial, response.body ?? ""));
      await rename(partial, path);
      return path;
    } finally {
      await rm(partial, { force: true });
    }
  }
}

export interface Job extends JobFields {}

/** It has the API's fields, under the API's names. */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the constructor copies every field.
export class Job {
  readonly #connection: Connection | undefined;
  readonly #raw: RawJob;
  #parts?: Part[];

  constructor(raw: RawJob, connection?: Connection) {
    const { parts: _, ...fields } = raw;
    Object.assign(this, fields);
    this.#raw = raw;
    this.#connection = connection;
  }

  /** The upstream's last reply. */
  get result(): Download {
    return new Download(this.#connection, "GET /v1/jobs/{id}/result", this.id);
  }

  get parts(): Part[] {
    const listed = this.#raw.parts ?? [];
    if (listed.length < (this.part_count ?? 0)) {
      throw new PolldError("a job from a list or an event comes without its parts: take them from `client.get(job)`");
    }
    this.#parts ??= listed.map((part) =>
      Object.assign(new Download(this.#connection, "GET /v1/jobs/{id}/parts/{index}", this.id, part.index), part),
    );
    return this.#parts;
  }

  /** Throws a `JobError` if the job has ended and did not succeed. */
  raiseForStatus(): this {
    if (!this.finished_at || this.state === "succeeded") return this;
    if (this.state === "canceled") throw new JobCanceledError(this);
    throw this.state === "timed_out" ? new JobTimeoutError(this) : new JobFailedError(this);
  }

  /** The API's own JSON. */
  toJSON(): RawJob {
    return this.#raw;
  }
}

export function eventOf(raw: RawEvent, connection?: Connection): Event {
  return (raw.type.startsWith("group.") ? raw : { ...raw, data: new Job(raw.data as RawJob, connection) }) as Event;
}
