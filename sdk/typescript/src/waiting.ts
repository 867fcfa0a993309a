import { setTimeout } from "node:timers/promises";

import { AbortError, TimeoutError } from "./errors.js";

/** For how long the server is asked to hold a reply: less than load balancers allow a silent connection. */
const HOLD = 25;

export const now = (): number => performance.now() / 1000;

export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  await setTimeout(seconds * 1000, null, { signal }).catch(() => signal?.throwIfAborted());
}

export function stillRunning(ids: Iterable<string>): string {
  const all = [...ids];
  if (all.length === 1) return `job ${all[0]} is left running`;
  return `${all.length} jobs are left running: ${all.slice(0, 10).join(", ")}${all.length > 10 ? ", …" : ""}`;
}

const open = new Set<Wait>();

/** Ctrl-C throws nothing in Node.js, so this says what goes on, and then lets the signal do what it would have. */
function onInterrupt(): void {
  for (const wait of open) console.error(`polld: ${wait.describe()}`);
  if (process.listenerCount("SIGINT") === 0) process.kill(process.pid, "SIGINT");
}

/** One wait, with its time limit. It must be closed. */
export class Wait {
  readonly #end: number;

  constructor(
    readonly describe: () => string,
    readonly options: { timeout?: number; signal?: AbortSignal },
  ) {
    this.#end = now() + (options.timeout ?? Infinity);
    if (open.size === 0) process.prependOnceListener("SIGINT", onInterrupt);
    open.add(this);
  }

  close(): void {
    open.delete(this);
    if (open.size === 0) process.off("SIGINT", onInterrupt);
  }

  left(): number {
    return Math.max(0, this.#end - now());
  }

  hold(): string {
    return Math.min(HOLD, this.left()).toFixed(3);
  }

  /** Pauses before the next request, unless the time is up. */
  async pause(seconds: number): Promise<void> {
    if (this.left() === 0) throw new TimeoutError(`waited ${this.options.timeout} s; ${this.describe()}`);
    await sleep(Math.min(seconds, this.left()), this.options.signal);
  }

  /** What to throw for an error that has ended the wait. */
  explain(error: unknown): unknown {
    const { signal } = this.options;
    if (!signal?.aborted) return error;
    return new AbortError(`the wait was aborted; ${this.describe()}`, { cause: signal.reason });
  }
}
