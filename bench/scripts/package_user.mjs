// Does the task on stdin with the npm package, and prints what it cost.

import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

import { Client, local } from "polld";

const memoryMib = (name) => parseInt(readFileSync("/proc/self/status", "utf8").split(`${name}:`)[1], 10) / 1024;

const task = await json(process.stdin);
const start = performance.now();
const client = task.url ? new Client(task.url, "") : await local();
if (task.task === "start") {
  await client.summary();
  console.log((performance.now() - start) / 1000);
} else if (task.task === "many") {
  let ended = 0;
  for await (const job of client.asCompleted(await client.submitMany(task.jobs))) ended += job.state === "succeeded";
  assert.equal(ended, task.jobs.length);
  console.log((performance.now() - start) / 1000);
} else {
  const [part] = (await client.waitForJob(task.id)).raiseForStatus().parts;
  // Node.js compiles its HTTP parser after the first request, which takes memory for a moment.
  await setTimeout(3000);
  writeFileSync("/proc/self/clear_refs", "5");
  const before = memoryMib("VmRSS");
  assert.equal(statSync(await part.save("part")).size, task.size);
  console.log(memoryMib("VmHWM") - before);
}
await client.close();
