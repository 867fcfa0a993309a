"""Registers a job, waits for it and prints its result."""

import os
import sys

import httpx

key = os.environ.get("POLLD_KEY")
polld = httpx.Client(
    base_url=os.environ.get("POLLD_URL", "http://127.0.0.1:8080"),
    headers={"Authorization": f"Bearer {key}"} if key else {},
    timeout=40,  # Longer than `wait`.
)

reply = polld.post(
    "/v1/jobs",
    json={
        "base_url": os.environ.get("UPSTREAM_URL", "http://127.0.0.1:9000"),
        "submit": {"url": "reports", "json": {"topic": "bees"}},
        "poll": {"url": "reports/{{ submit.body.id }}"},
        "strategy": {"initial_interval": 0.5, "max_wait": 60},
    },
)
if reply.is_error:
    sys.exit(reply.json()["detail"])

job = reply.json()
while "finished_at" not in job:
    job = polld.get(f"/v1/jobs/{job['id']}", params={"wait": 30}).raise_for_status().json()
if job["state"] != "succeeded":
    sys.exit(f"{job['state']}: {job['error']['message']}")

print(polld.get(f"/v1/jobs/{job['id']}/result").raise_for_status().text)
