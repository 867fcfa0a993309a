import type { Job } from "./job.js";
import type { JobRequest } from "./requests.js";

/** The base of this package's errors. */
export class PolldError extends Error {
  override name: string = this.constructor.name;
}

/** polld refused a request. Branch on `code`; `field` names a bad value. */
export class ApiError extends PolldError {
  constructor(
    readonly status: number,
    readonly code: string,
    readonly detail: string,
    readonly field?: string,
  ) {
    super(`${detail} (${status} ${code})`);
  }
}

/** `submitMany` stored only some of its jobs. */
export class BatchError extends PolldError {
  constructor(
    /** These are stored, and run. */
    readonly jobs: Job[],
    /** The error of each bad job, by its place in the list. */
    readonly refused: Map<number, ApiError>,
    /** These got no answer. They have their idempotency keys, so sending them again doubles none. */
    readonly unsent: JobRequest[] = [],
    cause?: Error,
  ) {
    const lines = [
      `${jobs.length} of ${jobs.length + refused.size + unsent.length} jobs were stored, and are in \`jobs\`.`,
    ];
    for (const [index, error] of [...refused].slice(0, 20)) lines.push(`Job ${index} was refused: ${error.message}`);
    if (refused.size > 20) lines.push(`So were ${refused.size - 20} more, which are in \`refused\`.`);
    if (cause) lines.push(`The ${unsent.length} in \`unsent\` can be sent again: ${cause.message}`);
    super(lines.join("\n"), cause && { cause });
  }
}

/** The server did not answer, for as long as the client tries. */
export class UnreachableError extends PolldError {}

/** The program behind `local()` did not start, or has stopped. */
export class LocalServerError extends PolldError {}

/** A wait's own `timeout` ran out. Its jobs go on. */
export class TimeoutError extends PolldError {}

/** A signal ended a wait. Its jobs go on, and `cause` is the signal's reason. */
export class AbortError extends PolldError {}

/** The message is not a recent one from polld. */
export class WebhookError extends PolldError {}

/** A job ended, and did not succeed. */
export class JobError extends PolldError {
  constructor(readonly job: Job) {
    super(`job ${job.id} ended as ${job.state}${job.error ? `: ${job.error.message} (${job.error.code})` : ""}`);
  }
}

/** The work failed, or polld could not learn how it ended. `job.outcome` tells which. */
export class JobFailedError extends JobError {}

/** The job was canceled, here or at the upstream. */
export class JobCanceledError extends JobError {}

/** The job's strategy ran out. The upstream's work may go on, and `resume` follows it again. */
export class JobTimeoutError extends JobError {}
