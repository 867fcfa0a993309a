import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { inspect } from "node:util";

import { Client, local } from "polld";

import { all, folder, freeUrl, KEY, localClient, startMock, startPolld, startRelay, until } from "./servers.mjs";

const waiting = (mock, length) =>
  Array.from({ length }, (_, metadata) => ({ poll: { url: mock.url }, strategy: { initial_delay: 500 }, metadata }));

test("each refused job is named, and the others are kept", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  const jobs = waiting(mock, 1100);
  jobs[1050].pol = {};
  jobs[1060].submit = { url: mock.url, text: "x".repeat(17 * 2 ** 20) };
  const error = await client.submitMany(jobs, { labels: { a: "b" } }).catch((error) => error);
  const refused = [...error.refused].map(([index, { field, code }]) => [index, field ?? code]);
  assert.deepEqual(refused, [
    [1050, "jobs[1050].pol"],
    [1060, "too_large"],
  ]);
  const listed = await all(client.jobs({ label: "a:b" }));
  assert.equal(listed.length, 1098);
  assert.deepEqual(new Set(listed.map(({ id }) => id)), new Set(error.jobs.map(({ id }) => id)));
});

test("jobs that got no answer can be sent again, and each then comes once, with none polled", async (t) => {
  const [server, mock] = [await startPolld(t), await startMock(t)];
  const relay = await startRelay(t, server.url, ({ body }) => body.includes('"metadata":1000'));
  const [client, relayed] = [new Client(server.url, KEY), new Client(relay.url, "", { retryFor: 0 })];
  const error = await relayed.submitMany(waiting(mock, 1005)).catch((error) => error);
  const jobs = [...error.jobs, ...(await client.submitMany(error.unsent))];
  assert.deepEqual([error.unsent.length, (await client.summary()).total], [5, 1005]);

  const endings = relayed.asCompleted([...jobs, await client.cancel(jobs[7])]);
  assert.equal((await endings.next()).value.metadata, 7);
  await client.cancelJobs({ state: "active" });
  const rest = (await all(endings)).map(({ metadata }) => metadata);
  assert.deepEqual([rest.length, new Set(rest).size], [1004, 1004]);
  assert(relay.requests.length < 25);
});

test("a lost reply doubles no work", async (t) => {
  const [server, mock] = [await startPolld(t), await startMock(t)];
  const relay = await startRelay(t, server.url, ({ route }) => relay.requests.length === 1 || route.endsWith("rerun"));
  const client = new Client(relay.url);
  const job = await client.submitAndWait(mock.job("/job", "done", { submit: { url: mock.on("/start", {}) } }));
  assert.deepEqual([relay.count("/v1/jobs"), (await client.summary()).total], [2, 1]);
  await assert.rejects(client.rerun(job, { force: true }), /may have been done/);
  assert.deepEqual([(await client.waitForJob(job)).run, mock.count("/start")], [2, 2]);
});

test("waits outlast a restart", async (t) => {
  const [server, mock] = [await startPolld(t), await startMock(t)];
  const client = new Client(server.url, KEY, { retryFor: 0 });
  const job = await client.submit(mock.job("/job", "running"));
  const waits = Promise.all([client.waitForJob(job), all(client.asCompleted([job]))]);
  await until(() => mock.count("/job") > 3);
  await server.kill();
  mock.on("/job", { status: "done" });
  await server.start();
  assert.deepEqual(
    (await waits).flat().map(({ state }) => state),
    ["succeeded", "succeeded"],
  );
});

test("a server that is not there is one error, and no key is shown", async () => {
  const url = await freeUrl();
  const client = new Client(url, KEY, { retryFor: 0.2 });
  const error = await client.waitForJob("id").catch((error) => error);
  assert.match(`${error}`, new RegExp(`^UnreachableError: cannot reach polld at ${url}: .*ECONNREFUSED`));
  assert(!inspect([client, error], { showHidden: true, depth: 9 }).includes(KEY));
  assert.throws(
    () => new Client(url, `${KEY}\nx`),
    (error) => !inspect(error).includes(KEY),
  );
});

test("a start that fails has the program's words", async (t) => {
  const { cwd } = await startPolld(t);
  await assert.rejects(local(`${cwd}/polld.db`), { name: "LocalServerError", message: /another polld is using/ });
  await assert.rejects(local(null, ["--lese"]), /unexpected argument '--lese'/);
  const before = process.env.POLLD_BIN ?? "";
  process.env.POLLD_BIN = `${cwd}/missing`;
  await assert.rejects(local(null), /missing ENOENT/).finally(() => Object.assign(process.env, { POLLD_BIN: before }));
});

for (const signal of ["SIGINT", "SIGKILL"]) {
  test(`a job outlives a script that gets ${signal}`, async (t) => {
    const [mock, path] = [await startMock(t), `${await folder(t)}/polld.db`];
    const job = mock.job("/job", "running", { submit: { url: mock.on("/start", {}) }, idempotency_key: "1" });
    const source = `import { local } from "polld"; await (await local("${path}")).submitAndWait(${JSON.stringify(job)});`;
    const script = spawn(process.execPath, ["--input-type=module", "--eval", source]);
    const errors = text(script.stderr);
    await until(() => mock.count("/job") > 3);
    script.kill(signal);
    assert.equal((await once(script, "exit"))[1], signal);
    mock.on("/job", { status: "done" });
    const client = await local(path);
    const { id } = await client.submitAndWait(job).finally(() => client.close());
    assert.equal(mock.count("/start"), 1);
    assert.equal(await errors, signal === "SIGINT" ? `polld: job ${id} is left running\n` : "");
  });
}
