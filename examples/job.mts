// Registers a job, waits for it and prints its result.

type Job = { id: string; state: string; finished_at?: string; error?: { message: string } };

const { POLLD_URL = "http://127.0.0.1:8080", UPSTREAM_URL = "http://127.0.0.1:9000", POLLD_KEY } = process.env;

async function polld(path: string, body?: object): Promise<Response> {
  const reply = await fetch(POLLD_URL + path, {
    method: body ? "POST" : "GET",
    headers: POLLD_KEY ? { Authorization: `Bearer ${POLLD_KEY}` } : {},
    body: JSON.stringify(body),
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

const registered = await polld("/v1/jobs", {
  base_url: UPSTREAM_URL,
  submit: { url: "reports", json: { topic: "comets" } },
  poll: { url: "reports/{{ submit.body.id }}" },
  strategy: { initial_interval: 0.5, max_wait: 60 },
});

let job: Job = await registered.json();
while (!job.finished_at) {
  job = await (await polld(`/v1/jobs/${job.id}?wait=30`)).json();
}
if (job.state !== "succeeded") throw new Error(`${job.state}: ${job.error?.message}`);

console.log(await (await polld(`/v1/jobs/${job.id}/result`)).text());
