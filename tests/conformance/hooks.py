"""Steers some generated requests at things that exist: left alone, nearly all would be a 404 or a 422."""

import os
import zlib
from typing import Any

import requests
import schemathesis

UPSTREAM = "http://upstream.test"
LONGEST_WAIT = 0.05

COMMON = {
    "base_url": UPSTREAM,
    "labels": {"suite": "conformance"},
    "metadata": {"order": [1, None]},
    "webhook": {"url": f"{UPSTREAM}/hook"},
}
# One for each state that lasts.
JOBS = [
    {"poll": {"url": "done"}, "fetch": [{"name": "file", "for_each": "[1]", "request": {"url": "file"}}]},
    {"poll": {"url": "failed"}},
    {"poll": {"url": "text"}},
    {"poll": {"url": "running"}, "strategy": {"max_attempts": 1}},
    {"submit": {"url": "running"}, "remote_id": "7", "poll": {"url": "running"}, "cancel": {"url": "cancel"}},
    {"poll": {"url": "running"}, "strategy": {"initial_delay": 3600, "max_wait": None}},
]
CREDENTIAL = {
    "origins": [UPSTREAM],
    "headers": {"X-Key": "secret"},
    "oauth2": {"token_url": f"{UPSTREAM}/token", "client_id": "id", "client_secret": "secret", "scope": "read"},
}


def call(method: str, path: str, body: dict[str, Any]) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['POLLD_KEY']}"}
    reply = requests.request(method, os.environ["POLLD_URL"] + path, json=body, headers=headers, timeout=60)
    reply.raise_for_status()
    return reply.json()


def bound_wait(query: dict[str, Any]) -> None:
    """A value that polld refuses is kept, since it holds nothing up."""
    values = query["wait"] if isinstance(query["wait"], list) else [query["wait"]]
    try:
        if any(LONGEST_WAIT < float(value) <= 300 for value in values):
            query["wait"] = LONGEST_WAIT
    except (TypeError, ValueError, OverflowError):
        return


def point_at_something(path: str, parameters: dict[str, Any], choice: int) -> None:
    if "{id}" in path:
        job = COMMON | JOBS[0 if "{index}" in path else choice % len(JOBS)]
        parameters["id"] = call("POST", f"/v1/jobs?wait={LONGEST_WAIT}", job)["id"]
    elif path == "/v1/credentials/{name}":
        parameters["name"] = call("PUT", "/v1/credentials/known", CREDENTIAL)["name"]
    elif path == "/v1/upstreams/{name}":
        parameters["name"] = call("PUT", "/v1/upstreams/known", {"requests_per_second": 5, "paused": True})["name"]
    elif path == "/v1/presets/{name}":
        parameters["name"] = "scrape-do"


def give_urls(path: str, body: dict[str, Any]) -> None:
    """The generated fields stay, so that polld gets past the URLs and judges them."""
    if path == "/v1/credentials/{name}":
        body["origins"] = [UPSTREAM]
    jobs = {"/v1/jobs": [body], "/v1/jobs/preview": [body.get("job")], "/v1/jobs/batch": body.get("jobs")}.get(path)
    for job in jobs if isinstance(jobs, list) else []:
        if isinstance(job, dict):
            job["base_url"] = UPSTREAM
            job.setdefault("poll", {"url": "done"})


@schemathesis.hook
def before_call(context: schemathesis.HookContext, case: schemathesis.Case, kwargs: dict[str, Any]) -> None:
    if isinstance(case.query, dict) and "wait" in case.query:
        bound_wait(case.query)
    # Chosen by the generated request, so that the seed decides it.
    choice, quarter = divmod(zlib.crc32(ascii((case.path_parameters, case.query, case.body)).encode()), 4)
    if quarter:
        point_at_something(case.path, case.path_parameters, choice)
        if isinstance(case.body, dict):
            give_urls(case.path, case.body)
