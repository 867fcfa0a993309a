// Sends requests, and sends them again where that can do no harm.

import { PolldError, UnreachableError } from "./errors.js";
import { now, sleep, type Wait } from "./waiting.js";
import { encode, notPolld, pathOf, queryOf, refusalIn } from "./wire.js";

export interface CallOptions {
  signal?: AbortSignal;
}

export interface Call extends CallOptions {
  names?: (string | number)[];
  query?: object;
  /** A value, JSON that is already encoded, or a file. */
  body?: object | string | Blob;
  repeatable?: boolean;
  /** A request of a wait outlasts a restart. */
  waiting?: Wait;
  /** The server answers once there is news. */
  hold?: boolean;
}

export interface Page<T> {
  items: T[];
  next_cursor?: string;
}

export interface Server {
  checkRunning(): void;
  stop(): Promise<void>;
}

/** After these, the server cannot have seen the request. */
const NOT_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];
const SERVER_AWAY = [502, 503, 504];
const SILENCE = 60;

export class Connection {
  readonly url: string;
  server?: Server;
  hasAnswered = false;
  #isClosed = false;
  readonly #headers: Record<string, string>;

  constructor(
    url: string,
    key: string,
    readonly retryFor: number,
    readonly outlast: number,
  ) {
    const address = URL.canParse(url) ? new URL(url) : undefined;
    if (!address?.protocol.match(/^https?:$/) || address.username || address.password || address.search) {
      throw new PolldError("polld's URL must be like http://127.0.0.1:8080, with no password or query");
    }
    // The complaint of `fetch` would quote the key.
    if (!/^[ -~]*$/.test(key)) throw new PolldError("the key must be ASCII, on one line");
    this.url = (address.origin + address.pathname).replace(/\/+$/, "");
    this.#headers = key ? { authorization: `Bearer ${key}` } : {};
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.server?.stop();
  }

  call<T>(route: string, call: Call = {}): Promise<T> {
    return this.send(route, call, async (response) => {
      const text = await response.text();
      try {
        return (text ? JSON.parse(text) : undefined) as T;
      } catch {
        throw notPolld(response);
      }
    });
  }

  /** Those of every page. */
  async *items<T>(route: string, query: object, { signal }: CallOptions): AsyncGenerator<T, void> {
    let cursor: string | undefined;
    do {
      const page: Page<T> = await this.call(route, { query: { limit: 500, ...query, cursor }, signal });
      yield* page.items;
      cursor = page.next_cursor;
    } while (cursor);
  }

  async send<T>(route: string, call: Call, read: (response: Response) => Promise<T>): Promise<T> {
    const [method = "", template = ""] = route.split(" ");
    const { waiting, signal = waiting?.options.signal } = call;
    const path = pathOf(template, call.names ?? []);
    const body = call.body instanceof Blob || typeof call.body === "string" ? call.body : encode(call.body);
    const headers = typeof body === "string" ? { ...this.#headers, "content-type": "application/json" } : this.#headers;
    const repeatable = call.repeatable || ["GET", "PUT", "PATCH"].includes(method);
    const patience = waiting && this.hasAnswered ? this.outlast : this.retryFor;
    let giveUpAt = Infinity;
    for (let pause = 0.05; ; pause = Math.min(2 * pause, 1)) {
      signal?.throwIfAborted();
      if (this.#isClosed) throw new PolldError("the client is closed: read a job's result and parts before that");
      const query = queryOf({ ...call.query, wait: call.hold ? waiting?.hold() : undefined });
      const attempt = new AbortController();
      const abort = () => attempt.abort();
      // A file takes as long as it takes to send.
      const silence = Math.min(SILENCE, (waiting?.left() ?? Infinity) + 5);
      const timer = body instanceof Blob ? undefined : setTimeout(abort, silence * 1000);
      signal?.addEventListener("abort", abort);
      let failure: PolldError;
      let mayRepeat = repeatable;
      try {
        const url = `${this.url}${path}${query.size ? "?" : ""}${query}`;
        const response = await fetch(url, { method, headers, body, redirect: "error", signal: attempt.signal });
        clearTimeout(timer);
        if (response.ok) {
          this.hasAnswered = true;
          return await read(response);
        }
        failure = await refusalIn(response);
        mayRepeat &&= SERVER_AWAY.includes(response.status);
      } catch (error) {
        signal?.throwIfAborted();
        // `fetch` gives trouble on the network as a TypeError with a cause. A full disk, say, is not that.
        const cause = error instanceof TypeError ? (error.cause as NodeJS.ErrnoException | undefined) : undefined;
        if (!cause && !attempt.signal.aborted) throw error;
        this.server?.checkRunning();
        const why = `cannot reach polld at ${this.url}: ${cause?.message || cause?.code || "no answer in time"}`;
        mayRepeat ||= NOT_SENT.includes(cause?.code ?? "");
        failure = new UnreachableError(mayRepeat ? why : `${why}; ${method} ${path} may have been done`);
      } finally {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abort);
      }
      giveUpAt = Math.min(giveUpAt, now() + patience);
      if (!mayRepeat || now() + pause > giveUpAt) throw failure;
      await (waiting ? waiting.pause(pause) : sleep(pause, signal));
    }
  }
}
