"""The jobs of docs/notify.md, as they are printed there: Step Functions against moto, and Slack against a mock."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pytest
from harness import BINARY, PATIENCE, eventually, free_port, http, serving

GUIDE = (Path(__file__).parents[2] / "docs/notify.md").read_text()
SLACK, STEP_FUNCTIONS = (json.loads(block) for block in re.findall(r"```json\n(.*?)```", GUIDE, re.DOTALL)[:2])
REPLIES = {
    "/good": {"status": "done", "url": 'https://files.example/"a".csv'},
    "/bad": {"status": "failed", "error": "ask <!channel> & wait"},
}


@pytest.fixture
def mock():
    """Serves REPLIES, and notes the JSON that is POSTed to it."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, body):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(json.dumps(REPLIES[self.path]).encode())

        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.answer(b"ok")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted
        server.shutdown()


@pytest.fixture
def moto(folder):
    port = free_port()
    # With MOTO_PORT, a state machine's own calls come back to this server.
    variables = {"MOTO_PORT": str(port), "AWS_EC2_METADATA_DISABLED": "true"}
    with serving(folder, port, sys.executable, "-m", "moto.server", "-H127.0.0.1", f"-p{port}", **variables) as url:
        assert http.post(f"{url}/moto-api/config", json={"stepfunctions": {"execute_state_machine": True}}).ok
        yield url


def test_slack_is_told_of_a_failure_in_words_that_call_nobody(mock, tmp_path):
    url, posted = mock
    for path in REPLIES:
        job = SLACK | {"poll": {"url": url + path}, "vars": {"slack": f"{url}/services/T0/B0/SECRET"}}
        (tmp_path / "job.json").write_text(json.dumps(job))
        command = [BINARY, "wait", "--job", "job.json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert "notify[0] was delivered" in done.stderr
    (message,) = posted
    assert message["text"].startswith("Nightly export failed: ")
    assert "ask &lt;!channel&gt; &amp; wait" in message["text"]


def test_a_waiting_state_machine_goes_on_with_the_output_or_the_error(polld, moto, mock):
    def client(service, key="none", secret="none"):
        return boto3.client(
            service, "eu-west-1", endpoint_url=moto, aws_access_key_id=key, aws_secret_access_key=secret
        )

    iam, sqs, states = client("iam"), client("sqs"), client("stepfunctions")
    queue = sqs.create_queue(QueueName="tokens")["QueueUrl"]
    task = {
        "Type": "Task",
        "Resource": "arn:aws:states:::sqs:sendMessage.waitForTaskToken",
        "Parameters": {"QueueUrl": queue, "MessageBody": {"token.$": "$$.Task.Token"}},
        "End": True,
    }
    machine = states.create_state_machine(
        name="export",
        definition=json.dumps({"StartAt": "Wait", "States": {"Wait": task}}),
        roleArn="arn:aws:iam::123456789012:role/export",
    )["stateMachineArn"]
    executions, tokens = {}, {}
    for path in REPLIES:
        executions[path] = states.start_execution(stateMachineArn=machine, name=path[1:])["executionArn"]
        (message,) = eventually(lambda: sqs.receive_message(QueueUrl=queue, VisibilityTimeout=600).get("Messages"))
        tokens[path] = json.loads(message["Body"])["token"]

    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "states:*", "Resource": "*"}]}
    iam.create_user(UserName="polld")
    iam.put_user_policy(UserName="polld", PolicyName="states", PolicyDocument=json.dumps(policy))
    made = iam.create_access_key(UserName="polld")["AccessKey"]
    key, secret = made["AccessKeyId"], made["SecretAccessKey"]
    # From here on moto checks signatures.
    assert http.post(f"{moto}/moto-api/reset-auth", data="0", headers={"Content-Type": "text/plain"}).ok
    states = client("stepfunctions", key, secret)

    def store_key(secret):
        aws = {"access_key_id": key, "secret_access_key": secret, "region": "eu-west-1", "service": "states"}
        polld.set_credential("states", moto, aws=aws)

    def run(path):
        given = {"poll": {"url": mock[0] + path}, "vars": {"states": moto, "task_token": tokens[path]}}
        return polld.run(**STEP_FUNCTIONS | given)["id"]

    def ending(path):
        execution = states.describe_execution(executionArn=executions[path])
        return execution["status"] != "RUNNING" and execution

    store_key("wrong")
    job_id = run("/good")
    tries = eventually(lambda: polld.call("GET", f"/v1/jobs/{job_id}/deliveries").json()["items"][0]["attempts"])
    assert (tries[0]["code"], ending("/good")) == (403, False)
    store_key(secret)
    polld.call("POST", f"/v1/jobs/{job_id}/redeliver")
    assert json.loads(eventually(lambda: ending("/good"))["output"]) == {"report": REPLIES["/good"]["url"]}

    run("/bad")
    failed = eventually(lambda: ending("/bad"))
    assert (failed["status"], failed["error"]) == ("FAILED", "upstream_failed")
