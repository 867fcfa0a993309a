import assert from "node:assert/strict";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { test } from "node:test";

import * as polld from "polld";

import { all, folder, localClient, startMock, until } from "./servers.mjs";

const BYTES = Buffer.from(Array.from({ length: 1_000_000 }, (_, index) => index % 256));

function withParts(mock, fields) {
  const files = {
    bytes: [200, "application/zip", BYTES],
    latin: [200, "text/plain; charset=latin1", Buffer.from("café", "latin1")],
  };
  const fetch = Object.entries(files).map(([name, reply]) => ({ name, request: { url: mock.on(`/${name}`, reply) } }));
  return mock.job("/job", "done", { fetch, ...fields });
}

test("a job has its fields and its downloads", async (t) => {
  const [client, mock, out] = [await localClient(t), await startMock(t), await folder(t)];
  const job = await client.submitAndWait(withParts(mock));
  assert.deepEqual([job.state, await job.result.json()], ["succeeded", { status: "done" }]);
  const [large, latin] = job.parts;
  assert.deepEqual([large.name, await large.read(), await latin.text()], ["bytes", BYTES, "café"]);
  assert.deepEqual(await readFile(await large.save(`${out}/new/file`)), BYTES);
  assert.equal(JSON.parse(JSON.stringify(job)).parts.length, 2);
  assert.equal((await all(client.asCompleted([job.id])))[0].parts[1].size, 4);
  const [listed] = await all(client.jobs());
  assert.throws(() => listed.parts, /client\.get/);

  await client.delete(job);
  await assert.rejects(large.save(`${out}/new/other`), { name: "ApiError", status: 404 });
  assert.deepEqual(await readdir(`${out}/new`), ["file"]);
});

test("endings and refusals are typed errors", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  const kinds = { failed: polld.JobFailedError, canceled: polld.JobCanceledError, running: polld.JobTimeoutError };
  for (const [status, kind] of Object.entries(kinds)) {
    const job = mock.job(`/${status}`, status, { strategy: new polld.PollingStrategy({ maxAttempts: 1 }) });
    const error = await client.submitAndWait(job).catch((error) => error);
    assert(error instanceof kind && error instanceof polld.JobError && error instanceof polld.PolldError);
    assert.equal((await client.waitForJob(error.job.id)).state, error.job.state);
  }
  const bad = mock.job("/job", "done", { strategy: { multiplier: 0 } });
  await assert.rejects(client.submit(bad), { status: 422, code: "invalid_field", field: "strategy.multiplier" });
  await assert.rejects(client.submit({ ...bad, strategy: () => 1 }), { name: "TypeError", message: /`function`/ });
  await assert.rejects(client.submit({ ...bad, strategy: { max_wait: NaN } }), /max_wait/);
});

test("a timeout or a signal ends only the wait", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  const job = await client.submit(mock.job("/job", "running"));
  const message = new RegExp(job.id);
  for (const wait of [
    (options) => client.waitForJob(job, options),
    (options) => all(client.asCompleted([job], options)),
  ]) {
    await assert.rejects(wait({ timeout: 0.2 }), { name: "TimeoutError", message });
    await assert.rejects(wait({ signal: AbortSignal.timeout(200) }), { name: "AbortError", message });
  }
  assert.equal((await client.get(job)).state, "polling");
  assert.equal(process.listenerCount("SIGINT"), 0);
});

test("a strategy has the server's defaults and sleeps, and sends only what it was given", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  const { strategy } = await client.submit({ poll: { url: mock.url }, strategy: { initial_delay: 500 } });
  const whole = new polld.PollingStrategy({ ...new polld.PollingStrategy() }).toJSON();
  for (const [name, value] of Object.entries(whole)) assert.equal(strategy[name] ?? null, value, name);
  assert.deepEqual(new polld.PollingStrategy({ maxWait: null }).toJSON(), { max_wait: null });

  const steady = new polld.PollingStrategy({ initialInterval: 0.5, multiplier: 3, jitter: false });
  const { steps } = await client.preview({ poll: { url: mock.url }, strategy: steady }, [
    { json: { status: "running" } },
  ]);
  for (const [attempt, step] of steps.slice(0, 6).entries()) assert.equal(step.delay, steady.nextInterval(attempt));
  assert.throws(() => new polld.PollingStrategy({ multiplier: 0.5 }), RangeError);
  assert.throws(() => new polld.PollingStrategy({ max_wait: 5 }), /maxWait/);
});

test("a job is steered", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  const fields = { submit: { url: mock.on("/start", {}) }, webhook: { url: mock.on("/hook", {}) } };
  const job = await client.submit(mock.job("/job", "running", fields));
  await until(() => mock.count("/job"));
  assert.equal((await client.pollNow(job)).state, "polling");
  assert.equal((await client.cancel(job)).state, "canceled");
  await client.rerun(job, { force: true, strategy: { max_attempts: 1 } });
  assert.equal((await client.waitForJob(job)).state, "timed_out");
  mock.on("/job", { status: "done" });
  assert.equal(
    (await client.waitForJob(await client.resume(job, { strategy: { max_wait: 77 } }))).strategy.max_wait,
    77,
  );
  assert.equal((await client.history(job)).at(-1).verdict, "succeeded");
  await until(async () => (await client.deliveries(job)).every(({ state }) => state !== "pending"));
  assert.equal((await client.redeliver(job)).id, job.id);
  assert((await client.spec(job)).poll);
  assert.match((await client.links(job, { expires_in: 60 })).result, /\/v1\/links\//);
  const events = await all(client.events({ job_id: job.id }));
  assert.deepEqual(
    events.map(({ data }) => data.state),
    ["canceled", "timed_out", "succeeded"],
  );
});

test("a filter with no value widens no bulk action", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  for (const team of ["a", "b"]) await client.submit(mock.job("/job", "running", { labels: { "x:team": team } }));
  for (const label of [undefined, {}, []]) await assert.rejects(client.cancelJobs({ state: "active", label }), /label/);
  assert.equal((await client.cancelJobs({ label: { "x:team": "a" } })).count, 1);
  assert.equal((await client.summary({ state: ["polling", "failed"] })).total, 1);
  assert.equal((await client.rerunJobs({ state: "canceled" })).skipped, 1);
  assert.equal((await client.redeliverJobs({ state: "canceled" })).skipped, 1);
  assert.equal((await client.resumeJobs({ state: "canceled" }, { strategy: { max_wait: 99 } })).skipped, 1);
  await client.putUpstream("held", { paused: true });
  await client.submit({ submit: { url: mock.url }, poll: { url: mock.url }, upstream: "held" });
  assert.equal((await client.withdrawJobs({ upstream: "held" })).count, 1);
  await client.cancelJobs({ state: "active" });
  assert.equal((await client.deleteJobs({ state: "canceled" })).count, 2);
});

test("the other routes", async (t) => {
  const [client, mock, out] = [await localClient(t), await startMock(t), await folder(t)];
  await client.putGroup("night", { size: 2, webhook: { url: mock.on("/hook", {}) } });
  assert.equal((await client.patchGroup("night", { size: 1 })).size, 1);
  await client.submit(mock.job("/job", "done", { group: "night" }));
  for await (const event of client.events({ type: "group.ended", follow: true })) {
    assert.deepEqual(event.data.states, (await client.waitForGroup("night")).states);
    break;
  }
  await until(async () => (await client.getGroup("night")).delivery.state === "delivered");
  assert.equal((await all(client.groups()))[0].name, (await client.redeliverGroup("night")).name);
  await client.deleteGroup("night");

  await client.putCredential("vendor", { origins: [mock.url], headers: { "X-Key": "k" } });
  assert.deepEqual(await client.credentials(), [await client.getCredential("vendor")]);
  await client.deleteCredential("vendor");
  await client.putUpstream("a b/c", { max_concurrent: 3 });
  await client.patchUpstream("a b/c", { paused: true });
  assert.equal((await client.getUpstream("a b/c")).max_concurrent, 3);
  assert((await all(client.upstreams())).some(({ paused }) => paused));
  await client.deleteUpstream("a b/c");

  await writeFile(`${out}/in.csv`, BYTES);
  const file = await client.getFile((await client.upload(`${out}/in.csv`, { contentType: "text/csv" })).id);
  assert.deepEqual([file.name, file.content_type, file.size], ["in.csv", "text/csv", BYTES.length]);
  await client.deleteFile(file.id);
  assert((await client.presets({ short: true })).length > 1 && (await client.getPreset("http")).job);
  const saved = await client.putPreset({ name: "ours", description: "", vars: [], job: {} });
  assert.deepEqual(saved, await client.getPreset("ours"));
  await client.deletePreset("ours");
  assert.notEqual(await client.webhookSecret(), await client.rotateWebhookSecret());
});

test("a webhook is verified", async (t) => {
  const [client, mock] = [await localClient(t), await startMock(t)];
  const job = await client.submit(withParts(mock, { webhook: { url: mock.on("/hook", {}) } }));
  const { body, headers } = await until(() => mock.requests.find(({ route }) => route === "/hook"));
  const secret = await client.webhookSecret();
  for (const given of [headers, new Headers(headers)]) {
    const { id, type, data } = polld.verifyWebhook(body, given, secret);
    assert.deepEqual([id, type, data.id, data.parts[1].size], [headers["webhook-id"], "job.succeeded", job.id, 4]);
  }
  assert.throws(() => polld.verifyWebhook(`${body} `, headers, secret), polld.WebhookError);
  assert.throws(() => polld.verifyWebhook(body, {}, secret), polld.WebhookError);
  assert.throws(() => polld.verifyWebhook(JSON.parse(body), headers, secret), /own bytes/);
});
