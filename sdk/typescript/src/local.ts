// Runs `polld local`, which stops by itself when this process does.

import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";

import { Client } from "./client.js";
import { LocalServerError } from "./errors.js";
import { program } from "./program.js";

/** A stop gives the requests in flight 7 s. */
const STOP_TIME_MS = 15_000;

/**
 * Starts polld on a free loopback port, and gives its client. It stops when that is closed, or this process ends.
 *
 * Jobs are kept in `path`, and go on at the next start. With null they last only as long as the server.
 * `args` are more flags, as for `polld serve`.
 */
export async function local(path: string | null = "polld.db", args: string[] = []): Promise<Client> {
  if (path !== null && typeof path !== "string") throw new TypeError("path must be a file's name, or null");
  // In a session of its own, Ctrl-C at a prompt does not reach it.
  const child = spawn(program(), ["local", ...(path === null ? [] : [`--path=${path}`]), ...args], { detached: true });
  let lastWords = "";
  let hasEnded = false;
  child.stderr.setEncoding("utf8").on("data", (text) => {
    lastWords = (lastWords + text).slice(-4000);
  });
  const ended = once(child, "close")
    .catch((error) => {
      lastWords = error.message;
    })
    .then(() => {
      hasEnded = true;
    });
  const failure = (what: string) => {
    const words = lastWords.trim() || `its exit status is ${child.exitCode ?? child.signalCode}`;
    return new LocalServerError(`the local polld ${what}: ${words}`);
  };
  const handles = [child, child.stdin as Socket, child.stdout as Socket, child.stderr as Socket];
  const stop = async () => {
    for (const handle of handles) handle.ref();
    child.stdin.destroy();
    const killer = setTimeout(() => child.kill("SIGKILL"), STOP_TIME_MS);
    await ended;
    clearTimeout(killer);
  };

  const [greeting] = (await Promise.race([once(createInterface(child.stdout), "line"), ended])) ?? [];
  if (!greeting?.startsWith("{")) {
    await stop();
    throw failure("did not start");
  }
  child.stderr.on("data", (text) => process.stderr.write(text));
  // A script that never closes its client still ends, and the server with it.
  for (const handle of handles) handle.unref();
  const { url, key } = JSON.parse(greeting);
  const checkRunning = () => {
    if (hasEnded) throw failure("has stopped");
  };
  return new Client(url, key, { server: { checkRunning, stop } });
}
