// The servers that the tests run on loopback. Each stops when the test that it is given ends.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

import { local } from "polld";

export const KEY = "the-key-of-these-tests";
const PROGRAM =
  process.env.POLLD_BIN || createRequire(import.meta.url).resolve(`polld-${process.platform}-${process.arch}/polld`);

export async function until(condition) {
  for (const deadline = Date.now() + 60_000; ; await setTimeout(20)) {
    const value = await condition();
    if (value) return value;
    assert(Date.now() < deadline, "it never came true");
  }
}

export async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

export async function folder(test) {
  const path = await mkdtemp(join(tmpdir(), "polld-test-"));
  test.after(() => rm(path, { recursive: true, force: true, maxRetries: 9 }));
  return path;
}

export async function localClient(test, args) {
  const client = await local(null, args);
  test.after(() => client.close());
  return client;
}

/** `answer` gives JSON, or a code, a content type and a body, or nothing to hang up. */
export async function startMock(test, answer) {
  const server = createServer(async (request, response) => {
    Object.assign(request, { body: await buffer(request), route: request.url.split("?")[0] });
    requests.push(request);
    const reply = await (answer ?? ((request) => replies.get(request.route)))(request);
    if (!reply) return response.destroy();
    const [code, type, body] = Array.isArray(reply) ? reply : [200, "application/json", JSON.stringify(reply)];
    response.writeHead(code, { "content-type": type }).end(body);
  });
  const replies = new Map();
  const requests = [];
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  const on = (route, reply) => {
    replies.set(route, reply);
    return url + route;
  };
  const strategy = { initial_interval: 0.1, multiplier: 1 };
  const job = (route, status, fields) => ({ poll: { url: on(route, { status }) }, strategy, ...fields });
  const count = (route) => requests.filter((request) => request.route === route).length;
  return { url, on, job, count, requests };
}

/** Stands between a client and polld. Where `loses` is true, polld gets the request and its reply is lost. */
export function startRelay(test, url, loses = () => false) {
  return startMock(test, async (request) => {
    const body = request.body.length ? request.body : undefined;
    const reply = await fetch(url + request.url, {
      method: request.method,
      body,
      headers: { authorization: `Bearer ${KEY}` },
    });
    const answer = [reply.status, "application/json", await reply.text()];
    return loses(request) ? undefined : answer;
  });
}

export async function freeUrl() {
  const probe = createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return `http://127.0.0.1:${port}`;
}

/** `polld serve`, which can be started again on the same port. */
export async function startPolld(test) {
  let child;
  const kill = () => child.kill("SIGKILL") && once(child, "exit");
  test.after(kill);
  const [cwd, url] = [await folder(test), await freeUrl()];
  const flags = ["--listen", new URL(url).host, "--api-key", `tests=${KEY}`, "--allow-network", "127.0.0.1"];
  const start = () => {
    child = spawn(PROGRAM, ["serve", ...flags], { cwd, stdio: "ignore" });
    return until(() => fetch(`${url}/readyz`).catch(() => false));
  };
  await start();
  return { url, cwd, start, kill };
}
