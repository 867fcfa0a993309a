// Graphile Worker as a poller of typical jobs. Each request is a task, which ends once its successor is committed.
//
// `peer.mts DATABASE_URL MOCK_URL API_KEY` reads the bare loop's input, and stops at the end of it.

import { createInterface } from "node:readline";

import { type AddJobsJobSpec, Logger, makeWorkerUtils, run, type TaskList } from "graphile-worker";
import { type Dispatcher, Pool } from "undici";

import { SharedWrite } from "./shared-write.mts";

/** What a job's tasks hand on to each other. */
interface Job {
  name: string;
  vars: { sku: string };
  labels: Record<string, string>;
  polls: number;
  intervalMs: number;
}

interface Reply {
  id: string;
  status: string;
  error?: unknown;
}

declare global {
  namespace GraphileWorker {
    interface Tasks {
      submit: { job: Job };
      poll: { job: Job; remoteId: string };
      download: { job: Job; verdict: Reply };
      webhook: { job: Job; verdict: Reply };
    }
  }
}

/** As many as polld sends to one upstream by default. */
const REQUESTS_AT_ONCE = 256;
const JOBS_A_REGISTRATION = 1000;

const [connectionString, mockUrl, apiKey] = process.argv.slice(2);

// The batching is that of https://worker.graphile.org/docs/performance: the queue size of its fastest run, and the
// delays that it suggests.
const preset: GraphileConfig.Preset = {
  worker: {
    connectionString,
    concurrentJobs: REQUESTS_AT_ONCE,
    localQueue: { size: 500 },
    completeJobBatchDelay: 25,
    failJobBatchDelay: 25,
    // Tasks that fall due later are found only by looking, which by default happens every 2 s.
    pollInterval: 100,
    // By default each task that succeeds logs a line.
    logger: new Logger(() => (level, message) => level === "error" && console.error(message)),
  },
};

const queue = await makeWorkerUtils({ preset });
await queue.migrate();
const sql = (text: string, ...values: unknown[]) => queue.withPgClient((client) => client.query(text, values));
await sql("CREATE TABLE downloads (job text PRIMARY KEY, content bytea NOT NULL)");

const successors = new SharedWrite<AddJobsJobSpec>((tasks) => queue.addJobs(tasks));
const downloads = new SharedWrite<[job: string, content: Buffer]>((rows) => {
  const places = rows.map((_, n) => `($${2 * n + 1}, $${2 * n + 2})`);
  return sql(`INSERT INTO downloads VALUES ${places.join()} ON CONFLICT DO NOTHING`, ...rows.flat());
});

function queueTask<Name extends keyof GraphileWorker.Tasks>(
  identifier: Name,
  payload: GraphileWorker.Tasks[Name],
  runAt?: Date,
): Promise<unknown> {
  return successors.add({ identifier, payload, runAt });
}

// undici's own interface costs far less a request than the `fetch` that is built on it.
const mock = new Pool(mockUrl, { connections: REQUESTS_AT_ONCE });
const upstreamHeaders = { authorization: `Bearer ${apiKey}` };
const jsonHeaders = { "content-type": "application/json" };

/** Throws at any code but 200, so that Graphile Worker tries the task again. */
async function send(request: Dispatcher.RequestOptions): Promise<Dispatcher.ResponseData["body"]> {
  const { statusCode, body } = await mock.request(request);
  if (statusCode !== 200) throw new Error(`${request.path} answered ${statusCode}: ${await body.text()}`);
  return body;
}

const get = (path: string) => send({ method: "GET", path, headers: upstreamHeaders });

const taskList: TaskList = {
  async submit({ job }) {
    const body = JSON.stringify({ name: job.name, format: "csv" });
    const reply = await send({ method: "POST", path: "/jobs", headers: { ...upstreamHeaders, ...jsonHeaders }, body });
    const accepted = (await reply.json()) as Reply;
    await queueTask("poll", { job, remoteId: accepted.id });
  },

  async poll({ job, remoteId }) {
    const reply = await get(`/jobs/${remoteId}?polls=${job.polls}`);
    const verdict = (await reply.json()) as Reply;
    if (verdict.error) await queueTask("webhook", { job, verdict });
    else if (verdict.status === "succeeded") await queueTask("download", { job, verdict });
    else await queueTask("poll", { job, remoteId }, new Date(Date.now() + job.intervalMs));
  },

  async download({ job, verdict }) {
    const reply = await get(`/jobs/${verdict.id}/result?sku=${job.vars.sku}`);
    await downloads.add([job.name, Buffer.from(await reply.arrayBuffer())]);
    await queueTask("webhook", { job, verdict });
  },

  async webhook({ job, verdict }) {
    const body = JSON.stringify({ labels: job.labels, verdict });
    const reply = await send({ method: "POST", path: `/hook?id=${job.name}`, headers: jsonHeaders, body });
    await reply.dump();
  },
};

const runner = await run({ preset, taskList, crontab: "", noHandleSignals: true });

for await (const line of createInterface(process.stdin)) {
  const [prefix, count, polls, seconds] = line.split(" ");
  const submits = Array.from({ length: Number(count) }, (_, n) => {
    const name = `${prefix}${n}`;
    const own = { name, vars: { sku: name }, labels: { team: "reports", sku: name } };
    const job: Job = { ...own, polls: Number(polls), intervalMs: 1000 * Number(seconds) };
    return { identifier: "submit", payload: { job } };
  });
  while (submits.length > 0) await queue.addJobs(submits.splice(0, JOBS_A_REGISTRATION));
}
await runner.stop();
await Promise.all([queue.release(), mock.close()]);
