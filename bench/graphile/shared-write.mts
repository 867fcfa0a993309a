import { setTimeout } from "node:timers/promises";

/** Long enough for the tasks of one fetch from the queue to meet, and short against a task's turn in that queue. */
const GATHERING_MS = 5;

/** Lets many tasks share one statement, and so one commit. */
export class SharedWrite<Row> {
  #rows: Row[] = [];
  #committed: Promise<unknown> = Promise.resolve();
  readonly #write: (rows: Row[]) => Promise<unknown>;

  constructor(write: (rows: Row[]) => Promise<unknown>) {
    this.#write = write;
  }

  /** Settles once the row is committed. */
  add(row: Row): Promise<unknown> {
    if (this.#rows.push(row) === 1) {
      this.#committed = setTimeout(GATHERING_MS).then(() => this.#write(this.#rows.splice(0)));
    }
    return this.#committed;
  }
}
