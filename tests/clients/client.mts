// Uses openapi-fetch with the types that openapi-typescript generates.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { components, paths } from "./polld.js";

const { POLLD_URL, POLLD_KEY, UPSTREAM_URL, EXPECTED } = process.env;
const client = createClient<paths>({ baseUrl: POLLD_URL, headers: { Authorization: `Bearer ${POLLD_KEY}` } });

function register(strategy: components["schemas"]["StrategySpec"], group?: string) {
  return client.POST("/v1/jobs", {
    body: {
      preset: "replicate",
      base_url: UPSTREAM_URL,
      vars: { token: "secret" },
      submit: { json: { input: "Grüße, 世界" } },
      retry: { base_delay_seconds: 0.1 },
      strategy,
      group,
    },
  });
}

function assertBytes(bytes: ArrayBuffer | undefined, name: string): void {
  assert(bytes, `no ${name}`);
  assert.deepEqual(Buffer.from(bytes), readFileSync(`${EXPECTED}/${name}`));
}

const name = "typescript";
const after = (await client.GET("/v1/events", { params: { query: { after: "now" } } })).data?.next_cursor;
await client.PUT("/v1/groups/{name}", { params: { path: { name } }, body: { size: 1 } });
const registered = await register({ initial_interval: 0.1 }, name);
assert(registered.data, registered.error?.detail);
const { id } = registered.data;
const { data: job } = await client.GET("/v1/jobs/{id}", { params: { path: { id }, query: { wait: 60 } } });
assert(job?.state === "succeeded", JSON.stringify(job));
const result = await client.GET("/v1/jobs/{id}/result", { params: { path: { id } }, parseAs: "arrayBuffer" });
assertBytes(result.data, "result");

const { data: group } = await client.GET("/v1/groups/{name}", { params: { path: { name }, query: { wait: 60 } } });
assert(group?.finished_at && group.states.succeeded === 1, JSON.stringify(group));
const query = { after, group: name, type: "job.succeeded,group.ended" };
const events = (await client.GET("/v1/events", { params: { query } })).data?.items ?? [];
assert.deepEqual([events[0]?.data.id, events[1]?.type, events.length], [id, "group.ended", 2]);
assert.deepEqual([events[0]?.data.state?.toUpperCase(), events[1]?.data.states?.succeeded], ["SUCCEEDED", 1]);

// What was not set is still the preset's: its strategy, and its list of fetches.
const preset = (await client.GET("/v1/presets")).data?.items.find((item) => item.name === "replicate")?.job;
assert.equal(job.strategy.max_wait, preset?.strategy?.max_wait);
assert.notEqual(job.strategy.max_wait, 600);
assert.equal(job.strategy.multiplier, preset?.strategy?.multiplier);
const part = await client.GET("/v1/jobs/{id}/parts/{index}", {
  params: { path: { id, index: 0 } },
  parseAs: "arrayBuffer",
});
assertBytes(part.data, "part");

assert.equal((await register({ max_wait: null })).data?.strategy.max_wait, null);

const { error } = await register({ multiplier: 0.5 });
assert.deepEqual([error?.status, error?.code, error?.field], [422, "invalid_field", "strategy.multiplier"]);
