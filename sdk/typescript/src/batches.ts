// Cuts a list of jobs into the requests that carry it.

import { randomUUID } from "node:crypto";

import type { ApiError } from "./errors.js";
import type { Problem } from "./replies.js";
import type { JobRequest } from "./requests.js";
import { encode, refusal } from "./wire.js";

// The API's limits on one batch are 1,000 jobs, and 16 MiB for its body and for its defaults times its jobs.
const MOST_JOBS = 1000;
const MOST_BYTES = 4 * 2 ** 20;

/** An idempotency key lets the client send a job again, when it cannot tell whether it was stored. */
export function withKeys(jobs: Iterable<JobRequest>): JobRequest[] {
  const prefix = randomUUID().replaceAll("-", "");
  return [...jobs].map((job, index) => {
    if (typeof job !== "object" || job === null)
      throw new TypeError(`jobs[${index}] must be an object of a job's fields`);
    return { ...job, idempotency_key: job.idempotency_key ?? `${prefix}/${index}` };
  });
}

/** Each body, with the places of its jobs. All are encoded before the first is given. */
export function* batches(
  jobs: JobRequest[],
  defaults?: JobRequest,
): Generator<{ start: number; end: number; body: string }> {
  const texts = jobs.map(encode);
  const shared = defaults ? `,"defaults":${encode(defaults)}` : "";
  const sharedSize = Buffer.byteLength(shared);
  const sizeOf = (index: number) => Buffer.byteLength(texts[index] ?? "") + sharedSize;
  for (let start = 0, end = 1; start < texts.length; start = end++) {
    const last = Math.min(texts.length, start + MOST_JOBS);
    for (let size = sizeOf(start); end < last && size + sizeOf(end) <= MOST_BYTES; end++) size += sizeOf(end);
    yield { start, end, body: `{"jobs":[${texts.slice(start, end).join(",")}]${shared}}` };
  }
}

/** The server counts from the start of the batch, and the caller from the start of the list. */
export function refusalAt(index: number, problem: Problem): ApiError {
  const placed = (text: string) => text.replace(/^jobs\[\d+\]/, `jobs[${index}]`);
  return refusal({ ...problem, detail: placed(problem.detail), field: problem.field && placed(problem.field) });
}
