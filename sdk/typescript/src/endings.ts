// Learns of the endings of many jobs, without asking after each.

import type { Connection, Page } from "./connection.js";
import { ApiError } from "./errors.js";
import type { RawJob } from "./job.js";
import { now, stillRunning, Wait } from "./waiting.js";

const ENDINGS = "job.succeeded,job.failed,job.canceled,job.timed_out";
const PAGE = 1000;
/** A page of the job list costs about as much as reading this many jobs singly. */
const JOBS_WORTH_A_PAGE = 10;
/** The events of a deleted job go with it, so the feed alone could leave a wait open for ever. */
const RECHECK_INTERVAL = 300;
/** Lets endings gather, so that a steady trickle of them is not one request each. */
const GATHER_TIME = 0.02;

export class Endings {
  /** Each job that has yet to be given, with its run: a resumed job's earlier ending does not count. */
  readonly #runs: Map<string, number>;
  readonly #wait: Wait;

  constructor(
    readonly connection: Connection,
    ids: string[],
    options: Wait["options"],
  ) {
    this.#runs = new Map(ids.map((id) => [id, 0]));
    this.#wait = new Wait(() => stillRunning(this.#runs.keys()), options);
  }

  async *follow(): AsyncGenerator<RawJob, void> {
    try {
      while (this.#runs.size) {
        // The cursor is taken first, so an ending is either in what is read next, or after the cursor.
        const { next_cursor: cursor } = await this.#readFeed("now", false);
        for (const job of await this.#endedByNow()) yield await this.#take(job);
        yield* this.#followFeed(cursor);
      }
    } catch (error) {
      throw this.#wait.explain(error);
    } finally {
      this.#wait.close();
    }
  }

  async *#followFeed(from: string | undefined): AsyncGenerator<RawJob, void> {
    const recheckAt = now() + RECHECK_INTERVAL;
    for (let cursor = from; this.#runs.size && now() < recheckAt; ) {
      const page = await this.#readFeed(cursor, true).catch((error) => {
        if (!(error instanceof ApiError && error.code === "cursor_expired")) throw error;
      });
      if (!page) return;
      for (const { data: job } of page.items) {
        if (job.run >= (this.#runs.get(job.id) ?? Infinity)) yield await this.#take(job);
      }
      cursor = page.next_cursor;
      if (this.#runs.size && page.items.length < PAGE) await this.#wait.pause(GATHER_TIME);
    }
  }

  #readFeed(after: string | undefined, hold: boolean): Promise<Page<{ data: RawJob }>> {
    const query = { after, type: ENDINGS, limit: PAGE };
    return this.connection.call("GET /v1/events", { query, waiting: this.#wait, hold });
  }

  #get(id: string): Promise<RawJob> {
    return this.connection.call("GET /v1/jobs/{id}", { names: [id], waiting: this.#wait });
  }

  /** The list has the newest jobs first. It is read for as long as that is the cheaper way to find these. */
  async #endedByNow(): Promise<RawJob[]> {
    const found = new Map<string, RawJob>();
    let cursor: string | undefined;
    for (let pagesInVain = 0; this.#runs.size - found.size > JOBS_WORTH_A_PAGE * (pagesInVain + 1); ) {
      const query = { limit: 500, cursor };
      const page: Page<RawJob> = await this.connection.call("GET /v1/jobs", { query, waiting: this.#wait });
      const wanted = page.items.filter((job) => this.#runs.has(job.id));
      for (const job of wanted) found.set(job.id, job);
      if (wanted.length < JOBS_WORTH_A_PAGE) pagesInVain++;
      cursor = page.next_cursor;
      if (!cursor) break;
    }
    const ended: RawJob[] = [];
    for (const id of this.#runs.keys()) {
      const job = found.get(id) ?? (await this.#get(id));
      this.#runs.set(id, job.run);
      if (job.finished_at) ended.push(job);
    }
    return ended.sort((one, other) => Date.parse(one.finished_at ?? "") - Date.parse(other.finished_at ?? ""));
  }

  /** Also gets the job's parts, which lists and events leave out. */
  async #take(job: RawJob): Promise<RawJob> {
    this.#wait.options.signal?.throwIfAborted();
    const whole = job.part_count && !job.parts ? await this.#get(job.id) : job;
    this.#runs.delete(job.id);
    return whole.run === job.run ? whole : job;
  }
}
