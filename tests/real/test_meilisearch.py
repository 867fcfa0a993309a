"""Meilisearch's tasks, by the preset and by a job that leaves polld to find the status."""

from collections import Counter

import pytest
from harness import ending, eventually, free_port, http, serving

KEY = "a key for the tests only"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def server(folder):
    port = free_port()
    flags = f"--http-addr=127.0.0.1:{port}", "--no-analytics", f"--master-key={KEY}"
    with serving(folder, port, "meilisearch", *flags) as url:
        yield url


@pytest.fixture(params=["preset", "no status"])
def tasks(request, server):
    """The fields that every job has."""
    if request.param == "preset":
        return {"preset": "meilisearch", "base_url": server, "vars": {"token": KEY}}
    return {
        "base_url": server,
        "headers": AUTHORIZATION,
        "remote_id": "{{ submit.body.taskUid }}",
        "poll": {"url": "tasks/{{ remote_id }}"},
        "cancel": {"url": "tasks/cancel", "query": {"uids": "{{ remote_id }}"}},
    }


def read(server, path):
    return http.get(server + path, headers=AUTHORIZATION).json()


def test_documents_are_indexed(polld, server, tasks):
    """The first task has the id 0."""
    job = polld.run(**tasks, submit={"url": "indexes/films/documents", "json": [{"id": 1, "title": "Alien"}]})
    assert ending(job) == "succeeded", job
    assert job["response"]["json"]["details"]["indexedDocuments"] == 1
    assert read(server, "/indexes/films/documents/1")["title"] == "Alien"


def test_a_file_is_indexed(polld, server, tasks):
    file = polld.upload("books.csv", b"id,title\n1,Emma\n2,Ulysses\n", "text/csv")
    job = polld.run(**tasks, files={"input": file}, submit={"url": "indexes/books/documents", "file": "input"})
    assert ending(job) == "succeeded", job
    assert read(server, "/indexes/books/documents/2")["title"] == "Ulysses"


def test_a_task_fails_in_its_own_words(polld, tasks):
    job = polld.run(**tasks, submit={"url": "indexes/films/documents?primaryKey=id", "json": [{"title": "No id"}]})
    assert (ending(job), job["outcome"]) == ("upstream_failed", "failed")
    assert "doesn't have a `id` attribute" in job["error"]["message"]


def test_a_refusal_is_quoted(polld, tasks):
    job = polld.run(**tasks, submit={"url": "indexes", "json": {"uid": "no spaces allowed"}})
    assert (ending(job), job.get("outcome")) == ("http_error", None)
    assert "is not a valid index uid" in job["error"]["message"]


def test_a_thousand_tasks_share_their_polls(polld, server):
    """A page has 20 tasks by default, so without `limit` most jobs would have to poll by themselves."""

    def enqueue(n):
        documents = [{"title": "No id"} if n % 100 == 0 else {"id": n}]
        reply = http.post(f"{server}/indexes/many/documents?primaryKey=id", json=documents, headers=AUTHORIZATION)
        return reply.json()["taskUid"]

    uids = [enqueue(n) for n in range(1000)]
    defaults = {"preset": "meilisearch", "base_url": server, "vars": {"token": KEY}, "upstream": "many"}
    batch = {"defaults": defaults, "jobs": [{"remote_id": uid} for uid in uids]}
    jobs = [polld.wait(item["job"]["id"]) for item in polld.call("POST", "/v1/jobs/batch", json=batch).json()["items"]]
    assert [job["response"]["json"]["uid"] for job in jobs] == uids
    assert [job["outcome"] for job in jobs] == [read(server, f"/tasks/{uid}")["status"] for uid in uids]
    assert Counter(map(ending, jobs)).keys() == {"succeeded", "upstream_failed"}
    saved = polld.call("GET", "/v1/upstreams/many").json()["requests_saved"]
    assert saved > 0.9 * sum(job["attempts"] for job in jobs)


def test_a_cancel_stops_the_task(polld, server, tasks):
    """Indexing this many distinct words takes far longer than a poll and a cancel do."""
    documents = [{"id": n, "text": " ".join(f"w{n}x{word}" for word in range(40))} for n in range(25_000)]
    job_id = polld.add(**tasks, submit={"url": "indexes/long/documents", "json": documents})
    assert polld.cancel(job_id)["code"] == 200
    remote_id = polld.job(job_id)["remote_id"]
    eventually(lambda: read(server, f"/tasks/{remote_id}")["finishedAt"])
    assert ending(polld.run(**tasks | {"remote_id": remote_id})) == "upstream_canceled"
