"""The preset aws-batch against moto, which runs no containers here."""

import sys

import pytest
from harness import ending, free_port, http, serving

KEYS = {"access_key_id": "testing", "secret_access_key": "testing", "region": "us-east-1", "service": "batch"}


def call(server, service, path, **options):
    # moto reads the service from this header.
    headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential=none/20260101/us-east-1/{service}/aws4_request"}
    reply = http.post(server + path, headers=headers, **options)
    assert reply.ok, reply.text
    return reply


@pytest.fixture(scope="module")
def server(folder):
    """It has the queue `work` and the job definition `task`."""
    port = free_port()
    command = sys.executable, "-m", "moto.server", "-H127.0.0.1", f"-p{port}"
    with serving(folder, port, *command, AWS_EC2_METADATA_DISABLED="true") as url:
        assert http.post(f"{url}/moto-api/config", json={"batch": {"use_docker": False}}).ok
        role = {"Action": "CreateRole", "Version": "2010-05-08", "RoleName": "batch", "AssumeRolePolicyDocument": "{}"}
        call(url, "iam", "/", data=role)
        environment = {
            "computeEnvironmentName": "own",
            "type": "UNMANAGED",
            "state": "ENABLED",
            "serviceRole": "arn:aws:iam::123456789012:role/batch",
        }
        arn = call(url, "batch", "/v1/createcomputeenvironment", json=environment).json()["computeEnvironmentArn"]
        order = [{"order": 1, "computeEnvironment": arn}]
        queue = {"jobQueueName": "work", "state": "ENABLED", "priority": 1, "computeEnvironmentOrder": order}
        call(url, "batch", "/v1/createjobqueue", json=queue)
        container = {"image": "busybox", "vcpus": 1, "memory": 128, "command": ["true"]}
        definition = {"jobDefinitionName": "task", "type": "container", "containerProperties": container}
        call(url, "batch", "/v1/registerjobdefinition", json=definition)
        yield url


@pytest.fixture
def batch(polld, server):
    """The fields that every job has."""
    credential = polld.set_credential("batch", server, aws=KEYS)
    return {"preset": "aws-batch", "base_url": server, "credential": credential, "upstream": "batch"}


def test_jobs_are_submitted_and_followed_together(polld, batch):
    submit = {"json": {"jobQueue": "work", "jobDefinition": "task"}}
    submitted = [polld.wait(job_id) for job_id in [polld.add(**batch, submit=submit) for _ in range(10)]]
    assert {ending(job) for job in submitted} == {"succeeded"}, submitted

    ids = [job["remote_id"] for job in submitted]
    again = {"defaults": batch, "jobs": [{"remote_id": remote_id} for remote_id in [*ids, "unknown"]]}
    items = polld.call("POST", "/v1/jobs/batch", json=again).json()["items"]
    *known, unknown = [polld.wait(item["job"]["id"]) for item in items]
    assert [[shown["jobId"] for shown in job["response"]["json"]["jobs"]] for job in known] == [[one] for one in ids]
    assert polld.call("GET", "/v1/upstreams/batch").json()["requests_saved"] >= 9
    assert (ending(unknown), unknown.get("outcome")) == ("http_error", None)
